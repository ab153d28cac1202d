"""How a kernel's loads are to start sooner. `launches/prefetching.py` plans that, and `opt` writes it.

A prefetch of an address with no memory behind it cannot fault, but the whole GPU takes those in turn. So
each has a guard, unless such strays are rare.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Array(NamedTuple):
    pointer: int  # the offset in the constant bank of the parameter that points to it
    size: int  # bytes


class Stream(NamedTuple):
    """A prefetch beside one load."""

    distance: int  # bytes from the load's address
    within: Array | None = None  # it is made only if its address lies there


class LaterBlock(NamedTuple):
    """Only a block that has another so many steps further along an axis of the grid prefetches."""

    axis: int
    steps: int


class Prefetches(NamedTuple):
    streams: Mapping[int, Stream]  # by the tag of a load
    later_block: LaterBlock | None = None
    least: Mapping[int, int] = {}
    """By offset, the parameters that tell the arrays' sizes. With smaller ones the guards fail."""


class Lookahead(NamedTuple):
    """One way to start a kernel's loads sooner."""

    touched: frozenset[int] = frozenset()  # the tags of the loads that are started a trip early
    prefetches: Prefetches | None = None
