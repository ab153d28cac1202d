"""The `block_size` that several functions take: a number of threads, or up to three extents."""

import math
from collections.abc import Sequence
from numbers import Integral

from subptx.errors import Error

BlockSize = int | Sequence[int] | None
Block = int | tuple[int, int, int] | None
"""A BlockSize that has been checked."""
_MOST = 1 << 30


def block_of(size: BlockSize) -> Block:
    """Check a block size, and give extents all three dimensions."""
    if size is None:
        return None
    if not isinstance(size, list | tuple):
        return whole_number("the block size", size, 1)
    if not 1 <= len(size) <= 3:
        raise Error(f"a block has one to three extents, not {len(size)}")
    x, y, z, *_ = *(whole_number("a block's extent", extent, 1) for extent in size), 1, 1
    return x, y, z


def threads_of(size: BlockSize) -> int | None:
    """The threads in a block of this size."""
    block = block_of(size)
    return math.prod(block) if isinstance(block, tuple) else block


def whole_number(what: str, value: object, least: int, most: int = _MOST) -> int:
    """A number that a user gave, checked."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise Error(f"{what} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)
