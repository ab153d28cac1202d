"""A normal form for sums, in which carries cancel, so that most of them need no solver.

A word is written as an exact integer: a sum of multiples of *atoms*. An atom is an unknown, the quotient of
such a sum by a power of two, or an operation that is not linear. So `x mod 2**32` is `x - 2**32 * (x >> 32)`,
and the carry that a second addition takes in is that same quotient. Equal forms mean equal values. The
converse does not hold.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from subptx.semantics.terms import ONES, Op
from subptx.symbolic.functions import Function

ONE = 0
"""The atom whose value is 1."""
Form = dict[int, int]
"""By atom, its coefficient, which is never 0."""
_BITS = 64


class Sum(NamedTuple):
    """An integer, and bounds on it. Between the steps of a function it counts only modulo 2**64."""

    form: Form
    low: int
    high: int
    zeros: int = 0  # its low bits that are 0

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None


def number(value: int) -> Sum:
    return Sum({ONE: value} if value else {}, value, value, _zeros(value))


def _zeros(value: int) -> int:
    return (value & -value).bit_length() - 1 if value else _BITS


def plus(a: Sum, b: Sum, times: int = 1) -> Sum:
    """`a + times * b`."""
    form = dict(a.form)
    for atom, coefficient in b.form.items():
        form[atom] = form.get(atom, 0) + times * coefficient
        if not form[atom]:
            del form[atom]
    low, high = sorted((times * b.low, times * b.high))
    return Sum(form, a.low + low, a.high + high, min(a.zeros, b.zeros + _zeros(times)))


def modulo(form: Form, bits: int) -> Form:
    """A form with the same low bits, which is the same for all that differ by multiples of 2**bits."""
    return {atom: rest for atom, coefficient in form.items() if (rest := coefficient % (1 << bits))}


class Sums:
    """The atoms of some forms."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._bounds = [(1, 1)]
        self.quotients: dict[int, tuple[Form, int]] = {}
        """By atom, the form that is shifted right, and by how many bits."""

    def atom(self, key: Hashable, low: int, high: int) -> Sum:
        """A value that is known only by its key and its bounds."""
        if key not in self._numbers:
            self._numbers[key] = len(self._bounds)
            self._bounds.append((low, high))
        return Sum({self._numbers[key]: 1}, low, high)

    def applied(self, function: Function, arguments: Sequence[Sum]) -> Sum:
        """The value of a function with steps."""
        values: list[Sum] = []
        for op, detail, sources in function.steps:
            if op is Op.CONSTANT:
                values.append(number(detail))
            elif op is Op.INPUT:
                values.append(arguments[detail])
            else:
                values.append(self._operated(op, [values[each] for each in sources]))
        return self._low_bits(values[-1], _BITS)

    def _operated(self, op: Op, sources: list[Sum]) -> Sum:
        a, b = sources[:2]
        if op in (Op.ADD, Op.SUBTRACT):
            return plus(a, b, 1 if op is Op.ADD else -1)
        if op is Op.MULTIPLY:
            return self._product(a, b)
        if op in (Op.AND, Op.OR, Op.XOR) and (both := self._common_bits(a, b)):
            if op is Op.AND:
                return both
            result = plus(plus(a, b), both, -1 if op is Op.OR else -2)
            if min(a.low, b.low) < 0:
                return result
            ones = (1 << max(a.high, b.high).bit_length()) - 1
            return result._replace(low=max(result.low, 0), high=min(result.high, ones))
        exact = [self._low_bits(each, _BITS) for each in sources]
        a, b = exact[:2]
        if op is Op.SELECT and a.constant is not None:
            return exact[1 if a.constant else 2]
        if (count := b.constant) is not None and count < _BITS:
            if op is Op.SHIFT_LEFT:
                return plus(number(0), sources[0], 1 << count)
            if op is Op.SHIFT_RIGHT:
                return self._quotient(a, count)
            if op is Op.SHIFT_RIGHT_SIGNED:
                return self._quotient(plus(a, self._quotient(a, _BITS - 1), -1 << _BITS), count)
        if (
            op is Op.LESS
            and (most := a.constant) is not None
            and not most & most + 1
            and b.high < 3 * (most + 1)
        ):
            bits = most.bit_length()  # a carry out of two or three words
            return plus(self._quotient(b, bits), self._quotient(b, bits + 1), -1)._replace(low=0, high=1)
        high = 1 if op in (Op.LESS, Op.EQUAL) else ONES
        if op in (Op.AND, Op.OR, Op.XOR, Op.SELECT, Op.SHIFT_RIGHT):
            high = (1 << max(each.high for each in exact).bit_length()) - 1
        return self.atom((op, *(frozenset(each.form.items()) for each in exact)), 0, high)

    def _product(self, a: Sum, b: Sum) -> Sum:
        if a.constant is not None:
            return plus(number(0), b, a.constant)
        if b.constant is not None:
            return plus(number(0), a, b.constant)
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        factors = frozenset((frozenset(a.form.items()), frozenset(b.form.items())))
        return self.atom((Op.MULTIPLY, factors), min(corners), max(corners))

    def _common_bits(self, a: Sum, b: Sum) -> Sum | None:
        """`a & b`, where they have no bit in common, or one is a constant with one run of bits."""
        for x, y in ((a, b), (b, a)):
            if x.low >= 0 and x.high.bit_length() <= y.zeros:
                return number(0)
        for x, y in ((a, b), (b, a)):
            if (mask := y.constant) is not None and mask > 0 and not mask & mask + (mask & -mask):
                first = _zeros(mask)
                return plus(number(0), self._low_bits(self._quotient(x, first), mask.bit_count()), 1 << first)
        return None

    def _low_bits(self, value: Sum, bits: int) -> Sum:
        if value.low >= 0 and not value.high >> bits:
            return value
        rest = plus(value, self._quotient(value, bits), -1 << bits)
        if value.low >> bits == value.high >> bits:
            return rest
        return Sum(rest.form, 0, (1 << bits) - 1, min(value.zeros, bits))

    def _quotient(self, value: Sum, bits: int) -> Sum:
        """The value shifted right, which rounds down."""
        low, high = value.low >> bits, value.high >> bits
        if low == high:
            return number(low)
        return Sum(self._shifted(value.form, bits), low, high, max(value.zeros - bits, 0))

    def _shifted(self, form: Form, bits: int) -> Form:
        whole = Sum({atom: times >> bits for atom, times in form.items() if times >> bits}, 0, 0)
        rest = modulo(form, bits)
        bounds = [[times * each for each in self._bounds[atom]] for atom, times in rest.items()]
        low, high = (sum(each[side] for each in bounds) >> bits for side in (0, 1))
        if low == high:
            return plus(whole, number(low)).form
        if even := min(_zeros(times) for atom, times in rest.items() if atom != ONE):
            halved = {atom: times >> even for atom, times in rest.items() if times >> even}
            return plus(whole, Sum(self._shifted(halved, bits - even), 0, 0)).form
        if inner := next((atom for atom in sorted(rest) if rest[atom] == 1 and atom in self.quotients), None):
            numerator, more = self.quotients[inner]
            others = Sum({atom: times for atom, times in rest.items() if atom != inner}, 0, 0)
            joined = plus(Sum(numerator, 0, 0), others, 1 << more).form
            return plus(whole, Sum(self._shifted(joined, bits + more), 0, 0)).form
        quotient = self.atom((frozenset(rest.items()), bits), low, high)
        self.quotients[next(iter(quotient.form))] = rest, bits
        return plus(whole, quotient).form
