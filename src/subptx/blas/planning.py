"""Which launches compute a product soonest.

Blocks run in waves, and a last wave that is only part full wastes SMs. So a large product is cut into a main
part of nearly whole waves, a band below it whose k is sliced to make more and shorter blocks, and thin strips
along the edges for smaller tiles. A small product may be sliced as a whole.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from subptx.blas.problems import Call, Matrices, Problem, adding, ceiling, multiplying
from subptx.blas.tiles import DEPTH, FAR, FLOAT, QUAD, TILES, WARP, Tile
from subptx.errors import Error

MAX_BLOCKS = 2**31 - 1
MAX_WORKSPACE = 64 << 20
_SLICES = (*range(1, 17), 20, 24, 32, 44, 64, 96, 128, 192, 256, 512, 1024)
_SHORTEST_SLICE = 32
_LONGEST_WHOLE = 128  # slicing so short a k costs the host more than it saves the GPU
_ENOUGH_WAVES = 6  # more slices cannot pay
_SHORTEST_CUT = 200_000  # cycles; a shorter product is not worth a second launch
_ROW_CUTS = 12  # how many heights of the main part are tried

# Costs are in cycles, fitted on an H200.
_SUB_CORES = 4
_LAUNCH = 3000
_START_AND_END = 3000  # a block's first loads and last stores
_STORES_PER_CYCLE = 8
_PER_SLICE = 100  # for adding it up
_SHORTEST_TRIP = 330  # while a block waits for memory
_SETUP_INSTRUCTIONS = 300
_LONE_WARP = 1.12  # nothing fills its stalls
_BYTES_PER_CYCLE = 1600


class Setting(NamedTuple):
    """What the pieces of a product have in common."""

    batch: int
    k: int
    multiprocessors: int
    wide_operands: int = 0
    is_far: bool = False


class Piece(NamedTuple):
    """A rectangle of C, and how to compute it."""

    rows: range
    columns: range
    tile: Tile
    k_slice: int
    cycles: float


class Plan:
    """The launches for one problem. They share a workspace of so many bytes."""

    def __init__(self, problem: Problem, pieces: tuple[Piece, ...]) -> None:
        self.pieces = pieces
        self._parts = [problem.part(piece.rows, piece.columns) for piece in pieces]
        sizes = (
            _workspace(part.batch, part.m, part.n, ceiling(part.k, piece.k_slice))
            for part, piece in zip(self._parts, pieces, strict=True)
        )
        self.workspace = max(sizes, default=0)
        self.calls = lru_cache(maxsize=1)(self._calls)

    def _calls(self, workspace: int) -> tuple[Call, ...]:
        calls = []
        for part, piece in zip(self._parts, self.pieces, strict=True):
            if part.k <= piece.k_slice:
                calls.append(multiplying(part, piece.tile))
                continue
            row = _row_bytes(part.n)
            partial, step = Matrices(workspace, row, FLOAT, part.m * row), part.batch * part.m * row
            calls.append(
                multiplying(part._replace(c=partial, alpha=1.0, beta=0.0), piece.tile, piece.k_slice, step)
            )
            calls.append(adding(part._replace(a=partial._replace(column=step), k=calls[-1].grid[1])))
        return tuple(calls)


def _row_bytes(n: int) -> int:
    return ceiling(n, QUAD) * QUAD * FLOAT


def _workspace(batch: int, m: int, n: int, slices: int) -> int:
    return slices * batch * m * _row_bytes(n) if slices > 1 else 0


def _cycles(tile: Tile, blocks: int, k: int, setting: Setting) -> float:
    """The time of the busiest SM: that of its issue slots, or of its blocks' latencies if that is longer."""
    efficiency, resident = TILES[tile].efficiencies[setting.wide_operands], TILES[tile].resident
    own, trips = ceiling(blocks, setting.multiprocessors), ceiling(k, DEPTH)
    sums = tile.thread_rows * tile.thread_columns
    trip, setup = DEPTH * sums / efficiency, _SETUP_INSTRUCTIONS + 3 * sums
    ends = _START_AND_END + tile.rows * tile.columns / _STORES_PER_CYCLE
    alone = trips * max(trip * _LONE_WARP, _SHORTEST_TRIP) + setup + ends

    def together(count: int) -> float:
        issuing = ceiling(count * tile.threads // WARP, _SUB_CORES) * (trips * trip + setup)
        return max(issuing + ends / resident, alone) if count else 0

    return own // resident * together(resident) + together(own % resident)


def _slicings(tile: Tile, blocks: int, m: int, n: int, setting: Setting) -> Iterator[tuple[float, Tile, int]]:
    """The cycles for a rectangle of C, with each length of a slice."""
    batch, k = setting.batch, setting.k
    traffic = FLOAT * batch * (m * k + k * n + m * n) / _BYTES_PER_CYCLE
    for wanted in _SLICES if k > _LONGEST_WHOLE else (1,):
        k_slice = ceiling(max(k, 1), wanted * DEPTH) * DEPTH
        slices = max(ceiling(k, k_slice), 1)
        workspace = _workspace(batch, m, n, slices)
        if wanted > 1 and (workspace > MAX_WORKSPACE or k_slice < _SHORTEST_SLICE):
            return
        own = _cycles(tile, blocks * slices, k_slice, setting)
        cycles = _LAUNCH + max(own, traffic) + min(own, traffic) / 16  # the two never overlap in full
        if slices > 1:
            cycles += _LAUNCH + workspace / _BYTES_PER_CYCLE + _PER_SLICE * slices
        yield cycles, tile, k_slice
        if blocks * slices > _ENOUGH_WAVES * TILES[tile].resident * setting.multiprocessors:
            return


@lru_cache(maxsize=1 << 12)
def _best(m: int, n: int, setting: Setting) -> tuple[float, Tile, int]:
    """Tiles are tried in the order of the time that they would take in whole waves, while that can win."""
    candidates = []
    for tile in [FAR.tile] if setting.is_far else TILES:
        blocks = setting.batch * ceiling(m, tile.rows) * ceiling(n, tile.columns)
        rate = TILES[tile].efficiencies[setting.wide_operands] * WARP * _SUB_CORES * setting.multiprocessors
        if blocks <= MAX_BLOCKS:
            candidates.append((blocks * tile.rows * tile.columns * setting.k / rate, tile, blocks))
    if not candidates:
        raise Error(f"sgemm: the product needs over {MAX_BLOCKS:,} blocks")
    best = math.inf, FAR.tile, 0
    for ideal, tile, blocks in sorted(candidates):
        if ideal + _LAUNCH < best[0]:
            best = min(best, *_slicings(tile, blocks, m, n, setting))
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


def plan_for(problem: Problem, multiprocessors: int) -> Plan:
    setting = Setting(problem.batch, problem.k, multiprocessors, problem.wide_operands, problem.is_far)
    return Plan(problem, pieces_for(problem.m, problem.n, setting))
