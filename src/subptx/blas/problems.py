"""A product as addresses and strides, and the launch that computes it with a given tile."""

import struct
from typing import NamedTuple, Self

from subptx.blas.tiles import DEPTH, FAR, FLOAT, PARAMETERS, QUAD, SUM_COLUMNS, SUM_ROWS, TILES, Tile, Variant

_LAYOUT = struct.Struct("<" + "".join(PARAMETERS.values()))
_QUAD_BYTES = QUAD * FLOAT
_LONGEST_SIDE = max(max(tile.rows, tile.columns) for tile in TILES)


class Matrices(NamedTuple):
    """Where a batch of matrices lies. Strides are in bytes."""

    address: int
    row: int
    column: int
    batch: int

    @property
    def transposed(self) -> Self:
        return self._replace(row=self.column, column=self.row)

    def at(self, row: int, column: int) -> Self:
        """The part from this element on."""
        return self._replace(address=self.address + row * self.row + column * self.column)

    def has_quads(self, columns: int) -> bool:
        """Whether rows of this length consist of aligned 16-byte pieces."""
        return (
            self.column == FLOAT
            and not (self.address | self.row | self.batch | columns * FLOAT) % _QUAD_BYTES
        )


class Problem(NamedTuple):
    """C = alpha * A B + beta * C, for `batch` matrices. C's columns are adjacent."""

    batch: int
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices
    c: Matrices
    alpha: float = 1.0
    beta: float = 0.0

    @property
    def wide_operands(self) -> int:
        """How many can be copied by quads. A alone does not count, which saves kernels for a rare case."""
        return 1 + self.a.transposed.has_quads(self.m) if self.b.has_quads(self.n) else 0

    @property
    def is_far(self) -> bool:
        """Whether what a block copies into one stage may lie outside 4 GB from its first element."""
        strides = (self.a.row, self.a.column), (self.b.column, self.b.row)
        return any(min(x) < 0 or _LONGEST_SIDE * x[0] + DEPTH * x[1] >= 1 << 32 for x in strides)

    def part(self, rows: range, columns: range) -> Self:
        """The problem of a rectangle of C."""
        a, b, c = self.a.at(rows.start, 0), self.b.at(0, columns.start), self.c.at(rows.start, columns.start)
        return self._replace(m=len(rows), n=len(columns), a=a, b=b, c=c)


class Call(NamedTuple):
    """One launch. With no variant it is the kernel that adds slices up."""

    variant: Variant | None
    grid: tuple[int, int]
    arguments: bytes


def ceiling(value: int, step: int) -> int:
    """How many steps cover the value."""
    return -(-value // step)


def _with_reciprocal(divisor: int) -> tuple[int, int, int]:
    """x // divisor is (2 * x * magic) >> (32 + shift) for every x below 2 ** 31."""
    shift = (divisor - 1).bit_length()
    return divisor, ceiling(1 << 31 + shift, divisor), shift


def arguments_for(problem: Problem, rows: int, columns: int, k_slice: int, c_slice: int) -> tuple[int, bytes]:
    """The blocks for each slice of k, and PARAMETERS, for tiles of this size."""
    batch, m, n, k, a, b, c, alpha, beta = problem
    tiles_m, tiles_n = ceiling(m, rows), ceiling(n, columns)
    wide = (*a, *b.transposed, c.address, c.row, c.batch, c_slice)
    by_k = abs(a.column) <= abs(a.row), abs(b.row) <= abs(b.column)
    arguments = _LAYOUT.pack(
        *(value % (1 << 64) for value in wide),
        *(m, n, k, k_slice, *by_k, c.has_quads(n)),
        *(*_with_reciprocal(tiles_n), *_with_reciprocal(tiles_m), alpha, beta),
    )
    return batch * tiles_m * tiles_n, arguments


def multiplying(problem: Problem, tile: Tile, k_slice: int | None = None, c_slice: int = 0) -> Call:
    """The launch for a problem. Each slice of k gives a C of its own, `c_slice` bytes behind the last."""
    k_slice = k_slice or max(problem.k, 1)
    variant = FAR if problem.is_far else Variant(tile, problem.wide_operands > 1, problem.wide_operands > 0)
    blocks, arguments = arguments_for(problem, variant.tile.rows, variant.tile.columns, k_slice, c_slice)
    return Call(variant, (blocks, max(ceiling(problem.k, k_slice), 1)), arguments)


def adding(problem: Problem) -> Call:
    """The launch that adds slices up. They lie in A: its columns' stride leads from one to the next."""
    blocks, arguments = arguments_for(problem, SUM_ROWS, SUM_COLUMNS, problem.k, 0)
    return Call(None, (blocks, 1), arguments)
