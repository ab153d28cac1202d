"""Running one cluster of a launch, as a sample of the rest."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np

from subptx.emulator.cluster import Cluster
from subptx.emulator.grid import Grid, Outcome
from subptx.emulator.memory import View


class Sample(NamedTuple):
    """A cluster that has ended or halted, and the memory that it left."""

    cluster: Cluster
    outcome: Outcome
    view: View

    @property
    def executed(self) -> int:
        """Its own warp instructions, without those of clusters that it waited for."""
        return int(self.cluster.state["executed"])

    def same_effects(self, other: "Sample") -> bool:
        ours, theirs = ((x.outcome.printed, x.outcome.halt and x.outcome.halt.args) for x in (self, other))
        new, old = self.view.changes(), other.view.changes()
        return (
            ours == theirs
            and np.array_equal(new.numbers, old.numbers)
            and np.array_equal(new.pages, old.pages)
        )


def edge_clusters(grid: Grid) -> list[int]:
    """The first, the last along each axis, the last of all, and one from the middle."""
    x, y, z = grid.extents
    middle = (z // 2 * y + y // 2) * x + x // 2
    return sorted({0, x - 1, (y - 1) * x, (z - 1) * x * y, grid.clusters - 1, middle})


def run_sample(
    grid: Grid, index: int, watching: bool = False, prepare: Callable[[Cluster], None] | None = None
) -> Sample:
    """From the launch's initial memory. Other clusters run only if this one waits for them."""
    view = grid.memory.view()
    cluster = Cluster(grid.program, grid.problem, view, grid.limit, watching)
    cluster.start(index)
    if prepare:
        prepare(cluster)
    others = chain(range(index), range(index + 1, grid.clusters))
    return Sample(cluster, grid.run_together(others, view, first=cluster), view)
