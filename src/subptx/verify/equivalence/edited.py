"""Programs that differ from a given one in ways that no run can tell, so that two of them line up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from subptx.ir import ZERO, File, Flow, Instruction, Item, Reg
from subptx.target.idioms import copy
from subptx.verify.program import Program

_NOTHING = Instruction(copy(Reg(File.R, ZERO), Reg(File.R, ZERO)))


def edited(
    program: Program, changes: Mapping[int, Sequence[Instruction]], first: Sequence[Instruction] = ()
) -> Program:
    """With other instructions in place of some, and `first` before all. Findings keep the given one's
    offsets."""
    if not changes and not first:
        return program
    body: list[Item] = list(first)
    origins, indices = [0] * len(first), count()
    for item in program.kernel.body:
        if isinstance(item, Instruction):
            body += (items := changes.get(index := next(indices), [item]))
            origins += [index] * len(items)
        else:
            body.append(item)
    result = Program(replace(program.kernel, body=tuple(body)), program.patches)
    result.offset_of = lambda index: program.offset_of(origins[index])
    return result


def with_preheaders(program: Program) -> Program:
    """With a block on each way that falls into a branch's target, where the other program may have hoisted
    code."""
    targets = {
        place for block in program.graph.blocks.values() for place in block.jumps if place != block.stop
    }
    changes = {
        block.stop - 1: [program.instructions[block.stop - 1], _NOTHING]
        for block in program.graph.blocks.values()
        if block.stop in targets and block.stop in block.jumps
        if program.effects[block.stop - 1].traits.flow in (Flow.BRANCH, Flow.EXIT)
    }
    return edited(program, changes, [_NOTHING] * (0 in targets))
