"""The shapes of the SGEMM kernels, and the parameters that they all take."""

from typing import NamedTuple

FLOAT = 4
QUAD = 4  # floats in a 128-bit access
WARP = 32
LANE_ROWS, LANE_COLUMNS = 4, 8
"""A warp's lanes form a grid of this shape, and each owns quads of rows and of columns."""
DEPTH = 8
"""The values of k in a stage, and in a trip of the loop. With 16 the loop outgrows the instruction cache."""
STAGES = 3
SUM_ROWS, SUM_COLUMNS = 4, 64
"""The tile of the kernel that adds slices up, in which each thread has one element."""


class Tile(NamedTuple):
    """The part of the product that one block computes, and how."""

    thread_rows: int
    thread_columns: int
    warp_rows: int  # how many warps lie below each other
    warp_columns: int
    skewed: bool  # whether neighbouring lanes differ in both row and column

    @property
    def rows(self) -> int:
        return self.thread_rows * LANE_ROWS * self.warp_rows

    @property
    def columns(self) -> int:
        return self.thread_columns * LANE_COLUMNS * self.warp_columns

    @property
    def threads(self) -> int:
        return WARP * self.warp_rows * self.warp_columns


class Rating(NamedTuple):
    """How well a tile does on an H200."""

    efficiencies: tuple[float, float, float]  # FFMAs a cycle in its loop, with 0, 1 and 2 wide operands
    resident: int  # blocks on one SM


_ROOMY = Tile(8, 8, 2, 1, skewed=False)
TILES = {
    Tile(12, 12, 4, 2, skewed=True): Rating((0.912, 0.922, 0.933), 1),
    Tile(16, 8, 4, 2, skewed=True): Rating((0.879, 0.906, 0.927), 1),
    Tile(8, 8, 4, 2, skewed=False): Rating((0.84, 0.86, 0.87), 2),
    Tile(8, 12, 3, 1, skewed=False): Rating((0.76, 0.78, 0.80), 4),
    _ROOMY: Rating((0.78, 0.85, 0.86), 8),
    Tile(8, 4, 1, 1, skewed=False): Rating((0.50, 0.58, 0.62), 20),
    Tile(4, 4, 1, 1, skewed=False): Rating((0.33, 0.40, 0.43), 28),
}


class Variant(NamedTuple):
    """One kernel. An operand is wide if it can be copied 16 bytes at a time, across k."""

    tile: Tile
    wide_a: bool
    wide_b: bool
    far: bool = False  # offsets within a stage need 64 bits

    @property
    def name(self) -> str:
        widths = "".join(str(QUAD if wide else 1) for wide in (self.wide_a, self.wide_b))
        return f"sgemm_{self.tile.rows}x{self.tile.columns}_{'far' if self.far else widths}"


FAR = Variant(_ROOMY, False, False, far=True)
"""The one kernel for strides that are negative or huge."""
VARIANTS = [*(Variant(tile, count > 1, count > 0) for tile in TILES for count in range(3)), FAR]


PARAMETERS = {
    **{f"{x}{part}": "Q" for x in "ab" for part in ("", "_across", "_along", "_batch")},
    **dict.fromkeys(("c", "c_row", "c_batch", "c_slice"), "Q"),
    **dict.fromkeys(("m", "n", "k", "k_slice", "a_by_k", "b_by_k", "wide_c"), "I"),
    **{f"tiles_{x}{part}": "I" for x in "nm" for part in ("", "_magic", "_shift")},
    **dict.fromkeys(("alpha", "beta"), "f"),
}
"""Each with its code for `struct`. Strides are in bytes: along k, across it, and between matrices."""
