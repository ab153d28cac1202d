"""Choosing the best that the passes make of one kernel, or saying why it stays as it is."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from subptx.analysis.flow import Program
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.model.occupancy import register_budget
from subptx.model.traffic import waits_for_memory
from subptx.model.write_back import double_writes
from subptx.passes.deferring import delays_products
from subptx.passes.judge import Judge, Prediction
from subptx.passes.pipes import balance_pipes
from subptx.verify.equivalence import compare

MAX_INSTRUCTIONS = 100_000
LEAST_GAIN = 1.01  # a smaller predicted gain is within the model's error
_LARGE = 8_000  # a kernel with more instructions gets the plainest plan alone
_SEEDS = range(4)


class Improvement(NamedTuple):
    """The figures are for the loop that gains most, or else for the costliest."""

    kernel: Kernel | None  # None if it is best left alone
    reason: str  # why, if so
    before: Prediction
    after: Prediction
    speedup: float = 1.0  # predicted, for the whole kernel


def improve(kernel: Kernel, block_size: int | None = None) -> Improvement:
    """Faster code for a kernel that has no hazard. The caller must still prove the bytes that it writes."""
    program = _program(kernel)
    judge = Judge(program, block_size)

    def unchanged(reason: str) -> Improvement:
        _, costliest = max(judge.verdict(kernel, simulate=False).parts)
        return Improvement(None, reason, costliest, costliest)

    if waits_for_memory(program):
        return unchanged("memory bandwidth bounds it")
    shared_out = balance_pipes(program, judge.costly_parts())
    if shared_out is kernel and judge.room() < LEAST_GAIN - 1 and not delays_products(program):
        return unchanged("it loses too little to register banks and waiting")
    before = judge.verdict(kernel)
    finalists = [
        (judge.verdict(each), each) for each in _finalists(kernel, shared_out, judge, block_size, [0])
    ]
    for after, finalist in sorted(finalists, key=lambda pair: pair[0].total):
        if before.total >= LEAST_GAIN * after.total and not compare(finalist, kernel):
            old, new = max(zip(before.parts, after.parts, strict=True), key=lambda x: x[0][0] - x[1][0])
            return Improvement(finalist, "", old[1], new[1], before.total / after.total)
    return unchanged("no gain is predicted")


def alternatives(kernel: Kernel, block_size: int | None = None) -> Iterator[Kernel]:
    """Other schedules, whatever the model thinks of them, for a search on a GPU. Each needs the proof."""
    program = _program(kernel)
    judge = Judge(program, block_size)
    return _finalists(kernel, balance_pipes(program, judge.costly_parts()), judge, block_size, _SEEDS)


def _program(kernel: Kernel) -> Program:
    if kernel.obstacles:
        raise Unsupported(kernel.obstacles[0])
    if len(kernel.instructions) > MAX_INSTRUCTIONS:
        raise Unsupported(f"it has over {MAX_INSTRUCTIONS:,} instructions")
    return Program(kernel)


def _finalists(
    original: Kernel, kernel: Kernel, judge: Judge, block_size: int | None, seeds: Iterable[int]
) -> Iterator[Kernel]:
    from subptx.passes.pipeline import Task, overlap_products, plans_for, run_plan, settled  # loads numba

    registers, program = register_budget(kernel, block_size), Program(kernel)
    if delays_products(program):
        deferred = settled(overlap_products(kernel, registers), original)
        kernel = kernel if compare(deferred, original) else deferred
        program = Program(kernel)
    task = Task(judge.worth_searching(program), judge.warps, registers, 0, double_writes(program, block_size))
    if kernel is not original:
        yield settled(kernel, original)
    plans = plans_for(program)[: 1 if len(program.instructions) > _LARGE else None]
    for seed in seeds if task.starts else ():
        for plan in plans:
            yield run_plan(kernel, replace(task, seed=seed), plan, original)
