"""An instruction with the values that it receives, and what it leaves in the registers."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from subptx.ir import File
from subptx.symbolic.addresses import displaced
from subptx.symbolic.graph import Graph, Node, leader_of
from subptx.verify.equivalence.formulas import NEVER, Formula
from subptx.verify.register_sets import BASE

Registers = dict[int, Node]
"""By place."""


def is_flag(place: int) -> bool:
    """Whether a place is a predicate."""
    return BASE[File.P] <= place < BASE[File.B]


class Issue(NamedTuple):
    at: int  # its index
    formula: Formula
    guard: Node | None
    sources: list[Node]

    @property
    def head(self) -> Hashable:
        """What it does with them."""
        guard = self.formula.guard
        return self.formula.pattern.head, self.formula.extras, guard and guard[1:]

    @property
    def operands(self) -> list[Node]:
        return [self.sources[position] for position in self.formula.pattern.order]

    @property
    def inputs(self) -> list[Node]:
        return [*self.operands, self.guard] if self.guard else self.operands


def issue_of(graph: Graph, formula: Formula, index: int, registers: Registers) -> Issue:
    sources = [registers[place] for place in formula.reads]
    if formula.address:
        _, low, offset = formula.address
        sources[low : low + 2] = displaced(graph, sources[low], sources[low + 1], offset)
    if not formula.guard:
        return Issue(index, formula, None, sources)
    place, holds, _ = formula.guard
    guard = graph.constant(1) if place == NEVER else leader_of(registers[place])
    if not formula.pattern.effects.traits.convergent:
        sources = [graph.given(each, guard, holds) for each in sources]
    return Issue(index, formula, guard, sources)


def write(graph: Graph, registers: Registers, issue: Issue, values: Sequence[Node]) -> None:
    guard = issue.formula.guard
    for place, value in zip(issue.formula.writes, values, strict=True):
        if guard and issue.guard:
            choices = (value, registers[place]) if guard.holds else (registers[place], value)
            registers[place] = graph.choice(issue.guard, *choices, is_flag(place))
        else:
            registers[place] = value
