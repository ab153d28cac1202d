"""Arrivals at an mbarrier while a load from shared or tensor memory is still in flight.

An arrival often says "this buffer may be refilled". It does not wait for the thread's loads, so TMA or a
tensor core can overwrite what they have yet to read.
"""

from collections.abc import Set
from operator import methodcaller
from typing import NamedTuple

from subptx.ir import Action, Space, Traits
from subptx.verify.counters import Counters
from subptx.verify.findings import Code, Finding
from subptx.verify.program import Program, drains
from subptx.verify.races.static.rule import Rule
from subptx.verify.walk import FOLLOW

_FIXES = {
    Space.SHARED: "if the arrival lets TMA refill what is loaded, put fence.proxy.async before it",
    Space.TENSOR: "if the arrival releases what is loaded, put tcgen05.wait::ld before it",
}


class Pending(NamedTuple):
    """A load that no wait has covered."""

    space: Space
    queue: str
    counts: int  # as in verify.counters


class EarlyArrivals(Rule[Pending]):
    """Follows each load until a wait covers it, or a fence or barrier orders it."""

    @staticmethod
    def applies(present: Set[Traits]) -> bool:
        return any(traits.arrives for traits in present) and bool(_endangered(present))

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._counters = Counters(program)
        self._arrivals = self.where(lambda traits: traits.arrives)
        self._ends = {
            Space.SHARED: self.where(_orders_shared_loads) | program.departures,
            Space.TENSOR: program.departures,
        }

    def run(self) -> list[Finding]:
        queues, lanes = self._counters.writing
        for space in _endangered({effects.traits for effects in self.program.effects}):
            for block, index in self.origins(methodcaller("loads", space)):
                if not drains(self.program.controls[index]):
                    pending = Pending(space, queues[index], self._counters.risen(0, lanes[index]))
                    self.follow(block, index, pending, FOLLOW)
        return list(self.findings.values())

    def scan(self, start: int, stop: int, state: Pending, registers: int) -> tuple[Pending, int]:
        space, queue, counts = state
        waits, ends = self._counters.waits, self._ends[space]
        queues, lanes = self._counters.writing
        for index in range(start, stop):
            if waits[index] & counts or index in ends:
                return state, 0
            if index in self._arrivals:
                message = f"a thread arrives at an mbarrier while its load from {space} memory is in flight"
                self.report(index, Code.EARLY_ARRIVAL, message, _FIXES[space])
                return state, 0
            if queues[index] == queue:
                counts = self._counters.risen(counts, lanes[index])
        return Pending(space, queue, counts), registers


def _endangered(present: Set[Traits]) -> list[Space]:
    """The spaces whose loads can be overtaken. In shared memory only a bulk copy can do that."""
    refilled = any(traits.async_proxy and Space.CLUSTER in traits.writes for traits in present)
    spaces = (Space.SHARED, Space.TENSOR) if refilled else (Space.TENSOR,)
    return [space for space in spaces if any(traits.loads(space) for traits in present)]


def _orders_shared_loads(traits: Traits) -> bool:
    return traits.action is Action.MEMORY_FENCE or traits.action is Action.BARRIER
