"""Choosing the best that the passes make of one kernel, or saying why it stays as it is."""

from collections.abc import Iterator
from typing import NamedTuple

from subptx.analysis.flow import Program
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.model.estimate import Conditions, Estimate, Part, parts_of, weighted_cycles
from subptx.model.occupancy import register_budget, warps_per_sub_core
from subptx.model.write_back import double_writes

MAX_INSTRUCTIONS = 100_000
LEAST_GAIN = 1.01  # a smaller predicted gain is within the model's error
CLOSE_ENOUGH = 0.01  # with conflicts below this share of the time, other plans have nothing to add


class Improvement(NamedTuple):
    """The figures are for the loop that gains most, or else for the costliest."""

    kernel: Kernel | None  # None if it is best left alone
    reason: str  # why, if so
    before: Estimate
    after: Estimate
    warps: int
    speedup: float = 1.0  # predicted, for the whole kernel


def improve(kernel: Kernel, block_size: int | None = None, seed: int = 0) -> Improvement:
    """Faster code for a kernel that has no hazard. The caller must still prove it."""
    from subptx.passes.pipeline import Task, plans_for, run_plan, worth_searching  # loads numba

    if kernel.obstacles:
        raise Unsupported(kernel.obstacles[0])
    if len(kernel.instructions) > MAX_INSTRUCTIONS:
        raise Unsupported(f"it has over {MAX_INSTRUCTIONS:,} instructions")
    program, warps = Program(kernel), warps_per_sub_core(kernel, block_size)
    conditions = Conditions(warps, double_writes(program, block_size))
    parts = parts_of(program, conditions.doubles)
    costliest = max(parts, key=lambda part: weighted_cycles([part], warps)).estimate
    start = weighted_cycles(parts, warps)
    if _removable(parts) < start * (1 - 1 / LEAST_GAIN):
        return Improvement(
            None, "register banks cost it too little to gain from", costliest, costliest, warps
        )

    task = Task(worth_searching(program, parts, conditions), warps, register_budget(kernel, block_size), seed, conditions.doubles)
    best, best_parts = kernel, parts
    for plan in plans_for(program):
        candidate = run_plan(kernel, task, plan, kernel)
        candidate_parts = parts_of(Program(candidate), conditions.doubles)
        if weighted_cycles(candidate_parts, warps) < weighted_cycles(best_parts, warps):
            best, best_parts = candidate, candidate_parts
        if _removable(best_parts) < start * CLOSE_ENOUGH:
            break
    speedup = start / weighted_cycles(best_parts, warps)
    if speedup < LEAST_GAIN:
        return Improvement(None, "no gain is predicted", costliest, costliest, warps)
    before, after = max(
        zip(parts, best_parts, strict=True),
        key=lambda pair: weighted_cycles(pair[:1], warps) - weighted_cycles(pair[1:], warps),
    )
    return Improvement(best, "", before.estimate, after.estimate, warps, speedup)


def _removable(parts: list[Part]) -> float:
    return sum(part.weight * part.estimate.conflicts for part in parts if part.estimate.issue_bound)


def alternatives(kernel: Kernel, block_size: int | None = None) -> Iterator[Kernel]:
    """Other schedules, whatever the model thinks of them, for a search on a GPU. Each needs the proof."""
    for seed in range(1, 4):
        if other := improve(kernel, block_size, seed).kernel:
            yield other
