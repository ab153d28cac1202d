"""Prefetches into a cache. They change no value and cannot fault, so the proof takes them for NOPs."""

from subptx.ir import Effects, Instruction
from subptx.target.idioms import NOP
from subptx.verify.equivalence.edited import edited
from subptx.verify.program import Program


def is_prefetch(effects: Effects) -> bool:
    return effects.traits.is_plain_prefetch and not any(access.write for access in effects.accesses)


def without_prefetches(program: Program) -> Program:
    """Each leaves its waits behind."""
    blanks = {
        index: [Instruction(NOP, control._replace(read=None, write=None), tag)]
        for index, (_, control, tag) in enumerate(program.instructions)
        if is_prefetch(program.effects[index])
    }
    return edited(program, blanks)
