"""Fixed latencies: nothing interlocks them, so the stalls between two instructions must add up."""

from collections.abc import Iterator

from subptx.ir import Access, Control, File, Kind
from subptx.target.controls import LONGEST_WITHOUT_YIELD
from subptx.target.timing import Timing
from subptx.verify.cfg import Block
from subptx.verify.findings import Code, Finding
from subptx.verify.program import ALWAYS, Program, drains
from subptx.verify.register_sets import BASE, mask_of, names_of
from subptx.verify.walk import FOLLOW, Walk

_OTHER_FILES = (1 << BASE[File.R]) - 1
_WORDS = {
    Code.STALL_RAW: ("read", "written"),
    Code.STALL_WAW: ("written", "written"),
    Code.STALL_WAR: ("written", "read"),
}


def cycles_of(control: Control, timing: Timing) -> int:
    """The cycles that a stall is sure to take. From Volta on, a long one without a yield is cut short."""
    if drains(control):
        return timing.horizon
    if timing.dual_issue_apart:
        return control.stall
    return control.stall if control.yields or 0 < control.stall <= LONGEST_WITHOUT_YIELD else 1


class Distances(Walk[tuple[int, int]]):
    """The state is the cycles gone by, and the origin's guard for as long as its predicate is unchanged."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.cycles = [cycles_of(control, program.timing) for control in program.controls]
        self._reach = 0
        self._written = 0

    def run(self) -> list[Finding]:
        """Walk on from every instruction for as long as one of its accesses can be under way."""
        program = self.program
        for block, index in program.reachable():
            self._reach, registers = self.exposure(index)
            if registers and self.cycles[index] < self._reach and not self._is_clear(block, index, registers):
                self._written = program.writes[index]
                self.seen.clear()
                self.follow(block, index, (self.cycles[index], program.lasting_guard(index)), registers)
        return list(self.findings.values())

    def _is_clear(self, block: Block, origin: int, registers: int) -> bool:
        """A short cut for the usual case: within the block, every instruction keeps its distance."""
        program, cycles = self.program, self.cycles
        reads, writes = program.reads, program.writes
        elapsed, written = cycles[origin], registers & writes[origin]
        for index in range(origin + 1, block.stop):
            shared = writes[index] & registers | reads[index] & written
            if shared and self.is_short(origin, index, shared, elapsed):
                return False
            elapsed += cycles[index]
            if elapsed >= self._reach:
                return True
        return False

    def is_short(self, origin: int, index: int, shared: int, elapsed: int) -> bool:
        """Whether two instructions that meet in these registers need a longer distance."""
        first, second = self.program.effects[origin], self.program.effects[index]
        timing = self.program.timing
        if not shared & _OTHER_FILES and elapsed >= timing.bound(first, second):
            return False
        for a in first.accesses:
            if mask_of(a) & shared:
                for b in second.accesses:
                    meet = (
                        a.file is b.file and (a.write or b.write) and -b.width < b.number - a.number < a.width
                    )
                    if meet and elapsed < timing.distance(first, a, second, b):
                        return True
        return False

    def exposure(self, index: int) -> tuple[int, int]:
        """For how many cycles an instruction is a danger, and to which registers."""
        footprint = self.program.footprints[index]
        return footprint.reach, footprint.exposed

    def scan(
        self, start: int, stop: int, state: tuple[int, int], registers: int
    ) -> tuple[tuple[int, int], int]:
        elapsed, guard = state
        reads, writes, guards, cycles = (
            self.program.reads,
            self.program.writes,
            self.program.guards,
            self.cycles,
        )
        written, reach = self._written, self._reach
        for index in range(start, stop):
            overwritten = writes[index]
            shared = (overwritten | reads[index] & written) & registers
            if shared and not (guard and guards[index] == -guard):
                self.meet(index, shared, elapsed)
                if guards[index] in (ALWAYS, guard):
                    registers &= ~overwritten
            if guard and overwritten & abs(guard):
                guard = ALWAYS
            elapsed += cycles[index]
            if elapsed >= reach:
                return state, 0
        return (elapsed, guard), registers

    def conflicts(self, index: int, shared: int) -> Iterator[tuple[Access, Access]]:
        """The accesses of the origin and of this instruction that meet in `shared`, where one writes."""
        for a in self.program.effects[self.origin].accesses:
            if common := mask_of(a) & shared:
                for b in self.program.effects[index].accesses:
                    if (a.write or b.write) and common & mask_of(b):
                        yield a, b

    def meet(self, index: int, shared: int, elapsed: int) -> None:
        """Judge an instruction that touches the origin's registers `elapsed` cycles after it."""
        effects = self.program.effects
        for a, b in self.conflicts(index, shared):
            needed = self.program.timing.distance(effects[self.origin], a, effects[index], b)
            if elapsed < needed:
                code = Code.STALL_WAR if not a.write else Code.STALL_WAW if b.write else Code.STALL_RAW
                then, before = _WORDS[code]
                message = (
                    f"{names_of(mask_of(a) & mask_of(b))} is {then} at a distance of {elapsed} cycles "
                    f"from where it is {before}, and needs {needed}"
                )
                fix = f"add {needed - elapsed} to the stalls between the two"
                self.report(index, code, message, fix, needed - elapsed)


class Gaps(Walk[int]):
    """A barrier or the like takes effect late, and what follows it too closely slips past it."""

    def run(self) -> list[Finding]:
        """Look just past every instruction that needs a gap. The state is the cycles gone by."""
        program, timing = self.program, self.program.timing
        for block, index in program.reachable():
            if program.effects[index].traits.kind is Kind.FENCE and timing.gaps_after(program.effects[index]):
                self.seen.clear()
                self.follow(block, index, cycles_of(program.controls[index], timing), FOLLOW)
        return list(self.findings.values())

    def scan(self, start: int, stop: int, state: int, registers: int) -> tuple[int, int]:
        program, timing = self.program, self.program.timing
        first = program.effects[self.origin]
        for index in range(start, stop):
            if state >= timing.longest_gap:
                return state, 0
            if state < (needed := timing.gap(first, program.effects[index])):
                message = (
                    f"it comes {state} cycles after the {first.opcode}, which takes {needed} to take effect"
                )
                fix = f"add {needed - state} to the stalls between the two"
                self.report(index, Code.SHORT_GAP, message, fix, needed - state)
            state += cycles_of(program.controls[index], timing)
        return state, registers
