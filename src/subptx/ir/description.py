"""What an opcode does: its action, its operands' roles, and its effects on memory and on other threads.

The facts themselves are in `target/data/instructions.toml`. Code outside `target` asks for them, and names no
opcodes.
"""

from dataclasses import dataclass
from enum import StrEnum


class Action(StrEnum):
    """The kind of work that an opcode does."""

    OTHER = "other"
    NOTHING = "nothing"

    COPY = "copy"
    SELECT = "select"
    ADD = "add"
    MULTIPLY = "multiply"
    MULTIPLY_ADD = "multiply-add"
    SHIFT_ADD = "shift-add"
    MIN_MAX = "min-max"
    ARITHMETIC = "arithmetic"  # any other
    LOGIC = "logic"
    SHIFT = "shift"
    BITS = "bits"  # permuting, counting and extracting them
    PACK_PREDICATES = "pack-predicates"
    UNPACK_PREDICATES = "unpack-predicates"
    COMPARE = "compare"  # into predicates
    COMPARE_TO_NUMBER = "compare-to-number"
    APPROXIMATE = "approximate"  # a reciprocal, root, logarithm or the like
    CHECK_DIVISION = "check-division"  # whether a division needs its slow path
    FLOAT_TO_FLOAT = "float-to-float"
    FLOAT_TO_INT = "float-to-int"
    INT_TO_FLOAT = "int-to-float"
    INT_TO_INT = "int-to-int"
    MATRIX_PRODUCT = "matrix-product"
    WGMMA = "wgmma"  # a warpgroup's matrix product, which groups keep track of, and not scoreboards

    SHUFFLE = "shuffle"
    VOTE = "vote"
    EXCHANGE = "exchange"  # any other that reads the registers of the warp's other threads
    ELECT = "elect"
    READ_SPECIAL = "read-special"
    READ_CLOCK = "read-clock"  # or the zero that is read in the same way
    RESIZE_REGISTERS = "resize-registers"  # setmaxnreg

    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"
    REDUCTION = "reduction"  # an atomic that returns nothing
    ASYNC_COPY = "async-copy"  # cp.async
    BULK_COPY = "bulk-copy"  # cp.async.bulk
    TENSOR_COPY = "tensor-copy"  # cp.async.bulk.tensor, whose global address is in a tensor map
    COMMIT = "commit"  # closes a group of copies, which a wait then counts on a scoreboard
    PREFETCH = "prefetch"
    CACHE_CONTROL = "cache-control"
    TEXTURE = "texture"

    BARRIER = "barrier"
    MBARRIER = "mbarrier"
    MEMORY_FENCE = "memory-fence"
    WGMMA_FENCE = "wgmma-fence"
    WAIT_FOR_WGMMA = "wait-for-wgmma"  # until no more than `count` groups are in flight
    WAIT_FOR_SCOREBOARD = "wait-for-scoreboard"  # until it is down to `count`
    RECONVERGE = "reconverge"
    END_COLLECTIVE = "end-collective"
    JUMP = "jump"  # a branch, call, return or exit: Traits.flow says which
    BREAKPOINT = "breakpoint"
    TRAP = "trap"


class NumberType(StrEnum):
    """What arithmetic works on."""

    INT = "int"
    F8 = "f8"
    F16 = "f16"  # or bfloat16
    F32 = "f32"
    F64 = "f64"


class Space(StrEnum):
    """An address space."""

    GLOBAL = "global"
    SHARED = "shared"  # of the thread's own block
    CLUSTER = "cluster"  # the shared memory of any block of its cluster, its own included
    LOCAL = "local"
    GENERIC = "generic"  # any of those four, as the address says
    CONSTANT = "constant"
    TEXTURE = "texture"  # textures and surfaces, which may be views of global memory
    TENSOR = "tensor"  # Blackwell's tensor memory


class Stage(StrEnum):
    """The two points in a variable-latency operation that a scoreboard can tell."""

    READ = "read"  # it has read its sources
    WRITE = "write"  # it is complete


class OperandRole(StrEnum):
    """What an operand is to its instruction."""

    RESULT = "result"
    RESULT2 = "result2"
    PREDICATE = "predicate"
    PREDICATE2 = "predicate2"
    CARRY_OUT = "carry_out"
    CARRY_OUT2 = "carry_out2"

    A = "a"
    B = "b"
    C = "c"
    CARRY_IN = "carry_in"
    CARRY_IN2 = "carry_in2"
    CONDITION = "condition"  # a predicate that is read
    CONDITION2 = "condition2"
    SHIFT = "shift"
    SELECTOR = "selector"  # of bytes
    TABLE = "table"  # a truth table
    TABLE2 = "table2"
    MASK = "mask"
    LANE = "lane"
    CLAMP = "clamp"
    ADDRESS = "address"  # of a copy, where it goes
    SOURCE_ADDRESS = "source_address"
    DESCRIPTOR = "descriptor"
    DATA = "data"
    DATA2 = "data2"
    EXPECTED = "expected"  # by a compare-and-swap
    SPECIAL = "special"  # a special register, by name
    LABEL = "label"
    BARRIER = "barrier"  # a named barrier, or a convergence barrier, which may also be changed
    COUNTER = "counter"  # a scoreboard, or the count of wgmma groups
    COUNT = "count"
    OTHER = "other"  # a source whose meaning nothing here needs

    @property
    def is_destination(self) -> bool:
        """Whether the instruction writes the operand. All others are its sources."""
        return self in _DESTINATIONS


