"""Collective regions, which no pass may change.

A region runs from a WARPSYNC.COLLECTIVE to the label that it names. Lanes that wait at different regions are
gathered to run just one of them, so all regions must keep their instructions and their register numbers.
"""

from subptx.analysis.cfg import Program
from subptx.ir import File, LabelRef


def collective_regions(program: Program) -> list[range]:
    """The instructions of each region, its WARPSYNC first."""
    return [
        range(index, program.labels[operand.label])
        for index, (operation, _, _) in enumerate(program.instructions)
        if program.effects[index].traits.collective
        for operand in operation.operands
        if isinstance(operand, LabelRef)
    ]


def frozen_instructions(program: Program) -> dict[int, int]:
    """The instructions that other lanes may run too, each with the WARPSYNC that opens its region."""
    return {index: region.start for region in collective_regions(program) for index in region[1:]}


def frozen_tags(program: Program) -> set[int]:
    """The tags of the instructions that other lanes may run too."""
    return {program.instructions[index].tag for index in frozen_instructions(program)}


def collective_registers(program: Program) -> set[int]:
    """The R registers that any region touches. Nothing may move into them, or out of them."""
    return {
        access.number + offset
        for region in collective_regions(program)
        for index in region
        for access in program.effects[index].accesses
        for offset in range(access.width if access.file is File.R else 0)
    }
