"""The form as text, for developers. A value is shown as a register whose number is the value's own."""

from collections.abc import Iterator

from subptx.ir import Reg
from subptx.ssa.code import Code, Value
from subptx.text.instructions import format_operation

_FIRST = 1000


def lines_of(code: Code) -> Iterator[str]:
    """A vector shows as its first word. A fixed value shows as its register."""
    numbers = {value: number for number, value in enumerate(code.values(), _FIRST)}

    def number(value: Value) -> int:
        return value.home if value.fixed and value.home is not None else numbers[value]

    def names(values: list[Value]) -> str:
        return ", ".join(f"{value.file}{number(value)}" for value in values)

    for block in sorted(code.statements):
        yield f"block {block}:"
        yield from (f"    {names([x.result])} = phi({names(x.sources)})" for x in code.phis[block])
        for each in code.statements[block]:
            guard = Reg(each.guard.file, number(each.guard), invert=each.inverted) if each.guard else None
            operation = each.pattern.filled([*map(number, each.sources)], [*map(number, each.results)], guard)
            olds = names([old for old in each.olds if old])
            yield f"    {format_operation(operation)}{olds and ' else '}{olds}"