_DESTINATIONS = frozenset(list(OperandRole)[: list(OperandRole).index(OperandRole.A)])
_ACCESSES = frozenset({Action.LOAD, Action.STORE, Action.ATOMIC, Action.REDUCTION})


@dataclass(frozen=True, eq=False, kw_only=True)
class Description:
    """What holds for an opcode with certain modifiers, on every architecture and whatever its operands."""

    action: Action = Action.OTHER
    alias: Action | None = None  # what it amounts to, where its name says so: IMAD.MOV is a copy
    type: NumberType | None = None
    operands: str = ""  # the pattern that gives each operand its role
    commutative: frozenset[OperandRole] = frozenset()  # the sources that may trade places, bit for bit
    strict: bool = False  # its first result depends on the first register of every source but a predicate

    reads: frozenset[Space] = frozenset()  # apart from the constants that any instruction may take
    writes: frozenset[Space] = frozenset()
    access_bytes: int = 4  # what one thread moves, if it loads or stores
    asynchronous: bool = False  # its accesses go on after later instructions have issued, until a wait
    async_proxy: bool = False  # it reaches shared memory by another way than loads and stores do
    from_shared: bool = False  # a copy whose source is shared memory
    read_only: bool = False  # nothing writes what it loads while the kernel runs
    strong: bool = False  # other threads may access the same place meanwhile
    block_scope: bool = False  # but only those of its own block
    last_use: bool = False  # the cache may discard the line afterwards
    matrix: bool = False  # a warp's threads give the rows of matrices, and not their own addresses
    counts_threads: bool = False  # an atomic that adds, in one step, how many threads name an address

    convergent: bool = False  # it matters which threads run it together, so it may not cross a branch
    uniform: bool = False  # it runs once for the warp, on the uniform datapath
    warpgroup: bool = False  # a wgmma, or one of its fences and waits: four warps reach it together
    collective: bool = False  # it opens a region that waiting lanes are gathered to run
    reconverges: bool = False  # the warp may go on with other threads than it came with
    groups_lanes: bool = False  # all that it does is to decide which of a warp's threads run together
    tests_convergence: bool = False  # a branch that is taken only if the warp is, or is not, converged
    may_not_return: bool = False  # a call that ptxas also uses as a long jump
    synchronizes: bool = False  # a barrier, a fence or a wait
    polls: bool = False  # it tests an mbarrier, in a loop that repeats it
    arrives: bool = False  # it counts as an arrival at an mbarrier
    tracks_copies: bool = False  # an mbarrier is told when the thread's earlier cp.async copies are done
    proxy_fence: bool = False  # it orders loads and stores of shared memory with the async proxy's accesses
    waits_for_grid: bool = False  # griddepcontrol.wait: the kernel before this one is then complete

    takes_effect: Stage | None = None  # which of its scoreboards tells that it has done its job
    awaited: bool = False  # that scoreboard must be waited for before anything but arithmetic
    stall: int = 1  # what ptxas gives it whatever its registers; no rule explains that, so we follow suit
    yields: bool = False  # whether ptxas always gives it the yield flag

    @property
    def words(self) -> int:
        """The registers that one thread loads or stores."""
        return max(self.access_bytes // 4, 1)

    @property
    def is_counted_wait(self) -> bool:
        """Whether it waits until a counter is down to a number that it names."""
        return self.action is Action.WAIT_FOR_SCOREBOARD or self.action is Action.WAIT_FOR_WGMMA

    @property
    def is_plain_prefetch(self) -> bool:
        """Whether each thread asks a cache for one address. Bulk prefetches are of another kind."""
        return self.action is Action.PREFETCH and not self.uniform

    @property
    def is_matrix_product(self) -> bool:
        """Whether the tensor cores run it."""
        return self.action is Action.MATRIX_PRODUCT or self.action is Action.WGMMA

    def loads(self, *spaces: Space) -> bool:
        """Whether it is a plain load from one of these spaces."""
        return self.action is Action.LOAD and not self.reads.isdisjoint(spaces)

    def accesses(self, *spaces: Space) -> bool:
        """Whether it is a load, store or atomic in one of these spaces. Copies and textures are not."""
        return self.action in _ACCESSES and not (self.reads or self.writes).isdisjoint(spaces)
