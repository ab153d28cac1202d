"""Integer arithmetic and comparisons."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from subptx.ir import OperandRole as Role
from subptx.semantics.reading import Reading, Results, Rule
from subptx.semantics.terms import WORD, Term, greatest, least, packed, select, term

JOINS: dict[str, Callable[[Term, Term], Term]] = {
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
}
_ORDERS: dict[str, Callable[[Term, Term], Term]] = {
    "F": lambda a, b: term(0),
    "LT": lambda a, b: a.below(b),
    "EQ": lambda a, b: a.equals(b),
    "LE": lambda a, b: b.below(a) ^ 1,
    "GT": lambda a, b: b.below(a),
    "NE": lambda a, b: a.equals(b) ^ 1,
    "GE": lambda a, b: a.below(b) ^ 1,
    "T": lambda a, b: term(1),
}


class _Packing(NamedTuple):
    """How a register holds its numbers."""

    bits: int
    signed: bool

    def unpack(self, word: Term) -> list[Term]:
        return [word.field(first, self.bits, self.signed) for first in range(0, 32, self.bits)]


_PACKINGS = {"U32": _Packing(32, False), "U16x2": _Packing(16, False), "S16x2": _Packing(16, True)}


def predicates(reading: Reading, holds: Term) -> Results:
    """A comparison's two results: its outcome and the opposite, each joined with the condition."""
    join, condition = reading.choose(JOINS), reading.flag(Role.CONDITION)
    return {Role.PREDICATE: join(holds, condition), Role.PREDICATE2: join(holds ^ 1, condition)}


def _carries(reading: Reading) -> Term:
    return reading.flag(Role.CARRY_IN) + reading.flag(Role.CARRY_IN2) if reading.has("X") else term(0)


def _add(reading: Reading) -> Results:
    words = 1 + reading.has("64")
    total = sum((reading.integer(role, words) for role in (Role.A, Role.B, Role.C)), _carries(reading))
    if words == 2:
        return {Role.RESULT: total}
    return {Role.RESULT: total, Role.CARRY_OUT: term(WORD).below(total), Role.CARRY_OUT2: total >> 33}


def _add_packed(reading: Reading) -> Results:
    if not reading.has("16x2"):
        return _add(reading)
    return {Role.RESULT: packed(_packed_sums(reading, _PACKINGS["U16x2"]), 16)}


def _packed_sums(reading: Reading, packing: _Packing) -> list[Term]:
    """A sign applies to each number apart."""
    a, b = (
        [
            -x if getattr(reading.operand(role), "negate", False) else x
            for x in packing.unpack(reading.bits(role))
        ]
        for role in (Role.A, Role.B)
    )
    return [(x + y).field(0, packing.bits, packing.signed) for x, y in zip(a, b, strict=True)]


def _multiply_add(reading: Reading) -> Results:
    reading.take("MOV", "SHL", "IADD")  # only other spellings
    signed, size = not reading.has("U32"), reading.take("WIDE", "HI")
    a, b = (reading.integer(role).field(0, 32, signed and bool(size)) for role in (Role.A, Role.B))
    if not size:
        return {Role.RESULT: a * b + reading.integer(Role.C) + _carries(reading)}
    product, addend, carry = a * b, reading.integer(Role.C, 2), _carries(reading)
    total = product + addend + carry
    wraps = select(carry, product.below(total) ^ 1, total.below(product))
    if getattr(reading.operand(Role.C), "negate", False):
        wraps |= addend.equals(0)
    return {Role.RESULT: total >> 32 * (size == "HI"), Role.CARRY_OUT: wraps}


def _shift_add(reading: Reading) -> Results:
    low, high = reading.bits(Role.A), reading.has("HI")
    both = low.field(0, 32, signed=True) if reading.has("SX32") else low | reading.integer(Role.C) << 32
    shifted = (both << reading.number(Role.SHIFT)).field(32 * high, 32)
    total = reading.signs(Role.A, shifted) + reading.integer(Role.B) + _carries(reading)
    return {Role.RESULT: total, Role.CARRY_OUT: term(WORD).below(total)}


def _extremes(reading: Reading, packing: _Packing, *sources: list[Term]) -> Results:
    wants_least, rectifies, results = reading.flag(Role.CONDITION), packing.signed and reading.has("RELU"), []
    for best, *others in zip(*sources, strict=True):
        for other in others:
            best = select(wants_least, least(best, other), greatest(best, other))
        results.append(greatest(best, 0) if rectifies else best)
    return {Role.RESULT: packed(results, packing.bits)}


def _min_max(reading: Reading) -> Results:
    packing = reading.choose(_PACKINGS, _Packing(32, True))
    roles = (role for role in (Role.A, Role.B, Role.C) if role in reading.effects.roles)
    return _extremes(reading, packing, *(packing.unpack(reading.integer(role)) for role in roles))


def _add_min_max(reading: Reading) -> Results:
    packing = reading.choose(_PACKINGS, _Packing(32, True))
    return _extremes(
        reading, packing, _packed_sums(reading, packing), packing.unpack(reading.integer(Role.C))
    )


def _absolute(value: Term) -> Term:
    return select(value >> 63, -value, value)


def _distances(reading: Reading, packing: _Packing) -> list[Term]:
    a, b = (packing.unpack(reading.integer(role)) for role in (Role.A, Role.B))
    return [_absolute(x - y) for x, y in zip(a, b, strict=True)]


def _distance(reading: Reading) -> Results:
    (distance,) = _distances(reading, _Packing(32, not reading.has("U32")))
    return {Role.RESULT: distance + reading.integer(Role.C)}


def _byte_distances(reading: Reading) -> Results:
    distances = _distances(reading, _Packing(8, not reading.has("U8")))
    if reading.has("ACC"):
        return {Role.RESULT: sum(distances, reading.integer(Role.C))}
    return {Role.RESULT: packed(distances, 8)}


def _dot(reading: Reading) -> Results:
    skipped = 2 * (reading.take("LO", "HI") == "HI")
    reading.take("2A", "4A")
    a_type, b_type = reading.take("U8", "S8", "U16", "S16"), reading.take("U8", "S8")
    a = _Packing(int(a_type[1:]), a_type[0] == "S").unpack(reading.integer(Role.A))
    b = _Packing(8, b_type[0] == "S").unpack(reading.integer(Role.B))[skipped:]
    return {Role.RESULT: sum((x * y for x, y in zip(a, b, strict=False)), reading.integer(Role.C))}


def _compare(reading: Reading) -> Results:
    name, bias = reading.take(*_ORDERS), 0 if reading.has("U32") else 1 << 31
    a, b = (reading.integer(role) for role in (Role.A, Role.B))
    holds = _ORDERS[name](a, b) if name in ("EQ", "NE") else _ORDERS[name](a ^ bias, b ^ bias)
    if reading.has("EX") and name not in ("F", "T"):  # the upper halves of a 64-bit comparison
        holds = select(a.equals(b), reading.flag(Role.CARRY_IN), holds)
    return predicates(reading, holds)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("IADD3", "IADD"), _add),
    "VIADD": _add_packed,
    "IMAD": _multiply_add,
    "LEA": _shift_add,
    **dict.fromkeys(("IMNMX", "VIMNMX", "VIMNMX3"), _min_max),
    "VIADDMNMX": _add_min_max,
    "IABS": lambda reading: {Role.RESULT: _absolute(reading.integer(Role.A).field(0, 32, signed=True))},
    "VABSDIFF": _distance,
    "VABSDIFF4": _byte_distances,
    "IDP": _dot,
    "ISETP": _compare,
}
