"""Prefetches into a cache. They change no value and cannot fault, so the proof takes them for NOPs."""

from dataclasses import replace

from subptx.ir import Action, Effects, Instruction, Item
from subptx.target.idioms import NOP
from subptx.verify.program import Program

_LEVELS = frozenset({"PF1", "PF2"})


def is_prefetch(effects: Effects) -> bool:
    is_hint = effects.traits.action is Action.CACHE_CONTROL and not _LEVELS.isdisjoint(effects.modifiers)
    return is_hint and not any(access.write for access in effects.accesses)


def without_prefetches(program: Program) -> Program:
    """Each leaves its waits behind."""
    if not any(map(is_prefetch, program.effects)):
        return program

    def blanked(item: Item) -> Item:
        if isinstance(item, Instruction) and is_prefetch(program.target.effects(item.operation)):
            return Instruction(NOP, item.control._replace(read=None, write=None), item.tag)
        return item

    return Program(replace(program.kernel, body=tuple(map(blanked, program.kernel.body))), program.patches)
