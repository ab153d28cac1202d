"""Which of a kernel's loops do its work, which only wait, and which takes most of its time."""

from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property

from subptx import policy
from subptx.analysis.cfg import Program, is_guarded
from subptx.ir import Action, File, NumberType, Traits
from subptx.model.loops import Model
from subptx.model.trace import Doubt

_LONGEST_WAIT, _LONGEST_BACKOFF = 48, 16  # instructions
_LONGEST_DETOUR = 64  # as the loop in an accurate sine's slow path
_LONG_RUN = 8  # against the code outside loops, a loop may run so many times more than is usually assumed
_MOVES_DATA = (Action.STORE, Action.ASYNC_COPY, Action.BULK_COPY, Action.TENSOR_COPY)


class LoopKind(StrEnum):
    """What a loop is to its kernel."""

    WORK = "work"
    WAIT = "wait"  # it repeats until something else has happened
    COLD = "cold"  # it is not expected to run


def indices_of(program: Program, blocks: Iterable[int]) -> list[int]:
    """The instructions of some blocks, in the order of the code."""
    return [index for block in sorted(blocks) for index in range(*program.blocks[block])]


def is_wait(program: Program, loop: int) -> bool:
    """Whether it is a spin: it carries no number from trip to trip, or only counts how long it has polled."""
    indices = indices_of(program, program.loops[loop])
    traits = [program.effects[index].traits for index in indices]
    if len(indices) > _LONGEST_WAIT or any(map(_computes, traits)):
        return False
    only_polls = any(each.polls for each in traits) and not any(each.action in _MOVES_DATA for each in traits)
    return (only_polls and len(indices) <= _LONGEST_BACKOFF) or not _carries_numbers(program, indices)


def _computes(traits: Traits) -> bool:
    return traits.is_matrix_product or (traits.type not in (None, NumberType.INT) and traits.unit != "half")


def _carries_numbers(program: Program, indices: list[int]) -> bool:
    fresh: set[tuple[File, int]] = set()
    written, inherited = set(fresh), set(fresh)
    for index in indices:
        for access in sorted(program.effects[index].accesses, key=lambda access: access.write):
            registers = {(access.file, access.number + part) for part in range(access.width)}
            if access.file not in (File.R, File.UR):
                continue
            if not access.write:
                inherited |= registers - fresh
                continue
            written |= registers
            if not is_guarded(program.instructions[index].operation):
                fresh |= registers
    return not written.isdisjoint(inherited)


class Survey:
    """The loops of a kernel whose launch is not known. They go by their numbers in Program.loops."""

    def __init__(self, model: Model) -> None:
        self.model, program = model, model.program
        self.loops = [loop for loop in range(len(program.loops)) if loop not in model.too_tall]
        self._heads = list(program.loops_by_head)
        self._waits = {loop for loop in self.loops if is_wait(program, loop)}

    def parent(self, loop: int) -> int | None:
        """The loop just around one."""
        nest = self.model.program.nests[self._heads[loop]]
        return nest[-2] if len(nest) > 1 else None

    def kind(self, loop: int) -> LoopKind:
        """A loop that the trace passes by is cold if it is small, or if the trace runs another instead."""
        if loop in self._waits:
            return LoopKind.WAIT
        parent, program = self.parent(loop), self.model.program
        if parent in self.model.too_tall or self._products(loop):
            return LoopKind.WORK
        if parent is not None and self.kind(parent) is LoopKind.COLD:
            return LoopKind.COLD
        around, indices = self.model.runs(parent), indices_of(program, program.loops[loop])
        if not around.keys().isdisjoint(indices):
            return LoopKind.WORK
        siblings = (x for x in self.loops if self.parent(x) == parent and x not in self._waits)
        instead = [program.loops[x] for x in siblings if program.blocks[self._heads[x]].start in around]
        is_small = len(indices) < min(max(_LONGEST_DETOUR, len(around) / 8), len(around))
        is_spare = any(2 * len(indices_of(program, blocks)) > len(indices) for blocks in instead)
        return LoopKind.COLD if is_small or is_spare else LoopKind.WORK

    @cached_property
    def working(self) -> list[int]:
        """Those that neither wait nor are cold."""
        return [loop for loop in self.loops if self.kind(loop) is LoopKind.WORK]

    @cached_property
    def main(self) -> int | None:
        """The loop that is likeliest to take most of the time, or None if the code outside loops does."""
        best = self.heaviest(self.working)
        if best is None or self._products(best):
            return best
        program = self.model.program  # a loop that reads other blocks' flags ends as soon as it can
        polls = any(program.effects[i].traits.strong for i in indices_of(program, program.loops[best]))
        doubt = _LONG_RUN if not polls and any(self._count(loop) is None for loop in self.working) else 1
        return best if self._weight(best) * doubt >= self._weight(None) else None

    def heaviest(self, loops: Iterable[int]) -> int | None:
        """Matrix products outweigh all else.

        Of two loops with the same products the shorter wins: the other is a copy with tests for the edges.
        """

        def rank(loop: int) -> tuple[float, float]:
            products = self._products(loop) * self._trips(loop)
            return products, -self._weight(loop) if products else self._weight(loop)

        return max(loops, key=rank, default=None)

    def _own(self, loop: int | None) -> list[int]:
        program = self.model.program
        nest = () if loop is None else program.nests[self._heads[loop]]
        return indices_of(program, (block for block in program.reachable if program.nests[block] == nest))

    def _products(self, loop: int) -> int:
        return sum(self.model.program.effects[index].traits.is_matrix_product for index in self._own(loop))

    def _weight(self, loop: int | None) -> float:
        runs = self.model.runs(loop)
        return sum(runs.get(index, 0) for index in self._own(loop)) * self._trips(loop)

    def _trips(self, loop: int | None) -> float:
        """In one pass through the kernel."""
        if loop is None or loop in self.model.too_tall:
            return 1
        return (self._count(loop) or policy.ASSUMED_TRIPS) * self._trips(self.parent(loop))

    def _count(self, loop: int) -> float | None:
        """Its trips in one trip of the loop around it, if the code tells."""
        if (parent := self.parent(loop)) in self.model.too_tall:
            return None
        head = self.model.program.blocks[self._heads[loop]].start
        count = self.model.runs(parent).get(head)
        if self.model.traced(parent)[0].doubts.get(Doubt.INNER_LOOP, set()).isdisjoint(self._own(loop)):
            return count
        return max(count, policy.ASSUMED_TRIPS) if count and count > policy.ASSUMED_TRIPS else None
