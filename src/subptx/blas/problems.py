"""A product as addresses and strides, and the launch that computes it with a given tile."""

import struct
from typing import NamedTuple, Self

from subptx.blas.elements import FLOAT32, Element
from subptx.blas.tiles import (
    DEPTH,
    FAR,
    FLOAT,
    PARAMETERS,
    QUAD,
    SUM_COLUMNS,
    SUM_ROWS,
    TILES,
    Kernel,
    Spread,
    Tile,
    Variant,
)

_LAYOUT = struct.Struct("<" + "".join(PARAMETERS.values()))
_QUAD_BYTES = QUAD * FLOAT
_LONGEST_SIDE = max(max(tile.rows, tile.columns) for tile in TILES)
_WIDEST_SPREAD = 4096


class Matrices(NamedTuple):
    """Where a batch of matrices lies. Strides are in bytes."""

    address: int
    row: int
    column: int
    batch: int
    element: Element = FLOAT32

    @property
    def by_rows(self) -> bool:
        """Whether a row's elements lie closer together than a column's."""
        return abs(self.column) <= abs(self.row)

    @property
    def transposed(self) -> Self:
        return self._replace(row=self.column, column=self.row)

    def at(self, row: int, column: int) -> Self:
        """The part from this element on."""
        return self._replace(address=self.address + row * self.row + column * self.column)

    def has_quads(self, columns: int) -> bool:
        """Whether rows of this length consist of aligned 16-byte pieces."""
        return (
            self.column == self.element.size == FLOAT
            and not (self.address | self.row | self.batch | columns * FLOAT) % _QUAD_BYTES
        )


class Problem(NamedTuple):
    """C = alpha * A B + beta * D, for `batch` matrices. The columns of C and of D are adjacent."""

    batch: int
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices
    c: Matrices
    alpha: float = 1.0
    beta: float = 0.0
    addend: Matrices | None = None

    @property
    def d(self) -> Matrices:
        """It is C itself, unless there is another addend, such as a bias."""
        return self.addend or self.c

    @property
    def transposed(self) -> Self:
        """Only a thin kernel can compute it, since the columns of its C are apart."""
        b, a, c, d = (each.transposed for each in (self.a, self.b, self.c, self.d))
        return self._replace(m=self.n, n=self.m, a=a, b=b, c=c, addend=d)

    @property
    def wide_operands(self) -> int:
        """How many can be copied by quads. A alone does not count, which saves kernels for a rare case."""
        return 1 + self.a.transposed.has_quads(self.m) if self.b.has_quads(self.n) else 0

    @property
    def is_far(self) -> bool:
        """Whether what a block copies into one stage may lie outside 4 GB from its first element."""
        strides = (self.a.row, self.a.column), (self.b.column, self.b.row)
        return any(min(x) < 0 or _LONGEST_SIDE * x[0] + DEPTH * x[1] >= 1 << 32 for x in strides)

    @property
    def suits_thin(self) -> bool:
        """Whether a thin kernel's offsets fit 32 bits."""
        reaches = (
            min(length, _WIDEST_SPREAD) * each.row + min(self.k, _WIDEST_SPREAD) * each.column
            for length, each in ((self.m, self.a), (self.n, self.b.transposed))
        )
        return not self.is_far and max(reaches) < 1 << 32

    def part(self, rows: range, columns: range) -> Self:
        """The problem of a rectangle of C."""
        a, b = self.a.at(rows.start, 0), self.b.at(0, columns.start)
        c, d = (each.at(rows.start, columns.start) for each in (self.c, self.d))
        return self._replace(m=len(rows), n=len(columns), a=a, b=b, c=c, addend=d)


class Call(NamedTuple):
    """One launch."""

    kernel: Kernel
    grid: tuple[int, int]
    threads: int
    arguments: bytes


def ceiling(value: int, step: int) -> int:
    """How many steps cover the value."""
    return -(-value // step)


def _with_reciprocal(divisor: int) -> tuple[int, int, int]:
    """x // divisor is (2 * x * magic) >> (32 + shift) for every x below 2 ** 31."""
    shift = (divisor - 1).bit_length()
    return divisor, ceiling(1 << 31 + shift, divisor), shift


def _arguments(
    problem: Problem,
    rows: int,
    columns: int,
    k_slice: int,
    c_slice: int = 0,
    spread: tuple[int, ...] = (0,) * 4,
) -> tuple[int, bytes]:
    """The blocks for each slice of k, and PARAMETERS, for tiles of this size."""
    batch, m, n, k, a, b, c, alpha, beta, _ = problem
    tiles_m, tiles_n, arrays = ceiling(m, rows), ceiling(n, columns), (a, b.transposed, c, problem.d)
    wide = (*(x.address for x in arrays), *(y for x in arrays for y in (x.row, x.column, x.batch)), c_slice)
    arguments = _LAYOUT.pack(
        *(value % (1 << 64) for value in wide),
        *(m, n, k, k_slice, a.by_rows, b.transposed.by_rows, c.has_quads(n) and problem.d.has_quads(n)),
        *(*_with_reciprocal(tiles_n), *_with_reciprocal(tiles_m), alpha, beta, *spread),
    )
    return batch * tiles_m * tiles_n, arguments


def multiplying(problem: Problem, tile: Tile | Spread, k_slice: int | None = None, c_slice: int = 0) -> Call:
    """The launch for a problem. Each slice of k gives a C of its own, `c_slice` bytes behind the last."""
    k_slice = k_slice or max(problem.k, 1)
    kernel: Kernel
    if isinstance(tile, Spread):
        problem = problem.transposed if tile.transposed else problem
        kernel = tile.thin._replace(elements=(problem.a.element, problem.b.element))
        across, along = (each.bit_length() - 1 for each in (tile.across, tile.along))
        shifts = (along, 0) if runs_along_k(problem.b, problem.n) else (0, across)
        blocks, arguments = _arguments(
            problem, tile.rows, tile.columns, k_slice, c_slice, (across, along, *shifts)
        )
    else:
        kernel = (
            FAR if problem.is_far else Variant(tile, problem.wide_operands > 1, problem.wide_operands > 0)
        )
        kernel, tile = kernel._replace(elements=(problem.a.element, problem.b.element)), kernel.tile
        blocks, arguments = _arguments(problem, tile.rows, tile.columns, k_slice, c_slice)
    return Call(kernel, (blocks, max(ceiling(problem.k, k_slice), 1)), tile.threads, arguments)


def runs_along_k(b: Matrices, columns: int) -> bool:
    """Whether neighbours in B's memory differ in k."""
    return columns == 1 or (bool(b.row) and b.transposed.by_rows)


def adding(problem: Problem) -> Call:
    """The launch that adds slices up. They lie in A: its columns' stride leads from one to the next."""
    blocks, arguments = _arguments(problem, SUM_ROWS, SUM_COLUMNS, problem.k)
    return Call(None, (blocks, 1), SUM_ROWS * SUM_COLUMNS, arguments)
