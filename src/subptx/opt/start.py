"""A build that the plans start from, which is the compiler's or one with fewer instructions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from operator import le

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.pending import bits
from subptx.ir import Kernel, Space
from subptx.opt.balance_pipes import balance_pipes
from subptx.opt.overlap_wgmma import delays_wgmma
from subptx.opt.pipeline import Plan, prepare, reordering_plans, run_plan
from subptx.opt.profitability import CostModel
from subptx.opt.task import Task


class Start:
    """None of its builds has been proved."""

    def __init__(self, program: Program, costs: CostModel, task: Task) -> None:
        self._program, self._costs, self._task = program, costs, task
        self._is_simplified = program.kernel is not task.original

    def promising(self, most: int, force: bool) -> Iterator[Kernel]:
        """One build for each plan that may gain on those before it, with at most so many searches."""
        banks, waiting = self._costs.losses()
        rewrites = self._is_rewritten or delays_wgmma(self._program)
        if not rewrites and banks + waiting < policy.LEAST_LOSS and not force:
            return
        plans = self.plans() if most else []
        if self._is_simplified or (rewrites and not (plans and most == 1)):
            yield self.rewritten
        if (
            most < len(plans)
            and len(self._program.instructions) <= policy.LARGE_KERNEL
            and Plan.LOOSENING in plans
            and waiting >= policy.LEAST_WAITING_TO_LOOSEN
        ):
            plans.remove(Plan.REORDERING)  # loosening costs little more, and finds all that it does
        for plan in plans:
            needless = (
                (plan is Plan.RENAMING and banks < policy.LEAST_BANK_LOSS)
                or (plan is Plan.LOOSENING and waiting < policy.LEAST_WAITING_TO_LOOSEN)
                or (plan is Plan.HOISTING and waiting < policy.LEAST_WAITING_TO_HOIST)
            )
            if most and not needless:
                yield (build := self.build(plan))
                banks, most = min(banks, self._costs.losses(build).banks), most - 1

    @cached_property
    def rewritten(self) -> Kernel:
        """The build that keeps its order."""
        return self.build(Plan.REWRITING)

    @property
    def plainest(self) -> Kernel:
        """What another order is measured against."""
        return self.rewritten if self._is_simplified else self._program.kernel

    def keeps_loads_together(self, build: Kernel) -> bool:
        """Whether no block waits for global memory more often in a row. The quick model misses that where
        there are many warps, but a short block then lives longer."""
        return all(map(le, *(_rounds(each) for each in (Program(build), self._program))))

    def plans(self) -> list[Plan]:
        """The plans that can search it for another order; none if no region is worth it."""
        program, task = self._prepared
        return reordering_plans(program) if task.starts else []

    def build(self, plan: Plan, seed: int = 0) -> Kernel:
        """The result of Plan.REWRITING, or of one of `plans`."""
        program, task = self._prepared
        return run_plan(program.kernel, replace(task, seed=seed), plan)

    @cached_property
    def _is_rewritten(self) -> bool:
        kernel = self._program.kernel
        return self._is_simplified or balance_pipes(kernel, self._task) is not kernel

    @cached_property
    def _prepared(self) -> tuple[Program, Task]:
        """What every plan starts from, and the task with the regions of that which are to be searched."""
        program = Program(prepare(self._program.kernel, self._task))
        return program, replace(self._task, starts=self._costs.worth_searching(program, self._is_rewritten))


def _rounds(program: Program) -> Iterator[int]:
    """For each block, its longest chain of global loads of which each starts after a wait for the last."""
    for start, end in program.blocks:
        done, longest, under_way = 0, 0, dict[int, int]()
        for (_, control, _), effects in zip(
            program.instructions[start:end], program.effects[start:end], strict=True
        ):
            done = max([done, *(under_way.pop(each, 0) for each in bits(control.wait))])
            if effects.traits.loads(Space.GLOBAL) and control.write is not None:
                under_way[control.write] = longest = done + 1
        yield longest
