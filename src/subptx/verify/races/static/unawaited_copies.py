"""Copies by cp.async that nothing waits for.

Two cases are reported: no wait covers a copy on any path, or a loop's last copy is still in flight when the
code after the loop stores to shared memory. A last prefetch that merely lands unused does no harm.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Set

from subptx.ir import Action, Space, Traits
from subptx.verify.counters import Counters
from subptx.verify.findings import Code, Finding
from subptx.verify.program import ALWAYS, Program
from subptx.verify.races.static.rule import Rule
from subptx.verify.walk import FOLLOW

_NEVER = "no wait covers this cp.async on any path"
_NEVER_FIX = "commit it and wait for its group, or use cp.async.wait_all, before its data is used"
_OVERWRITES = "shared memory is stored to while a cp.async that nothing awaits may still land there"
_OVERWRITES_FIX = "if the store reuses the copy's buffer, put cp.async.wait_all and a barrier before it"


class UnawaitedCopies(Rule[int]):
    """Follows each copy until a wait covers its group. The state is its counts, as in verify.counters."""

    @staticmethod
    def applies(present: Set[Traits]) -> bool:
        return any(map(_is_copy, present))

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._counters = counters = Counters(program)
        self._edges = {start: program.graph.following(block) for start, block in program.graph.blocks.items()}
        self._commits = self.where(_is_commit)
        lanes = 0
        for index in self._commits:
            lanes |= counters.writing.lanes[index]
        waits = (*enumerate(counters.waits), *counters.guarded_waits.items())
        self._waits = {index: wait for index, wait in waits if wait & lanes}
        """This includes waits for other work that shares the commits' scoreboard."""
        self._ends = self.where(lambda traits: traits.tracks_copies) | program.departures
        self._group_waits = self.where(lambda traits: traits.is_counted_wait) & self._waits.keys()
        self._stores = self._stores_after(self.where(_is_copy) | self._group_waits | self._ends)
        self._events = sorted({*self._commits, *self._waits, *self._ends, *self._stores})
        self._awaited = False
        self._judging = False  # whether the copy being followed is held against the stores

    def run(self) -> list[Finding]:
        program, followed, never = self.program, set(), []
        for block, index in self.origins(_is_copy):
            certain = program.guards[index] == ALWAYS
            alike = block.start, bisect_left(self._events, index), certain
            if alike not in followed:
                followed.add(alike)
                self._judging = certain and bool(self._stores) and not self._can_be_skipped(block.start)
                self._awaited = False
                self.seen.clear()
                self.follow(block, index, 0, FOLLOW)
                if not self._awaited:
                    never.append(Finding(Code.UNAWAITED_COPY, _NEVER, _NEVER_FIX, program.site(index)))
        named = {each.origin for each in self.findings.values()}
        return [*self.findings.values(), *(each for each in never if each.site not in named)]

    def scan(self, start: int, stop: int, state: int, registers: int) -> tuple[int, int]:
        events, counters = self._events, self._counters
        for index in events[bisect_left(events, start) : bisect_left(events, stop)]:
            if self._waits.get(index, 0) & state or index in self._ends:
                self._awaited = True
                return state, 0
            if index in self._commits:
                state = counters.risen(state, counters.writing.lanes[index])
            elif self._judging and index in self._stores:
                self.report(index, Code.UNAWAITED_COPY, _OVERWRITES, _OVERWRITES_FIX)
                return state, 0
        return state, registers if self._judging or not self._awaited else 0

    def _stores_after(self, pipeline: Set[int]) -> set[int]:
        """The stores to shared memory from which none of these instructions can be reached."""
        graph = self.program.graph
        stores = self.where(lambda traits: traits.action is Action.STORE and Space.SHARED in traits.writes)
        late: set[int] = set()
        leading = self._before(self._blocks_of(pipeline))
        for start in self._blocks_of(stores):
            block = graph.blocks[start]
            if start not in leading:
                last = max((index for index in pipeline if start <= index < block.stop), default=start)
                late |= stores.intersection(range(last, block.stop))
        return late

    def _can_be_skipped(self, copy: int) -> bool:
        """Whether a later loop waits on trips that do not run this block.

        So it is with a prologue, and with `if (i + 1 < n) fetch(i + 1)`. The path from such a copy straight
        out of the loop is seldom one that can be taken.
        """
        waiting = self._blocks_of(self._group_waits) & self._beyond(copy) - {copy}
        return any(start in self._beyond(start, avoiding=copy) for start in waiting)

    def _blocks_of(self, indices: Iterable[int]) -> set[int]:
        blocks, ordered = self.program.graph.blocks.values(), sorted(indices)
        return {b.start for b in blocks if bisect_left(ordered, b.start) < bisect_left(ordered, b.stop)}

    def _beyond(self, start: int, avoiding: int | None = None) -> set[int]:
        """The blocks that can run after one."""
        return _reached(self._edges, [start], avoiding)

    def _before(self, starts: Iterable[int]) -> set[int]:
        """The blocks that can run before one of these."""
        reverse: dict[int, list[int]] = {start: [] for start in self._edges}
        for start, following in self._edges.items():
            for each in following:
                reverse[each].append(start)
        return _reached(reverse, starts)


def _reached(edges: Mapping[int, list[int]], starts: Iterable[int], avoiding: int | None = None) -> set[int]:
    """Where one or more steps lead."""
    reached: set[int] = set()
    work = list(starts)
    while work:
        new = [each for each in edges[work.pop()] if each not in reached and each != avoiding]
        reached.update(new)
        work += new
    return reached


def _is_copy(traits: Traits) -> bool:
    return traits.action is Action.ASYNC_COPY


def _is_commit(traits: Traits) -> bool:
    """Bulk copies have groups of their own, which the uniform datapath commits."""
    return traits.action is Action.COMMIT and not traits.uniform
