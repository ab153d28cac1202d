"""Dual issue, before Volta: arithmetic shares its cycle with a load, store or conversion behind it."""

from collections.abc import Container

from subptx.analysis.cfg import Program
from subptx.ir import Kernel, Kind
from subptx.target import target_for

_ARITHMETIC = "alu"
_PARTNERS = ("constant", "lsu", "special", "texture", "xu")


def pair_instructions(kernel: Kernel, fixed: Container[int] = ()) -> Kernel:
    """Give such arithmetic a stall of 0. `settle_stalls` parts a pair again where a latency needs it."""
    if not target_for(kernel.arch).timing.dual_issue_apart:
        return kernel
    program = Program(kernel)
    code = list(program.instructions)
    for start, end in program.blocks:
        for index in range(start, end - 1):
            first, second = (effects.traits for effects in program.effects[index : index + 2])
            free = code[index].tag not in fixed and code[index].control.stall == 1
            stalls = code[index + 1].control.stall and (not index or code[index - 1].control.stall)
            apart = first.unit == _ARITHMETIC and second.unit in _PARTNERS
            if free and stalls and apart and Kind.FENCE not in (first.kind, second.kind):
                code[index] = code[index]._replace(control=code[index].control._replace(stall=0))
    return program.rebuilt(code)
