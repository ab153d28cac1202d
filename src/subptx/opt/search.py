"""Which plans to try on a kernel. The passes load numba, so they are imported only once one is needed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from subptx.analysis.cfg import Program
from subptx.ir import Kernel
from subptx.model.occupancy import register_budget
from subptx.opt.balance_pipes import balance_pipes
from subptx.opt.overlap_wgmma import delays_products
from subptx.opt.profitability import Judge
from subptx.verify.equivalence import compare

if TYPE_CHECKING:
    from subptx.opt.pipeline import Task

_LARGE = 8_000  # a kernel with more instructions gets the plainest plan alone
_LEFT = 0.01  # with a smaller share of the time still lost, a plan against that loss has nothing to add
_SEEDS = 4


class Search:
    """The builds that the passes make of one kernel."""

    def __init__(self, program: Program, judge: Judge, block_size: int | None) -> None:
        self._original, self._judge, self._block_size = program.kernel, judge, block_size
        self._registers = register_budget(program.kernel, block_size)
        self._shared_out = balance_pipes(program, judge.costly_levels())
        self._defers = delays_products(program)
        self.changes_structure = self._defers or self._shared_out is not program.kernel
        """Whether it has more to offer than another schedule."""

    def _start(self) -> tuple[Program, "Task"]:
        """What every plan starts from."""
        from subptx.opt import pipeline

        kernel = self._shared_out
        if self._defers:
            deferred = pipeline.settled(pipeline.overlap_products(kernel, self._registers), self._original)
            kernel = kernel if compare(deferred, self._original, block_size=self._block_size) else deferred
        program = Program(kernel)
        starts = self._judge.worth_searching(program, rewritten=self._shared_out is not self._original)
        return program, pipeline.Task(starts, self._judge.warps, self._registers)

    def finalists(self) -> Iterator[Kernel]:
        """One build for each plan that may gain on those before it."""
        from subptx.opt import pipeline

        program, task = self._start()
        if self.changes_structure:
            yield pipeline.settled(program.kernel, self._original)
        plans = pipeline.plans_for(program)[: 1 if len(program.instructions) > _LARGE else None]
        banks, waiting = self._judge.room()
        for plan in plans if task.starts else ():
            needless = (
                (plan is pipeline.RENAMING and banks < _LEFT)
                or (plan is pipeline.LOOSENING and waiting < _LEFT / 4)
                or (plan is pipeline.HOISTING and waiting < _LEFT)
            )
            if not needless:
                yield (kernel := pipeline.run_plan(program.kernel, task, plan, self._original))
                banks = min(banks, self._judge.room(kernel).banks)

    def alternatives(self) -> Iterator[Kernel]:
        """Every plan, with several seeds."""
        from subptx.opt import pipeline

        program, task = self._start()
        for seed in range(_SEEDS if task.starts else 0):
            for plan in pipeline.plans_for(program):
                yield pipeline.run_plan(program.kernel, replace(task, seed=seed), plan, self._original)
