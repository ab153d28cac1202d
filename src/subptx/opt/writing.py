"""New statements for SSA code, from their text or as copies."""

from collections.abc import Sequence

from subptx.errors import Unsupported
from subptx.ir import Control, Operation
from subptx.opt.usable import usable
from subptx.ssa.code import Code, Statement, Value
from subptx.text.instructions import format_operation, parse_operation

Condition = tuple[Value, bool]
"""A predicate, and whether it is inverted."""


class Writer:
    """Collects statements for one block. A register in an operation only stands for a source or a result."""

    def __init__(self, code: Code, block: int) -> None:
        self._arch, self.block = code.program.kernel.arch, block
        self._statements: list[Statement] = []

    def add(self, operation: Operation | str, *sources: Value) -> Statement:
        """Raises Unsupported unless the compiler itself writes that form."""
        operation = parse_operation(operation) if isinstance(operation, str) else operation
        found = usable(self._arch, operation)
        if not found or len(found.reads) != len(sources):
            raise Unsupported(f"{self._arch} has no {format_operation(operation)}")
        results = [Value(place.file, None, self.block) for place in found.writes]
        control, olds = Control(found.pattern.effects.traits.stall), list[Value | None](None for _ in results)
        made = Statement(found.pattern, list(sources), results, None, False, olds, control, -1, not results)
        for result in results:
            result.statement = made
        self._statements.append(made)
        return made

    def value(self, text: str, *sources: Value) -> Value:
        return self.add(text, *sources).results[0]

    def all_of(self, conditions: Sequence[Condition]) -> Condition:
        """Of one or more."""
        first, *rest = dict.fromkeys(conditions)
        for value, inverted in rest:
            text = f"PLOP3.LUT P0, PT, {'!' * first[1]}P0, {'!' * inverted}P0, PT, 0x80, 0x0"
            first = self.value(text, first[0], value), False
        return first

    def taken(self) -> list[Statement]:
        """Those that were added since the last time."""
        statements, self._statements = self._statements, []
        return statements
