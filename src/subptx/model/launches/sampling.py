"""Running a few clusters of a launch in the emulator, spread over its grid."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.emulator.grid import Grid
from subptx.emulator.problem import Trouble
from subptx.emulator.samples import run_sample
from subptx.emulator.state import EXECUTED
from subptx.errors import Error, Unsupported
from subptx.model.accesses import SECTOR
from subptx.model.records import Records
from subptx.semantics.commands import Do

MOST_SAMPLES, _FEWEST = 12, 3
_LOG = 1 << 16  # accesses of one cluster
_ENOUGH, _TOO_MANY = 1_000_000, 12_000_000
"""Warp instructions after which sampling ends: once there are the fewest samples, and in any case."""
_ENOUGH_ACCESSES = 60_000
_SURCHARGES = {Do.MATRIX: 30, Do.WGMMA: 1000}  # as many plain instructions take about as long to emulate
_HEAVIER = 8  # a cluster with so many times the work of another is of a different kind
_GOLDEN = (math.sqrt(5) - 1) / 2
_FAULTS = (Trouble.OUT_OF_BOUNDS, Trouble.MISALIGNED, Trouble.TRAP)


class Sample(NamedTuple):
    """What one cluster did."""

    counts: NDArray[np.int64]  # as `emulator.state.Machine` has them
    log: Records
    bulk: list[tuple[int, NDArray[np.int64]]]  # for each bulk copy, its pc and its sectors
    work: int  # warp instructions, with the surcharges


def _spread(clusters: int) -> Iterator[int]:
    """Any first few of these lie about evenly along each axis."""
    places = (int((0.37 + step * _GOLDEN) % 1 * clusters) for step in range(8 * MOST_SAMPLES))
    yield from list(dict.fromkeys(places))[:MOST_SAMPLES]


def sample(grid: Grid) -> tuple[list[Sample], int]:
    """With the number of clusters that they stand for.

    That is all of them, unless the grid is larger than its work, and nearly all of that is in the first few.
    """
    samples, lightest = _some(grid, grid.clusters), min(_spread(grid.clusters))
    usual = max(each.work for each in samples)
    if not lightest or usual > _ENOUGH or (first := sample_one(grid, 0).work) < _HEAVIER * usual:
        return samples, grid.clusters
    busy = bisect_left(
        range(lightest), True, 1, key=lambda index: sample_one(grid, index).work < _HEAVIER * usual
    )
    return (_some(grid, busy), busy) if busy * first > usual * grid.clusters else (samples, grid.clusters)


def _some(grid: Grid, clusters: int) -> list[Sample]:
    samples: list[Sample] = []
    for index in _spread(clusters):
        samples.append(sample_one(grid, index, is_checked=not samples))
        work, accesses = sum(each.work for each in samples), sum(len(each.log) for each in samples)
        if work > _TOO_MANY or (len(samples) >= _FEWEST and (work > _ENOUGH or accesses > _ENOUGH_ACCESSES)):
            break
    return samples


def sample_one(grid: Grid, index: int, is_checked: bool = False) -> Sample:
    """From the launch's initial memory. The check is that it leaves work for a second run."""
    cluster, outcome, view = run_sample(grid, index, prepare=lambda each: each.start_counting(_LOG))
    if halt := outcome.halt:
        place = "" if halt.pc is None else f", at {grid.program.described(halt.pc)}"
        lacks = "the emulator lacks " * (halt.trouble is Trouble.UNSUPPORTED)
        raise (Error if halt.trouble in _FAULTS else Unsupported)(f"{lacks}{halt.message}{place}")
    if is_checked and grid.clusters > 1 and grid.program.communicates:
        neighbour = (index + 1) % grid.clusters
        after = grid.run_together([neighbour], view)
        if not after.halt and after.executed * _HEAVIER < min(
            outcome.executed, sample_one(grid, neighbour).work
        ):
            raise Unsupported("its blocks take work from a common queue, so one alone does it all")
    machine = cluster.machine
    bulk = [(pc, np.unique(addresses // SECTOR)) for pc, addresses in cluster.bulk_log]
    surcharges = np.array([_SURCHARGES.get(do, 0) for do in machine.code["do"].tolist()])
    work = outcome.executed + int(machine.counts[EXECUTED].sum(axis=0) @ surcharges)
    return Sample(machine.counts, machine.log[: cluster.state["logged"]], bulk, work)
