"""Terms: expressions over 64-bit words, in which each instruction's results are written down.

A term has a value in each of a warp's 32 lanes. A register reads as its 32 bits, and a predicate as 0 or 1.
Arithmetic wraps at 64 bits. Building a term folds constants and drops what changes nothing.
"""

import operator
from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Any

ONES = (1 << 64) - 1
WORD = (1 << 32) - 1


class Op(IntEnum):
    """What a term is. `Term.detail` holds what the comments name."""

    CONSTANT = 0  # its value
    INPUT = 1  # what is read: a Location, a Special or a ConstantWord
    ADD = 2
    SUBTRACT = 3
    MULTIPLY = 4
    AND = 5
    OR = 6
    XOR = 7
    SHIFT_LEFT = 8  # a count of 64 or more shifts everything out
    SHIFT_RIGHT = 9
    SHIFT_RIGHT_SIGNED = 10
    LESS = 11  # unsigned
    EQUAL = 12
    SELECT = 13  # the second argument where the first is not 0, and else the third
    COUNT_ONES = 14
    BIT_LENGTH = 15

    FMA32 = 16  # rounded to nearest
    # The next are on the bits of doubles, in which every narrower format is exact.
    FMA64 = 17  # a rounding mode
    ADD_TO_ODD = 18  # an inexact sum gets an odd last bit, so that rounding it again is right
    WIDEN = 19  # a format's code
    NARROW = 20  # a format's code and a rounding mode
    TO_WHOLE = 21  # a rounding mode
    FLOAT_LESS = 22
    FLOAT_EQUAL = 23
    FROM_INTEGER = 24  # signed
    TO_INTEGER = 25  # the low 64 bits of a whole number
    LOOK_UP = 26  # the name of a measured table

    ACTIVE = 27  # the mask of the lanes that run the instruction
    LANE = 28
    BALLOT = 29  # the mask of the active lanes in which the argument is not 0
    SHUFFLE = 30  # the first argument, in the lane that the second names
    MATCH = 31  # the mask of the active lanes in which the argument is the same as here


