"""A change to a trace, by which the simulator can tell what a change to the code would gain."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.model.profile import Profile
from subptx.model.records import SHARED_LATENCY, Records
from subptx.model.trace import ABSENT

_ARITHMETIC_LATENCY = 4


class WhatIf(NamedTuple):
    """Instructions go by their indices."""

    without: Collection[int] = ()
    passes: Mapping[int, int] = {}  # the most that an access takes
    fields: Mapping[int, Mapping[str, int]] = {}  # other values for those of `records.STEP`
    blocks: int | None = None  # on an SM
    coalesced: Collection[int] = ()  # global accesses that touch no more sectors than their bytes fill
    time: float = 1.0  # the share of the core's cycles that is left, for a change that is not simulated

    @property
    def is_simulated(self) -> bool:
        return bool(self.without or self.passes or self.fields or self.blocks)

    def applied(
        self, indices: NDArray[np.int64], steps: Records, passes: NDArray[np.int32]
    ) -> tuple[Records, NDArray[np.int32]]:
        """Changed copies of what `Steps.of` gives. `indices` has each step's instruction."""
        steps, passes = steps.copy(), passes.copy()
        gone = set(self.without)
        for row, index in enumerate(indices.tolist()):
            for name, value in self.fields.get(index, {}).items():
                steps[name][row] = value
            if index in self.passes:
                np.minimum(passes[row], 2 * self.passes[index], out=passes[row])
            if index in gone and row + 1 < len(steps):  # the next one still needs what this one waited for
                steps["wait"][row + 1] |= steps["wait"][row]
                passes[row] = 2 * ABSENT
        return steps, passes


def as_arithmetic(profile: Profile, unit: str) -> dict[str, int]:
    """The fields that make a step cost what one of this unit's plain instructions does."""
    cost = profile.costs[unit]
    pipe, spare = (profile.pipes.index(name) for name in (cost.pipe, cost.spare or cost.pipe))
    plain = dict.fromkeys(("also", "depth", "late", "loaded", "steals", "even_reads", "odd_reads"), 0)
    times = {"interval": cost.interval, "latency": _ARITHMETIC_LATENCY, "release": 1}
    return {"pipe": pipe, "spare": spare, **plain, **times}


def as_cached(profile: Profile) -> dict[str, int]:
    """The fields that make a load take as long as one that hits the L1 cache."""
    return {"latency": profile.costs["lsu"].latency, "awaited": SHARED_LATENCY}
