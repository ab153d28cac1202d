"""Compiled functions on the bits of floating-point numbers, exact in every rounding mode."""

import math
from typing import Any

import numpy as np
from numba.core import cgutils

from subptx.jit import compiled, primitive
from subptx.semantics.formats import MODE_SHIFT, Rounding

_NEAREST, _DOWN, _UP, _TO_ZERO = map(int, Rounding)
_MAGNITUDE, _INFINITY, _FRACTION = (1 << 63) - 1, 0x7FF << 52, (1 << 52) - 1
_FAR = 200
"""An addend that is this many binary places from a product only tells which way to round."""


@primitive
def fused(_: object, a: Any, b: Any, c: Any) -> object:  # noqa: ANN401
    """a * b + c, rounded once."""
    return a(a, a, a), lambda context, builder, signature, arguments: builder.fma(*arguments)


@primitive
def count_ones(_: object, word: Any) -> object:  # noqa: ANN401
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


@primitive
def _leading_zeros(_: object, word: Any) -> object:  # noqa: ANN401
    return word(word), lambda context, builder, signature, arguments: builder.ctlz(
        *arguments, cgutils.false_bit
    )


@compiled
def bit_length(word: int) -> int:
    return 64 - _leading_zeros(np.int64(word))  # type: ignore[no-any-return]


@compiled
def real(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@compiled
def bits_of(value: float) -> int:
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@compiled
def fma32(a: int, b: int, c: int) -> int:
    result = fused(
        np.uint32(a).view(np.float32), np.uint32(b).view(np.float32), np.uint32(c).view(np.float32)
    )
    return np.int64(np.float32(result).view(np.uint32)) if result == result else 0x7FFFFFFF  # type: ignore[return-value]


@compiled
def _two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@compiled
def add_to_odd(a: float, b: float) -> int:
    total, lost = _two_sum(a, b)
    bits = bits_of(total)
    return bits - ((bits ^ bits_of(lost)) < 0) | 1 if abs(lost) > 0 else bits


@compiled
def _lost_by(nearest: float, a: float, b: float, c: float) -> float:
    """A number with the sign of a * b + c - nearest. All is scaled first, so that nothing underflows."""
    if math.isinf(nearest):
        return -nearest
    (x, x_exponent), (y, y_exponent), (z, z_exponent) = math.frexp(a), math.frexp(b), math.frexp(c)
    scale = x_exponent + y_exponent
    if (z != 0 and z_exponent - scale > _FAR) or (nearest == 0 and z == 0):
        return x * y
    product = x * y
    first, low = _two_sum(math.ldexp(z, max(z_exponent - scale, -_FAR)), fused(x, y, -product))
    high, middle = _two_sum(first, product)
    carried, low = _two_sum(-math.ldexp(nearest, -scale), low)
    carried, middle = _two_sum(carried, middle)
    top, high = _two_sum(carried, high)
    return top if top else high if high else middle if middle else low


@compiled
def fma64(a: float, b: float, c: float, mode: int) -> int:
    sign = -1.0 if mode == _DOWN else 1.0  # rounding down is rounding the opposite up
    a, c = a * sign, c * sign
    nearest = fused(a, b, c)
    bits = bits_of(nearest)
    if mode != _NEAREST and a != 0 and b != 0 and math.isfinite(a) and math.isfinite(b) and math.isfinite(c):
        lost = _lost_by(nearest, a, b, c)
        if lost != 0 and (lost < 0) != (bits < 0):  # it was rounded away from zero
            bits -= mode == _TO_ZERO or bits < 0
        elif lost > 0 and mode != _TO_ZERO:
            bits += 1
    return bits_of(real(bits) * sign)


@compiled
def widen(bits: int, code: int) -> int:
    exponent, fraction = code & 255, code >> 8 & 255
    sign = 1 << exponent + fraction
    magnitude, bias = bits & sign - 1, (1 << exponent - 1) - 1
    moved = magnitude << 52 - fraction
    value = moved + (1023 - bias << 52)
    if magnitude >> fraction == 0:
        smallest = 1024 - bias << 52
        value = bits_of(real(smallest | moved) - real(smallest))
    if magnitude >= sign - (1 << fraction if code >> 16 & 1 else 1):
        value = moved | _INFINITY
    return value | bits >> exponent + fraction << 63


@compiled
def narrow(bits: int, code: int) -> int:
    exponent, fraction, mode = code & 255, code >> 8 & 255, code >> MODE_SHIFT
    sign = 1 << exponent + fraction
    limit = sign - (1 << fraction if code >> 16 & 1 else 1)
    magnitude = bits & _MAGNITUDE
    biased = (magnitude >> 52) - 1024 + (1 << exponent - 1)
    significand = magnitude & _FRACTION | (magnitude >> 52 != 0) << 52
    dropped = min(52 - fraction + max(1 - biased, 0), 55)
    away = mode == (_DOWN if bits < 0 else _UP)
    if mode == _NEAREST:
        significand += (1 << dropped - 1) - 1 + (significand >> dropped & 1)
    elif away:
        significand += (1 << dropped) - 1
    result = (max(biased - 1, 0) << fraction) + (significand >> dropped)
    result = min(result, limit - (not (mode == _NEAREST or away or magnitude == _INFINITY)))
    return sign - 1 if magnitude > _INFINITY else result | sign * (bits < 0)


@compiled
def to_whole(value: float, mode: int) -> float:
    if mode == _NEAREST:
        return np.rint(value)  # type: ignore[no-any-return]
    return np.floor(value) if mode == _DOWN else np.ceil(value) if mode == _UP else np.trunc(value)  # type: ignore[no-any-return]


@compiled
def to_integer(value: float) -> int:
    """0 for what no 64-bit type holds."""
    if not -(2.0**63) <= value < 2.0**64:
        return 0
    return int(value if value < 2.0**63 else value - 2.0**64)
