"""Weak edges: distances that the scheduler tries to keep, such as that from a load to the wait for it.

A dependence must hold. A weak edge may be broken, at a cost for each position that is missing.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from subptx import policy
from subptx.analysis.dependences import Region, feeding_global_loads
from subptx.analysis.pending import Pending
from subptx.model.accesses import loads_shared_words
from subptx.model.speed import Speed

START = -1  # in place of a step: the start of the region


class WeakEdge(NamedTuple):
    """Two steps should be `positions` apart. Each position less costs `share` of an idle cycle."""

    early: int
    late: int
    positions: int
    share: float = 1


def weak_edges_of(region: Region, pending: Pending, speed: Speed, warps: int) -> Iterator[WeakEdge]:
    """The weak edges of a region whose dependences have been built."""
    program, last = pending.program, len(region.steps) - 1
    margin = policy.FEW_WARPS_MARGIN if warps <= policy.FEW_WARPS else 0

    def latency(bit: int) -> int:
        read, write = speed.latencies(program.effects[pending.owner[bit]])
        return write + margin if bit % 2 else read

    def weak_edge(early: int, late: int, cycles: int) -> WeakEdge:
        return WeakEdge(
            early, late, min(cycles, last), policy.LONG_LATENCY_WEIGHT if cycles > policy.LONG_LATENCY else 1
        )

    issued = {index: step for step, (index, scoreboard) in enumerate(region.steps) if scoreboard is None}
    unawaited = {pending.first_bit[index] + 1 for index in issued if index in pending.first_bit}
    for step, released in region.awaited.items():
        inside = [bit for bit in released if issued.get(pending.owner[bit], step) < step]
        unawaited.difference_update(inside)
        if inside:
            bit = max(inside, key=lambda bit: issued[pending.owner[bit]] + latency(bit))
            yield weak_edge(issued[pending.owner[bit]], step, latency(bit))
        elif results := [bit for bit in released if bit % 2]:
            # It was issued before the region, at a time that we do not know: never wait for it sooner.
            yield WeakEdge(START, step, min(max(map(latency, results)), step))
    shared = [index for index in issued if loads_shared_words(program.effects[index])]
    for index, following in pairwise(shared):
        spacing = min(
            program.target.machine.sub_cores * program.effects[index].traits.words, last // len(shared)
        )
        yield WeakEdge(issued[index], issued[following], spacing, policy.CROWDING_WEIGHT)
    for index in sorted(feeding_global_loads(program, range(region.start, region.end - 1))):
        yield WeakEdge(issued[index], last, last, policy.FEEDING_WEIGHT)
    for bit in sorted(unawaited):
        step = issued[pending.owner[bit]]
        if step != last:  # a load that is awaited after the region goes early, and a store no later
            yield weak_edge(
                step, last, latency(bit) if pending.accesses[bit] else min(latency(bit - 1), last - step)
            )
