"""Collective regions: the code from a WARPSYNC.COLLECTIVE up to the label that it names.

Lanes that wait at different regions are gathered, and all of them run just one of those regions. Each lane
then goes on at the label of its own. So a lane may run any region in place of its own, and the compiler gives
regions that can meet the same registers. NEW must therefore have OLD's regions exactly, and hold what OLD
does in every register that any of them touches.
"""

from typing import NamedTuple

from subptx.errors import Unsupported
from subptx.ir import Control, LabelRef, Operation
from subptx.verify.equivalence.correspondence import Mismatch
from subptx.verify.findings import Code
from subptx.verify.program import Program


class Collectives(NamedTuple):
    """The collective regions of one program."""

    regions: list[range]  # each starts with its WARPSYNC
    registers: int  # all that they read or write


def collectives_of(program: Program) -> Collectives:
    """Find the regions. Raises Unsupported for one that does not end in the usual way."""
    regions, registers = [], 0
    for start, operation in enumerate(program.operations):
        if program.effects[start].traits.collective:
            ends = [program.graph.places[x.label] for x in operation.operands if isinstance(x, LabelRef)]
            if len(ends) != 1 or ends[0] <= start:
                raise Unsupported(f"the collective region at {program.offset_of(start):#x} has no end")
            regions.append(range(start, ends[0]))
            for index in regions[-1]:
                registers |= program.reads[index] | program.writes[index]
    return Collectives(regions, registers)


def compare_collectives(new: Program, old: Program) -> None:
    """Raises Mismatch unless each region of NEW is that of OLD, instruction for instruction."""
    # A difference in their number shows as one in the order of the anchors.
    for ours, theirs in zip(collectives_of(new).regions, collectives_of(old).regions, strict=False):
        for index, other in zip(ours, theirs, strict=False):
            if _frozen(new, ours, index) != _frozen(old, theirs, other) or _is_hastier(
                new, index, old, other
            ):
                message = f"it lies in a collective region, and is not the original's {old.site(other).text}"
                raise Mismatch(Code.DIFFERENT_COLLECTIVE, message, new, index)
        if len(ours) != len(theirs):
            message = f"its collective region has {len(ours)} instructions, and the original's {len(theirs)}"
            raise Mismatch(Code.DIFFERENT_COLLECTIVE, message, new, ours.start)


def _is_hastier(new: Program, index: int, old: Program, other: int) -> bool:
    return new.controls[index].stall < old.controls[other].stall


def _frozen(program: Program, region: range, index: int) -> tuple[Operation, Control | None]:
    """What must not change. The WARPSYNC is run by its own lanes, so it may wait in another way."""
    operation = program.operations[index]
    operands = tuple(
        LabelRef("", program.graph.places[x.label] - region.start) if isinstance(x, LabelRef) else x
        for x in (operation.operands if index != region.start else operation.operands[:-1])
    )
    return operation._replace(operands=operands), program.controls[index] if index != region.start else None
