"""Counting the values that had to go to local memory for want of registers."""

from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.ir import Action, Space
from subptx.model.accesses import address_of
from subptx.target.abi import STACK_POINTER


class Spills(NamedTuple):
    """Counts of instructions."""

    stores: int
    loads: int
    in_loops: int
    indexed: int  # accesses at an offset that is computed: a local array, not a spill


def spills_of(program: Program) -> Spills:
    """A spill is loaded from a fixed place on the stack. Stores elsewhere fill arrays or pass arguments."""
    accesses = [
        (effects.traits.action is Action.LOAD, address, bool(program.nests[block]))
        for block in program.reachable
        for index in range(*program.blocks[block])
        if (effects := program.effects[index]).traits.accesses(Space.LOCAL)
        and (address := address_of(program.instructions[index].operation, effects))
    ]
    fixed = [access for access in accesses if access[1].terms == (STACK_POINTER,)]
    reloaded = {address.offset for loads, address, _ in fixed if loads}
    spills = [(loads, looped) for loads, address, looped in fixed if address.offset in reloaded]
    loaded = sum(loads for loads, _ in spills)
    return Spills(
        len(spills) - loaded, loaded, sum(looped for _, looped in spills), len(accesses) - len(fixed)
    )
