"""Weak edges: distances that the scheduler tries to keep, such as that from a load to the wait for it.

A dependence must hold. A weak edge may be broken, at a cost for each position that is missing.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from subptx.analysis.dependences import Region, feeding_far_loads
from subptx.analysis.pending import Pending
from subptx.model.accesses import loads_shared_words
from subptx.model.estimate import FEW_WARPS

START = -1  # in place of a step: the start of the region
_QUEUEING = 12  # the cycles that other warps add to a latency
_FAR = 100  # a longer latency is partly hidden by other blocks, so it counts for half
_CROWDING = 0.4  # the sub-cores share one path to shared memory, so loads in a burst only queue
_FEEDING = 0.25  # what a load needs is drawn up with it, or the load would stay stuck behind it


class WeakEdge(NamedTuple):
    """Each position less between two steps costs this share of an idle cycle."""

    early: int
    late: int
    positions: int
    share: float = 1


def weak_edges_of(region: Region, pending: Pending, warps: int) -> Iterator[WeakEdge]:
    """The weak_edges of a connected region."""
    program, last = pending.program, len(region.steps) - 1
    machine = program.target.machine
    queueing = _QUEUEING if warps <= FEW_WARPS else 0

    def latency(bit: int) -> int:
        opcode = program.effects[pending.owner[bit]].opcode
        return machine.latency_of(opcode) + queueing if bit % 2 else machine.source_latency

    def weak_edge(early: int, late: int, cycles: int) -> WeakEdge:
        return WeakEdge(early, late, min(cycles, last), 0.5 if cycles > _FAR else 1)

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
        spacing = min(machine.sub_cores * program.effects[index].traits.words, last // len(shared))
        yield WeakEdge(issued[index], issued[following], spacing, _CROWDING)
    for index in sorted(feeding_far_loads(program, range(region.start, region.end - 1))):
        yield WeakEdge(issued[index], last, last, _FEEDING)
    for bit in sorted(unawaited):
        step = issued[pending.owner[bit]]
        if step != last:  # a load that is awaited after the region goes early, and a store no later
            yield weak_edge(
                step, last, latency(bit) if pending.accesses[bit] else min(latency(bit - 1), last - step)
            )
