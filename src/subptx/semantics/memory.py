"""The commands of loads, stores, atomics, asynchronous copies and mbarriers."""

from collections.abc import Callable

from subptx import ir
from subptx.ir import ZERO, Address, File, Reg
from subptx.ir import OperandRole as Role
from subptx.semantics import atomics
from subptx.semantics.bits import LOAD_TYPES
from subptx.semantics.collectives import ACTIVE, LANE, transposed
from subptx.semantics.commands import LOCAL_WINDOW, SHARED_WINDOW, Command, Do, Flag, Space, loaded
from subptx.semantics.reading import Location, Reading, read
from subptx.semantics.rules import Writes, writes_of
from subptx.semantics.terms import WORD, Term, select, term

_SPACES = {ir.Space[each.name]: each for each in Space}
_HINTS = (
    *(
        "E",
        "EF",
        "EL",
        "EN",
        "EU",
        "LU",
        "NA",
        "LTC64B",
        "LTC128B",
        "LTC256B",
        "BYPASS",
        "CONSTANT",
        "PRIVATE",
    ),
    *("STRONG", "MMIO", "CTA", "SM", "GPU", "SYS", "VC", "64", "128", "RN"),
)
"""Modifiers that change no value, or that the instruction's description has already taken in."""
_ALWAYS = term(1)


def _drop_hints(reading: Reading) -> None:
    reading.left = [each for each in reading.left if each not in _HINTS]


def _register(register: Reg, index: int = 0) -> Term:
    return read(Location(register.file, register.number + index * (register.number != ZERO)))


def _bracket(reading: Reading, index: int) -> Address:
    operand = reading.operation.operands[index]
    return operand if isinstance(operand, Address) else reading.refuse("an address of this kind")


def address_of(reading: Reading, role: Role, wide: bool) -> Term:
    """The sum in its brackets. A register counts as 64 bits where the instruction reads two."""
    index = reading.effects.roles.index(role)
    operand = _bracket(reading, index)
    first = isinstance(operand.selector, Reg)
    widths = {each.part: each.width for each in reading.effects.accesses if each.operand == index}
    total = term(operand.offset)
    for part, register in enumerate(operand.terms, first):
        scale = {"": 1, ".64": 1, ".U32": 1, ".X4": 4, ".X8": 8, ".X16": 16}.get(register.suffix)
        high = _register(register, 1) << 32 if widths.get(part) == 2 else 0
        total += (_register(register) | high) * (scale or reading.refuse(register.suffix))
    return total if wide else total & WORD


def _place(reading: Reading) -> tuple[Space, Term]:
    traits = reading.effects.traits
    (space,) = (_SPACES.get(each) for each in traits.reads or traits.writes)
    if space is None or reading.operand(Role.CONDITION):
        reading.refuse()
    address = address_of(reading, Role.ADDRESS, space in (Space.GLOBAL, Space.GENERIC))
    if space is Space.CONSTANT:
        bank = _bracket(reading, reading.effects.roles.index(Role.ADDRESS)).selector
        address = address & 0xFFFF | (
            bank << 32 if isinstance(bank, int) else reading.refuse("a bindless bank")
        )
    return space, address


def _words(reading: Reading, role: Role) -> list[Term]:
    return [reading.bits(role, first=index) for index in range(reading.effects.traits.words)]


def _into_result(reading: Reading, words: list[Term], predicate: Term | None = None) -> Writes:
    result = reading.operand(Role.RESULT)
    kept = [] if not isinstance(result, Reg) or result.number == ZERO else words
    named = {
        Location(result.file, result.number + at): x for at, x in enumerate(kept) if isinstance(result, Reg)
    }
    flag = reading.operand(Role.PREDICATE)
    if isinstance(flag, Reg) and flag.number != ZERO:
        named[Location(flag.file, flag.number)] = (
            reading.refuse("a predicate") if predicate is None else predicate
        )
    return list(named.items())


def _matrix_layout(reading: Reading) -> Callable[[Term], Term]:
    """What to do to each fragment of a matrix load or store."""
    if not reading.effects.traits.matrix:
        return lambda word: word
    reading.take("16"), reading.take("2", "4")
    return reading.choose({"M88": lambda word: word, "MT88": transposed})


def _load(reading: Reading) -> Command:
    traits, (space, address) = reading.effects.traits, _place(reading)
    (bits, signed), arrange = reading.choose(LOAD_TYPES, (32, False)), _matrix_layout(reading)
    writes = _into_result(reading, [arrange(loaded(at).field(0, bits, signed)) for at in range(traits.words)])
    flags = Flag.STRONG * traits.strong | Flag.MATRIX * traits.matrix
    _drop_hints(reading)
    return Command(Do.LOAD, (address, _ALWAYS), writes, traits.access_bytes, space, flags)


