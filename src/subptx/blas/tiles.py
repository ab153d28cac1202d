"""The shapes of the SGEMM kernels, and the parameters that they all take."""

from typing import NamedTuple

from subptx.blas.elements import FLOAT32, Element

FLOAT = 4
QUAD = 4  # floats in a 128-bit access
WARP = 32
LANE_ROWS, LANE_COLUMNS = 4, 8
"""A warp's lanes form a grid of this shape, and each owns quads of rows and of columns."""
DEPTH = 8
"""The values of k in a stage, and in a trip of the loop. With 16 the loop outgrows the instruction cache."""
STAGES = 3
THIN_LOADS = 16
"""Of B, that each thread of a thin kernel has in flight."""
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
    """One tiled kernel. An operand is wide if it can be copied 16 bytes at a time, across k."""

    tile: Tile
    wide_a: bool
    wide_b: bool
    far: bool = False  # offsets within a stage need 64 bits
    elements: tuple[Element, Element] = (FLOAT32, FLOAT32)

    @property
    def name(self) -> str:
        widths = "".join(str(QUAD if wide else 1) for wide in (self.wide_a, self.wide_b))
        kind = "far" if self.far else widths
        return f"sgemm_{self.tile.rows}x{self.tile.columns}_{kind}{_suffix(self.elements)}"


class Thin(NamedTuple):
    """One kernel for a few rows. A thread has the sums of so many rows and columns, over part of k."""

    rows: int
    columns: int
    elements: tuple[Element, Element] = (FLOAT32, FLOAT32)

    @property
    def depth(self) -> int:
        """The values of k that a thread takes in a trip."""
        return THIN_LOADS // self.columns

    @property
    def most_threads(self) -> int:
        """The registers limit them, and so do 32 KB of shared memory for their sums."""
        return min(1024 if self.rows <= self.columns < QUAD else 512, 8192 // (self.rows * self.columns))

    @property
    def name(self) -> str:
        return f"sgemm_thin_{self.rows}x{self.columns}{_suffix(self.elements)}"


class Spread(NamedTuple):
    """How a block of a thin kernel is laid over a product. Its numbers of threads are powers of two."""

    thin: Thin
    across: int  # threads side by side, in different columns
    along: int  # threads that share a column's k
    transposed: bool  # whether it computes C transposed, which suits few columns

    @property
    def rows(self) -> int:
        return self.thin.rows

    @property
    def columns(self) -> int:
        return self.thin.columns * self.across

    @property
    def threads(self) -> int:
        return self.across * self.along


Kernel = Variant | Thin | None
"""None is the one that adds slices up."""


def _suffix(elements: tuple[Element, Element]) -> str:
    return "" if elements == (FLOAT32, FLOAT32) else "".join(f"_{each.label}" for each in elements)


FAR = Variant(_ROOMY, False, False, far=True)
"""The one kernel for strides that are negative or huge."""
VARIANTS = [*(Variant(tile, count > 1, count > 0) for tile in TILES for count in range(3)), FAR]
THINS = [Thin(rows, columns) for rows in (1, 2, 4, 8) for columns in (1, 2, 4) if rows <= 2 * columns]

POINTERS = "abcd"
"""C = alpha * A B + beta * D."""
PARAMETERS = {
    **dict.fromkeys(POINTERS, "Q"),
    **{f"{x}_{part}": "Q" for x in "ab" for part in ("across", "along", "batch")},
    **{f"{x}_{part}": "Q" for x in "cd" for part in ("row", "column", "batch")},
    "c_slice": "Q",
    **dict.fromkeys(("m", "n", "k", "k_slice", "a_by_k", "b_by_k", "wide_c"), "I"),
    **{f"tiles_{x}{part}": "I" for x in "nm" for part in ("", "_magic", "_shift")},
    **dict.fromkeys(("alpha", "beta"), "f"),
    **dict.fromkeys(("across_bits", "along_bits", "across_shift", "along_shift"), "I"),
}
"""Each with its code for `struct`. Strides are in bytes: along k, across it, and between matrices. The last
four say how many bits of a thin kernel's thread number tell its column and its k, and where they begin."""
