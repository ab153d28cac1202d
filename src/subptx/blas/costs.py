"""How long a launch takes, in cycles. The constants are fitted to benchmarks/blas/sweep.py."""

from typing import NamedTuple

from subptx.blas.problems import ceiling
from subptx.blas.tiles import DEPTH, FLOAT, THIN_LOADS, TILES, WARP, Spread, Tile

_SUB_CORES = 4
LAUNCH = 3000
_SECOND_LAUNCH = 3000
_START_AND_END = 3000  # a block's first loads and last stores
_STORES_PER_CYCLE = 8
_PER_SLICE = 100  # for adding it up
_SHORTEST_TRIP = 330  # while a block waits for memory
_SETUP_INSTRUCTIONS = 300
_LONE_WARP = 1.12  # nothing fills its stalls
_BYTES_PER_CYCLE = 1600
_THIN_TRIP = 900
_THIN_START_AND_END = 1500
_PER_LINE = 1.0
_THIN_ISSUE = 1.0


class Setting(NamedTuple):
    """What the pieces of a product have in common."""

    batch: int
    k: int
    multiprocessors: int
    wide_operands: int = 0
    is_far: bool = False
    suits_thin: bool = False
    along_k: tuple[bool, bool] = (True, False)  # whether neighbours in A's memory, and in B's, differ in k
    sizes: tuple[int, int] = (FLOAT, FLOAT)  # of their elements


def cycles_of(tile: Tile | Spread, m: int, n: int, k_slice: int, workspace: int, setting: Setting) -> float:
    """For a rectangle of C, with the launch that adds its slices up."""
    batch, k, slices = setting.batch, setting.k, max(ceiling(setting.k, k_slice), 1)
    traffic = batch * (m * k * setting.sizes[0] + k * n * setting.sizes[1] + m * n * FLOAT) / _BYTES_PER_CYCLE
    blocks = ceiling(blocks_of(tile, m, n, batch) * slices, setting.multiprocessors)
    own = (
        _thin(tile, blocks, k_slice, setting)
        if isinstance(tile, Spread)
        else _tiled(tile, blocks, k_slice, setting)
    )
    cycles = LAUNCH + max(own, traffic) + min(own, traffic) / 16  # the two never overlap in full
    return cycles + (_SECOND_LAUNCH + workspace / _BYTES_PER_CYCLE + _PER_SLICE * slices) * (slices > 1)


def blocks_of(tile: Tile | Spread, m: int, n: int, batch: int) -> int:
    m, n = (n, m) if isinstance(tile, Spread) and tile.transposed else (m, n)
    return batch * ceiling(m, tile.rows) * ceiling(n, tile.columns)


def least_cycles(tile: Tile, m: int, n: int, setting: Setting) -> float:
    """In whole waves, with nothing but the loop."""
    rate = TILES[tile].efficiencies[setting.wide_operands] * WARP * _SUB_CORES * setting.multiprocessors
    return LAUNCH + blocks_of(tile, m, n, setting.batch) * tile.rows * tile.columns * setting.k / rate


def _tiled(tile: Tile, blocks: int, k: int, setting: Setting) -> float:
    """For an SM with so many blocks: the time of its issue slots, or of their latencies if that is longer."""
    efficiency, resident = TILES[tile].efficiencies[setting.wide_operands], TILES[tile].resident
    trips, sums = ceiling(k, DEPTH), tile.thread_rows * tile.thread_columns
    trip, setup = DEPTH * sums / efficiency, _SETUP_INSTRUCTIONS + 3 * sums
    ends = _START_AND_END + tile.rows * tile.columns / _STORES_PER_CYCLE
    alone = trips * max(trip * _LONE_WARP, _SHORTEST_TRIP) + setup + ends

    def together(count: int) -> float:
        issuing = ceiling(count * tile.threads // WARP, _SUB_CORES) * (trips * trip + setup)
        return max(issuing + ends / resident, alone) if count else 0

    return blocks // resident * together(resident) + together(blocks % resident)


def _thin(spread: Spread, blocks: int, k: int, setting: Setting) -> float:
    """Likewise. A load takes the L1 cache a cycle for each line that it touches."""
    thin, warps = spread.thin, spread.threads // WARP
    few_along_k, many_along_k = setting.along_k[:: -1 if spread.transposed else 1]
    trips, sums, few = ceiling(k, spread.along * thin.depth), thin.rows * thin.columns, thin.rows * thin.depth
    neighbours = min(spread.along if many_along_k else spread.across, WARP)
    sharing = neighbours if many_along_k else WARP // neighbours  # lanes of a warp that differ in k
    lines = THIN_LOADS * WARP / neighbours + few * (1 if few_along_k else sharing)
    trip = THIN_LOADS * (1.5 + thin.rows) + 1.5 * few + 4 * thin.depth
    ends = 200 + sums * (3 + 2 * (sharing.bit_length() - 1))
    busy = blocks * warps * max(_THIN_ISSUE * (trips * trip + ends) / _SUB_CORES, _PER_LINE * trips * lines)
    resident = min(thin.most_threads // spread.threads * (1 + (sums < 8)), 32)
    waiting = ceiling(blocks, resident) * (trips * (_THIN_TRIP + trip) + _THIN_START_AND_END + 2 * ends)
    return max(busy, waiting) + min(busy, waiting) / 4
