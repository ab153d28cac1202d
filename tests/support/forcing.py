"""Every plan of the optimiser, run on all of a kernel whether or not it would gain."""

from contextlib import suppress
from dataclasses import replace

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import regions_of
from subptx.errors import Unsupported
from subptx.ir import Space
from subptx.model.estimate import loop_levels
from subptx.model.occupancy import register_budget, warps_per_sub_core
from subptx.model.prefetches import Array, LaterBlock, Lookahead, Prefetches, Stream
from subptx.model.speed import speed_for
from subptx.opt.look_ahead import look_ahead
from subptx.opt.pipeline import Plan, prepare, reordering_plans, run_plan
from subptx.opt.proving import Proofs
from subptx.opt.settle import settle
from subptx.opt.simplify import lowered, simplified
from subptx.opt.task import Task
from subptx.verify.equivalence import compare

MOVES = 100  # for each instruction; a short search leaves a worse order, which tests as much


def _task(original, seed):
    speed = speed_for(original.arch)
    return Task(
        speed=speed,
        warps=warps_per_sub_core(original, None),
        registers=register_budget(original, None),
        original=original,
        loops=[level.blocks for level in loop_levels(Program(original), speed)],
        seed=seed,
        prefetched_trips=int(seed % 4 == 3),
        moves_per_instruction=MOVES,
    )


def simplified_builds(original, seed):
    """The name and the build of each result of the passes in SSA form, none of which has been proved."""
    task, builds = _task(original, seed), []
    with suppress(Unsupported):
        for each in (task, replace(task, spends_registers=False)):
            builds = builds or list(lowered(simplified(Program(original), each), each))
    return zip(("simplifying", "fewer-registers"), (settle(each, task) for each in builds), strict=False)


def looking_ahead(original, seed):
    """Builds in which every load that can has a touch, and a prefetch with a guard of either kind."""
    task, program = _task(original, seed), Program(original)
    pairs = zip(program.instructions, program.effects, strict=True)
    loads = frozenset(each.tag for each, effects in pairs if effects.traits.loads(Space.GLOBAL))
    stream = Stream(1024 - 512 * (seed % 5), Array(0x210, 4096) if seed % 2 else None)
    prefetches = Prefetches(dict.fromkeys(loads, stream), LaterBlock(0, 1) if seed % 3 == 0 else None)
    ways = {
        "touching": Lookahead(loads),
        "prefetching": Lookahead(loads if seed % 2 else frozenset(), prefetches),
    }
    return [(name, build) for name, each in ways.items() if (build := look_ahead(original, task, each))]


def with_lost_waits(build, original):
    """A build with the waits that the optimiser would restore, where the proof finds them lost."""
    return Proofs(_task(original, 0)).proved(build) or build


def every_plan(original, seed):
    """Each plan's name and its build, none of which has been proved.

    With an odd seed, the plans start from the simplified kernel.
    """
    task, simpler = _task(original, seed), list(simplified_builds(original, seed))
    yield from simpler
    start = simpler[0][1] if seed % 2 and simpler and not compare(simpler[0][1], original) else original
    program = Program(run_plan(prepare(start, task), task, Plan.REWRITING))
    starts = frozenset(region.start for region in regions_of(program) if region.end - region.start > 1)
    for plan in reordering_plans(program):
        yield plan.value, run_plan(program.kernel, replace(task, starts=starts), plan)