INTEGER_RULES: dict[Op, Callable[[Any, Any], Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHIFT_LEFT: lambda a, b: a << min(b, 64),
    Op.SHIFT_RIGHT: operator.rshift,
    Op.SHIFT_RIGHT_SIGNED: lambda a, b: (a ^ 1 << 63) - (1 << 63) >> b,
    Op.LESS: operator.lt,
    Op.EQUAL: operator.eq,
}
_COMMUTATIVE = (Op.ADD, Op.MULTIPLY, Op.AND, Op.OR, Op.XOR, Op.EQUAL)
_ZERO_CHANGES_NOTHING = (
    Op.ADD,
    Op.SUBTRACT,
    Op.OR,
    Op.XOR,
    Op.SHIFT_LEFT,
    Op.SHIFT_RIGHT,
    Op.SHIFT_RIGHT_SIGNED,
)


class Term:
    """An expression. Its value has no bit set outside `possible`."""

    __slots__ = ("arguments", "detail", "op", "possible")

    def __init__(self, op: Op, *arguments: "Value", detail: Hashable = 0, possible: int = ONES) -> None:
        self.op, self.arguments = op, tuple(map(term, arguments))
        self.detail: Any = detail
        self.possible = possible

    def __add__(self, other: "Value") -> "Term":
        return _binary(Op.ADD, self, other)

    def __sub__(self, other: "Value") -> "Term":
        return _binary(Op.SUBTRACT, self, other)

    def __rsub__(self, other: int) -> "Term":
        return _binary(Op.SUBTRACT, other, self)

    def __mul__(self, other: "Value") -> "Term":
        return _binary(Op.MULTIPLY, self, other)

    def __and__(self, other: "Value") -> "Term":
        return _binary(Op.AND, self, other)

    def __or__(self, other: "Value") -> "Term":
        return _binary(Op.OR, self, other)

    def __xor__(self, other: "Value") -> "Term":
        return _binary(Op.XOR, self, other)

    def __lshift__(self, other: "Value") -> "Term":
        return _binary(Op.SHIFT_LEFT, self, other)

    def __rshift__(self, other: "Value") -> "Term":
        return _binary(Op.SHIFT_RIGHT, self, other)

    def __neg__(self) -> "Term":
        return 0 - self

    def __invert__(self) -> "Term":
        return self ^ ONES

    def __bool__(self) -> bool:
        raise TypeError("a term has a value in each lane; use select")

    def below(self, other: "Value") -> "Term":
        """1 where it is less, without sign."""
        return _binary(Op.LESS, self, other)

    def less(self, other: "Value") -> "Term":
        """1 where it is less, as a signed 64-bit number."""
        return (self ^ 1 << 63).below(term(other) ^ 1 << 63)

    def equals(self, other: "Value") -> "Term":
        return _binary(Op.EQUAL, self, other)

    def shifted_with_sign(self, count: "Value") -> "Term":
        return _binary(Op.SHIFT_RIGHT_SIGNED, self, count)

    def field(self, first: "Value", bits: int, signed: bool = False) -> "Term":
        """`bits` bits from bit `first` on, extended with zeros or with their sign."""
        found = self >> first & (1 << bits) - 1
        return (found ^ 1 << bits - 1) - (1 << bits - 1) if signed and found.possible >> bits - 1 else found


Value = Term | int


def term(value: Value) -> Term:
    """A number as a term."""
    return value if isinstance(value, Term) else Term(Op.CONSTANT, detail=value & ONES, possible=value & ONES)


def select(condition: Value, yes: Value, no: Value) -> Term:
    condition, yes, no = term(condition), term(yes), term(no)
    if condition.op is Op.CONSTANT:
        return yes if condition.detail else no
    return Term(Op.SELECT, condition, yes, no, possible=yes.possible | no.possible)


def least(a: Term, b: Value) -> Term:
    """Of signed 64-bit numbers, as is `greatest`."""
    return select(a.less(b), a, b)


def greatest(a: Term, b: Value) -> Term:
    return select(a.less(b), b, a)


def clamped(value: Term, low: int, high: int) -> Term:
    return least(greatest(value, low), high)


def packed(parts: list[Term], bits: int) -> Term:
    """Fields of `bits` bits side by side, the first lowest."""
    whole = term(0)
    for index, part in enumerate(parts):
        whole |= part.field(0, bits) << bits * index
    return whole


def in_order(terms: list[Term]) -> list[Term]:
    """Every term within these, once, and after its arguments."""
    found: dict[Term, None] = {}

    def visit(each: Term) -> None:
        if each not in found:
            for argument in each.arguments:
                visit(argument)
            found[each] = None

    for each in terms:
        visit(each)
    return list(found)


def _binary(op: Op, left: Value, right: Value) -> Term:
    a, b = term(left), term(right)
    if a.op is Op.CONSTANT:
        if b.op is Op.CONSTANT:
            return term(int(INTEGER_RULES[op](a.detail, b.detail)))
        if op in _COMMUTATIVE:
            a, b = b, a
    if b.op is Op.CONSTANT:
        if (
            (b.detail == 0 and op in _ZERO_CHANGES_NOTHING)
            or (b.detail == 1 and op is Op.MULTIPLY)
            or (op is Op.AND and not a.possible & ~b.detail)
        ):
            return a
        if op is Op.OR and not a.possible & ~b.detail:
            return b
        if op is Op.XOR and a.op is Op.XOR and a.arguments[1].op is Op.CONSTANT:
            return a.arguments[0] ^ int(a.arguments[1].detail ^ b.detail)
    possible = _possible(op, a, b) & ONES
    return Term(op, a, b, possible=possible) if possible else term(0)


def _possible(op: Op, a: Term, b: Term) -> int:
    match op:
        case Op.AND:
            return a.possible & b.possible
        case Op.OR | Op.XOR:
            return a.possible | b.possible
        case Op.LESS | Op.EQUAL:
            return 1
        case Op.ADD | Op.MULTIPLY:
            return (1 << int(INTEGER_RULES[op](a.possible, b.possible)).bit_length()) - 1
        case Op.SHIFT_LEFT | Op.SHIFT_RIGHT if b.op is Op.CONSTANT or not a.possible:
            return int(INTEGER_RULES[op](a.possible, b.possible))
        case Op.SHIFT_RIGHT:
            return (1 << a.possible.bit_length()) - 1
    return ONES
