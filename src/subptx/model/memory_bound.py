"""Telling the kernels that wait for memory from those worth a search."""

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.ir import Action, NumberType
from subptx.model.accesses import moves_global_data

_MATRIX_UNITS = ("tensor", "wgmma")
_WORD = 4


def waits_for_memory(program: Program) -> bool:
    """Whether its loads and stores take longer than issuing its instructions, however well those are ordered.

    Matrix products do not count as such, since most of what they load comes from the L2 cache.
    """
    instructions = products = moved = 0.0
    for number in program.reachable:
        weight, (start, end) = program.weight(number), program.blocks[number]
        for effects in program.effects[start:end]:
            if effects.traits.unit in _MATRIX_UNITS:
                return False
            instructions += weight
            traits = effects.traits
            products += weight * (traits.action is Action.MULTIPLY_ADD and traits.type is NumberType.F32)
            if moves_global_data(effects):
                moved += weight * _WORD * traits.words / (policy.LOOP_REREAD if program.nests[number] else 1)
    dense = products >= policy.DENSE_SHARE * instructions
    return instructions < policy.INSTRUCTIONS_PER_BYTE * moved and not dense
