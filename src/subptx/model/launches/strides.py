"""How far each global load's address moves from one trip, or one block, to a later one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.ir import Effects
from subptx.model.accesses import SECTOR
from subptx.model.launches.requests import Numbers, active_lanes, spaces_of
from subptx.model.launches.sampling import Sample
from subptx.semantics.commands import Space

_USUAL = 0.7  # of a load's accesses must move alike
_OWN = 0.3  # of a load's sectors must be touched by no other that leads
_LONGEST_PERIOD = 64  # turns of a load in one trip of the loop in which it moves steadily
_MOST_ROWS = 256


class Walk(NamedTuple):
    """The accesses of one load in one cluster, by warp and then in their order."""

    turns: Numbers  # for each access, its warp in the upper word, and in the lower how many came before it
    addresses: Numbers  # by access and lane; 0 for a lane that takes no part

    @property
    def sectors(self) -> Numbers:
        return np.unique(self.addresses[self.addresses != 0] // SECTOR)

    def steps_to(self, later: "Walk", lag: int = 0) -> Numbers:
        """From some of its accesses to those that the same lanes make `lag` turns further on in `later`."""
        _, ours, theirs = np.intersect1d(self.turns + lag, later.turns, True, True)
        rows = np.random.default_rng(0).permutation(len(ours))[:_MOST_ROWS]
        first, second = self.addresses[ours[rows]], later.addresses[theirs[rows]]
        return np.asarray((second - first)[(first != 0) & (second != 0)])


def walks_of(effects: Sequence[Effects], sample: Sample) -> dict[int, Walk]:
    """By instruction."""
    loads = [pc for pc, each in enumerate(effects) if each.traits.loads(*each.traits.reads)]
    log = sample.log[np.isin(sample.log["pc"], loads)]
    log = log[spaces_of(log) == Space.GLOBAL]
    log = log[np.lexsort((log["warp"], log["pc"]))]
    pcs, starts = np.unique(log["pc"], return_index=True)
    walks = {}
    for pc, own in zip(pcs.tolist(), np.split(log, starts[1:]), strict=False):
        warps = own["warp"].astype(np.int64)
        turns = warps << 32 | np.arange(len(own)) - warps.searchsorted(warps)
        walks[pc] = Walk(turns, np.where(active_lanes(own), own["addresses"], 0))
    return walks


def leading(walks: dict[int, Walk]) -> Iterator[int]:
    """A few of the loads, that between them read nearly all the sectors."""
    seen: NDArray[np.int64] = np.zeros(0, np.int64)
    sectors = {pc: walk.sectors for pc, walk in walks.items()}
    for pc in sorted(sectors, key=lambda pc: -len(sectors[pc]).bit_length()):
        if len(np.setdiff1d(sectors[pc], seen, True)) >= _OWN * len(sectors[pc]):
            seen = np.union1d(seen, sectors[pc])
            yield pc


def usual(steps: Numbers) -> int:
    """The step that most accesses make; 0 if there is none."""
    values, counts = np.unique(steps, return_counts=True)
    return int(values[counts.argmax()]) if len(steps) and counts.max() >= _USUAL * len(steps) else 0


def stride_in_loop(walk: Walk, trips: int) -> int:
    """The bytes that a load moves in the fewest turns, but at least so many, over which it moves steadily.

    For a load in a short inner loop those are a trip of the outer one. 0 if it does not move so.
    """
    for lag in range(trips, trips + _LONGEST_PERIOD):
        steps = walk.steps_to(walk, lag)
        if not len(steps):
            break
        if stride := usual(steps):
            return stride
    return 0


def strides_over_blocks(pairs: Sequence[Sequence[dict[int, Walk]]], pc: int) -> list[int]:
    """For each pair of clusters, the bytes by which a load moves from the first to the second, or 0."""
    steps = (one[pc].steps_to(other[pc]) if pc in one and pc in other else () for one, other in pairs)
    return [int(np.sort(each)[len(each) // 2]) if len(each) else 0 for each in steps]