def prefetch(reading: Reading) -> Command:
    return Command(
        Do.LOAD, (address_of(reading, Role.ADDRESS, wide=True), _ALWAYS), [], 1, flags=Flag.PREFETCH
    )


def _store(reading: Reading) -> Command:
    traits, (space, address) = reading.effects.traits, _place(reading)
    words = map(_matrix_layout(reading), _words(reading, Role.DATA))
    reading.take(*LOAD_TYPES)
    _drop_hints(reading)
    return Command(
        Do.STORE, (address, _ALWAYS, *words), [], traits.access_bytes, space, Flag.MATRIX * traits.matrix
    )


def _atomic(reading: Reading) -> Command:
    traits, (space, address) = reading.effects.traits, _place(reading)
    old, new = [loaded(at) for at in range(traits.words)], _words(reading, Role.DATA)
    kind, returned = reading.take(*atomics.TYPES), old
    if swap := reading.take("CAS", "CAST"):
        same = _ALWAYS
        for found, expected in zip(old, _words(reading, Role.EXPECTED), strict=True):
            same &= found.equals(expected)
        words = [select(same, x, y) for x, y in zip(new, old, strict=True)]
        returned = old if swap == "CAS" else [same, term(0)][: len(old)]
        reading.take("SPIN")
    elif reading.has("POPC") and reading.has("INC"):
        words = [old[0] + 1]
    else:
        operation = reading.take(*atomics.OPERATIONS) or reading.refuse()
        words = atomics.combined(operation, kind, old, new, reading.has("FTZ"))
    # Shared memory has no atomics on floats. The instruction says so, and the code then uses a loop.
    native = (
        (address >> 32).equals(SHARED_WINDOW) ^ 1
        if space is Space.GENERIC and atomics.is_float(kind)
        else _ALWAYS
    )
    _drop_hints(reading)
    writes = _into_result(reading, returned, native)
    return Command(Do.ATOMIC, (address, native), writes, traits.access_bytes, space, words=tuple(words))


def _copy(reading: Reading) -> Command:
    """With ZFILL, the source's low bits say how many bytes at the end are zeros."""
    size, source = reading.effects.traits.access_bytes, address_of(reading, Role.SOURCE_ADDRESS, wide=True)
    zeros = source & size - 1 if reading.has("ZFILL") else term(0)
    count = (size - zeros) * reading.flag(Role.CONDITION, 1)
    _drop_hints(reading)
    arguments = address_of(reading, Role.ADDRESS, wide=False), _ALWAYS, source - zeros, count
    return Command(Do.COPY, arguments, [], size, Space.SHARED)


def _send(reading: Reading) -> Command:
    both, words = address_of(reading, Role.ADDRESS, wide=True), _words(reading, Role.DATA)
    offset = _bracket(reading, 0).offset
    _drop_hints(reading)
    arguments = both & WORD, _ALWAYS, *(words * 4)[:4], (both >> 32) + offset
    return Command(Do.SEND, arguments, [], reading.effects.traits.access_bytes, Space.CLUSTER)


def _mbarrier(reading: Reading) -> Command:
    if reading.has("CCTL"):
        reading.left.clear()
        return Command(Do.COMPUTE)
    address, value = address_of(reading, Role.ADDRESS, wide=False), reading.bits(Role.OTHER)
    reading.take("TRANS64", "64")
    if reading.has("EXCH"):
        if _into_result(reading, [value]):
            reading.refuse("a result")
        once = (ACTIVE & (term(1) << LANE) - 1).equals(0)
        return Command(
            Do.STORE, (address, once, value, reading.bits(Role.OTHER, first=1)), [], 8, Space.SHARED
        )
    if reading.has("PHASECHK"):
        reading.take("TRYWAIT")
        return Command(
            Do.TEST, (address, _ALWAYS, value >> 31), _into_result(reading, [], loaded(0)), 8, Space.SHARED
        )
    zero, one = term(0), term(1)
    kinds = {
        "A1T0": (one, zero),
        "A0T1": (zero, one),
        "A0TR": (zero, value),
        "A0TX": (zero, -value),
        "ART0": (value, zero),
    }
    (arrivals, expected), state = reading.choose(kinds, (one, value)), [loaded(0), loaded(1)]
    if reading.has(
        "TMASK"
    ):  # the code adds the lanes of this mask to the count, and each has its own already
        state[0] = zero
    arguments = address, _ALWAYS, arrivals, expected, arrivals * reading.has("OPTOUT")
    reading.take("RED"), reading.take("ARRIVE") or reading.refuse()
    flags = Flag.RELEASES * (arrivals is not zero)
    return Command(Do.ARRIVE, arguments, _into_result(reading, state), 8, Space.CLUSTER, flags)


