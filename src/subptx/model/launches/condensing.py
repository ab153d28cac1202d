"""A short trace with the same mix of work as a whole block's run, made from the counts of its instructions.

Every loop keeps its place and loses trips, all by the same factor. Within a loop each warp runs each block of
code in the same share of the trips as it did, evenly spread.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from subptx.analysis.cfg import Program
from subptx.ir import Flow
from subptx.model.accesses import Pattern
from subptx.model.survey import is_wait
from subptx.model.trace import ABSENT, Trace, Visit

Counts = NDArray[np.float64]
"""By warp and instruction."""
LENGTH = 2500  # instructions, unless the code itself is longer
_FEWEST_TRIPS = 2
_CALLED = 2  # code that runs more often than so many times a trip is in a routine, and is shortened too
_SLIGHT = 0.002  # of all instructions; code that runs less than that, and less than once, is left out


def without_spins(program: Program, counts: Counts) -> Counts:
    """How often a warp goes round a wait says only in which order the emulator ran the warps."""
    counts = counts.copy()
    for loop, (head, blocks) in enumerate(program.loops_by_head.items()):
        indices = [index for block in blocks for index in range(*program.blocks[block])]
        if is_wait(program, loop) and any(
            program.effects[i].traits.polls or program.effects[i].traits.strong for i in indices
        ):
            before = [program.blocks[each].start for each in program.predecessors[head] if each not in blocks]
            counts[:, indices] = np.minimum(counts[:, indices], counts[:, before].sum(axis=1, keepdims=True))
    return counts


class Condenser:
    """`issued` and `executed` differ by the instructions whose guard was false."""

    def __init__(
        self, program: Program, issued: Counts, executed: Counts, patterns: Mapping[int, Pattern]
    ) -> None:
        self._program, self._patterns = program, patterns
        self._passing = np.minimum(executed / issued.clip(1e-9), 1)
        self._counts = {block: issued[:, program.blocks[block].start] for block in program.reachable}
        self._total = max(float(issued.max(axis=0).sum()), 1)
        self._factor = min(LENGTH / self._total, 1)
        # By loop: its trips in the trace, their share of the real ones, and its blocks and loops by place.
        self._trips: dict[int | None, float] = {None: 1}
        self._scales: dict[int | None, float] = {None: 1}
        self._members: dict[int | None, list[tuple[int, int | None]]] = defaultdict(list)
        self._each_trip: dict[int, Counts] = {}  # by block, each warp's turns in a trip of its loop
        for loop, (head, blocks) in enumerate(program.loops_by_head.items()):
            self._plan_loop(loop, head, blocks)
        for block in program.reachable:
            self._plan_block(block)
        self._owed: dict[object, Counts] = defaultdict(lambda: np.full(len(issued), 0.5))
        self._turns: list[tuple[int, NDArray[np.bool_]]] = []

    def _matters(self, blocks: Iterable[int]) -> bool:
        sizes = {block: len(range(*self._program.blocks[block])) for block in blocks}
        return bool(sum(self._counts[x].max() * size for x, size in sizes.items()) >= _SLIGHT * self._total)

    def _plan_loop(self, loop: int, head: int, blocks: set[int]) -> None:
        outer = (None, *self._program.nests[head])[self._program.nests[head].index(loop)]
        if outer in self._trips and self._matters(blocks):
            real = float(self._counts[head].max() or max(self._counts[block].max() for block in blocks))
            least = min(real * self._scales[outer], _FEWEST_TRIPS if outer is None else self._trips[outer])
            self._trips[loop] = max(round(max(real * self._factor, least)), 1)
            self._scales[loop] = self._trips[loop] / real
            self._members[outer].append((min(blocks), loop))

    def _plan_block(self, block: int) -> None:
        loop, count = (None, *self._program.nests[block])[-1], self._counts[block]
        if loop in self._trips and count.any():
            wanted, trips = count * self._scales[loop], self._trips[loop]
            if wanted.max() > _CALLED * trips:
                wanted *= max(count.max() * self._factor, trips) / wanted.max()
            if self._matters([block]):
                wanted /= min(wanted.max(), 1)
            self._each_trip[block] = wanted / trips
            self._members[loop].append((block, None))

    def trace(self) -> Trace:
        """One pass."""
        self._trip(None)
        following = np.full(len(self._passing), -1)
        jumps = []
        for block, present in reversed(self._turns):
            jumps.append(present & (following != block + 1))
            following = np.where(present, block, following)
        trace = Trace(trips=1)
        for (block, present), taken in zip(self._turns, reversed(jumps), strict=True):
            trace.visits += (self._visit(index, present) for index in range(*self._program.blocks[block]))
            if self._program.effects[trace.visits[-1].index].traits.flow not in (Flow.NEXT, Flow.EXIT):
                trace.visits[-1] = trace.visits[-1]._replace(taken=taken)
        return trace

    def _trip(self, loop: int | None) -> None:
        """Code that is owed several turns gets them in further sweeps, in the order of the code."""
        members = sorted(self._members[loop], key=lambda member: member[0])
        for block, inner in members:
            self._owed[block, inner] += (
                self._each_trip[block] if inner is None else self._trips[inner] / self._trips[loop]
            )
        while members := [member for member in members if self._owed[member].max() >= 1]:
            for block, inner in members:
                owed = self._owed[block, inner]
                if inner is None:
                    self._turns.append((block, owed >= 1))
                    owed -= owed >= 1
                while inner is not None and owed[0] >= 1:
                    owed -= 1
                    self._trip(inner)

    def _visit(self, index: int, present: NDArray[np.bool_]) -> Visit:
        passing, passes = self._passing[:, index], 1
        if self._program.instructions[index].operation.guard:
            owed = self._owed["guard", index]
            owed += passing * present
            passing = owed >= 1
            owed -= passing
        if index in self._patterns:
            owed = self._owed["passes", index]
            owed += self._patterns[index].passes
            passes = owed.astype(int)  # type: ignore[assignment]
            owed -= passes
        return Visit(index, np.where(present, np.maximum(passes, 1) * (passing > 0), ABSENT), cached=True)
