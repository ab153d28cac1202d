"""What the rewrites that give threads other indices have in common."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from struct import pack

from subptx.ptx.guard import CLUSTER, GRID, PARAMETERS, Guard
from subptx.ptx.syntax import Editor, Function, Instruction, instruction

AXES = "xyz"
PLAIN_LAUNCH = Guard.equal(CLUSTER, bytes(PARAMETERS - CLUSTER))
"""Neither in clusters nor cooperative."""


def with_operands(function: Function, values: Mapping[str, str]) -> Function:
    """With other operands in place of special registers such as %tid.x."""
    body = (
        each._replace(operands=tuple(values.get(x, x) for x in each.operands))
        if isinstance(each, Instruction)
        else each
        for each in function.body
    )
    return replace(function, body=tuple(body))


def digits(editor: Editor, number: str, places: Sequence[tuple[str, object]]) -> Iterator[Instruction]:
    """Split a running number into indices. `places` has each one's register and extent, the fastest first."""
    for index, extent in places[:-1]:
        rest = editor.register("b32")
        yield instruction("rem.u32", index, number, extent)
        yield instruction("div.u32", rest, number, extent)
        number = rest
    yield instruction("mov.u32", places[-1][0], number)


def divisible(axis: int, factor: int, extent: int | None) -> Guard:
    """The grid has this extent along an axis; with None, any multiple of a power of two."""
    place = GRID + 4 * axis
    return Guard.equal(place, pack("<I", extent)) if extent else Guard({place: (factor - 1, 0)})
