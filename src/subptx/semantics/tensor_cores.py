"""Matrix products with the tensor cores' own rounding, as compiled code.

A sum of products is not rounded step by step. Each exact product, and the addend, is cut off a fixed number
of bits below the largest of their exponents. These are added exactly, and the sum is rounded once: towards
zero for FP32, and to nearest for FP16. Doubles are the exception, and are summed in order with FMAs.
"""

from typing import Any

import numpy as np

from subptx.jit import compiled
from subptx.semantics.formats import F16, F32, F64, MODE_SHIFT, QUIET, TF32, Format, Rounding
from subptx.semantics.matrices import ABSENT, SIGNED, UNSIGNED, Product
from subptx.semantics.rounding import bits_of, fma64, narrow, real, widen
from subptx.semantics.steps import LANES, Rows
from subptx.semantics.terms import WORD

_MOST_K, _MOST_N = 256, 256
PRODUCT = np.dtype([(name, np.int64) for name in Product._fields])
WORKSPACE = np.dtype(
    [
        ("a", np.float64, (16, _MOST_K)),
        *((name, np.float64, (_MOST_K, _MOST_N)) for name in ("b", "b_scale")),
        ("sums", np.float64, (16, _MOST_N)),
        ("b_row", np.int64, (16, _MOST_K)),  # the row of B that each element of A meets
        ("unit", np.float64, _MOST_N),
    ]
)
"""Matrices as doubles. An element's scale is 2 to the power of its exponent, or 0 for a zero."""
_F16, _F32, _F64, _TF32 = F16.code, F32.code, F64.code, TF32.code
_TRUNCATED = Rounding.TO_ZERO << MODE_SHIFT
_FP8_SUM = Format(8, 13).code
_EXPONENT, _DEFAULT_NAN = 0x7FF << 52, -1 << 51
Record = Any


@compiled
def value_of(element: int, bits: int, kind: int) -> float:
    if kind == UNSIGNED:
        return float(element)
    if kind == SIGNED:
        return float(element - (element >> bits - 1 << bits))
    return real(element if kind == _F64 else widen(element >> 13 * (kind == _TF32), kind))


@compiled
def scale_of(value: float, kind: int) -> float:
    """A subnormal has the exponent of the smallest normal number."""
    smallest = 1025 - (1 << (kind & 15) - 1) << 52
    return real(min(max(bits_of(value) & _EXPONENT, smallest), 1200 << 52)) if value != 0 else 0.0


@compiled
def _element(rows: Rows, first: int, index: int, lane: int, bits: int) -> int:
    """A lane's element of an operand, counted through its registers."""
    if first == ABSENT:
        return 0
    row = first + (index * bits >> 5)
    if bits == 64:
        return rows[row, lane] | rows[row + 1, lane] << 32  # type: ignore[no-any-return]
    return rows[row, lane] >> (index * bits & 31) & (1 << bits) - 1  # type: ignore[no-any-return]


@compiled
def _own(row: int, base: int) -> int:
    return row if row == ABSENT else row + base


