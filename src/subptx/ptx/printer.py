"""A Module as text for ptxas."""

from collections.abc import Iterator

from subptx.ptx.syntax import Declaration, Function, Instruction, Label, Module

ORIGINS = "origins"
"""The file that a traced module's line table names. Its line numbers are the instructions' origins."""
MADE_UP = 100_000_000
"""The line, in that file, of the instructions that rewrites have added."""


def format_module(module: Module, traced: bool = False) -> str:
    """If it is `traced`, the line table that ptxas writes maps the machine code back to the instructions."""
    lines = [*module.header, *[f'.file 1 "{ORIGINS}"'] * traced]
    for item in module.items:
        lines += [item.text] if isinstance(item, Declaration) else _function(item, traced)
    return "\n".join([*lines, ""])


def format_instruction(instruction: Instruction) -> str:
    guard = f"@{instruction.guard} " * bool(instruction.guard)
    return (
        f"{guard}{'.'.join((instruction.opcode, *instruction.modifiers))} {', '.join(instruction.operands)};"
    )


def _function(function: Function, traced: bool) -> Iterator[str]:
    yield f"{function.head} {function.name}({', '.join(each.text for each in function.parameters)})"
    yield from (f"{key} {value}" for key, value in function.tuning.items())
    yield "{"
    yield from function.variables
    yield from (f".reg .{kind} {name};" for name, kind in function.registers.items())
    for statement in function.body:
        if isinstance(statement, Instruction):
            if traced:
                yield f".loc 1 {statement.origin or MADE_UP} 0"
            yield format_instruction(statement)
        elif isinstance(statement, Label):
            yield f"{statement.name}:"
        else:
            yield f"{statement.label}: {statement.text}" if statement.label else statement.text
    yield "}"
