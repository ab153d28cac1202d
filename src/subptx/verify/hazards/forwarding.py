"""DMMA's accumulators. Once one has read its sources, its result comes after a fixed time.

So the next DMMA can take that result with no wait for it, and ptxas sometimes relies on that around a loop.
"""

from typing import NamedTuple

from subptx.ir import Effects
from subptx.verify.counters import Counters
from subptx.verify.findings import Code, Finding
from subptx.verify.hazards.latencies import cycles_of
from subptx.verify.program import Program, drains
from subptx.verify.register_sets import mask_of, names_of
from subptx.verify.walk import Walk

_ACCUMULATOR_SLOT = 2
_UNREAD = -1


class Running(NamedTuple):
    """A result that has not been waited for. The counts are those of counters.py."""

    queue: str
    written: int
    read: int
    elapsed: int  # since its sources were known to be read, or _UNREAD


def accumulators_of(effects: Effects) -> int:
    """The registers that an instruction reads only as its accumulator."""
    accumulators = others = 0
    for access in effects.accesses:
        if access.slot == _ACCUMULATOR_SLOT:
            accumulators |= mask_of(access)
        elif not access.write:
            others |= mask_of(access)
    return accumulators & ~others


class Forwarding(Walk[Running]):
    """Follows each result of a queue that forwards. LateAccesses judges every other use of it."""

    def __init__(self, program: Program, counters: Counters) -> None:
        super().__init__(program)
        self._counters = counters

    def run(self) -> list[Finding]:
        """Walk on from every operation of such a queue."""
        program, counters = self.program, self._counters
        forwards = not set(counters.writing.queues).isdisjoint(program.timing.forwarding)
        for block, index in program.reachable() if forwards else ():
            queue = counters.writing.queues[index]
            if queue in program.timing.forwarding and not drains(program.controls[index]):
                self.follow(
                    block, index, self._risen(Running(queue, 0, 0, _UNREAD), index), program.writes[index]
                )
        return list(self.findings.values())

    def scan(self, start: int, stop: int, state: Running, registers: int) -> tuple[Running, int]:
        program, counters = self.program, self._counters
        for index in range(start, stop):
            if (
                counters.waits[index] & state.written
                or state.elapsed >= program.timing.forwarding[state.queue]
            ):
                return state, 0
            if state.elapsed == _UNREAD and counters.waits[index] & state.read:
                state = state._replace(elapsed=0)
            if counters.writing.queues[index] == state.queue:
                if early := accumulators_of(program.effects[index]) & registers:
                    message = f"{names_of(early)} is read before it is known to have been written"
                    self.report(
                        index, Code.SCOREBOARD_RAW, message, "wait for the first instruction's result"
                    )
                    return state, 0
                state = self._risen(state, index)
            if state.elapsed != _UNREAD:
                cycles = cycles_of(program.controls[index], program.timing)
                state = state._replace(elapsed=state.elapsed + cycles)
        return state, registers

    def _risen(self, state: Running, index: int) -> Running:
        counters = self._counters
        written = counters.risen(state.written, counters.writing.lanes[index])
        return state._replace(written=written, read=counters.risen(state.read, counters.reading.lanes[index]))
