"""The passes that search for a better order, with the registers that the kernel has."""

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.webs import Webs
from subptx.ir import File, Kernel
from subptx.opt.task import Task
from subptx.schedule.reassign_scoreboards import reassign_scoreboards
from subptx.schedule.scheduler import Effort, Scheduler


def reorder(kernel: Kernel, task: Task) -> Kernel:
    """Search from the order that the kernel has. Scoreboards stay, and so does the order of loads."""
    return _searched(kernel, task, policy.TEMPERATURE)


def refine_order(kernel: Kernel, task: Task) -> Kernel:
    """Search close to an order that an earlier pass has chosen."""
    return _searched(kernel, task, policy.REFINING_TEMPERATURE)


def reorder_loads(kernel: Kernel, task: Task) -> Kernel:
    """Search with loads freed from their scoreboards, and then assign all scoreboards anew."""
    return _searched(kernel, task, policy.TEMPERATURE, keep_scoreboards=False)


def hoist_loads(kernel: Kernel, task: Task) -> Kernel:
    """Search from a list scheduler's order, in which loads come early, and assign all scoreboards anew."""
    return _searched(kernel, task, policy.TEMPERATURE, keep_scoreboards=False, from_list_order=True)


def _searched(
    kernel: Kernel,
    task: Task,
    temperature: float,
    keep_scoreboards: bool = True,
    from_list_order: bool = False,
) -> Kernel:
    program = Program(kernel)
    regions = task.regions(program)
    scheduler = Scheduler(Webs(program, File.R), regions, task.speed, task.warps, keep_scoreboards)
    effort = Effort(task.moves(regions), temperature, task.seed)
    kernel, _ = scheduler.run(effort, start=scheduler.list_order() if from_list_order else ())
    return kernel if keep_scoreboards else reassign_scoreboards(kernel, program, task.speed)
