"""How one array differs from another."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.runtime.arguments import Array
from subptx.runtime.elements import FLOATS


class Difference(NamedTuple):
    """Where an array differs from the one that the first build left."""

    array: str
    elements: int  # how many differ
    first: tuple[int, ...]  # the first one's index
    ulps: int | None = None  # the largest difference; None if not floating-point, or a NaN faces a number


def difference(array: Array, new: NDArray[Any], old: NDArray[Any]) -> Difference | None:
    """Compares bits, so that a NaN equals itself and the two zeros differ."""
    size = new.dtype.itemsize
    bits = np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
    new, old = new.view(bits), old.view(bits)
    unequal = new != old
    if not unequal.any():
        return None
    first = tuple(map(int, np.unravel_index(unequal.argmax(), unequal.shape)))
    ulps = _ulps(new[unequal], old[unequal], array.type) if array.type in FLOATS else None
    return Difference(array.name, int(np.count_nonzero(unequal)), first, ulps)


def _ulps(new: NDArray[Any], old: NDArray[Any], element: str) -> int | None:
    """The largest distance in a pair. Without their signs, the bits of neighbouring floats differ by one."""
    unsigned = new.dtype.type
    sign = unsigned(1 << 8 * new.itemsize - 1)
    infinity = 0x7F80 if element == "bfloat16" else np.array(np.inf, element).view(unsigned)
    ours, theirs = new & ~sign, old & ~sign
    if ((ours > infinity) != (theirs > infinity)).any():
        return None
    apart = np.where((new ^ old) & sign, ours + theirs, np.maximum(ours, theirs) - np.minimum(ours, theirs))
    return int(apart[ours <= infinity].max(initial=0))
