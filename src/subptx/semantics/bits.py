"""Copies, logic, shifts and other work on bits and predicates."""

from subptx.ir import File, Imm, Reg
from subptx.ir import OperandRole as Role
from subptx.semantics.formats import F32, flushed
from subptx.semantics.reading import Location, Reading, Results, Rule, read
from subptx.semantics.terms import WORD, Op, Term, packed, select, term

_PREDICATES = 7
_EVERY_LANE = Imm(0xF)
_BYTE_SELECTORS = {
    "F4E": (0x3210, 0x4321, 0x5432, 0x6543),
    "B4E": (0x5670, 0x6701, 0x7012, 0x0123),
    "RC8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ECL": (0x3210, 0x3211, 0x3222, 0x3333),
    "ECR": (0x0000, 0x1110, 0x2210, 0x3210),
    "RC16": (0x1010, 0x3232, 0x1010, 0x3232),
}
"""The modes of PRMT: the plain selector that each value of the selector's low two bits stands for."""
LOAD_TYPES = {"U8": (8, False), "S8": (8, True), "U16": (16, False), "S16": (16, True)}
"""The bits of a narrow load or store, and whether they have a sign."""


def _copy(reading: Reading) -> Results:
    if reading.operand(Role.MASK) not in (None, _EVERY_LANE):
        reading.refuse("a mask of lanes")
    return {Role.RESULT: reading.integer(Role.A, 1 + reading.has("64"))}


def _copy_barrier(reading: Reading) -> Results:
    """To or from a convergence barrier, which holds the mask of the lanes that take part in it."""
    source = reading.operation.operands[1]
    if not reading.has("32") or not all(isinstance(each, Reg) for each in reading.operation.operands):
        reading.refuse("this operand")
    assert isinstance(source, Reg)
    location = Location(source.file, source.number)
    return {Role.RESULT: read(location)} | ({location: term(0)} if reading.has("CLEAR") else {})


def _load_constant(reading: Reading) -> Results:
    bits, signed = reading.choose(LOAD_TYPES, (32, False))
    if reading.has("64"):
        return {Role.RESULT: reading.bits(Role.ADDRESS, 2)}
    return {Role.RESULT: reading.bits(Role.ADDRESS).field(0, bits, signed)}


def _read_special(reading: Reading) -> Results:
    reading.take("32")
    return {Role.RESULT: reading.bits(Role.SPECIAL)}


def _select(reading: Reading) -> Results:
    return {
        Role.RESULT: select(reading.flag(Role.CONDITION), reading.integer(Role.A), reading.integer(Role.B))
    }


def _select_float(reading: Reading) -> Results:
    flush = reading.has("FTZ")
    a, b = (flushed(reading.real(role, F32), F32, flush) for role in (Role.A, Role.B))
    return {Role.RESULT: select(reading.flag(Role.CONDITION), a, b)}


def _looked_up(table: int, sources: list[Term], ones: int) -> Term:
    """A truth table's function of each bit. The first source gives the highest bit of the row's number."""
    if not sources:
        return term(ones * table)
    first, *rest = sources
    half = (1 << (1 << len(rest))) - 1
    low, high = table & half, table >> half.bit_length()
    if low == high:
        return _looked_up(low, rest, ones)
    if high == half and low:
        return first | _looked_up(low, rest, ones)
    return _looked_up(low, rest, ones) ^ first & _looked_up(low ^ high, rest, ones)


def _logic(reading: Reading) -> Results:
    reading.take("LUT")
    sources = [reading.integer(role) for role in (Role.A, Role.B, Role.C)]
    result, condition = _looked_up(reading.number(Role.TABLE), sources, WORD), reading.flag(Role.CONDITION)
    any_set = result.equals(0) ^ 1
    return {
        Role.RESULT: result,
        Role.PREDICATE: any_set & condition if reading.has("PAND") else any_set | condition,
    }


def _predicate_logic(reading: Reading) -> Results:
    reading.take("LUT")
    sources = [
        reading.bits(role) >> 31 if reading.suffix(role) == ".SIGN" else reading.flag(role)
        for role in (Role.A, Role.B, Role.C)
    ]
    tables = {Role.PREDICATE: Role.TABLE, Role.PREDICATE2: Role.TABLE2}
    return {result: _looked_up(reading.number(table), sources, 1) for result, table in tables.items()}


