"""Variable latencies: registers that a load, a store or a wgmma still uses, until a wait covers it."""

from collections.abc import Iterator
from typing import NamedTuple

from subptx.ir import OperandRole
from subptx.verify.counters import Counters, groups_in, scoreboards_in
from subptx.verify.findings import Code, Finding
from subptx.verify.hazards.forwarding import Forwarding, accumulators_of
from subptx.verify.program import ALWAYS, Program, drains
from subptx.verify.register_sets import mask_of, names_of
from subptx.verify.walk import Walk

WGMMA = "wgmma"
"""The queue of the operations that groups, not scoreboards, keep track of."""
_EVERY = -1
_MEMORY = "memory"
"""The read queue of loads and stores."""


class Outstanding(NamedTuple):
    """An access that has not been shown to be over."""

    write: bool
    queue: str
    counts: int
    guard: int  # the origin's, for as long as its predicate is unchanged


class LateAccesses(Walk[Outstanding]):
    """Follows each late read and write until a wait proves it over."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._counters = Counters(program)
        self._writes = [_EVERY if i in program.departures else mask for i, mask in enumerate(program.writes)]
        self._read_fences = {
            index
            for index, operation in enumerate(program.operations if program.timing.read_fences else ())
            if not operation.guard
            for name in (operation.opcode, ".".join((operation.opcode, *operation.modifiers)))
            if name in program.timing.read_fences
        }
        self._touches = [reads | writes for reads, writes in zip(program.reads, self._writes, strict=True)]

    def run(self) -> list[Finding]:
        """Walk on from every variable-latency instruction."""
        program = self.program
        for block, index in program.reachable():
            if program.effects[index].traits.variable and not drains(program.controls[index]):
                for pending, registers in self._begun(index):
                    self.follow(block, index, pending, registers)
        return [*self.findings.values(), *Forwarding(program, self._counters).run()]

    def scan(self, start: int, stop: int, state: Outstanding, registers: int) -> tuple[Outstanding, int]:
        write, queue, counts, guard = state
        waits, writes, guards = self._counters.waits, self.program.writes, self.program.guards
        queues, lanes = self._counters.stage(write)
        dangers = self._touches if write else self._writes
        fences = self._read_fences if queue == _MEMORY and not write else ()
        for index in range(start, stop):
            if waits[index] & counts or index in fences:
                return state, 0
            if dangers[index] & registers and not (guard and guards[index] == -guard):
                registers = self._meet(index, Outstanding(write, queue, counts, guard), registers)
                if not registers:
                    break
            if queue and queues[index] == queue:
                counts = self._counters.risen(counts, lanes[index])
            if guard and writes[index] & abs(guard):
                guard = ALWAYS
        return Outstanding(write, queue, counts, guard), registers

    def _begun(self, index: int) -> Iterator[tuple[Outstanding, int]]:
        """What an instruction leaves unfinished: its results, those that come early, and its sources."""
        footprint, counters = self.program.footprints[index], self._counters
        guard, reading, writing = self.program.lasting_guard(index), counters.reading, counters.writing
        if footprint.late_writes:
            counts = counters.risen(0, writing.lanes[index])
            yield Outstanding(True, writing.queues[index], counts, guard), footprint.late_writes
        counts = counters.risen(0, reading.lanes[index])
        if footprint.early_writes:
            yield Outstanding(True, "", counts, guard), footprint.early_writes
        if sources := footprint.late_reads & ~footprint.late_writes:
            yield Outstanding(False, reading.queues[index], counts, guard), sources

    def _meet(self, index: int, pending: Outstanding, registers: int) -> int:
        """Judge an instruction that touches pending registers. Returns those still worth following."""
        stage = self._counters.stage(pending.write)
        in_order = bool(pending.queue) and stage.queues[index] == pending.queue
        read = self.program.reads[index] & registers if pending.write else 0
        written = 0 if in_order else self._writes[index] & registers
        if pending.queue == WGMMA:
            if in_order:  # accumulators are handed from one wgmma to the next
                read &= self._fragment(index)
            if read | written:
                self._report_wgmma(index, pending, read | written)
            return registers & ~(read | written) if pending.write else registers
        if in_order and pending.queue in self.program.timing.forwarding:
            read &= ~accumulators_of(self.program.effects[index])
        if read | written:
            self._report_scoreboard(index, pending, read, written)
        return registers & ~(read | written)

    def _fragment(self, index: int) -> int:
        effects = self.program.effects[index]
        return sum(mask_of(a) for a in effects.accesses if effects.role_of(a) is OperandRole.A)

    def _report_wgmma(self, index: int, pending: Outstanding, registers: int) -> None:
        if pending.write:
            code, message = Code.WGMMA_ACCUMULATOR, "is used while a wgmma in flight may still write it"
        else:
            code, message = Code.WGMMA_OPERAND, "is overwritten while a wgmma in flight may still read it"
        closed = groups_in(pending.counts)
        fix = f"wait first: wgmma.wait_group {max(closed - 1, 0)} (WARPGROUP.DEPBAR.LE gsb0)"
        self.report(index, code, f"{names_of(registers)} {message}", fix if closed else f"commit, and {fix}")

    def _report_scoreboard(self, index: int, pending: Outstanding, read: int, written: int) -> None:
        if read:
            code, message = Code.SCOREBOARD_RAW, "is read before it is known to have been written"
        elif pending.write:
            code, message = Code.SCOREBOARD_WAW, "is overwritten before an earlier write is known to be done"
        else:
            code, message = Code.SCOREBOARD_WAR, "is overwritten before it is known to have been read"
        if held := scoreboards_in(pending.counts):
            fix = f"wait for scoreboard {held[0]} at the second instruction"
        else:
            kind = "write" if pending.write else "read"
            fix = f"give the first instruction a {kind} scoreboard, and wait for it at the second"
        self.report(index, code, f"{names_of(read or written)} {message}", fix)


class EarlyWaits(Walk[int]):
    """A scoreboard rises late, so a wait that comes at once slips through. This carries scoreboards."""

    def run(self) -> list[Finding]:
        """Look just past every instruction that sets a scoreboard."""
        for block, index in self.program.reachable():
            control = self.program.controls[index]
            if control.stall < self.program.timing.scoreboard_delay and not control.yields:
                held = {1 << number for number in (control.read, control.write) if number is not None}
                if held:
                    self.seen.clear()
                    self.follow(block, index, control.stall, sum(held))
        return list(self.findings.values())

    def scan(self, start: int, stop: int, state: int, registers: int) -> tuple[int, int]:
        delay = self.program.timing.scoreboard_delay
        for index in range(start, stop):
            control = self.program.controls[index]
            if control.wait & registers:
                number = scoreboards_in(control.wait & registers)[0]
                message = (
                    f"scoreboard {number} is waited for before it has risen, so the wait can slip through"
                )
                fix = f"give the first instruction a stall of {delay}"
                self.report(index, Code.SCOREBOARD_DELAY, message, fix, delay - state)
            state += max(control.stall, 1)
            if state >= delay:
                return state, 0
        return state, registers
