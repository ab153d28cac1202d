"""Running the clusters of a launch.

Clusters that cannot see each other's stores run on all cores, in pieces that depend on the grid alone, and
their changes are merged in order. Others run in order in one process, and a cluster that waits for a later
one stays resident while that runs. Either way, every run gives the same bits.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from subptx.emulator.cluster import Cluster
from subptx.emulator.deadlocks import deadlock
from subptx.emulator.linking import PROCESSORS, Linked
from subptx.emulator.memory import Changes, Memory, View
from subptx.emulator.problem import LIMIT, Halt, Problem, Trouble
from subptx.emulator.program import Program
from subptx.emulator.state import Race
from subptx.module import Cubin
from subptx.workers import spread

Progress = Callable[[int, int], None]
_PIECES = 256
_MOST_RESIDENT_THREADS = PROCESSORS * 2048
_QUICK = 500_000
"""A launch of fewer warp instructions is over before other processes could start."""


@dataclass
class Outcome:
    """What some clusters did, besides changing memory."""

    halt: Halt | None = None
    executed: int = 0  # warp instructions
    printed: list[str] = field(default_factory=list)
    inexact: set[str] = field(default_factory=set)  # why a GPU may give other bits

    def add(self, other: "Outcome") -> None:
        self.halt, self.executed = self.halt or other.halt, self.executed + other.executed
        self.printed += other.printed
        self.inexact |= other.inexact


class Grid:
    """A kernel with its launch, ready to run any number of times. Close it when done."""

    def __init__(self, cubin: Cubin, name: str, problem: Problem, limit: int = LIMIT) -> None:
        self.problem, self.limit, linked = problem, limit, Linked(cubin, name, problem)
        self.program, self.memory = Program(linked), Memory([*problem.allocations, *linked.allocations])
        self.extents = [blocks // each for blocks, each in zip(problem.grid, linked.cluster, strict=True)]
        self.clusters = math.prod(self.extents)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.memory.close()

    def run(self, jobs: int | None = None, progress: Progress | None = None) -> tuple[Outcome, View]:
        view = self.memory.view()
        if self.program.communicates:
            return self.run_together(range(self.clusters), view, progress), view
        size = -(-self.clusters // _PIECES)
        pieces = [(range(x, min(x + size, self.clusters)),) for x in range(0, self.clusters, size)]
        initial, (outcome, changes) = self.memory.view(), self._run_apart(*pieces[0])
        view.apply(changes, initial)
        results, merged = {}, 0
        workers = 1 if outcome.executed * len(pieces) < _QUICK else jobs
        for index, result in spread(self._run_apart, pieces[1:] * (not outcome.halt), workers):
            results[index] = result
            while merged in results and not outcome.halt:
                more, changes = results.pop(merged)
                outcome.add(more)
                view.apply(changes, initial)
                merged += 1
            if outcome.halt:
                break
            if progress:
                progress(min((merged + 1) * size, self.clusters), self.clusters)
        return outcome, view

    def _run_apart(self, indices: range) -> tuple[Outcome, Changes]:
        view = self.memory.view()
        return self.run_together(indices, view), view.changes()

    def run_together(
        self,
        indices: Iterable[int],
        view: View,
        progress: Progress | None = None,
        first: Cluster | None = None,
    ) -> Outcome:
        """With `first`, which has been started, run the others only as far as it waits for them."""
        outcome, waiting, made = Outcome(), [first] if first else [], [first] if first else []
        idle: list[Cluster] = []
        left, done = iter(indices), 0
        most = _MOST_RESIDENT_THREADS // (self.problem.threads * math.prod(self.program.linked.cluster))
        try:
            while first is None or first in waiting:
                before = [each.state["changes"] for each in waiting]
                ended = [each for each in waiting if each.advance()]
                moved = before != [each.state["changes"] for each in waiting]
                waiting = [each for each in waiting if each not in ended]
                idle, done = idle + ended, done + len(ended)
                outcome.executed += sum(int(each.state["executed"]) for each in ended)
                if progress and ended:
                    progress(done, self.clusters)
                if stuck := next((each for each in waiting if not each.state["polls_global"]), None):
                    raise deadlock(stuck)
                if first in waiting and outcome.executed > self.limit:
                    raise Halt(Trouble.NEEDS_OTHERS, "it waits for more of the grid than the limit lets run")
                if (waiting and moved) or first in ended:
                    continue
                # While all wait, the newcomers double in number, so that none is tried again too often.
                newcomers = [
                    x for _, x in zip(range(min(len(waiting) or 1, most - len(waiting))), left, strict=False)
                ]
                if not newcomers:
                    if waiting:
                        raise deadlock(waiting[0])
                    break
                for index in newcomers:
                    if not idle:
                        made.append(Cluster(self.program, self.problem, view, self.limit))
                    waiting.append(idle.pop() if idle else made[-1])
                    waiting[-1].start(index)
        except Halt as halt:
            outcome.halt = halt
        for each in made:
            outcome.printed += each.printed
            ran = np.flatnonzero(each.machine.code["count"][:-1])
            outcome.inexact |= {self.program.commands[pc].inexact for pc in ran} - {""}
            if (each.machine.shadow.reports["race"] == Race.MIXED_COLLECTIVE).any():
                outcome.inexact.add("lanes meet in collective regions that differ, which `check` reports")
        return outcome