def _limited(reading: Reading, count: Term, most: int) -> Term:
    return count & most - 1 if reading.has("W") else select(count.below(most), count, most)


def _funnel_shift(reading: Reading) -> Results:
    kind = reading.take("U32", "S32", "U64", "S64") or reading.refuse()
    count = _limited(reading, reading.integer(Role.SHIFT), int(kind[1:]))
    both = reading.integer(Role.A) | reading.integer(Role.B) << 32
    if reading.take("L", "R") == "L":
        both <<= count
    else:
        both = both.shifted_with_sign(count) if kind[0] == "S" else both >> count
    return {Role.RESULT: both >> 32 * reading.has("HI")}


def _permute(reading: Reading) -> Results:
    both, selector = reading.integer(Role.A) | reading.integer(Role.B) << 32, reading.integer(Role.SELECTOR)
    if mode := reading.choose(_BYTE_SELECTORS, ()):
        selector = packed(list(map(term, mode)), 16) >> (selector & 3) * 16
    chosen = [(both.field(selector.field(at, 3) * 8, 8), selector.field(at + 3, 1)) for at in range(0, 16, 4)]
    return {Role.RESULT: packed([select(spreads, (byte >> 7) * 255, byte) for byte, spreads in chosen], 8)}


def _mask(reading: Reading) -> Results:
    first, count = (reading.integer(role) for role in (Role.A, Role.B))
    if reading.has("W"):
        first, count = first & 31, count & 31
    return {Role.RESULT: (term(1) << count) - 1 << first}


def _extend(reading: Reading) -> Results:
    unused = 64 - _limited(reading, reading.integer(Role.B), 32)
    raised = reading.integer(Role.A) << unused
    return {Role.RESULT: raised >> unused if reading.has("U32") else raised.shifted_with_sign(unused)}


def _reverse(reading: Reading) -> Results:
    word = reading.integer(Role.A)
    for distance, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF), (16, 0xFFFF)):
        word = word >> distance & mask | (word & mask) << distance
    return {Role.RESULT: word}


def count_ones(value: Term) -> Term:
    return Term(Op.COUNT_ONES, value, possible=127)


def bit_length(value: Term) -> Term:
    return Term(Op.BIT_LENGTH, value, possible=127)


def _find_leading_one(reading: Reading) -> Results:
    word = reading.integer(Role.A)
    length = bit_length(word if reading.has("U32") else word ^ (word >> 31) * WORD)
    place = select(length, 32 - length, WORD) if reading.has("SH") else length - 1
    return {Role.RESULT: place, Role.PREDICATE: length.equals(0) ^ 1}


def _own_predicates(reading: Reading) -> list[Location]:
    return [Location(File.UP if reading.effects.traits.uniform else File.P, n) for n in range(_PREDICATES)]


def _pack_predicates(reading: Reading) -> Results:
    shift = reading.choose({"B1": 8, "B2": 16, "B3": 24}, 0)
    mask = (reading.bits(Role.MASK) if reading.operand(Role.MASK) else term(255)) & 255
    flags = packed([read(each) & mask >> each.number for each in _own_predicates(reading)], 1)
    return {Role.RESULT: reading.integer(Role.A) & ~(mask << shift) | flags << shift}


def _unpack_predicates(reading: Reading) -> Results:
    byte, mask = reading.part(Role.A, 8), reading.number(Role.MASK) if reading.operand(Role.MASK) else 255
    return {each: byte.field(each.number, 1) for each in _own_predicates(reading) if mask >> each.number & 1}


RULES: dict[str, Rule] = {
    "MOV": _copy,
    "BMOV": _copy_barrier,
    **dict.fromkeys(("LDC", "LDCU"), _load_constant),
    **dict.fromkeys(("S2R", "S2UR", "CS2R"), _read_special),
    "SEL": _select,
    "FSEL": _select_float,
    "LOP3": _logic,
    "PLOP3": _predicate_logic,
    "SHF": _funnel_shift,
    "PRMT": _permute,
    "BMSK": _mask,
    "SGXT": _extend,
    "BREV": _reverse,
    "POPC": lambda reading: {Role.RESULT: count_ones(reading.integer(Role.A))},
    "FLO": _find_leading_one,
    **dict.fromkeys(("P2R", "UP2UR"), _pack_predicates),
    **dict.fromkeys(("R2P", "UR2UP"), _unpack_predicates),
}
