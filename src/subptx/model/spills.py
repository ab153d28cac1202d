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


class LocalAccesses(NamedTuple):
    """Instructions, by index."""

    spills: list[int]
    indexed: list[int]


def local_accesses(program: Program) -> LocalAccesses:
    """A spill is loaded from a fixed place on the stack. Stores elsewhere fill arrays or pass arguments."""
    addresses = {
        index: address
        for block in program.reachable
        for index in range(*program.blocks[block])
        if (effects := program.effects[index]).traits.accesses(Space.LOCAL)
        and (address := address_of(program.instructions[index].operation, effects))
    }
    fixed = {index: each.offset for index, each in addresses.items() if each.terms == (STACK_POINTER,)}
    reloaded = {fixed[index] for index in fixed if program.effects[index].traits.action is Action.LOAD}
    return LocalAccesses([i for i in fixed if fixed[i] in reloaded], [i for i in addresses if i not in fixed])


def spills_of(program: Program) -> Spills:
    """Those of the whole kernel."""
    spills, indexed = local_accesses(program)
    loads = sum(program.effects[index].traits.action is Action.LOAD for index in spills)
    looped = {
        i for block, nest in zip(program.blocks, program.nests, strict=True) if nest for i in range(*block)
    }
    return Spills(len(spills) - loads, loads, len(looped.intersection(spills)), len(indexed))
