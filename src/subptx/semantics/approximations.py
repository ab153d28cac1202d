"""MUFU: reciprocals, roots, logarithms and the like, which the hardware interpolates from small tables.

Each function's results over one range of inputs were measured, and are kept whole in `data`. Other inputs
reduce to that range. Subnormal inputs and results count as zeros.
"""

import lzma
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from subptx.ir import Float
from subptx.ir import OperandRole as Role
from subptx.semantics.formats import (
    BF16,
    F16,
    F32,
    F64,
    Format,
    Rounding,
    double,
    is_nan,
    is_tiny,
    magnitude,
    rounded_sum,
    widen,
)
from subptx.semantics.reading import Reading, Results, Rule
from subptx.semantics.steps import Table
from subptx.semantics.terms import WORD, Op, Term, clamped, packed, select, term

DATA = Path(__file__).parent / "data"
UPPER_DOUBLE = Format(11, 20)
_TANH_FIRST, _TANH_IGNORED = 119, (6, 6, 6, 5, 5, 4, 4, 4, 3, 2, 3)
"""The exponents over which tanh is neither x nor 1, and for each how many low bits of x it ignores."""
_TANH_STARTS = list(accumulate((1 << F32.fraction - bits for bits in _TANH_IGNORED), initial=0))


def _binades(form: Format, exponent: int, count: int = 1, step: int = 1) -> list[range]:
    return [range(exponent << form.fraction, exponent + count << form.fraction, step)]


SWEEPS: dict[str, list[range]] = {
    **{name: _binades(F32, 127) for name in ("RCP", "EX2")},
    **{name: _binades(F32, 127, 2) for name in ("RSQ", "SQRT")},
    "LG2": _binades(F32, 126, 2),
    "SIN": _binades(F32, 125),
    "TANH": [_binades(F32, at, step=1 << bits)[0] for at, bits in enumerate(_TANH_IGNORED, _TANH_FIRST)],
    "RCP64H": _binades(UPPER_DOUBLE, 1023),
    "RSQ64H": _binades(UPPER_DOUBLE, 1023, 2),
    **{f"{name}.{form}": [range(1 << 16)] for name in ("EX2", "TANH") for form in ("F16", "BF16")},
}
"""The inputs of each table."""


def packed_table(table: Table) -> bytes:
    """The differences between neighbours, with their signs in the lowest bit, a byte of each at a time."""
    steps = np.diff(table, prepend=np.int32(0))
    return lzma.compress((steps << 1 ^ steps >> 31).view(np.uint8).reshape(-1, 4).T.tobytes())


@cache
def table_of(name: str) -> Table:
    planes = np.frombuffer(lzma.decompress((DATA / f"{name}.xz").read_bytes()), np.uint8).reshape(4, -1)
    steps = np.stack(list(planes), axis=1).view(np.uint32).reshape(-1)
    return np.cumsum((steps >> 1 ^ -(steps & 1)).view(np.int32), dtype=np.int32)


def _look_up(name: str, index: Term) -> Term:
    return Term(Op.LOOK_UP, index, detail=name, possible=WORD)


def _parts(x: Term, form: Format) -> tuple[Term, Term]:
    """The exponent without its bias, and the fraction."""
    return x.field(form.fraction, form.exponent) - (form.one >> form.fraction), x.field(0, form.fraction)


def _scaled(result: Term, exponent: Term, form: Format) -> Term:
    """A positive number times a power of two."""
    scaled = result + (exponent << form.fraction)
    return select(scaled.less(1 << form.fraction), 0, clamped(scaled, 0, form.limit))


def _reciprocal(name: str, x: Term, form: Format) -> Term:
    exponent, fraction = _parts(x, form)
    return (
        select(is_tiny(x, form), form.limit, _scaled(_look_up(name, fraction), -exponent, form))
        | x & form.sign
    )


def _root(name: str, x: Term, form: Format) -> Term:
    exponent, fraction = _parts(x, form)
    result, half = _look_up(name, (exponent & 1) << form.fraction | fraction), exponent.shifted_with_sign(1)
    of_zero, of_infinity = (0, form.limit) if name == "SQRT" else (form.limit, 0)
    result = select(
        x.equals(form.limit), of_infinity, _scaled(result, half if name == "SQRT" else -half, form)
    )
    return select(is_tiny(x, form), x & form.sign | of_zero, select(x & form.sign, form.nan, result))


