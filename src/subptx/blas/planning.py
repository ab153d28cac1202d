"""Which launches compute a product soonest.

Blocks run in waves, and a last wave that is only part full wastes SMs. So a large product is cut into a main
part of nearly whole waves, a band below it whose k is sliced to make more and shorter blocks, and thin strips
along the edges for smaller tiles. A small product may be sliced as a whole. One with few rows or few columns
may go to a thin kernel.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from subptx.blas.costs import Setting, blocks_of, cycles_of, least_cycles
from subptx.blas.problems import Call, Matrices, Problem, adding, ceiling, multiplying, runs_along_k
from subptx.blas.tiles import DEPTH, FAR, FLOAT, QUAD, THINS, TILES, Spread, Tile
from subptx.errors import Error

MAX_BLOCKS = 2**31 - 1
MAX_WORKSPACE = 64 << 20
_SLICES = (*range(1, 17), 20, 24, 32, 44, 64, 96, 128, 192, 256, 512, 1024)
_SHORTEST_SLICE = 32
_LONGEST_WHOLE = 128  # slicing so short a k costs the host more than it saves the GPU
_ENOUGH_WAVES = 6  # more slices cannot pay
_SHORTEST_CUT = 200_000  # cycles; a shorter product is not worth a second launch
_ROW_CUTS = 12  # how many heights of the main part are tried

_FOR_ACCURACY = 1.03  # what a sum that is longer than wished for counts as costing
_MOST_THIN_ROWS = 64
_THIN_SLICES: tuple[int, ...] = (1, 2, 4, 8, 16, 32, 64, 128)
_THIN_THREADS = (128, 256, 512, 1024)
_SECTOR = 8  # threads whose loads fill one


class Piece(NamedTuple):
    """A rectangle of C, and how to compute it."""

    rows: range
    columns: range
    tile: Tile | Spread
    k_slice: int
    cycles: float


class Plan:
    """The launches for one problem. They share a workspace of so many bytes."""

    def __init__(self, problem: Problem, pieces: tuple[Piece, ...]) -> None:
        self.pieces = pieces
        self._parts = [problem.part(piece.rows, piece.columns) for piece in pieces]
        sizes = (
            workspace_of(part.batch, part.m, part.n, ceiling(part.k, piece.k_slice))
            for part, piece in zip(self._parts, pieces, strict=True)
        )
        self.workspace = max(sizes, default=0)

    def calls(self, workspace: int) -> tuple[Call, ...]:
        calls = []
        for part, piece in zip(self._parts, self.pieces, strict=True):
            if part.k <= piece.k_slice:
                calls.append(multiplying(part, piece.tile))
                continue
            row = _row_bytes(part.n)
            partial, step = Matrices(workspace, row, FLOAT, part.m * row), part.batch * part.m * row
            calls.append(
                multiplying(
                    part._replace(c=partial, alpha=1.0, beta=0.0, addend=None),
                    piece.tile,
                    piece.k_slice,
                    step,
                )
            )
            calls.append(adding(part._replace(a=partial._replace(column=step), k=calls[-1].grid[1])))
        return tuple(calls)


def _row_bytes(n: int) -> int:
    return ceiling(n, QUAD) * QUAD * FLOAT


def workspace_of(batch: int, m: int, n: int, slices: int) -> int:
    return slices * batch * m * _row_bytes(n) if slices > 1 else 0


Option = tuple[float, Tile | Spread, int]
"""The cycles with a tile and a length of a slice."""


def slicings(tile: Tile | Spread, m: int, n: int, setting: Setting) -> Iterator[Option]:
    """For a rectangle of C, with ever more slices."""
    k, blocks = setting.k, blocks_of(tile, m, n, setting.batch)
    if isinstance(tile, Spread):
        counts, step, enough = _THIN_SLICES, tile.along * tile.thin.depth, 2048 // tile.threads
    else:
        counts, step, enough = _SLICES, DEPTH, _ENOUGH_WAVES * TILES[tile].resident
    for wanted in counts if k > _LONGEST_WHOLE else (1,):
        k_slice = ceiling(max(k, 1), wanted * step) * step
        slices = max(ceiling(k, k_slice), 1)
        workspace = workspace_of(setting.batch, m, n, slices)
        if wanted > 1 and (workspace > MAX_WORKSPACE or k_slice < _SHORTEST_SLICE or wanted > 2 * slices):
            return
        is_long = isinstance(tile, Tile) and 0 < setting.longest_sum < k_slice
        yield (
            cycles_of(tile, m, n, k_slice, workspace, setting) * (_FOR_ACCURACY if is_long else 1),
            tile,
            k_slice,
        )
        if blocks * slices > enough * setting.multiprocessors and not is_long:
            return


def spreads(m: int, n: int, setting: Setting) -> Iterator[Spread]:
    """Those that fill sectors with their loads, and leave at most half their threads idle."""
    transposed, (rows, columns) = n < m, sorted((m, n))
    if not setting.suits_thin or rows > _MOST_THIN_ROWS or not setting.k:
        return
    along_k = setting.along_k[not transposed]
    for thin in (x for x in THINS if x.rows < 2 * rows <= 4 * x.rows or (x.rows in (4, 8) and x.rows < rows)):
        for threads in (each for each in _THIN_THREADS if each <= thin.most_threads):
            for across in (1 << bits for bits in range(threads.bit_length())):
                along = threads // across
                spread, covers = Spread(thin, across, along, transposed), along * thin.depth
                is_idle = (
                    across > 1 and spread.columns >= 2 * columns,
                    along > 1 and covers >= 2 * setting.k,
                )
                is_narrow = (
                    along < _SECTOR and covers < setting.k if along_k else across < min(_SECTOR, columns / 4)
                )
                if not is_narrow and (not any(is_idle) or threads == _THIN_THREADS[0]):
                    yield spread


@lru_cache(maxsize=1 << 12)
def _best(m: int, n: int, setting: Setting) -> Option:
    """Tiles are tried in the order of the time that they would take in whole waves, while that can win."""
    tiles = [
        x
        for x in ([FAR.tile] if setting.is_far else TILES)
        if blocks_of(x, m, n, setting.batch) <= MAX_BLOCKS
    ]
    if not tiles:
        raise Error(f"sgemm: the product needs over {MAX_BLOCKS:,} blocks")
    options: list[Option] = [(math.inf, FAR.tile, 0)]
    for spread in spreads(m, n, setting):
        options += (
            slicings(spread, m, n, setting) if blocks_of(spread, m, n, setting.batch) <= MAX_BLOCKS else ()
        )
    best = min(options, key=itemgetter(0))
    for least, tile in sorted((least_cycles(tile, m, n, setting), tile) for tile in tiles):
        if least < best[0]:
            best = min(best, *slicings(tile, m, n, setting), key=itemgetter(0))
    return best


def _cuts(m: int, n: int, tile: Tile) -> Iterator[list[tuple[range, range]]]:
    """Ways to cut C into rectangles, for this tile in the main part."""
    whole_rows, whole_columns = m - m % tile.rows, n - n % tile.columns
    for bottom in {m, whole_rows} - {0}:
        for right in {n, whole_columns} - {0}:
            for band in (bottom, *range(whole_rows, 0, -tile.rows)[:_ROW_CUTS]):
                rectangles = [
                    (range(band), range(right)),
                    (range(band, bottom), range(right)),
                    (range(bottom), range(right, n)),
                    (range(bottom, m), range(n)),
                ]
                yield [(rows, columns) for rows, columns in rectangles if rows and columns]


@lru_cache(maxsize=1 << 10)
def pieces_for(m: int, n: int, setting: Setting) -> tuple[Piece, ...]:
    """A batch is never cut, so it takes one launch unless its k is sliced."""
    if not setting.batch * m * n:
        return ()

    def piece(rows: range, columns: range) -> Piece:
        cycles, tile, k_slice = _best(len(rows), len(columns), setting)
        return Piece(rows, columns, tile, k_slice, cycles)

    options: list[tuple[Piece, ...]] = [(piece(range(m), range(n)),)]
    if setting.batch == 1 and options[0][0].cycles > _SHORTEST_CUT:
        cuts = (cut for tile, rating in TILES.items() if rating.resident == 1 for cut in _cuts(m, n, tile))
        options += [tuple(piece(*rectangle) for rectangle in cut) for cut in cuts]
    return min(options, key=lambda pieces: sum(piece.cycles for piece in pieces))


def setting_of(problem: Problem, multiprocessors: int) -> Setting:
    batch, m, n, k, a, b, *_ = problem
    along_k, sizes = (runs_along_k(a.transposed, m), runs_along_k(b, n)), (a.element.size, b.element.size)
    return Setting(
        batch,
        k,
        multiprocessors,
        problem.wide_operands,
        problem.is_far,
        problem.suits_thin,
        along_k,
        sizes,
        problem.c.has_quads(n),
    )


def plan_for(problem: Problem, multiprocessors: int, longest_sum: int = 0) -> Plan:
    setting = setting_of(problem, multiprocessors)._replace(longest_sum=longest_sum)
    return Plan(problem, pieces_for(problem.m, problem.n, setting))
