"""Running a few clusters of a launch in the emulator, spread over its grid."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.emulator.cluster import Cluster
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
_GOLDEN = (math.sqrt(5) - 1) / 2
_FAULTS = (Trouble.OUT_OF_BOUNDS, Trouble.MISALIGNED, Trouble.TRAP)


class Sample(NamedTuple):
    """What one cluster did."""

    counts: NDArray[np.int64]  # as `emulator.state.Machine` has them
    log: Records
    bulk: list[tuple[int, NDArray[np.int64]]]  # for each bulk copy, its pc and its sectors


def _spread(clusters: int) -> Iterator[int]:
    """Any first few of these lie about evenly along each axis."""
    places = (int((0.37 + step * _GOLDEN) % 1 * clusters) for step in range(8 * MOST_SAMPLES))
    yield from list(dict.fromkeys(places))[:MOST_SAMPLES]


def sample(grid: Grid) -> list[Sample]:
    """Each starts from the launch's initial memory."""
    samples: list[Sample] = []
    executed, surcharges = 0, np.array([_SURCHARGES.get(do, 0) for do in grid.program.code["do"].tolist()])

    def prepare(cluster: Cluster) -> None:
        cluster.start_counting(_LOG)

    for index in _spread(grid.clusters):
        cluster, outcome, _ = run_sample(grid, index, prepare=prepare)
        if halt := outcome.halt:
            place = "" if halt.pc is None else f", at {grid.program.described(halt.pc)}"
            lacks = "the emulator lacks " * (halt.trouble is Trouble.UNSUPPORTED)
            raise (Error if halt.trouble in _FAULTS else Unsupported)(f"{lacks}{halt.message}{place}")
        machine = cluster.machine
        bulk = [(pc, np.unique(addresses // SECTOR)) for pc, addresses in cluster.bulk_log]
        samples.append(Sample(machine.counts, machine.log[: cluster.state["logged"]], bulk))
        executed += outcome.executed + int(machine.counts[EXECUTED].sum(axis=0) @ surcharges)
        is_enough = executed > _ENOUGH or sum(len(each.log) for each in samples) > _ENOUGH_ACCESSES
        if executed > _TOO_MANY or (is_enough and len(samples) >= _FEWEST):
            break
    return samples
