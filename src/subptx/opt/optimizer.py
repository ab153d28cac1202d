"""Optimising one kernel: run the plans that may gain, and keep the best result that the proof accepts."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.model.loops import Setting
from subptx.model.memory_bound import waits_for_memory
from subptx.model.occupancy import register_budget
from subptx.opt.balance_pipes import balance_pipes
from subptx.opt.overlap_wgmma import delays_wgmma
from subptx.opt.pipeline import Plan, prepare, reordering_plans, run_plan
from subptx.opt.profitability import CostModel, Prediction, is_profitable, most_improved
from subptx.opt.task import Task
from subptx.verify.equivalence import compare


class Outcome(StrEnum):
    """What became of a kernel. The values are public and stable."""

    OPTIMIZED = "optimized"
    MEMORY_BOUND = "memory-bound"
    LITTLE_TO_GAIN = "little-to-gain"  # so it was not searched
    NO_GAIN = "no-gain"  # in what the search found
    HAZARD = "hazard"  # which it had already
    UNSUPPORTED = "unsupported"
    NO_ROOM = "no-room"  # for the new code, in its file
    REFUSED = "refused"  # by the proof


class Improvement(NamedTuple):
    """The optimiser's answer. The predictions are for the loop that gains most, or else for the costliest."""

    outcome: Outcome
    kernel: Kernel | None  # None if it is best left alone
    before: Prediction
    after: Prediction
    speedup: float = 1.0  # predicted, for the whole kernel


class Optimizer:
    """One kernel that has no hazard, under what `setting` says of its blocks and its GPU.

    Whatever it gives must still be proved, from the bytes that are written.
    """

    def __init__(self, kernel: Kernel, setting: Setting = Setting()) -> None:  # noqa: B008
        if kernel.obstacles:
            raise Unsupported(kernel.obstacles[0])
        if len(kernel.instructions) > policy.MAX_INSTRUCTIONS:
            raise Unsupported(f"it has over {policy.MAX_INSTRUCTIONS:,} instructions")
        self._kernel, self._program = kernel, Program(kernel)
        self._costs = CostModel(self._program, setting)
        self._task = Task(
            speed=self._costs.speed,
            warps=self._costs.warps,
            registers=register_budget(kernel, setting.threads),
            original=kernel,
            block_size=setting.threads,
            loops=self._costs.costly_loops(),
        )

    def best(self) -> Improvement:
        """The build that is predicted to be fastest, or why the kernel stays as it is."""
        if waits_for_memory(self._program):
            return self._unchanged(Outcome.MEMORY_BOUND)
        rewrites = self._balances_pipes or delays_wgmma(self._program)
        if not rewrites and sum(self._costs.losses()) < policy.LEAST_LOSS:
            return self._unchanged(Outcome.LITTLE_TO_GAIN)
        builds = ([self.build(Plan.REWRITING)] if rewrites else []) + list(self._reordered())
        before, costs = self._costs.cost(self._kernel), map(self._costs.cost, builds)
        gaining = [pair for pair in zip(costs, builds, strict=True) if is_profitable(before, pair[0])]
        for after, build in sorted(gaining, key=lambda pair: pair[0].cycles):
            # The bolder plans may drop a wait that the proof insists on. A lone build is the plainest plan's.
            if len(builds) == 1 or not compare(build, self._kernel, block_size=self._task.block_size):
                old, new = most_improved(before, after)
                return Improvement(Outcome.OPTIMIZED, build, old.trip, new.trip, before.cycles / after.cycles)
        return self._unchanged(Outcome.NO_GAIN)

    def alternatives(self) -> Iterator[Kernel]:
        """Every plan's build for several seeds, whatever the model thinks of them, for a search on a GPU."""
        return (self.build(plan, seed) for seed in range(policy.SEEDS) for plan in self.plans())

    def plans(self) -> list[Plan]:
        """The plans that can search this kernel for another order; none if no region is worth it."""
        program, task = self._prepared
        return reordering_plans(program) if task.starts else []

    def build(self, plan: Plan, seed: int = 0) -> Kernel:
        """The result of Plan.REWRITING, or of one of `plans`."""
        program, task = self._prepared
        return run_plan(program.kernel, replace(task, seed=seed), plan)

    @cached_property
    def _balances_pipes(self) -> bool:
        return balance_pipes(self._kernel, self._task) is not self._kernel

    @cached_property
    def _prepared(self) -> tuple[Program, Task]:
        """What every plan starts from, and the task with the regions of that which are to be searched."""
        program = Program(prepare(self._kernel, self._task))
        return program, replace(self._task, starts=self._costs.worth_searching(program, self._balances_pipes))

    def _reordered(self) -> Iterator[Kernel]:
        """One build for each plan that may gain on those before it."""
        is_large = len(self._prepared[0].instructions) > policy.LARGE_KERNEL
        banks, waiting = self._costs.losses()
        for plan in self.plans()[: 1 if is_large else None]:
            needless = (
                (plan is Plan.RENAMING and banks < policy.LEAST_BANK_LOSS)
                or (plan is Plan.LOOSENING and waiting < policy.LEAST_WAITING_TO_LOOSEN)
                or (plan is Plan.HOISTING and waiting < policy.LEAST_WAITING_TO_HOIST)
            )
            if not needless:
                yield (build := self.build(plan))
                banks = min(banks, self._costs.losses(build).banks)

    def _unchanged(self, outcome: Outcome) -> Improvement:
        costliest = max(self._costs.cost(self._kernel, simulate=False).loops).trip
        return Improvement(outcome, None, costliest, costliest)
