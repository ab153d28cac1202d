"""Stall counts: lengthen them until every fixed latency is met, on every path."""

from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from heapq import heappop, heappush

from subptx.analysis.cfg import Program
from subptx.analysis.collectives import frozen_instructions
from subptx.analysis.dependences import distance
from subptx.ir import MAX_STALL, Control, Effects, File, Flow, Instruction, Item, Kernel, Kind
from subptx.model.speed import Speed, speed_for
from subptx.target.idioms import NOP

LONG_STALL = 12  # from here on a stall only works with a yield
_FENCE_REACH = 12  # the longest gap that ptxas is known to leave beside a fence for no register's sake
_FILE_BITS = {file: 256 * place for place, file in enumerate(File)}


def with_stall(control: Control, stall: int) -> Control:
    """The control code with another stall, and the yield that a long one needs."""
    if stall >= LONG_STALL and not control.yields:
        return control._replace(stall=stall, yields=True, reuse=0)
    return control._replace(stall=stall)


def _touched(effects: Effects, *, only_writes: bool) -> int:
    mask = 0
    for access in effects.accesses:
        if access.write or not only_writes:
            mask |= ((1 << access.width) - 1) << (_FILE_BITS[access.file] + access.number)
    return mask


class _Stalls:
    def __init__(self, program: Program, fixed: Container[int]) -> None:
        self.program = program
        self.timing = program.target.timing
        reaches = (self.timing.reach(e, a) for e in set(program.effects) for a in e.accesses)
        self.horizon = max(_FENCE_REACH, self.timing.longest_gap, self.timing.scoreboard_delay, *reaches)
        self.shortest = 0 if self.timing.dual_issue_apart else 1  # the cycles that a stall of 0 takes
        self.gaps: Mapping[tuple[int, int], int] | None = None  # the original's, if there is one
        self.controls = [instruction.control for instruction in program.instructions]
        self.fixed = [instruction.tag in fixed for instruction in program.instructions]
        self.frozen = frozen_instructions(program)
        self.padding = [0] * len(self.controls)  # cycles of NOPs before each instruction
        self.writes = [_touched(effects, only_writes=True) for effects in program.effects]
        self.touches = [_touched(effects, only_writes=False) for effects in program.effects]
        self.entered_from = {
            program.blocks[block].start: [program.blocks[other].end - 1 for other in before]
            for block, before in enumerate(program.predecessors)
        }

    def previous(self, index: int) -> list[int]:
        return self.entered_from.get(index, [index - 1])

    def recent(self, last: int) -> Iterator[tuple[int, int]]:
        """What may have issued within the horizon before `last` is over, and how long ago."""
        seen = set()
        work = [(max(self.controls[last].stall, self.shortest), last)]
        while work and work[0][0] < self.horizon:
            elapsed, index = heappop(work)
            if index not in seen:
                seen.add(index)
                yield index, elapsed
                elapsed += self.padding[index]
                for earlier in self.previous(index):
                    heappush(work, (elapsed + max(self.controls[earlier].stall, self.shortest), earlier))

    def needed(self, first: int, second: int) -> int:
        effects = self.program.effects
        cycles = self.timing.gap(effects[first], effects[second])
        if self.writes[first] & self.touches[second] or self.touches[first] & self.writes[second]:
            cycles = max(cycles, distance(self.program.kernel.arch, effects[first], effects[second]))
        if wait := self.controls[second].wait:
            control = self.controls[first]
            if any(s is not None and wait >> s & 1 for s in (control.read, control.write)):
                cycles = max(cycles, self.timing.scoreboard_delay)
        if second in self.program.leaves:  # the code there may use any register at once
            reaches = (self.timing.reach(effects[first], access) for access in effects[first].accesses)
            cycles = max(cycles, max(reaches, default=0) - self.controls[second].stall)
        if self.gaps is not None and self.is_fenced(first, second):
            cycles = max(cycles, self.gaps.get(self.tags(first, second), _FENCE_REACH))
        return cycles

    def tags(self, first: int, second: int) -> tuple[int, int]:
        return self.program.instructions[first].tag, self.program.instructions[second].tag

    def is_fenced(self, first: int, second: int) -> bool:
        """Whether neither is arithmetic or a prefetch, and one is a fence other than a branch."""
        traits = self.program.effects[first].traits, self.program.effects[second].traits
        fences = (each.kind is Kind.FENCE and each.flow is not Flow.BRANCH for each in traits)
        return not any(x.kind is Kind.PURE or x.is_plain_prefetch for x in traits) and any(fences)

    def fence_gaps(self) -> dict[tuple[int, int], int]:
        """By their tags, the shortest distances within _FENCE_REACH between such instructions."""
        gaps: dict[tuple[int, int], int] = {}
        for index, effects in enumerate(self.program.effects):
            for last in self.previous(index) if effects.traits.kind is not Kind.PURE else ():
                for first, elapsed in self.recent(last):
                    if self.is_fenced(first, index):
                        key = self.tags(first, index)
                        gaps[key] = min(gaps.get(key, _FENCE_REACH), elapsed)
        return gaps

    def settle(self, index: int) -> None:
        for last in self.previous(index):
            pairs = (pair for pair in self.recent(last) if not (self.fixed[index] and self.fixed[pair[0]]))
            short = max((self.needed(first, index) - elapsed for first, elapsed in pairs), default=0)
            if self.fixed[index] and index in self.frozen:  # no NOP may stand inside a collective region
                self.delay(self.frozen[index], self.frozen[index] + 1, short)
            else:
                self.delay(last, index, short - self.padding[index])

    def delay(self, last: int, index: int, cycles: int) -> None:
        if cycles <= 0:
            return
        control = self.controls[last]
        if not self.fixed[last] and (control.stall or not control.yields):
            self.controls[last] = with_stall(control, min(control.stall + cycles, MAX_STALL))
        self.padding[index] += cycles - (self.controls[last].stall - control.stall)

    def pace(self, index: int, intervals: dict[str, int]) -> None:
        """A warp that stalls while its unit is busy leaves the issue slot to one that can use it."""
        unit = self.program.effects[index].traits.unit
        if index not in self.entered_from and unit == self.program.effects[index - 1].traits.unit:
            short = intervals.get(unit, 1) - self.controls[index - 1].stall
            self.delay(index - 1, index, 0 if self.fixed[index - 1] else short)