def _fixed(x: Term, places: int) -> Term:
    """The magnitude, cut off after so many binary places. Its high bits may be lost."""
    exponent, fraction = _parts(x, F32)
    significand, shift = fraction | 1 << F32.fraction, exponent + (places - F32.fraction)
    return select(shift.less(0), significand >> -shift, significand << shift)


def _power(name: str, x: Term, form: Format) -> Term:
    """A negative fraction is inverted, where negating it would be exact."""
    fixed = select(magnitude(x, form).below(0x44000000), _fixed(x, 23), 1 << 32)
    fixed = select(x & form.sign, -fixed - (fixed.field(0, 23).equals(0) ^ 1), fixed)
    return _scaled(_look_up(name, fixed.field(0, 23)), fixed.shifted_with_sign(23) - 1, form)


def _logarithm(name: str, x: Term, form: Format) -> Term:
    """The exponent and the fraction's logarithm are added in fixed point, and a negative sum is inverted."""
    exponent, fraction = _parts(x, form)
    of_fraction = widen(_look_up(name, fraction | 1 << form.fraction), form)
    whole = rounded_sum(Term(Op.FROM_INTEGER, exponent), exponent.less(0) * double(2.0**-36), F64)
    result = rounded_sum(whole, of_fraction, form, Rounding.TO_ZERO)
    result = select(exponent.equals(-1), _look_up(name, fraction), select(x.equals(form.limit), x, result))
    return select(is_tiny(x, form), form.sign | form.limit, select(x & form.sign, form.nan, result))


def _sine(name: str, x: Term, form: Format) -> Term:
    """x counts whole turns. The table has the second quarter."""
    turn = _fixed(x, 25) + ((name == "COS") << 23)
    result = _look_up("SIN", select(turn.field(23, 1), turn, ~turn).field(0, 23)) | turn.field(24, 1) << 31
    return select(magnitude(x, form).equals(form.limit), form.nan, result ^ x & form.sign * (name == "SIN"))


def _tanh(name: str, x: Term, form: Format) -> Term:
    binade = x.field(form.fraction, form.exponent) - _TANH_FIRST
    inside, start = binade.below(len(_TANH_IGNORED)), term(0)
    for index, first in enumerate(_TANH_STARTS[:-1]):
        start = select(binade.equals(index), first, start)
    ignored = packed(list(map(term, _TANH_IGNORED)), 4).field(binade * 4, 4)
    result = _look_up(name, select(inside, start + (x.field(0, form.fraction) >> ignored), 0))
    return select(binade.less(0), x, select(inside, result, form.one) | x & form.sign)


_FUNCTIONS: dict[str, Callable[[str, Term, Format], Term]] = {
    **dict.fromkeys(("RCP", "RCP64H"), _reciprocal),
    **dict.fromkeys(("RSQ", "RSQ64H", "SQRT"), _root),
    **dict.fromkeys(("SIN", "COS"), _sine),
    "EX2": _power,
    "LG2": _logarithm,
    "TANH": _tanh,
}


def _approximate(reading: Reading) -> Results:
    name = reading.take(*_FUNCTIONS) or reading.refuse()
    if narrow := reading.take("F16", "BF16"):
        table = f"{name}.{narrow}" if f"{name}.{narrow}" in SWEEPS else reading.refuse()
        return {Role.RESULT: _look_up(table, reading.real(Role.A, F16 if narrow == "F16" else BF16))}
    form, source = UPPER_DOUBLE if name.endswith("64H") else F32, reading.operand(Role.A)
    x = (
        term(source.bits >> 32)
        if isinstance(source, Float) and form is UPPER_DOUBLE
        else reading.real(Role.A, form)
    )
    return {Role.RESULT: select(is_nan(x, form), form.nan, _FUNCTIONS[name](name, x, form))}


RULES: dict[str, Rule] = {"MUFU": _approximate}
