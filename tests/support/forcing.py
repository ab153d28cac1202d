"""Every plan of the optimiser, run on all of a kernel whether or not it would gain."""

from contextlib import suppress
from dataclasses import replace

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import regions_of
from subptx.errors import Unsupported
from subptx.model.estimate import loop_levels
from subptx.model.occupancy import register_budget, warps_per_sub_core
from subptx.model.speed import speed_for
from subptx.opt.pipeline import Plan, prepare, reordering_plans, run_plan
from subptx.opt.settle import settle
from subptx.opt.simplify import lowered, simplified
from subptx.opt.task import Task
from subptx.verify.equivalence import compare

MOVES = 100  # for each instruction; a short search leaves a worse order, which tests as much


def every_plan(original, seed):
    """Each plan's name and its build, none of which has been proved.

    With an odd seed, the plans start from the simplified kernel.
    """
    speed = speed_for(original.arch)
    task = Task(
        speed=speed,
        warps=warps_per_sub_core(original, None),
        registers=register_budget(original, None),
        original=original,
        loops=[level.blocks for level in loop_levels(Program(original), speed)],
        seed=seed,
        moves_per_instruction=MOVES,
    )
    start = original
    with suppress(Unsupported):
        for number, build in enumerate(lowered(simplified(Program(original), task), task)):
            yield ("simplifying", "fewer-registers")[number], (build := settle(build, task))
            if seed % 2 and not number and not compare(build, original):
                start = build
    program = Program(run_plan(prepare(start, task), task, Plan.REWRITING))
    starts = frozenset(region.start for region in regions_of(program) if region.end - region.start > 1)
    for plan in reordering_plans(program):
        yield plan.value, run_plan(program.kernel, replace(task, starts=starts), plan)
