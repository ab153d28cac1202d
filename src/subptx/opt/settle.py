"""The last pass: the stalls and reuse flags that the new order needs."""

from subptx.analysis.cfg import Program
from subptx.analysis.collectives import frozen_tags
from subptx.ir import Kernel
from subptx.opt.task import Task
from subptx.schedule.reuse import assign_reuse
from subptx.schedule.stalls import settle_stalls


def settle(kernel: Kernel, task: Task) -> Kernel:
    """Lengthen stalls until every fixed latency is met, then set the reuse flags. Collective regions stay."""
    frozen = frozen_tags(Program(kernel))
    return assign_reuse(settle_stalls(kernel, frozen, task.original, task.speed), frozen)
