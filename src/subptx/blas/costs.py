"""How long a launch takes, in cycles. benchmarks/blas/fit.py fits the constants, which are an H200's."""

from typing import NamedTuple

from subptx.blas.problems import ceiling
from subptx.blas.tiles import DEPTH, FLOAT, THIN_LOADS, TILES, WARP, Spread, Tile

_SUB_CORES = 4
_LONE_WARP = 1.12  # nothing fills its stalls
_IN_L2 = 30 << 20
"""Bytes. Arrays that are smaller together are taken to be there."""


class Constants(NamedTuple):
    launch: float = 3160  # of a kernel that starts after the last has ended
    early_launch: float = 2120
    second_launch: float = 1330
    per_slice: float = 38.1  # for adding it up
    start_and_end: float = 243  # a block's first loads and last stores
    stores_per_cycle: float = 10.2
    shortest_trip: float = 234  # while a block waits for L2
    uncached_trip: float = 759
    setup: float = 150  # instructions
    word_stores: float = 1.44  # a factor on the time of stores that are not by quads
    small_tile: float = 0.95  # a factor on the trips of the tiles for one warp
    dram_bytes_per_cycle: float = 2080
    l2_bytes_per_cycle: float = 5500
    sm_bytes_per_cycle: float = 116
    per_run: float = 13.2  # bytes that a stretch of neighbouring elements costs besides its own
    sharpness: float = 1.88  # how well two bounds overlap
    thin_trip: float = 347
    thin_uncached_trip: float = 345
    thin_start_and_end: float = 121
    thin_latency: float = 1.24  # of an instruction, in a warp alone
    thin_issue: float = 1.12
    per_scattered: float = 2.21
    per_line: float = 0.577


CONSTANTS = Constants()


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
    by_quads: bool = True  # whether C can be stored so
    longest_sum: int = 0  # the k that a thread should add up at most, if there is such a wish


