"""Floating-point formats, and terms that compute with them by way of doubles."""

import struct
from enum import IntEnum
from typing import NamedTuple

from subptx.semantics.terms import WORD, Op, Term, Value, select, term


class Rounding(IntEnum):
    NEAREST = 0  # with ties to even
    DOWN = 1
    UP = 2
    TO_ZERO = 3


class Format(NamedTuple):
    exponent: int  # bits
    fraction: int
    has_infinity: bool = True  # without, only all ones is not a number

    @property
    def bits(self) -> int:
        return 1 + self.exponent + self.fraction

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def limit(self) -> int:
        """The first magnitude that is not finite."""
        return self.sign - (1 << self.fraction if self.has_infinity else 1)

    @property
    def one(self) -> int:
        return (1 << self.exponent - 1) - 1 << self.fraction

    @property
    def nan(self) -> int:
        """The one that instructions give, but for those on doubles."""
        return self.sign - 1

    @property
    def code(self) -> int:
        """How compiled code is told the format."""
        return self.exponent | self.fraction << 8 | self.has_infinity << 16


F64, F32, TF32, F16, BF16 = Format(11, 52), Format(8, 23), Format(8, 10), Format(5, 10), Format(8, 7)
E4M3, E5M2 = Format(4, 3, has_infinity=False), Format(5, 2)
FORMATS = {"F64": F64, "F32": F32, "TF32": TF32, "F16": F16, "BF16": BF16, "E4M3": E4M3, "E5M2": E5M2}
MODE_SHIFT = 24
QUIET = 1 << 51
"""The bit that makes a double's NaN quiet."""


def double(value: float) -> int:
    """A number's bits."""
    return int.from_bytes(struct.pack("<d", value), "little")


def magnitude(x: Term, form: Format) -> Term:
    return x & form.sign - 1


def is_nan(x: Term, form: Format) -> Term:
    return term(form.limit - (not form.has_infinity)).below(magnitude(x, form))


def is_tiny(x: Term, form: Format) -> Term:
    """Zero or subnormal."""
    return (x & form.limit).equals(0)


def flushed(x: Term, form: Format, flush: bool = True) -> Term:
    """With a zero of the same sign for a subnormal."""
    return select(is_tiny(x, form), x & form.sign, x) if flush else x


def narrow_flushing(x: Term, form: Format, mode: Rounding = Rounding.NEAREST) -> Term:
    """A double, rounded; and flushed if it would be too small for a normal number with all its digits."""
    if form == F64:
        return flushed(x, form)
    doubled = narrow(product(x, double(2.0)), form, mode)
    return select(
        magnitude(doubled, form).below(2 << form.fraction), doubled & form.sign, narrow(x, form, mode)
    )


def saturated(x: Term, form: Format) -> Term:
    """From +0 to 1. A NaN becomes 0."""
    return select(term(form.limit).below(x), 0, select(x.below(form.one), x, form.one))


def rectified(x: Term, form: Format) -> Term:
    """+0 for a negative number. A NaN must have no sign."""
    return select(x & form.sign, 0, x)


def widen(x: Term, form: Format) -> Term:
    """The double of the same value."""
    return x if form == F64 else Term(Op.WIDEN, x, detail=form.code)


def narrow(x: Term, form: Format, mode: Rounding = Rounding.NEAREST) -> Term:
    """A double, rounded to a format."""
    if form == F64:
        return x
    return Term(Op.NARROW, x, detail=form.code | mode << MODE_SHIFT, possible=2 * form.sign - 1)


def fma64(a: Value, b: Value, c: Value, mode: Rounding = Rounding.NEAREST) -> Term:
    return Term(Op.FMA64, a, b, c, detail=int(mode))


def product(a: Value, b: Value) -> Term:
    """Of doubles. It is exact for those that were widened."""
    return fma64(a, b, F64.sign)


def _odd_sum(a: Term, b: Term, mode: Rounding) -> Term:
    """The sum of two doubles, fit to be rounded to a narrower format."""
    if mode is Rounding.DOWN:  # only then does a sum that cancels give -0
        return Term(Op.ADD_TO_ODD, a ^ F64.sign, b ^ F64.sign) ^ F64.sign
    return Term(Op.ADD_TO_ODD, a, b)


def rounded_sum(a: Term, b: Term, form: Format, mode: Rounding = Rounding.NEAREST) -> Term:
    """The sum of two doubles, rounded once."""
    return fma64(a, F64.one, b, mode) if form == F64 else narrow(_odd_sum(a, b, mode), form, mode)


def fma(a: Value, b: Value, c: Value, form: Format, mode: Rounding, flush: bool = False) -> Term:
    """a * b + c, rounded once. `flush` applies to the result."""
    if form == F64:
        return fma64(a, b, c, mode)
    if form == F32 and mode is Rounding.NEAREST and not flush:
        return Term(Op.FMA32, a, b, c, possible=WORD)
    x, y, z = (widen(term(each), form) for each in (a, b, c))
    return (narrow_flushing if flush else narrow)(_odd_sum(product(x, y), z, mode), form, mode)


def less(a: Value, b: Value) -> Term:
    """Of doubles, as is `equal`. Neither holds for a NaN."""
    return Term(Op.FLOAT_LESS, a, b, possible=1)


def equal(a: Value, b: Value) -> Term:
    return Term(Op.FLOAT_EQUAL, a, b, possible=1)


def extreme(a: Term, b: Term, wants_least: Value, form: Format, keeps_nan: bool = False) -> Term:
    """The lesser or the greater, with -0 below +0. A NaN loses to a number, unless it is kept."""
    x, y = (select(each & form.sign, each ^ 2 * form.sign - 1, each | form.sign) for each in (a, b))
    chosen = select(x.below(y).equals(wants_least), a, b)
    a_nan, b_nan = is_nan(a, form), is_nan(b, form)
    if keeps_nan:
        return select(a_nan | b_nan, form.nan, chosen)
    return select(a_nan, select(b_nan, form.nan, b), select(b_nan, a, chosen))
