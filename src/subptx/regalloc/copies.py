"""Leaving SSA form, the first step: values become variables, with a copy wherever two must share a register.

A phi, a vector operand and the old value under a guard each get variables of their own, so any allocation
that keeps interfering variables apart is right. Coalescing then removes nearly all of the copies.
Code with departures also has a *pinned* variable for each register, which holds it around a departure.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from subptx import policy
from subptx.ir import GUARD, Access, Action, File, Flow, NumberType
from subptx.semantics.reading import Location
from subptx.ssa.code import Code, Statement, Value

FIXED = -1
"""In place of the variable of a fixed value."""


class Line(NamedTuple):
    """A statement on variables, or with none a copy of one variable to another."""

    statement: Statement | None
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    guard: int = FIXED


class Vector(NamedTuple):
    """Variables that need consecutive registers."""

    variables: tuple[int, ...]
    align: int


class Variables:
    """The variables of some code, its lines by block, and which variables may not share a register."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.files: list[File] = []
        self.homes: list[int | None] = []
        """The register that each is best given."""
        self.values: dict[int, Value] = {}
        """By the variable that is a value's own."""
        self.vectors: list[Vector] = []
        self._own: dict[Value, int] = {}
        self.pinned: dict[Location, int] = {}
        """By register."""
        self.entry = [] if code.departures else [self._of(value) for value in code.entry if not value.fixed]
        self.lines: dict[int, list[Line]] = {}
        outgoing: dict[int, list[Line]] = defaultdict(list)
        if code.departures:
            code.count_uses()
        for block, statements in code.statements.items():
            lines = self.lines[block] = list(self._arrivals(block))
            resumes = any(before in code.departures for before in code.predecessors[block])
            for phi in (phi for phi in code.phis[block] if not phi.result.fixed):
                joined = self._pinned(phi.result) if resumes else self._new(phi.result.file, phi.result.home)
                lines.append(Line(None, (joined,), (self._of(phi.result),)))
                for source, before in zip(phi.sources, code.predecessors[block], strict=True):
                    if before not in code.departures:
                        outgoing[before].append(Line(None, (self._of(source),), (joined,)))
            for statement in statements:
                lines += self._lines_of(statement)
        for block, copies in outgoing.items():
            lines, statements = self.lines[block], code.statements[block]
            jumps = bool(statements) and statements[-1].pattern.effects.traits.flow is not Flow.NEXT
            lines[len(lines) - jumps : len(lines) - jumps] = copies
        self.apart = [0] * len(self.files)
        """By variable, a bit set of others that it interferes with. Each pair is in at least one of its
        two."""
        self.better_apart = [0] * len(self.files)
        """Likewise, where sharing would make a write wait until a load or store has read its sources."""
        self.touched: dict[int, int] = {}
        """By block, a bit set of the variables that hold a register somewhere in it."""
        for block, live in self._live_out().items():
            self._interfere(block, live)
        for variable in self.entry:
            self.apart[variable] |= _set(self.entry) & ~(1 << variable)

    def _new(self, file: File, home: int | None) -> int:
        self.files.append(file)
        self.homes.append(home)
        return len(self.files) - 1

    def _of(self, value: Value) -> int:
        if value.fixed:
            return FIXED
        if value not in self._own:
            self._own[value] = self._new(value.file, value.home)
            self.values[self._own[value]] = value
        return self._own[value]

    def _pinned(self, value: Value) -> int:
        """The pinned variable of the register that a value was lifted from."""
        if value.fixed:
            return FIXED
        assert value.home is not None
        if (place := Location(value.file, value.home)) not in self.pinned:
            self.pinned[place] = self._new(*place)
        return self.pinned[place]

    def _arrivals(self, block: int) -> Iterator[Line]:
        """The copies of what outside code has left in the registers, where no phi takes it."""
        code = self.code
        values = list(code.entry) if code.departures and not block else []
        for before in (each for each in code.predecessors[block] if each in code.departures):
            joined = {source for phi in code.phis[block] for source in phi.sources}
            values += (each for each in code.departures[before].results if each not in joined)
        for value in values:
            if value.uses and not value.fixed:
                yield Line(None, (self._pinned(value),), (self._of(value),))

    def _lines_of(self, statement: Statement) -> Iterator[Line]:
        reads, writes = [self._of(x) for x in statement.sources], [self._of(x) for x in statement.results]
        if count := len(statement.pinned):
            writes[-count:] = map(self._pinned, statement.results[-count:])
            pairs = zip(reads[-count:], writes[-count:], strict=True)
            yield from (Line(None, (source,), (pinned,)) for source, pinned in pairs if pinned != FIXED)
            reads[-count:] = writes[-count:]
        accesses = statement.pattern.effects.accesses
        for variables, write in ((reads, False), (writes, True)):
            for first, access in _positions(accesses, write):
                if access.width > 1 and variables[first] != FIXED:
                    for at in range(first, first + access.width) if not write else ():
                        source = variables[at]
                        variables[at] = self._new(access.file, self.homes[source])
                        yield Line(None, (source,), (variables[at],))
                    self.vectors.append(Vector(tuple(variables[first : first + access.width]), access.align))
        for result, old in zip(writes, statement.olds, strict=True):
            if old and result != FIXED:
                yield Line(None, (self._of(old),), (result,))
        yield Line(
            statement, tuple(reads), tuple(writes), self._of(statement.guard) if statement.guard else FIXED
        )

    def _live_out(self) -> dict[int, int]:
        program, order = self.code.program, self.code.dominators.order
        needed, written = dict.fromkeys(order, 0), dict.fromkeys(order, 0)
        for block, lines in self.lines.items():
            for line in reversed(lines):
                written[block] |= _set(line.writes)
                needed[block] = needed[block] & ~_set(line.writes) | _inputs(line)
        before, after = dict(needed), dict.fromkeys(order, 0)
        changed = True
        while changed:
            changed = False
            for block in reversed(order):
                for successor in program.successors[block]:
                    after[block] |= before[successor]
                live = needed[block] | after[block] & ~written[block]
                changed |= live != before[block]
                before[block] = live
        return after

    def _interfere(self, block: int, live: int) -> None:
        lines, touched = self.lines[block], live
        for line, twins in zip(reversed(lines), reversed(list(_twins(lines))), strict=True):
            written = _set(line.writes)
            for variable in (each for each in line.writes if each != FIXED):
                others = live | written | self._overlapping_sources(line, variable)
                self.apart[variable] |= others & ~twins & ~(1 << variable)
            live = live & ~written | _inputs(line)
            touched |= live | written
        self.touched[block] = touched
        late: deque[int] = deque(maxlen=policy.LATE_READ_REACH)
        for line in (line for line in lines if line.statement):
            for variable in (each for each in line.writes if each != FIXED):
                for sources in late:
                    self.better_apart[variable] |= sources
            late.append(
                _set(line.reads) if line.statement and line.statement.pattern.effects.traits.variable else 0
            )

    def _overlapping_sources(self, line: Line, result: int) -> int:
        """An instruction on vectors may write a result before it has read all sources. The compiler is known
        to let loads and wide integer products share their registers freely; others only share what it let
        them."""
        effects = line.statement and line.statement.pattern.effects
        if (
            not effects
            or effects.traits.unit == "lsu"
            or effects.traits.flow is not Flow.NEXT
            or all(access.width == 1 for access in effects.accesses)
        ):
            return 0
        if effects.traits.action is Action.MULTIPLY_ADD and effects.traits.type is NumberType.INT:
            return 0
        return _set([each for each in line.reads if self.homes[each] != self.homes[result]])


def _positions(accesses: Sequence[Access], write: bool) -> Iterator[tuple[int, Access]]:
    """Each read, or each write, with the position of its first word."""
    first = 0
    for access in accesses:
        if access.write == write and access.operand != GUARD:
            yield first, access
            first += access.width


def _twins(lines: Sequence[Line]) -> Iterator[int]:
    """For each line that is a copy, the variables that are known to hold what it copies."""
    groups: dict[int, list[int]] = {}
    for line in lines:
        for variable in line.writes:
            if group := groups.pop(variable, None):
                group.remove(variable)
        if line.statement:
            yield 0
        else:
            group = groups[line.writes[0]] = groups.setdefault(line.reads[0], [line.reads[0]])
            yield _set(group)
            group.append(line.writes[0])


def _set(variables: Sequence[int]) -> int:
    members = 0
    for variable in variables:
        if variable != FIXED:
            members |= 1 << variable
    return members


def _inputs(line: Line) -> int:
    olds = line.statement.olds if line.statement else (None,)
    return _set([*line.reads, line.guard, *(x for x, old in zip(line.writes, olds, strict=True) if old)])
