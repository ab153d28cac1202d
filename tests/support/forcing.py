"""Every plan of the optimiser, run on all of a kernel whether or not it would gain."""

from unittest.mock import patch

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import regions_of
from subptx.model.estimate import loop_levels
from subptx.model.occupancy import register_budget, warps_per_sub_core
from subptx.opt import pipeline
from subptx.opt.balance_pipes import balance_pipes

MOVES = 100  # for each instruction; a short search leaves a worse order, which tests as much


def every_plan(original, seed):
    """Each plan's name and its build, none of which has been proved."""
    registers, program = register_budget(original, None), Program(original)
    kernel = pipeline.overlap_products(balance_pipes(program, loop_levels(program)), registers)
    program = Program(pipeline.settled(kernel, original))
    starts = frozenset(region.start for region in regions_of(program) if region.end - region.start > 1)
    task = pipeline.Task(starts, warps_per_sub_core(original, None), registers, seed)
    names = {
        id(getattr(pipeline, name)): name.lower()
        for name in ("REORDERING", "LOOSENING", "HOISTING", "RENAMING")
    }
    for plan in pipeline.plans_for(program):
        with patch.object(pipeline, "MOVES_PER_INSTRUCTION", MOVES):
            built = pipeline.run_plan(program.kernel, task, plan, original)
        yield names[id(plan)], built