@lru_cache(maxsize=1)
def _fence_gaps(
    arch: str, body: tuple[Item, ...], destinations: tuple[tuple[int, tuple[str, ...]], ...]
) -> Mapping[tuple[int, int], int]:
    """Every plan asks for those of the same kernel."""
    return _Stalls(Program(Kernel("", arch, body, 0, destinations=dict(destinations))), ()).fence_gaps()


def settle_stalls(
    kernel: Kernel, fixed: Container[int] = (), original: Kernel | None = None, speed: Speed | None = None
) -> Kernel:
    """Add the stalls that are missing, with NOPs where the field is too small or its instruction is fixed.

    No stall is shortened. A distance between two fixed instructions is left to their author.
    Fences have timing rules of their own, and we may not know them all. So given the compiler's `original`,
    nothing but arithmetic comes closer to a fence than it is there.
    `speed` tells which units take an instruction every other cycle; by default it is the architecture's.
    """
    program = Program(kernel)
    stalls = _Stalls(program, fixed)
    stalls.gaps = (
        _fence_gaps(original.arch, original.body, tuple(original.destinations.items())) if original else None
    )
    intervals = {
        unit: cycles for unit, cycles in (speed or speed_for(kernel.arch)).intervals.items() if cycles == 2
    }
    for block in program.reachable:
        for index in range(*program.blocks[block]):
            stalls.pace(index, intervals)
            stalls.settle(index)
    nops = {
        index: [
            Instruction(NOP, with_stall(Control(), min(left, MAX_STALL)))
            for left in range(cycles, 0, -MAX_STALL)
        ]
        for index, cycles in enumerate(stalls.padding)
        if cycles
    }
    pairs = zip(program.instructions, stalls.controls, strict=True)
    return program.rebuilt([instruction._replace(control=control) for instruction, control in pairs], nops)
