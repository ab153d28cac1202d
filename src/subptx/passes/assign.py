"""Control codes for code that has none, in the order in which it was written."""

from dataclasses import replace

from subptx.ir import Control, Instruction, Item, Kernel
from subptx.passes.reuse import assign_reuse
from subptx.passes.scoreboards import assign_scoreboards
from subptx.passes.stalls import settle_stalls, with_stall
from subptx.target.effects import effects_of
from subptx.target.timing import timing_for


def assign_controls(kernel: Kernel, fixed: frozenset[int] = frozenset()) -> Kernel:
    """Choose stalls, yields, scoreboards, waits and reuse flags, except where an instruction's tag is fixed."""
    timing = timing_for(kernel.arch)

    def cleared(item: Item) -> Item:
        if not isinstance(item, Instruction) or item.tag in fixed:
            return item
        stall = timing.min_stall(effects_of(kernel.arch, item.operation))
        return item._replace(control=with_stall(Control(), stall))

    kernel = replace(kernel, body=tuple(map(cleared, kernel.body)))
    for assign in (assign_scoreboards, settle_stalls, assign_reuse):
        kernel = assign(kernel, fixed)
    return kernel