def _arrive_after_copies(reading: Reading) -> Command:
    reading.take("LDGSTSBAR"), reading.take("64")
    arrivals, expected = reading.choose({"ARVCNT": (1, 0), "TRANSCNT": (0, -1)})
    arguments = address_of(reading, Role.ADDRESS, wide=False), *map(term, (1, arrivals, expected, 0))
    return Command(Do.ARRIVE, arguments, [], 8, Space.SHARED, Flag.WITH_COPIES | Flag.RELEASES)


def _uniform(reading: Reading, operand: int, index: int = 0, words: int = 1) -> Term:
    """A word of the run of uniform registers that an operand starts."""
    first = reading.operation.operands[operand]
    register = first.terms[0] if isinstance(first, Address) and not first.offset else first
    if not isinstance(register, Reg) or register.file is not File.UR:
        reading.refuse("an operand of this kind")
    return _register(register, index) | (_register(register, index + 1) << 32 if words == 2 else 0)


def _reduction(reading: Reading) -> tuple[str, ...]:
    operation = reading.take(*atomics.OPERATIONS)
    return (operation, reading.take(*atomics.TYPES), reading.take("FTZ")) if operation else ()


def _bulk_copy(reading: Reading) -> Command:
    to_global, from_global = (reading.take("G", "S") == "G" for _ in range(2))
    sizes = _uniform(reading, 2)
    blocks = sizes >> 16 if reading.has("MULTICAST") else term(0)
    ends = _uniform(reading, 0, words=1 + to_global), _uniform(reading, 1, words=1 + from_global)
    arguments = *ends, (sizes & 0xFFFF) << 4, _uniform(reading, 0, 1), blocks
    reduction, space = _reduction(reading), Space.GLOBAL if from_global else Space.SHARED
    _drop_hints(reading)
    return Command(
        Do.BULK_COPY, arguments, space=space, flags=Flag.TO_GLOBAL * to_global, reduction=reduction
    )


def _tensor_copy(reading: Reading) -> Command:
    rank, to_global = reading.choose({f"{n}D": n for n in range(1, 6)}), reading.operation.opcode != "UTMALDG"
    blocks = _uniform(reading, 2) >> 16 if reading.has("MULTICAST") else term(0)
    coordinates = [
        _uniform(reading, 0, 2 - to_global + axis).field(0, 32, signed=True) for axis in range(rank)
    ]
    arguments = (
        _uniform(reading, 0),
        _uniform(reading, 1, words=2),
        _uniform(reading, 0, 1),
        blocks,
        *coordinates,
    )
    return Command(Do.TENSOR_COPY, arguments, flags=Flag.TO_GLOBAL * to_global, reduction=_reduction(reading))


def _query_space(reading: Reading) -> Command:
    address = address_of(reading, Role.ADDRESS, wide=True)
    in_cluster, local = ((address >> 32).equals(each) for each in (SHARED_WINDOW, LOCAL_WINDOW))
    own = in_cluster & address.field(24, 8).equals(reading.special("SR_CgaCtaId"))
    holds = reading.choose({"G": (in_cluster | local) ^ 1, "L": local, "S": own, "D": in_cluster})
    _drop_hints(reading)
    return Command(Do.COMPUTE, writes=writes_of(reading, {Role.PREDICATE: holds}))


COMMANDS: dict[str, Callable[[Reading], Command]] = {
    **dict.fromkeys(("LD", "LDG", "LDL", "LDS", "LDSM", "LDC", "ULDC"), _load),
    **dict.fromkeys(("ST", "STG", "STL", "STS", "STSM"), _store),
    **dict.fromkeys(("ATOM", "ATOMG", "ATOMS", "RED", "REDG"), _atomic),
    "LDGSTS": _copy,
    "STAS": _send,
    "SYNCS": _mbarrier,
    "ARRIVES": _arrive_after_copies,
    **dict.fromkeys(("UBLKCP", "UBLKRED"), _bulk_copy),
    **dict.fromkeys(("UTMALDG", "UTMASTG", "UTMAREDG"), _tensor_copy),
    "QSPC": _query_space,
}