def starts_early(tile: Tile | Spread, blocks: int, multiprocessors: int) -> bool:
    """Whether a launch should begin while the last kernel is still running, which hides its latency.

    Its blocks then go to the SMs that have room first. That spreads them unevenly, unless they are very few
    or fill every SM.
    """
    if isinstance(tile, Spread) or blocks * min(tile.threads // WARP, 2) <= multiprocessors:
        return True
    return TILES[tile].resident == 1 or blocks >= TILES[tile].resident * multiprocessors


def cycles_of(tile: Tile | Spread, m: int, n: int, k_slice: int, workspace: int, setting: Setting) -> float:
    """For a rectangle of C, with the launch that adds its slices up."""
    batch, k, (a_size, b_size), c = setting.batch, setting.k, setting.sizes, CONSTANTS
    slices, tiles = max(ceiling(k, k_slice), 1), blocks_of(tile, m, n, batch)
    stored = workspace or batch * m * n * FLOAT * (1 if setting.by_quads else c.word_stores)
    touched = batch * k * (m * a_size + n * b_size) + stored
    uncached, each = min(max(touched / _IN_L2 - 0.7, 0), 1), ceiling(tiles * slices, setting.multiprocessors)
    rows, columns = (tile.columns, tile.rows) if _is_transposed(tile) else (tile.rows, tile.columns)
    fetched = tiles * k * (min(rows, m) * a_size + min(columns, n) * b_size) + stored
    if isinstance(tile, Spread):
        own = _thin(tile, each, min(m, n), min(k_slice, k), uncached, setting)
        run = tile.along * tile.thin.depth if setting.along_k[not tile.transposed] else tile.columns
        touched *= 1 + c.per_run / (run * setting.sizes[not tile.transposed])
    else:
        own = _tiled(tile, each, k_slice, uncached, setting)
    through_l2 = max(fetched / c.l2_bytes_per_cycle, fetched * each / (tiles * slices * c.sm_bytes_per_cycle))
    cycles = _slowest(own, uncached * touched / c.dram_bytes_per_cycle, through_l2)
    cycles += c.early_launch if starts_early(tile, tiles * slices, setting.multiprocessors) else c.launch
    return cycles + (c.second_launch + workspace / c.dram_bytes_per_cycle + c.per_slice * slices) * (
        slices > 1
    )


def _slowest(*bounds: float) -> float:
    """A little more than the largest, since they never overlap in full."""
    return float(sum(each**CONSTANTS.sharpness for each in bounds) ** (1 / CONSTANTS.sharpness))


def _is_transposed(tile: Tile | Spread) -> bool:
    return isinstance(tile, Spread) and tile.transposed


def blocks_of(tile: Tile | Spread, m: int, n: int, batch: int) -> int:
    m, n = (n, m) if _is_transposed(tile) else (m, n)
    return batch * ceiling(m, tile.rows) * ceiling(n, tile.columns)


def least_cycles(tile: Tile, m: int, n: int, setting: Setting) -> float:
    """In whole waves, with nothing but the loop."""
    rate = TILES[tile].efficiencies[setting.wide_operands] * WARP * _SUB_CORES * setting.multiprocessors
    return blocks_of(tile, m, n, setting.batch) * tile.rows * tile.columns * setting.k / rate


def _tiled(tile: Tile, blocks: int, k: int, uncached: float, setting: Setting) -> float:
    """For an SM with so many blocks: the time of its issue slots, or of their latencies if that is longer."""
    efficiency, resident, c = TILES[tile].efficiencies[setting.wide_operands], TILES[tile].resident, CONSTANTS
    trips, sums = ceiling(k, DEPTH), tile.thread_rows * tile.thread_columns
    packed = sum(
        length for length, size in zip((tile.rows, tile.columns), setting.sizes, strict=True) if size < FLOAT
    )
    trip = (
        DEPTH * sums / efficiency * (c.small_tile if tile.threads == WARP else 1)
        + 3 * packed * DEPTH / tile.threads
    )
    setup, ends = c.setup + 3 * sums, c.start_and_end + tile.rows * tile.columns / c.stores_per_cycle
    # A packed operand is fetched one trip ahead, and others two.
    waiting = (c.shortest_trip + uncached * (c.uncached_trip - c.shortest_trip)) * (2 if packed else 1)
    alone = trips * max(trip * _LONE_WARP, waiting) + setup + ends

    def together(count: int) -> float:
        issuing = ceiling(count * tile.threads // WARP, _SUB_CORES) * (trips * trip + setup)
        return max(issuing + ends / resident, alone) if count else 0

    return blocks // resident * together(resident) + together(blocks % resident)


def _thin(spread: Spread, blocks: int, rows: int, k: int, uncached: float, setting: Setting) -> float:
    """Likewise. A load takes the L1 cache a cycle for each line that it touches."""
    thin, warps, c = spread.thin, spread.threads // WARP, CONSTANTS
    few_along_k, many_along_k = setting.along_k[:: -1 if spread.transposed else 1]
    trips, sums, few = ceiling(k, spread.along * thin.depth), thin.rows * thin.columns, thin.rows * thin.depth
    neighbours = min(spread.along if many_along_k else spread.across, WARP)
    sharing = neighbours if many_along_k else WARP // neighbours  # lanes of a warp that differ in k
    lines = THIN_LOADS * WARP / neighbours + few * (
        1 if few_along_k else min(sharing, 1 + sharing * rows / WARP)
    )
    trip = THIN_LOADS * (1.5 + thin.rows) + 1.5 * few + 4 * thin.depth
    ends = 200 + sums * (3 + 2 * (sharing.bit_length() - 1))
    instructions, used = trips * trip + ends, min(k / (trips * spread.along * thin.depth), 1)
    scattered = sums * spread.across / warps * spread.transposed  # stores of a warp, each to its own sector
    resident = min(thin.most_threads // spread.threads * (1 + (sums < 8)), 32)
    latency = trips * (c.thin_trip + uncached * (c.thin_uncached_trip - c.thin_trip)) + c.thin_start_and_end
    return _slowest(
        blocks * warps * c.thin_issue * instructions / _SUB_CORES,
        blocks * warps * (c.per_line * trips * lines * used + c.per_scattered * scattered),
        ceiling(blocks, resident) * (latency + c.thin_latency * instructions),
    )
