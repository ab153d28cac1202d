"""A list scheduler that advances chains of dependent arithmetic side by side, as a start for annealing.

ptxas may finish one row of a matrix product before it starts the next, so that no two neighbours share a
factor. Small moves cannot get from there to an order in which they do.
"""

from collections import defaultdict
from collections.abc import Iterable

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import Region
from subptx.schedule.weak_edges import START, WeakEdge

_RESULT = 3  # a dependence of at least so many cycles is on a result, and not merely on a register


def list_schedule(program: Program, region: Region, weak_edges: Iterable[WeakEdge]) -> list[int]:
    """The steps of a region in order. Of those that are due, loads go first, and then the least advanced."""
    steps, last = region.steps, len(region.steps) - 1
    late = [
        each.scoreboard is not None or program.effects[each.instruction].traits.variable for each in steps
    ]
    delays = dict(region.edges)
    for early, after, positions, _ in weak_edges:
        if early != START and (early, after) in delays:
            delays[early, after] = positions // 2 if steps[after].scoreboard is None else positions
    depth, due, blockers = ([0] * len(steps) for _ in range(3))
    followers = defaultdict(list)
    for (early, after), cycles in sorted(region.edges.items()):
        followers[early].append(after)
        blockers[after] += 1
        if cycles >= _RESULT:
            depth[after] = max(depth[after], depth[early] + cycles)
    ready, order, now = {step for step in range(last) if not blockers[step]}, [], 0
    while ready:
        step = min(ready, key=lambda step: (max(due[step], now), not late[step], depth[step], step))
        ready.remove(step)
        order.append(step)
        now = max(now, due[step])
        for after in followers[step]:
            due[after], blockers[after] = max(due[after], now + delays[step, after]), blockers[after] - 1
            if not blockers[after] and after != last:
                ready.add(after)
        now += steps[step].scoreboard is None
    return [*order, last]
