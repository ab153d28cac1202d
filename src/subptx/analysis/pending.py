"""Which variable-latency operations may still be reading or writing their registers at each instruction.

Such an operation is called late. The k-th owns two bits of a bit set: 2k while it may read its sources, and
2k + 1 until it is complete. Beside the pending bits, a state keeps for every kind of wait the bits that would
outlast it. All of these are "may" sets, so paths join by union. A DEPBAR that leaves some operations in
flight releases nothing here, which errs on the safe side.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import or_

from subptx.analysis.cfg import Program, is_guarded
from subptx.ir import SCOREBOARDS, Access, Action, Control, Imm, Name, Operation
from subptx.target.idioms import WGMMA_COUNTER

GROUP_DEPTH = 4  # a wgmma wait that leaves this many groups in flight, or more, releases nothing
_GROUPS = SCOREBOARDS
_PENDING = _GROUPS + GROUP_DEPTH

State = tuple[int, ...]
"""What outlasts a wait on each scoreboard, then on 0, 1, ... wgmma groups, and last all that is pending."""
IDLE: State = (0,) * (_PENDING + 1)


def bits(mask: int) -> Iterator[int]:
    """The members of a bit set, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def after_waits(state: State, scoreboards: int) -> State:
    """The state once these scoreboards are zero."""
    for scoreboard in bits(scoreboards):
        state = _keep(state, state[scoreboard])
    return state


def _keep(state: State, kept: int) -> State:
    return state if not state[_PENDING] & ~kept else tuple(each & kept for each in state)


def named_scoreboard(operation: Operation) -> int | None:
    """The scoreboard that a DEPBAR counts on."""
    names = (o.text for o in operation.operands if isinstance(o, Name))
    return next((int(name[2:]) for name in names if name.startswith("SB")), None)


class Pending:
    """The late operations of a program, and how each instruction changes which of them are pending."""

    def __init__(self, program: Program) -> None:
        self.program = program
        timing = program.target.timing
        self.owner: list[int] = []
        """By bit, the index of its instruction."""
        self.accesses: list[list[Access]] = []
        """By bit, the registers that it holds."""
        self.first_bit: dict[int, int] = {}
        self._queues: dict[str, int] = defaultdict(int)
        self._read_queues: dict[str, int] = defaultdict(int)
        self.read_queues = [timing.read_queue(effects) for effects in program.effects]
        """By instruction: operations with the same non-empty name here read their sources in order."""
        self.grouped = 0
        """The bits of wgmma operations, which no scoreboard releases."""
        for index, effects in enumerate(program.effects):
            late = [access for access in effects.accesses if timing.late(effects, access)]
            if late or effects.traits.variable:
                bit = self.first_bit[index] = len(self.owner)
                self.owner += [index, index]
                self.accesses += [[a for a in late if not a.write], [a for a in late if a.write]]
                if effects.traits.action is Action.WGMMA:
                    self.grouped |= 3 << bit
                    continue
                if effects.traits.queue:
                    self._queues[effects.traits.queue] |= 3 << bit
                if self.read_queues[index]:
                    self._read_queues[self.read_queues[index]] |= 1 << bit
        self.reading = int("01" * len(self.first_bit) or "0", 2)

    def queue_of(self, index: int) -> int:
        """The bits of the operations that complete in order with this instruction."""
        return self._queues.get(self.program.effects[index].traits.queue, 0)

    def issue(self, state: State, index: int, control: Control) -> State:
        """The state after an instruction, whose waits are already over."""
        operation = self.program.instructions[index].operation
        if index in self.first_bit:
            own = 3 << self.first_bit[index]
            sets = [each | own for each in state]
            covered = (
                own | self.queue_of(index) | self._read_queues.get(self.read_queues[index], 0)
            ) & ~self.grouped
            if control.write is not None:
                sets[control.write] &= ~covered
            if control.read is not None:
                sets[control.read] &= ~(covered & self.reading)
            if WGMMA_COUNTER in operation.operands and not is_guarded(operation):
                sets[_GROUPS:_PENDING] = [sets[_GROUPS] & ~self.grouped, *sets[_GROUPS : _PENDING - 1]]
            state = tuple(sets)
        if self.program.effects[index].traits.is_counted_wait and not is_guarded(operation):
            count = next((o.value for o in operation.operands if isinstance(o, Imm)), GROUP_DEPTH)
            scoreboard = named_scoreboard(operation)
            if WGMMA_COUNTER in operation.operands and count < GROUP_DEPTH:
                state = _keep(state, state[_GROUPS + count])
            elif scoreboard is not None and count == 0:
                state = _keep(state, state[scoreboard])
        return state

    def solve(self, control_at: Callable[[int, State], Control] | None = None) -> list[State]:
        """The state in which each instruction is reached, before its own waits.

        `control_at` chooses an instruction's control code from that state, in place of its own.
        """
        program = self.program
        states = [IDLE] * len(program.instructions)

        def through(block: int, state: State) -> State:
            for index in range(*program.blocks[block]):
                states[index] = state
                control = control_at(index, state) if control_at else program.instructions[index].control
                state = self.issue(after_waits(state, control.wait), index, control)
            return state

        program.propagate(IDLE, through, lambda a, b: tuple(map(or_, a, b)))
        return states
