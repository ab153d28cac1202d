"""Waits also order memory: a load that was waited for comes before the next store or barrier."""

from typing import NamedTuple

from subptx.ir import Flow, Kind
from subptx.verify.counters import Counters
from subptx.verify.findings import Code, Finding
from subptx.verify.pairing import Pairing
from subptx.verify.walk import Walk

_FOLLOW = 1
"""Walk carries registers. This rule has none, so it carries one bit for as long as it goes on."""


class Unfinished(NamedTuple):
    """An anchor that NEW has not waited for yet."""

    write: bool  # whether its completion is meant, or only the reading of its sources
    queue: str
    counts: int
    old_counts: int | None  # None once OLD has waited for it


class LostWaits(Walk[Unfinished]):
    """Walks NEW from each anchor until it is waited for, with OLD keeping pace from anchor to anchor."""

    def __init__(self, pairing: Pairing) -> None:
        super().__init__(pairing.new)
        self._pairing = pairing
        self._new, self._old = Counters(pairing.new), Counters(pairing.old)
        self._old_waits = self._waits_of_old()

    def run(self) -> list[Finding]:
        """Follow both stages of every variable-latency anchor."""
        for block, index in self.program.reachable():
            if index in self._pairing.twins and self.program.effects[index].traits.variable:
                for write in (True, False):
                    ours, theirs = self._new.stage(write), self._old.stage(write)
                    counts = self._new.risen(0, ours.lanes[index])
                    old_counts = self._old.risen(0, theirs.lanes[self._pairing.twins[index]])
                    if old_counts or ours.queues[index]:
                        self.follow(
                            block, index, Unfinished(write, ours.queues[index], counts, old_counts), _FOLLOW
                        )
        return list(self.findings.values())

    def scan(self, start: int, stop: int, state: Unfinished, registers: int) -> tuple[Unfinished, int]:
        write, queue, counts, old_counts = state
        ours, theirs = self._new.stage(write), self._old.stage(write)
        waits, twins = self._new.waits, self._pairing.twins
        for index in range(start, stop):
            if waits[index] & counts:
                return state, 0
            before, after = self._old_waits.get(index, (0, 0))
            if old_counts and before & old_counts:
                old_counts = None
            if index in twins:
                in_order = bool(queue) and ours.queues[index] == queue
                if old_counts is None and self._needs(index, write, in_order):
                    self._report(index)
                    return state, 0
                if in_order:
                    counts = self._new.risen(counts, ours.lanes[index])
                    if old_counts is not None:
                        old_counts = self._old.risen(old_counts, theirs.lanes[twins[index]])
            if old_counts and after & old_counts:
                old_counts = None
        return Unfinished(write, queue, counts, old_counts), registers

    def _needs(self, index: int, write: bool, in_order: bool) -> bool:
        """Whether this anchor could tell that the origin has not finished."""
        traits = self.program.effects[index].traits
        if traits.kind is Kind.MEMORY:
            return write and not in_order
        return traits.flow not in (Flow.BRANCH, Flow.INDIRECT) and not (write and in_order)

    def _report(self, index: int) -> None:
        message = "the original has waited for the first instruction by here, and this kernel has not"
        self.report(index, Code.LOST_WAIT, message, "wait for it no later than the second instruction")

    def _waits_of_old(self) -> dict[int, tuple[int, int]]:
        """OLD's waits at NEW's indices: those since the last anchor, and those that end the block."""
        waits: dict[int, tuple[int, int]] = {}
        indices = {theirs: ours for ours, theirs in self._pairing.twins.items()}
        for start, twin in self._pairing.blocks.items():
            gathered = 0
            for index in range(twin.start, twin.stop):
                gathered |= self._old.waits[index]
                if index in indices:
                    waits[indices[index]], gathered = (gathered, 0), 0
            last = self.program.graph.blocks[start].stop - 1
            waits[last] = waits.get(last, (0, 0))[0], gathered
        return waits
