"""Touches: weak loads of global memory that keep no result, and so only warm a cache.

One can matter in two ways. It can fault, and it can leave a line in the cache that a later weak load then
finds stale. Neither is new if the thread goes on, in OLD, to load the very same address, and learns nothing
of other threads on the way. To show that, OLD is run ahead on expressions, along every path that the touch's
guard allows.
"""

from collections.abc import Iterator
from itertools import count

from subptx.ir import Action, Flow, Kind, Space, Traits
from subptx.symbolic.equality import Prover
from subptx.symbolic.graph import Graph, Node
from subptx.verify.cfg import Block
from subptx.verify.equivalence.formulas import Formulas
from subptx.verify.equivalence.issues import Issue, Registers, is_flag, issue_of, write
from subptx.verify.program import Program

_MOST_STEPS = 20_000  # instructions on all paths together
_LEARN_NOTHING = (Action.JUMP, Action.STORE, Action.REDUCTION, Action.READ_SPECIAL)
_BARRIERS = (Action.BARRIER, Action.SHUFFLE, Action.VOTE)


class Lookahead:
    """For one touch of NEW. `registers` are OLD's, at an index that it has reached after the touch."""

    def __init__(self, graph: Graph, prover: Prover, old: Program, formulas: Formulas, touch: Issue) -> None:
        self._graph, self._prover, self._old, self._formulas = graph, prover, old, formulas
        self._touch, self._traits = touch, touch.formula.pattern.effects.traits
        self._steps = count()

    def is_justified(self, block: Block, stretch: range, registers: Registers) -> bool:
        """`stretch` is OLD's that goes with the touch's. OLD has run it, and stands at its end."""
        if not self._touch.formula.address or self._touch.formula.extras:
            return False
        return all(self._may_cross(self._old.effects[index].traits) for index in stretch) and self._loads(
            block, stretch.stop, dict(registers), frozenset()
        )

    def _may_cross(self, traits: Traits) -> bool:
        if traits.kind is Kind.PURE or traits.action in _LEARN_NOTHING or traits.is_plain_prefetch:
            return True
        if traits.groups_lanes:
            return not traits.collective
        if self._traits.read_only:  # which no thread of this grid can have written
            return traits.action in _BARRIERS or traits.accesses(*Space)
        return traits.loads(Space.GLOBAL, Space.LOCAL, Space.CONSTANT) and not traits.strong

    def _loads(self, block: Block, start: int, registers: Registers, seen: frozenset[int]) -> bool:
        """Whether every thread that makes the touch goes on from here to the load, through no block twice."""
        for index in range(start, block.stop):
            issue, step = issue_of(self._graph, self._formulas[index], index, registers), next(self._steps)
            pattern = issue.formula.pattern
            if self._is_the_load(issue):
                return True
            if step > _MOST_STEPS or not self._may_cross(pattern.effects.traits):
                return False
            if (pattern.results or pattern.effects.speculatable) and not issue.formula.extras:
                values = self._graph.results(pattern, issue.sources)
            else:
                places = issue.formula.writes
                values = [self._graph.unknown(("ahead", step, each), is_flag(each)) for each in places]
            write(self._graph, registers, issue, values)
        following = list(self._following(block, registers))
        return bool(following) and all(
            place is not None
            and place not in seen
            and self._loads(self._old.graph.blocks[place], place, dict(registers), seen | {place})
            for place in following
        )

    def _following(self, block: Block, registers: Registers) -> Iterator[int | None]:
        """Where those threads may go next. None is anywhere that is not followed."""
        last = issue_of(self._graph, self._formulas[block.stop - 1], block.stop - 1, registers)
        traits, guard = last.formula.pattern.effects.traits, last.formula.guard
        if traits.flow is Flow.NEXT:
            yield from block.jumps
        elif guard and last.guard and self._implies(last.guard, not guard.holds):
            yield block.stop
        elif traits.flow is not Flow.BRANCH:
            yield None
        elif self._runs(last) and not last.sources and len(last.formula.pattern.operation.operands) == 1:
            plain = not (traits.tests_convergence or last.formula.pattern.operation.modifiers)
            yield from block.jumps[:1] if plain else block.jumps
        else:
            yield from block.jumps

    def _is_the_load(self, issue: Issue) -> bool:
        pattern, ours = issue.formula.pattern, self._touch.sources
        traits = pattern.effects.traits
        return (
            traits.loads(Space.GLOBAL)
            and (traits.access_bytes, traits.read_only) == (self._traits.access_bytes, self._traits.read_only)
            and bool(issue.formula.address and issue.formula.writes and not issue.formula.extras)
            and len(ours) == len(issue.sources)
            and all(self._agree(*pair, False) for pair in zip(ours, issue.sources, strict=True))
            and self._runs(issue)
        )

    def _runs(self, issue: Issue) -> bool:
        return not (issue.guard and issue.formula.guard) or self._implies(
            issue.guard, issue.formula.guard.holds
        )

    def _implies(self, condition: Node, holds: bool) -> bool:
        return self._agree(condition, self._graph.constant(int(holds)), True)

    def _agree(self, ours: Node, theirs: Node, flag: bool) -> bool:
        """In the threads that make the touch."""
        node, guard = self._touch.guard, self._touch.formula.guard
        if node and guard:
            ours = self._graph.choice(node, *((ours, theirs) if guard.holds else (theirs, ours)), flag)
        return self._prover.equal(ours, theirs)
