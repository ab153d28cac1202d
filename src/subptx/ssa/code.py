"""The form itself. Unlike a Kernel it is changed in place, by the passes between one lifting and lowering.

Its blocks and edges are those of the kernel's Program, and stay as they are. A *fixed* value keeps its
register, and the statements that write it keep their places: that goes for all of a warp's uniform registers,
and for whichever others something outside this form relies on.

A *departure* is a statement after which code runs that this form does not follow: a call or return to another
section, or a jump back to the first instruction. It reads every register, and leaves a new value in each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from subptx.analysis.cfg import Program
from subptx.analysis.dominators import Dominators
from subptx.ir import Action, Control, File, Flow, Kind
from subptx.semantics.reading import Location
from subptx.symbolic.patterns import Pattern


@dataclass(eq=False, slots=True)
class Value:
    """One word or predicate."""

    file: File
    home: int | None  # the register that it was lifted from
    block: int  # that defines it; -1 for what a register holds at entry
    fixed: bool = False
    statement: "Statement | None" = None  # that writes it
    replacement: "Value | None" = None  # what its uses are to read instead, until `Code.resolve`
    uses: int = 0  # as of `Code.count_uses`


def current(value: Value) -> Value:
    """The value itself, or what has replaced it."""
    while value.replacement:
        value = value.replacement
    return value


@dataclass(eq=False, slots=True)
class Statement:
    """An instruction on values."""

    pattern: Pattern
    sources: list[Value]  # one for each of the pattern's reads
    results: list[Value]
    guard: Value | None
    inverted: bool
    olds: list[Value | None]  # by result, what it is where the guard fails; None if that does not matter
    control: Control
    tag: int
    held: bool = False  # it must stay as it is, and where it is
    opaque: bool = False  # and its text does not tell all that it does
    pinned: tuple[Location, ...] = ()  # a departure has a further source and result in each of these

    @property
    def is_free(self) -> bool:
        """Whether nothing but its results can tell that it runs."""
        traits = self.pattern.effects.traits
        return traits.kind is Kind.PURE and traits.action is not Action.NOTHING and not self.held

    @property
    def is_integer(self) -> bool:
        """Whether it is free, and its meaning is known."""
        return self.pattern.results is not None and self.is_free

    def inputs(self) -> list[Value]:
        return [*self.sources, *filter(None, (self.guard, *self.olds))]

    def resolve(self) -> None:
        self.sources = [current(each) for each in self.sources]
        if self.guard:
            self.guard, self.olds = current(self.guard), [old and current(old) for old in self.olds]


@dataclass(eq=False, slots=True)
class Phi:
    """A value that depends on the way by which its block was entered."""

    result: Value
    sources: list[Value]  # one for each of `Code.predecessors`


@dataclass(eq=False)
class Code:
    """One kernel. Only the blocks that can be reached are here."""

    program: Program
    dominators: Dominators
    fixed: frozenset[Location]  # the R and P registers that only fixed values may have
    entry: list[Value] = field(default_factory=list)
    phis: dict[int, list[Phi]] = field(default_factory=dict)
    statements: dict[int, list[Statement]] = field(default_factory=dict)

    @cached_property
    def predecessors(self) -> list[list[int]]:
        """The first block has none, since only a departure leads back to it."""
        return [[], *(list(dict.fromkeys(each)) for each in self.program.predecessors[1:])]

    @cached_property
    def departures(self) -> dict[int, Statement]:
        """By the block that each ends."""
        return {block: own[-1] for block, own in self.statements.items() if own and own[-1].pinned}

    def walk(self) -> Iterator[tuple[int, Statement]]:
        """Each statement with its block. A value is defined before any statement that reads it."""
        return ((block, each) for block in self.dominators.order for each in self.statements[block])

    def preheader(self, head: int) -> int | None:
        """The only block that leads into a loop, if there is one, and no call or departure comes between it
        and any trip."""
        program, blocks = self.program, self.program.loops_by_head[head]
        entries = [block for block in self.predecessors[head] if block not in blocks]
        flows = (program.effects[program.blocks[block].end - 1].traits.flow for block in (*blocks, *entries))
        if (
            len(entries) != 1
            or Flow.CALL in flows
            or not self.departures.keys().isdisjoint((*blocks, *entries))
        ):
            return None
        return entries[0] if all(self.dominators.dominates(head, block) for block in blocks) else None

    def append(self, block: int, statements: Sequence[Statement]) -> None:
        """Put some at the end of a block, but before its branch."""
        own = self.statements[block]
        end = len(own) - (bool(own) and own[-1].pattern.effects.traits.flow is not Flow.NEXT)
        own[end:end] = statements

    def departing(self) -> set[Value]:
        """The values that may be in their registers at a departure."""
        phis = {phi.result: phi.sources for phis in self.phis.values() for phi in phis}
        work = [value for each in self.departures.values() for value in each.sources]
        found: set[Value] = set()
        while work:
            if (value := work.pop()) not in found:
                found.add(value)
                work += filter(None, value.statement.olds) if value.statement else phis.get(value, ())
        return found

    def resolve(self) -> None:
        """Make every use read the replacement of its value, and drop the phis that choose nothing."""
        changed = True
        while changed:
            changed = False
            for phi in (phi for phis in self.phis.values() for phi in phis if not phi.result.replacement):
                phi.sources = [current(each) for each in phi.sources]
                if len(others := set(phi.sources) - {phi.result}) == 1:
                    phi.result.replacement, changed = others.pop(), True
        for block, phis in self.phis.items():
            self.phis[block] = [phi for phi in phis if not phi.result.replacement]
        for _, statement in self.walk():
            statement.resolve()

    def count_uses(self) -> None:
        readers: list[Sequence[Value]] = [phi.sources for phis in self.phis.values() for phi in phis]
        readers += (statement.inputs() for _, statement in self.walk())
        for value in self.values():
            value.uses = 0
        for values in readers:
            for value in values:
                value.uses += 1

    def values(self) -> Iterator[Value]:
        yield from self.entry
        yield from (phi.result for phis in self.phis.values() for phi in phis)
        yield from (result for _, statement in self.walk() for result in statement.results)