@compiled
def read_a(work: Record, product: Record, rows: Rows, base: int) -> None:
    """A quad of lanes holds part of a row. Its registers go down the rows first, and then along them."""
    run, halves = max(32 // product.bits, 1), product.m // 8
    for index in range(product.m * product.k // LANES):
        part, within = divmod(index, run)
        along, down = divmod(part, halves)
        for lane in range(LANES):
            row, column = (lane >> 2) + 8 * down, (4 * along + (lane & 3)) * run + within
            element = _element(rows, _own(product.a, base), index, lane, product.bits)
            work.a[row, column] = value_of(element, product.bits, product.a_type)


@compiled
def read_b(work: Record, product: Record, rows: Rows, base: int) -> None:
    run = max(32 // product.bits, 1)
    for index in range((product.k << (product.metadata != ABSENT)) * product.n // LANES):
        part, within = divmod(index, run)
        for lane in range(LANES):
            row = (4 * part + (lane & 3)) * run + within
            element = _element(rows, _own(product.b, base), index, lane, product.bits)
            work.b[row, lane >> 2] = value = value_of(element, product.bits, product.b_type)
            work.b_scale[row, lane >> 2] = scale_of(value, product.b_type)


@compiled
def _sparse_row(product: Record, rows: Rows, base: int, row: int, column: int) -> int:
    """Two bits say where in its group of four an element lies. A 32-bit element counts as two."""
    if product.bits == 8:
        lane, place = (row >> 3) + 2 * (column >> 4), column & 15
    else:
        half = column * product.bits >> 4
        lane, place = product.selector * (product.k * product.bits >> 7) + (half >> 3), (row & 8) + (half & 7)
    where = rows[base + product.metadata, 4 * (row & 7) + (lane & 3)] >> 2 * place & 3
    return 2 * column + (where >> 1) if product.bits == 32 else 4 * (column >> 1) + where  # type: ignore[no-any-return]


@compiled
def _sum_bits(product: Record) -> int:
    return 16 if product.sum_type == _F16 else 64 if product.sum_type == _F64 else 32


@compiled
def _sum_place(index: int, lane: int, m: int) -> tuple[int, int]:
    return (lane >> 2) + 4 * (index & 2) * (m > 8), 8 * (index >> 2) + 2 * (lane & 3) + (index & 1)


@compiled
def _add_aligned(work: Record, product: Record, row: int) -> None:
    sums, unit, n = work.sums[row], work.unit, product.n
    for column in range(n):
        unit[column] = max(scale_of(sums[column], product.sum_type), 2.0**-500)
    for k in range(product.k):
        scale, scales = scale_of(work.a[row, k], product.a_type), work.b_scale[work.b_row[row, k]]
        for column in range(n):
            unit[column] = max(unit[column], scale * scales[column])
    for column in range(n):
        unit[column] = (1 << product.kept_bits) / unit[column]
        sums[column] = np.trunc(sums[column] * unit[column])
    for k in range(product.k):
        a, b = work.a[row, k], work.b[work.b_row[row, k]]
        for column in range(n):
            sums[column] += np.trunc(a * b[column] * unit[column])
    for column in range(n):
        sums[column] = sums[column] / unit[column] + 0.0


@compiled
def _fma_keeping_nans(a: float, b: float, c: float, mode: int) -> float:
    """As DFMA does."""
    for source in (b, c, a):
        if source != source:
            return real(bits_of(source) | QUIET)
    result = real(fma64(a, b, c, mode))
    return result if result == result else real(_DEFAULT_NAN)


@compiled
def _add_in_order(work: Record, product: Record, row: int) -> None:
    sums = work.sums[row]
    for k in range(product.k):
        a, b = work.a[row, k], work.b[work.b_row[row, k]]
        if product.sum_type == _F64:
            for column in range(product.n):
                sums[column] = _fma_keeping_nans(a, b[column], sums[column], product.rounding)
        else:
            for column in range(product.n):
                sums[column] += a * b[column]


@compiled
def _rounded(total: float, product: Record) -> int:
    if product.sum_type == SIGNED:
        return int(min(max(total, -(2.0**31)), 2.0**31 - 1) if product.saturates else total) & WORD
    if product.sum_type == _F64:
        return bits_of(total)
    if product.sum_type == _F16:
        result, sign = narrow(bits_of(total), _F16), 1 << 15
    elif not abs(total) < 2.0**128:
        return narrow(bits_of(total), _F32)
    elif product.bits == 8:
        result, sign = narrow(bits_of(total), _FP8_SUM | _TRUNCATED) << 10, 1 << 31
    else:
        result, sign = narrow(bits_of(total), _F32 | _TRUNCATED), 1 << 31
    return 0 if result == sign else result  # there is no -0


@compiled
def multiply(work: Record, product: Record, rows: Rows, base: int, adds: bool) -> None:
    """With A and B in the workspace, read C if it is added, and write D."""
    bits, count = _sum_bits(product), product.m * product.n // LANES
    addend = _own(product.c, base) if adds else ABSENT
    for index in range(count):
        for lane in range(LANES):
            element = _element(rows, addend, index, lane, bits)
            work.sums[_sum_place(index, lane, product.m)] = value_of(element, bits, product.sum_type)
    for row in range(product.m):
        for k in range(product.k):
            work.b_row[row, k] = k if product.metadata == ABSENT else _sparse_row(product, rows, base, row, k)
            work.a[row, k] = -work.a[row, k] if product.negates else work.a[row, k]
        if product.sum_type == SIGNED or product.sum_type == _F64:
            _add_in_order(work, product, row)
        else:
            _add_aligned(work, product, row)
    for index in range(count if product.d != ABSENT else 0):
        out = base + product.d + (index * bits >> 5)
        for lane in range(LANES):
            result = _rounded(work.sums[_sum_place(index, lane, product.m)], product)
            rows[out, lane] = rows[out, lane] | result << 16 if index * bits & 16 else result & WORD
            if bits == 64:
                rows[out + 1, lane] = result >> 32 & WORD


@compiled
def multiply_registers(work: Record, product: Record, rows: Rows, base: int) -> None:
    """One mma instruction."""
    read_a(work, product, rows, base)
    read_b(work, product, rows, base)
    multiply(work, product, rows, base, True)
