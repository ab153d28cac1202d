"""Reordering the regions that a Builder marks, with the optimiser's scheduler."""

from collections.abc import Sequence
from dataclasses import replace

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import regions_of
from subptx.ir import Instruction, Kernel
from subptx.model.occupancy import register_budget, warps_per_sub_core
from subptx.model.speed import speed_for
from subptx.opt.pipeline import Plan, run_plan
from subptx.opt.task import Task
from subptx.schedule.control_codes import assign_controls

Marks = Sequence[tuple[str, str]]
"""The labels at the start and the end of each region."""


def _starts(program: Program, marks: Marks) -> frozenset[int]:
    spans = [range(program.labels[start], program.labels[end]) for start, end in marks]
    regions = (region for region in regions_of(program) if region.end - region.start > 1)
    return frozenset(region.start for region in regions if any(region.start in span for span in spans))


def hide_latencies(kernel: Kernel, marks: Marks) -> Kernel:
    """Choose an order while registers are virtual, so that only true dependences bind it."""
    kernel = assign_controls(kernel)
    starts = _starts(Program(kernel), marks)
    if starts:
        kernel = run_plan(
            kernel, Task(speed_for(kernel.arch), warps=1, registers=0, starts=starts), Plan.REORDERING
        )
    # The NOPs that padded stalls have no tag. Real registers will need other ones.
    return replace(
        kernel, body=tuple(x for x in kernel.body if not isinstance(x, Instruction) or x.tag != -1)
    )


def balance_banks(kernel: Kernel, marks: Marks, most: int) -> Kernel:
    """Choose order and banks together, in a kernel that has real registers and control codes."""
    program = Program(kernel)
    budget = max(kernel.registers, min(register_budget(kernel, None), most))
    task = Task(
        speed_for(kernel.arch),
        warps=warps_per_sub_core(kernel, None),
        registers=budget,
        starts=_starts(program, marks),
    )
    return assign_controls(run_plan(kernel, task, Plan.RENAMING)) if task.starts else kernel
