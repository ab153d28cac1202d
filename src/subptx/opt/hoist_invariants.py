"""The pass that moves what a loop computes alike on every trip to the block before it, while registers
last."""

from subptx import policy
from subptx.ir import File
from subptx.opt.task import Task
from subptx.ssa.code import Code, Statement
from subptx.ssa.liveness import Pressure


def hoist_invariants(code: Code, task: Task) -> None:
    if not (task.spends_registers and code.program.loops):
        return
    program, pressure = code.program, Pressure(code)
    registers = task.registers - program.target.machine.reserved_registers
    for head, blocks in reversed(program.loops_by_head.items()):
        if (entry := code.preheader(head)) is None:
            continue
        latches, moved = [block for block in code.predecessors[head] if block in blocks], list[Statement]()
        spare = registers - policy.SPARE_REGISTERS - pressure.most([entry, *blocks])
        for block in (block for block in code.dominators.order if block in blocks):
            if all(code.dominators.dominates(block, latch) for latch in latches):
                for statement in list(code.statements[block]):
                    if len(statement.results) <= spare and _is_invariant(statement, blocks):
                        code.statements[block].remove(statement)
                        moved.append(statement)
                        spare -= len(statement.results)
                        for result in statement.results:
                            result.block = entry
        code.append(entry, moved)
        pressure.add([entry, *blocks], sum(len(statement.results) for statement in moved))


def _is_invariant(statement: Statement, blocks: set[int]) -> bool:
    return (
        statement.is_free
        and statement.pattern.effects.speculatable
        and all(result.file is File.R for result in statement.results)
        and all(value.block not in blocks for value in statement.inputs())
    )
