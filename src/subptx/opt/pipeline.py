"""The optimiser's passes, in the order in which they run.

A pass is a function from a kernel and a Task to a kernel. No one sequence of them suits every kernel, so
several plans compete: each runs the passes that name it, and optimizer.py keeps the best result.
"""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.ir import Kernel
from subptx.opt.balance_banks import balance_banks
from subptx.opt.balance_pipes import balance_pipes
from subptx.opt.break_anti_dependences import break_anti_dependences
from subptx.opt.overlap_wgmma import overlap_wgmma
from subptx.opt.printing import check_wanted, print_after
from subptx.opt.reorder import hoist_loads, refine_order, reorder, reorder_loads
from subptx.opt.settle import settle
from subptx.opt.simplify import SSA_PASSES
from subptx.opt.task import Task
from subptx.schedule.reassign_scoreboards import can_reassign_scoreboards


class Plan(StrEnum):
    """One way through the pipeline, the plainest first."""

    REWRITING = "rewriting"  # other instructions, in the compiler's order
    REORDERING = "reordering"  # another order, with the compiler's registers and scoreboards
    LOOSENING = "loosening"  # loads are freed from their scoreboards too
    HOISTING = "hoisting"  # and from the registers that they share with earlier values
    RENAMING = "renaming"  # order and register banks are chosen together


class Pass(NamedTuple):
    """A row of the pipeline."""

    run: Callable[[Kernel, Task], Kernel]
    plans: tuple[Plan, ...]


PREPARATION: tuple[Plan, ...] = ()
"""In place of plans: the pass runs once, and every plan starts from its result."""

PIPELINE = (
    Pass(balance_pipes, PREPARATION),
    Pass(overlap_wgmma, PREPARATION),
    Pass(break_anti_dependences, (Plan.HOISTING,)),
    Pass(balance_banks, (Plan.RENAMING,)),
    Pass(reorder, (Plan.REORDERING,)),
    Pass(reorder_loads, (Plan.LOOSENING,)),
    Pass(hoist_loads, (Plan.HOISTING,)),
    Pass(refine_order, (Plan.RENAMING,)),
    Pass(settle, tuple(Plan)),
)


def prepare(kernel: Kernel, task: Task) -> Kernel:
    """The kernel that every plan starts from. Its control codes are not settled yet."""
    return _run(kernel, task, "preparation", (each for each in PIPELINE if each.plans == PREPARATION))


def run_plan(kernel: Kernel, task: Task, plan: Plan) -> Kernel:
    """The kernel after the passes of one plan. It has not been proved."""
    return _run(kernel, task, plan, (each for each in PIPELINE if plan in each.plans))


def reordering_plans(program: Program) -> list[Plan]:
    """The plans that search for another order and suit this kernel, the plainest first."""
    if program.leaves:  # code that we cannot see expects its values in certain registers
        return [Plan.REORDERING]
    moving_loads = [Plan.LOOSENING, Plan.HOISTING] if can_reassign_scoreboards(program) else []
    return [Plan.REORDERING, *moving_loads, Plan.RENAMING]


def _run(kernel: Kernel, task: Task, plan: str, passes: Iterable[Pass]) -> Kernel:
    check_wanted(list(dict.fromkeys(run.__name__ for run in (*SSA_PASSES, *(each.run for each in PIPELINE)))))
    for each in passes:
        kernel = each.run(kernel, task)
        print_after(each.run.__name__, plan, kernel)
    return kernel
