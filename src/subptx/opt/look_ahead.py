"""Starting a build's loads sooner, as a launch suggests: with touches, prefetches, or both."""

from subptx.analysis.cfg import Program
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.model.prefetches import Lookahead
from subptx.opt.hoist_invariants import hoist_invariants
from subptx.opt.number_values import number_values
from subptx.opt.prefetch import add_prefetches
from subptx.opt.remove_dead_code import remove_dead_code
from subptx.opt.settle import settle
from subptx.opt.simplify import lifted, lowered
from subptx.opt.task import Task
from subptx.opt.touch import add_touches


def look_ahead(kernel: Kernel, task: Task, lookahead: Lookahead) -> Kernel | None:
    """None if that cannot be written, or does not fit the task's registers. The build is not proved."""
    try:
        code = lifted(Program(kernel), task)
        if lookahead.touched:
            if not add_touches(code, lookahead.touched):
                return None
            for run in (number_values, hoist_invariants):  # the loop itself repeats much of what was added
                run(code, task)
                remove_dead_code(code)
        if lookahead.prefetches:
            add_prefetches(code, lookahead.prefetches)
    except Unsupported:
        return None
    build = next(lowered(code, task), None)
    return build and settle(build, task)
