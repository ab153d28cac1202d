"""The pass that computes each value once: copies are propagated, and repeated work and loads are dropped."""

from collections import defaultdict
from collections.abc import Hashable
from operator import eq

from subptx import policy
from subptx.ir import Control, File, Kind, Reg
from subptx.opt.meanings import Meanings
from subptx.opt.task import Task
from subptx.ssa.code import Code, Statement, Value
from subptx.ssa.liveness import Pressure
from subptx.symbolic.graph import Node
from subptx.symbolic.patterns import match
from subptx.target.idioms import copy


def number_values(code: Code, task: Task) -> None:
    _Numbering(code, task).run()


class _Numbering:
    """A value that is reused holds its register for longer. Unless the task spends registers freely, that
    must fit as things stand, with no credit for what will be deleted."""

    def __init__(self, code: Code, task: Task) -> None:
        self._code, self._meanings = code, Meanings(code)
        self._pressure = None if task.spends_registers else Pressure(code)
        self._limit = task.registers - code.program.target.machine.reserved_registers - policy.SPARE_REGISTERS
        self._holders: dict[Node, list[tuple[Value, int]]] = defaultdict(list)  # with their positions
        self._departing = code.departing()  # each needs a register of its own in any case
        self._loads: dict[Hashable, Statement] = {}
        self._copy = match(code.program.kernel.arch, copy(Reg(File.R, 0), Reg(File.R, 1))).pattern

    def run(self) -> None:
        meanings = self._meanings
        meanings.graph.on_new = meanings.prover.merge
        for block in self._code.dominators.order:
            self._loads = {}
            for position, statement in enumerate(self._code.statements[block]):
                traits = statement.pattern.effects.traits
                if traits.kind is not Kind.PURE and (traits.last_use or not traits.loads(*traits.reads)):
                    self._loads = {}
                statement.resolve()
                if traits.read_only and not traits.last_use and not statement.held:
                    self._load_once(statement)
                meanings.define(statement)
                if not (statement.is_free and self._replaced(statement, block, position)):
                    for result in (each for each in statement.results if not each.fixed):
                        self._holders[meanings[result]].append((result, position))
        meanings.graph.on_new = None
        self._code.resolve()

    def _load_once(self, statement: Statement) -> None:
        """Make a repeated load of one word a copy. Loads under opposite guards become one with no guard."""
        key = statement.pattern, *(self._meanings[each] for each in statement.sources)
        first = self._loads.setdefault(key, statement)
        if first is statement or len(statement.results) != 1:
            return
        if first.guard is statement.guard and first.inverted != statement.inverted and not any(first.olds):
            first.guard, first.inverted = None, False
        if not first.guard or (first.guard, first.inverted) == (statement.guard, statement.inverted):
            statement.pattern, statement.sources, statement.control = (
                self._copy,
                list(first.results),
                Control(),
            )
            if not any(statement.olds):
                statement.guard, statement.inverted = None, False

    def _replaced(self, statement: Statement, block: int, position: int) -> bool:
        found = [self._holder(statement, result, block, position) for result in statement.results]
        holders = list(filter(None, found))
        if len(holders) < len(found) or len({each.statement for each in holders}) > 1:
            return False
        for result, holder in zip(statement.results, holders, strict=True):
            result.replacement = holder
        return True

    def _may_stay(self, source: Value, result: Value) -> bool:
        """Whether a copy's source may live on in its place. Where departures leave no register free, the copy
        may be what vacates one that outside code has chosen."""
        if not self._code.departures or source.home == result.home:
            return True
        is_own = source.statement is not None and not source.statement.pinned
        return is_own and self._pressure is None and result not in self._departing

    def _holder(self, statement: Statement, result: Value, block: int, position: int) -> Value | None:
        node = self._meanings[result]
        for source in statement.inputs():
            if self._meanings[source] is node and source.file is result.file and not source.fixed:
                return source if self._may_stay(source, result) else None
        if node.value is not None:  # a constant is as cheap to make as to copy
            return None
        if self._code.departures and (self._pressure or result in self._departing):
            return None
        # What has no register as a source was made twice on purpose, to spare one.
        far = result.file is File.R and not all(each.fixed for each in statement.sources)
        # No register is free to carry a value across a departure.
        reaches = eq if self._code.departures else self._code.dominators.dominates
        for value, made in reversed(self._holders[node]):
            near = value.block == block and position - made <= policy.NEAR_VALUE
            if value.file is result.file and (near or (far and reaches(value.block, block))):
                if self._pressure is None:
                    return value
                fits = value.file is File.R and self._pressure.extend(value, block, position, self._limit)
                return value if fits else None
        return None
