"""Control codes for code that has none, in the order in which it was written."""

from dataclasses import replace

from subptx.ir import Control, Instruction, Item, Kernel
from subptx.schedule.dual_issue import pair_instructions
from subptx.schedule.reuse import assign_reuse
from subptx.schedule.scoreboards import assign_scoreboards
from subptx.schedule.stalls import settle_stalls, with_stall
from subptx.target.effects import effects_of
from subptx.target.facts import most_specific
from subptx.target.timing import timing_for

_CUSTOMARY = {
    **dict.fromkeys(("BMOV", "BREAK", "NANOSLEEP", "BSYNC", "WARPSYNC", "YIELD"), Control(5)),
    **dict.fromkeys(("BRX", "BRXU", "CALL", "RET"), Control(5)),
    **dict.fromkeys(("BAR", "CGAERRBAR", "UCGABAR_ARV", "WARPGROUP.ARRIVE"), Control(6)),
    **dict.fromkeys(("ERRBAR", "MEMBAR.VC", "USETMAXREG.DEALLOC"), Control(0, yields=True)),
    **dict.fromkeys(("UBLKCP", "UBLKRED"), Control(12, yields=True)),
    "ARRIVES": Control(7),
    "BAR.ARV": Control(8),
    "CCTL": Control(4),
    "DEPBAR": Control(4, yields=True),
    "WARPGROUP": Control(2),
}
"""What ptxas gives these whatever their registers. No register rule explains it, so we follow suit."""


def assign_controls(kernel: Kernel, fixed: frozenset[int] = frozenset()) -> Kernel:
    """Choose the whole control code of each instruction whose tag is not fixed."""
    timing = timing_for(kernel.arch)

    def cleared(item: Item) -> Item:
        if not isinstance(item, Instruction) or item.tag in fixed:
            return item
        effects = effects_of(kernel.arch, item.operation)
        control = most_specific(_CUSTOMARY, effects.opcode, effects.modifiers) or Control()
        stall = control.stall and max(control.stall, timing.min_stall(effects))
        return item._replace(control=with_stall(control, stall))

    kernel = replace(kernel, body=tuple(map(cleared, kernel.body)))
    for assign in (assign_scoreboards, pair_instructions, settle_stalls, assign_reuse):
        kernel = assign(kernel, fixed)
    return kernel
