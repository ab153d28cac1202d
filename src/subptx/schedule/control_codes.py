"""Control codes for code that has none, in the order in which it was written."""

from dataclasses import replace

from subptx.ir import Control, Instruction, Item, Kernel
from subptx.schedule.dual_issue import pair_instructions
from subptx.schedule.reuse import assign_reuse
from subptx.schedule.scoreboards import assign_scoreboards
from subptx.schedule.stalls import settle_stalls, with_stall
from subptx.target import target_for


def assign_controls(kernel: Kernel, fixed: frozenset[int] = frozenset()) -> Kernel:
    """Choose the whole control code of each instruction whose tag is not fixed."""
    timing = target_for(kernel.arch).timing

    def cleared(item: Item) -> Item:
        if not isinstance(item, Instruction) or item.tag in fixed:
            return item
        effects = target_for(kernel.arch).effects(item.operation)
        control = Control(effects.traits.stall, effects.traits.yields)
        stall = control.stall and max(control.stall, timing.min_stall(effects))
        return item._replace(control=with_stall(control, stall))

    kernel = replace(kernel, body=tuple(map(cleared, kernel.body)))
    for assign in (assign_scoreboards, pair_instructions, settle_stalls, assign_reuse):
        kernel = assign(kernel, fixed)
    return kernel
