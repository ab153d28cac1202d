"""The pass that tells the caches how to treat weak global loads or stores. It changes no value.

The same hint gains 40% in one kernel and loses as much in another, so only a GPU can choose.
"""

from subptx.analysis.cfg import Program
from subptx.ir import Action, Kernel, Space
from subptx.opt.usable import usable
from subptx.target.idioms import without_hints

HINTS = ((Action.LOAD, "LTC256B"), (Action.LOAD, "EF"), (Action.STORE, "EF"))
"""Fetch 256 bytes into L2 at a time; evict what was loaded first; evict what was stored first."""


def with_hint(kernel: Kernel, action: Action, hint: str) -> Kernel | None:
    """The program's own hints stay. None if no access can take this one."""
    program = Program(kernel)
    instructions = list(program.instructions)
    for index, (each, effects) in enumerate(zip(program.instructions, program.effects, strict=True)):
        if effects.traits.action is action and effects.traits.accesses(Space.GLOBAL):
            modifiers = each.operation.modifiers
            hinted = each.operation._replace(modifiers=(*modifiers[:1], hint, *modifiers[1:]))
            if without_hints(hinted) == each.operation and usable(kernel.arch, hinted):
                instructions[index] = each._replace(operation=hinted)
    return program.rebuilt(instructions) if instructions != program.instructions else None
