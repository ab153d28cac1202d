"""Running steps for one warp, as compiled code. Rows hold the words of terms as signed numbers."""

import numpy as np

from subptx.jit import compiled, entry_point
from subptx.semantics.rounding import (
    add_to_odd,
    bit_length,
    bits_of,
    count_ones,
    fma32,
    fma64,
    fused,
    narrow,
    real,
    to_integer,
    to_whole,
    widen,
)
from subptx.semantics.steps import EVERY_LANE, LANES, OWN_ROWS, WRITE, WRITE_UNIFORM, Rows, Table
from subptx.semantics.terms import WORD, Op

SOURCES = tuple(f"semantics/{name}.py" for name in ("evaluation", "rounding", "formats", "steps", "terms"))
"""The files that this compiled code is made from."""


@compiled
def placed(row: int, base: int) -> int:
    """A step's row, for the warp whose own rows start at `base`."""
    return np.uint32(row + base if row < OWN_ROWS else row)  # type: ignore[return-value]


@compiled
def lanes_of(row: Rows) -> int:
    """The mask of the lanes in which a row is not 0."""
    mask = 0
    for lane in range(LANES):
        mask |= (row[lane] != 0) << lane
    return mask


@compiled
def run_steps(steps: Table, first: int, last: int, rows: Rows, base: int, active: int, tables: Table) -> None:
    for index in range(first, last):
        step = steps[np.uint32(index)]
        op, out, a = step[0], rows[placed(step[1], base)], rows[placed(step[2], base)]
        if op == WRITE_UNIFORM or (op == WRITE and active == EVERY_LANE):
            for lane in range(LANES):
                out[lane] = a[lane] & WORD
        elif op == WRITE:
            for lane in range(LANES):
                out[lane] = a[lane] & WORD if active >> lane & 1 else out[lane]
        elif op <= Op.BIT_LENGTH.value:
            _integer(op, out, a, rows[placed(step[3], base)], rows[placed(step[4], base)])
        elif op < Op.LOOK_UP.value:
            _floating(op, out, a, rows[placed(step[3], base)], rows[placed(step[4], base)], step[5])
        elif op == Op.LOOK_UP.value:
            for lane in range(LANES):
                out[lane] = tables[step[5] + a[lane]] & WORD
        else:
            _across_lanes(op, out, a, rows[placed(step[3], base)], active)


@compiled
def _integer(op: int, out: Rows, a: Rows, b: Rows, c: Rows) -> None:
    if op == Op.ADD.value:
        for n in range(LANES):
            out[n] = a[n] + b[n]
    elif op == Op.SUBTRACT.value:
        for n in range(LANES):
            out[n] = a[n] - b[n]
    elif op == Op.MULTIPLY.value:
        for n in range(LANES):
            out[n] = a[n] * b[n]
    elif op == Op.AND.value:
        for n in range(LANES):
            out[n] = a[n] & b[n]
    elif op == Op.OR.value:
        for n in range(LANES):
            out[n] = a[n] | b[n]
    elif op == Op.XOR.value:
        for n in range(LANES):
            out[n] = a[n] ^ b[n]
    elif op == Op.SHIFT_LEFT.value:
        for n in range(LANES):
            out[n] = 0 if b[n] >> 6 else a[n] << b[n]
    elif op == Op.SHIFT_RIGHT.value:
        for n in range(LANES):
            out[n] = 0 if b[n] >> 6 else np.int64(np.uint64(a[n]) >> np.uint64(b[n]))
    elif op == Op.SHIFT_RIGHT_SIGNED.value:
        for n in range(LANES):
            out[n] = a[n] >> (63 if b[n] >> 6 else b[n])
    elif op == Op.LESS.value:
        for n in range(LANES):
            out[n] = np.uint64(a[n]) < np.uint64(b[n])
    elif op == Op.EQUAL.value:
        for n in range(LANES):
            out[n] = a[n] == b[n]
    elif op == Op.SELECT.value:
        for n in range(LANES):
            out[n] = c[n] ^ (b[n] ^ c[n]) & -np.int64(a[n] != 0)
    elif op == Op.COUNT_ONES.value:
        for n in range(LANES):
            out[n] = count_ones(a[n])
    else:
        for n in range(LANES):
            out[n] = bit_length(a[n])


@compiled
def _floating(op: int, out: Rows, a: Rows, b: Rows, c: Rows, detail: int) -> None:
    if op == Op.FMA32.value:
        for n in range(LANES):
            out[n] = fma32(a[n], b[n], c[n])
    elif op == Op.FMA64.value and detail == 0:
        for n in range(LANES):
            out[n] = bits_of(fused(real(a[n]), real(b[n]), real(c[n])))
    elif op == Op.FMA64.value:
        for n in range(LANES):
            out[n] = fma64(real(a[n]), real(b[n]), real(c[n]), detail)
    elif op == Op.ADD_TO_ODD.value:
        for n in range(LANES):
            out[n] = add_to_odd(real(a[n]), real(b[n]))
    elif op == Op.WIDEN.value:
        for n in range(LANES):
            out[n] = widen(a[n], detail)
    elif op == Op.NARROW.value:
        for n in range(LANES):
            out[n] = narrow(a[n], detail)
    elif op == Op.TO_WHOLE.value:
        for n in range(LANES):
            out[n] = bits_of(to_whole(real(a[n]), detail))
    elif op == Op.FLOAT_LESS.value:
        for n in range(LANES):
            out[n] = real(a[n]) < real(b[n])
    elif op == Op.FLOAT_EQUAL.value:
        for n in range(LANES):
            out[n] = real(a[n]) == real(b[n])
    elif op == Op.FROM_INTEGER.value:
        for n in range(LANES):
            out[n] = bits_of(float(a[n]))
    else:
        for n in range(LANES):
            out[n] = to_integer(real(a[n]))


@compiled
def _across_lanes(op: int, out: Rows, a: Rows, b: Rows, active: int) -> None:
    if op == Op.SHUFFLE.value:
        for n in range(LANES):
            out[n] = a[b[n] & LANES - 1]
    elif op == Op.LANE.value:
        for n in range(LANES):
            out[n] = n
    elif op == Op.MATCH.value:
        for n in range(LANES):
            same = 0
            for other in range(LANES):
                same |= (a[other] == a[n]) << other
            out[n] = same & active
    else:
        mask = active & lanes_of(a) if op == Op.BALLOT.value else active
        for n in range(LANES):
            out[n] = mask


@entry_point(*SOURCES)
def run_warps(steps: Table, rows: Rows, first_base: int, own_rows: int, active: Rows, tables: Table) -> None:
    """All the steps, for a warp with each of these masks."""
    for warp in range(len(active)):
        run_steps(steps, 0, len(steps), rows, first_base + warp * own_rows, active[warp], tables)
