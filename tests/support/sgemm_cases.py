"""Random products: any layout, leading dimension and offset, among guard words.

`python -m tests.support.sgemm_cases COUNT` runs them on a GPU with CuPy, each array at the very end of an
allocation of its own, which is how compute-sanitizer sees a stray access.
"""

import sys
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

import subptx
from tests.support.words import POISON

EPSILON = 2.0**-24


class Layout(NamedTuple):
    """An array inside a buffer of `size` floats. The offset and the strides count floats."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int

    def view(self, buffer):
        return as_strided(
            buffer[self.offset :], self.shape, [buffer.itemsize * each for each in self.strides]
        )


def random_layout(dice, batch, rows, columns, is_output, guard):
    is_aligned, by_columns = dice.random(2) < 0.5
    outer, inner = (columns, rows) if by_columns else (rows, columns)
    step = 1 if is_output or is_aligned else int(dice.choice([1, 1, 1, 2]))
    gaps = dice.integers(0, 3, 3) * (4 if is_aligned else 1)
    leading = inner * step + gaps[0] + (-inner % 4 if is_aligned else 0)
    strides = [outer * leading + gaps[1], *((step, leading) if by_columns else (leading, step))]
    shape = (batch, rows, columns)
    if batch == 1 or (not is_output and dice.random() < 0.15):
        shape, strides = shape[1:], strides[1:]
    offset = guard + gaps[2]
    size = (
        offset + sum(max(length - 1, 0) * stride for length, stride in zip(shape, strides, strict=True)) + 1
    )
    if not is_output and not is_aligned and rows and dice.random() < 0.15:  # upside down
        offset, strides[-2] = offset + (rows - 1) * strides[-2], -strides[-2]
    return Layout(int(offset), shape, tuple(map(int, strides)), int(size + guard))


class Case:
    """`buffers` holds A, B and C. With beta = 0, C starts as NaN like the guards."""

    def __init__(self, seed, longest, guard=64, shape=None):
        dice = np.random.default_rng(seed)
        lengths = (np.exp(dice.uniform(0, np.log(longest), 3)) - 0.1).astype(int)
        lengths = np.where(dice.random(3) < 0.5, lengths, (dice.random(3) * longest).astype(int) // 4 * 4)
        batch = int(dice.choice([1, 1, 2, 5, 40])) if lengths.prod() < 1 << 21 else 1
        self.shape = batch, m, n, k = shape or (batch, *map(int, lengths))
        self.alpha, self.beta = float(dice.choice([1, -0.75])), float(dice.choice([0, 0, 1, 2.5]))
        sizes = (m, k, False), (k, n, False), (m, n, True)
        self.layouts = [random_layout(dice, batch, *size, guard) for size in sizes]
        if batch > 1 and len(self.layouts[0].shape) == len(self.layouts[1].shape) == 2:
            self.layouts[2] = random_layout(dice, 1, *sizes[2], guard)
        self.buffers = [np.full(each.size, POISON, np.uint32).view(np.float32) for each in self.layouts]
        for layout, buffer in list(zip(self.layouts, self.buffers, strict=True))[: 3 if self.beta else 2]:
            layout.view(buffer)[...] = dice.standard_normal(layout.shape, np.float32)

    def __repr__(self):
        return f"{self.layouts} alpha={self.alpha} beta={self.beta}"

    def check(self, result):
        """C's buffer afterwards must be within FP32's bound of FP64's answer, and the same outside C."""
        a, b, c = (
            x.view(buffer).astype(np.float64) for x, buffer in zip(self.layouts, self.buffers, strict=True)
        )
        old = self.beta * c if self.beta else 0
        bound = (a.shape[-1] + 3) * EPSILON * (abs(self.alpha) * abs(a) @ abs(b) + abs(old))
        assert (abs(self.layouts[2].view(result) - (self.alpha * a @ b + old)) <= bound).all(), self
        rest = result.copy()
        self.layouts[2].view(rest)[...] = self.layouts[2].view(self.buffers[2])
        assert np.array_equal(rest.view(np.uint32), self.buffers[2].view(np.uint32)), self

    def run_with(self, cupy):
        buffers = [cupy.asarray(buffer) for buffer in self.buffers]
        arrays = [
            cupy.ndarray(
                x.shape, np.float32, buffer.data + 4 * x.offset, tuple(4 * each for each in x.strides)
            )
            for x, buffer in zip(self.layouts, buffers, strict=True)
        ]
        subptx.blas.sgemm(*arrays, alpha=self.alpha, beta=self.beta)
        self.check(buffers[2].get())


LARGE = [
    (1, 2049, 2050, 70),
    (1, 2048, 2048, 36),
    (140, 256, 128, 20),
    (300, 128, 128, 19),
    (600, 96, 96, 12),
]
"""Shapes for the larger tiles, which small random ones do not reach."""


def cases(count, longest, guard=64):
    yield from (Case(seed, longest, guard) for seed in range(count))
    yield from (Case(seed, 1, guard, LARGE[seed % len(LARGE)]) for seed in range(count // 24))


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)
    for case in cases(int(sys.argv[1]), 300, guard=0):
        case.run_with(cupy)
