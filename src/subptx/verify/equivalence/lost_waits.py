"""Finding waits that the original has and the new kernel lacks.

Waits order memory as well as registers: a load that was waited for comes before the next store or barrier.
NEW, OLD and anchor are as the package's docstring defines them.
"""

from functools import cached_property
from typing import NamedTuple

from subptx.ir import Flow, Kind
from subptx.verify.counters import Counters
from subptx.verify.equivalence.correspondence import Correspondence
from subptx.verify.equivalence.memory_order import LOOSE, Ordering
from subptx.verify.findings import Code, Finding
from subptx.verify.register_sets import UNIFORM
from subptx.verify.walk import FOLLOW, Walk

_WAITED = -1
_NEXT_BLOCK = -1


class Unfinished(NamedTuple):
    """An anchor that NEW has not waited for yet."""

    write: bool  # whether its completion is meant, or only the reading of its sources
    acquires: bool  # whether later loads may rely on it
    uniform: bool  # whether it uses a uniform register late: at a branch, other lanes may take that over
    queue: str
    counts: int
    old_counts: int  # _WAITED once OLD has waited for it
    old_index: int  # where OLD stands: this instruction's waits are still to come. Or _NEXT_BLOCK


class LostWaits(Walk[Unfinished]):
    """Walks NEW from each anchor until it is waited for, with OLD keeping pace from anchor to anchor."""

    def __init__(self, correspondence: Correspondence) -> None:
        super().__init__(correspondence.new)
        self._correspondence = correspondence
        self._new, self._old = Counters(correspondence.new), Counters(correspondence.old)
        blocks = correspondence.new.graph.blocks
        self._old_stops = {
            blocks[start].stop: counterpart.stop for start, counterpart in correspondence.blocks.items()
        }

    def run(self) -> list[Finding]:
        """Follow both stages of every variable-latency anchor."""
        for block, index in self.program.reachable():
            counterpart = self._correspondence.counterparts.get(index)
            if counterpart is not None and self.program.effects[index].traits.variable:
                acquires = self._correspondence.ours.orderings[index] not in (*LOOSE, Ordering.EXCHANGE)
                for write in (True, False):
                    ours, theirs = self._new.stage(write), self._old.stage(write)
                    counts, queue = self._new.risen(0, ours.lanes[index]), ours.queues[index]
                    old_counts = self._old.risen(0, theirs.lanes[counterpart])
                    if old_counts or queue:
                        footprint = self.program.footprints[index]
                        uniform = bool((footprint.late_writes if write else footprint.late_reads) & UNIFORM)
                        state = Unfinished(
                            write, acquires, uniform, queue, counts, old_counts, counterpart + 1
                        )
                        self.follow(block, index, state, FOLLOW)
        return list(self.findings.values())

    def scan(self, start: int, stop: int, state: Unfinished, registers: int) -> tuple[Unfinished, int]:
        if state.old_index == _NEXT_BLOCK:
            state = state._replace(old_index=self._correspondence.blocks[start].start)
        queues, lanes = self._new.stage(state.write)
        waits, counterparts = self._new.waits, self._correspondence.counterparts
        for index in range(start, stop):
            if waits[index] & state.counts:
                return state, 0
            in_order = bool(state.queue) and queues[index] == state.queue
            if index in counterparts and self._needs(index, state, in_order):
                state = self._caught_up(state, counterparts[index] + 1)
                if state.old_counts == _WAITED or self._lacks_guarded_wait(index, state):
                    self._report(index)
                    return state, 0
            if in_order:
                state = state._replace(counts=self._new.risen(state.counts, lanes[index]))
        if stop in self._old_stops:
            return self._caught_up(state, self._old_stops[stop])._replace(old_index=_NEXT_BLOCK), registers
        return self._caught_up(state, self._paces.get(stop, 0)), registers

    @cached_property
    def _paces(self) -> dict[int, int]:
        """By place in NEW, how far OLD may run without passing the counterpart of any later anchor."""
        paces = {}
        for start, block in self.program.graph.blocks.items():
            limit = self._correspondence.blocks[start].stop
            for index in reversed(range(start, block.stop)):
                limit = paces[index] = min(limit, self._correspondence.counterparts.get(index, limit))
        return paces

    def _caught_up(self, state: Unfinished, stop: int) -> Unfinished:
        """The state once OLD has run up to `stop`."""
        queues, lanes = self._old.stage(state.write)
        counts = state.old_counts
        for index in range(state.old_index, stop):
            if counts == _WAITED or self._old.waits[index] & counts:
                counts = _WAITED
                break
            if state.queue and queues[index] == state.queue:
                counts = self._old.risen(counts, lanes[index])
        return state._replace(old_counts=counts, old_index=max(stop, state.old_index))

    def _lacks_guarded_wait(self, index: int, state: Unfinished) -> bool:
        """Whether this is a guarded DEPBAR that covers the origin in OLD, and not in NEW."""
        theirs = self._old.guarded_waits.get(self._correspondence.counterparts[index], 0) & state.old_counts
        return bool(theirs) and not self._new.guarded_waits.get(index, 0) & state.counts

    def _needs(self, index: int, state: Unfinished, in_order: bool) -> bool:
        """Whether this anchor could tell that the origin has not finished."""
        traits, ordering = self.program.effects[index].traits, self._correspondence.ours.orderings[index]
        if traits.kind is Kind.MEMORY:
            observes = ordering is Ordering.OTHER or (
                state.acquires and ordering in (Ordering.WEAK_LOAD, Ordering.ORDERED_LOAD)
            )
            return observes and state.write and not in_order
        if traits.warpgroup and not state.acquires:
            return False
        if traits.flow in (Flow.BRANCH, Flow.INDIRECT):
            return state.uniform
        return not (state.write and in_order)

    def _report(self, index: int) -> None:
        message = "the original has waited for the first instruction by here, and this kernel has not"
        self.report(index, Code.LOST_WAIT, message, "wait for it no later than the second instruction")
