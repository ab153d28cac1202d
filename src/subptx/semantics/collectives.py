"""Instructions that read the registers of a warp's other lanes."""

import operator
from collections.abc import Callable

from subptx.ir import File, Reg
from subptx.ir import OperandRole as Role
from subptx.semantics.bits import bit_length
from subptx.semantics.reading import Reading, Results, Rule
from subptx.semantics.terms import WORD, Op, Term, Value, greatest, least, packed, select

LANE = Term(Op.LANE, possible=31)
ACTIVE = Term(Op.ACTIVE, possible=WORD)
_REDUCTIONS: dict[str, Callable[[Term, Term], Term]] = {
    "OR": operator.or_,
    "XOR": operator.xor,
    "SUM": operator.add,
    "MIN": least,
    "MAX": greatest,
}


def shuffle(value: Term, lane: Value) -> Term:
    return Term(Op.SHUFFLE, value, lane, possible=value.possible)


def ballot(flag: Term) -> Term:
    return Term(Op.BALLOT, flag, possible=WORD)


def _first(mask: Term) -> Term:
    return bit_length(mask & -mask) - 1


def transposed(fragment: Term) -> Term:
    """An 8 by 8 matrix of 16-bit elements, of which each lane holds two neighbours in a row."""
    lanes = [(LANE & 3) * 8 + 4 * row + (LANE >> 3) for row in range(2)]
    return packed([shuffle(fragment, lane) >> (LANE & 4) * 4 for lane in lanes], 16)


def _shuffle(reading: Reading) -> Results:
    step, bounds, mode = reading.integer(Role.LANE) & 31, reading.integer(Role.CLAMP), reading.take(*_MODES)
    segment = bounds.field(8, 5)
    first = LANE & segment
    limit = first | bounds & 31 & ~segment
    source = _MODES[mode](step, first, segment)
    inside = (source.less(limit) if mode == "UP" else limit.less(source)) ^ 1
    return {
        Role.PREDICATE: inside,
        Role.RESULT: shuffle(reading.integer(Role.A), select(inside, source, LANE)),
    }


_MODES: dict[str, Callable[[Term, Term, Term], Term]] = {
    "IDX": lambda step, first, segment: first | step & ~segment,
    "UP": lambda step, first, segment: LANE - step,
    "DOWN": lambda step, first, segment: LANE + step,
    "BFLY": lambda step, first, segment: LANE ^ step,
}


def _vote(reading: Reading) -> Results:
    votes = ballot(reading.flag(Role.A))
    everyone, no_one = votes.equals(ACTIVE), votes.equals(0)
    outcome = reading.choose({"ALL": everyone, "ANY": no_one ^ 1, "EQ": everyone | no_one})
    return {Role.RESULT: votes, Role.PREDICATE: outcome}


def _match(reading: Reading) -> Results:
    same = Term(Op.MATCH, reading.integer(Role.A, 1 + reading.has("U64")), possible=WORD)
    if reading.take("ALL", "ANY") == "ANY":
        return {Role.RESULT: same}
    return {Role.RESULT: same.equals(ACTIVE) * ACTIVE, Role.PREDICATE: same.equals(ACTIVE)}


def _reduce(reading: Reading) -> Results:
    name = reading.take(*_REDUCTIONS)
    value = reading.integer(Role.A).field(0, 32, signed=reading.has("S32"))
    neutral = {"": WORD, "MIN": 1 << 40, "MAX": -1 << 40}.get(name, 0)
    value = select(ACTIVE >> LANE & 1, value, neutral)
    for distance in (1, 2, 4, 8, 16):
        value = _REDUCTIONS.get(name, operator.and_)(value, shuffle(value, LANE ^ distance))
    return {Role.RESULT: value}


def _to_uniform(reading: Reading) -> Results:
    """Its predicate tells the lanes that hold another value."""
    value = reading.integer(Role.A)
    chosen = shuffle(value, _first(ACTIVE))
    differs = value.equals(chosen) ^ 1
    return {Role.RESULT: chosen, Role.PREDICATE: differs | reading.flag(Role.PREDICATE) & reading.has("OR")}


def _elect(reading: Reading) -> Results:
    source = reading.operand(Role.OTHER)
    is_flag = isinstance(source, Reg) and source.file is File.P
    candidates = ballot(reading.flag(Role.OTHER)) if is_flag else reading.integer(Role.OTHER) & ACTIVE
    return {Role.RESULT: _first(candidates), Role.PREDICATE: LANE.equals(_first(candidates))}


def _move_matrix(reading: Reading) -> Results:
    reading.take("16"), reading.take("MT88")
    return {Role.RESULT: transposed(reading.integer(Role.A))}


RULES: dict[str, Rule] = {
    "SHFL": _shuffle,
    **dict.fromkeys(("VOTE", "VOTEU"), _vote),
    "MATCH": _match,
    "REDUX": _reduce,
    "R2UR": _to_uniform,
    "ELECT": _elect,
    "MOVM": _move_matrix,
}
