"""Optimising one kernel: run the plans that may gain, and keep the best result that the proof accepts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.model.loops import Model, Setting
from subptx.model.memory_bound import waits_for_memory
from subptx.model.prefetches import Lookahead
from subptx.model.survey import Survey
from subptx.module import Cubin
from subptx.opt.effort import effort_for
from subptx.opt.look_ahead import look_ahead
from subptx.opt.pipeline import Plan
from subptx.opt.profitability import CostModel, KernelCost, Prediction, is_profitable
from subptx.opt.proving import Proofs
from subptx.opt.settle import settle
from subptx.opt.simplify import (
    QUICK_PASSES,
    SSA_PASSES,
    copy_share,
    integer_share,
    lower_counts,
    lowered,
    saved_share,
    simplified,
)
from subptx.opt.sink_wgmma_waits import sink_wgmma_waits
from subptx.opt.start import Start
from subptx.opt.task import Task
from subptx.verify.equivalence.metadata import Metadata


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
    """The optimiser's answer. `before` and `after` are for its main loop."""

    outcome: Outcome
    kernel: Kernel | None  # None if it is best left alone
    before: Prediction
    after: Prediction
    speedup: float = 1.0  # predicted, for the whole kernel


class Judge(NamedTuple):
    """What has the last word on the builds that the optimiser's own quick model ranks first."""

    speedup: Callable[[Kernel], float | None]  # of the whole kernel; None if it cannot tell
    finalists: int = 1  # with more than one, they need not have been predicted to gain
    least: float = policy.LEAST_KERNEL_GAIN
    memory_bound: bool | None = None  # where it knows
    lookaheads: Sequence[Lookahead] = ()  # tried on the best build, until one gains
    keeps_pace: bool = False  # whether the warps must take turns as the compiler has them


class Optimizer:
    """One kernel that has no hazard, under what `setting` says of its blocks and its GPU.

    `patched` has the tags of the instructions that the loader changes, and `seconds` is a budget. Whatever it
    gives must still be proved, from the bytes that are written.
    """

    def __init__(
        self,
        kernel: Kernel,
        setting: Setting = Setting(),  # noqa: B008
        patched: frozenset[int] = frozenset(),
        seconds: float | None = None,
    ) -> None:
        if kernel.obstacles:
            raise Unsupported(kernel.obstacles[0])
        if len(kernel.instructions) > policy.MAX_INSTRUCTIONS:
            raise Unsupported(f"it has over {policy.MAX_INSTRUCTIONS:,} instructions")
        self._kernel, self._program, self._setting = kernel, Program(kernel), setting
        self._costs = CostModel(self._program, setting)
        self._effort = effort_for(len(self._program.instructions), seconds)
        self._task = Task(
            speed=self._costs.speed,
            warps=self._costs.warps,
            registers=setting.register_budget(kernel),
            thrifty_registers=setting._replace(blocks=None).register_budget(kernel),
            original=kernel,
            block_size=setting.threads,
            loops=self._costs.costly_loops(),
            patched=patched,
            moves_per_instruction=self._effort.moves_per_instruction,
            dynamic_shared=setting.dynamic_shared or 0,
        )
        self._known_costs: dict[int, tuple[Kernel, KernelCost]] = {}  # by identity
        self._proved = Proofs(self._task).proved
        self._compiled = Start(self._program, self._costs, self._task)

    @classmethod
    def of(cls, cubin: Cubin, name: str, setting: Setting = Setting()) -> Self:  # noqa: B008
        """For a kernel in a file."""
        return cls(cubin.kernel(name), setting, frozenset(Metadata(cubin).patches(name)))

    def best(self, judge: Judge, force: bool = False) -> Improvement:
        """The build that is predicted to be fastest, or why the kernel stays as it is.

        With `force` there is a build even where no gain is predicted, if any plan makes one.
        """
        if not self._effort.thorough and judge.finalists == 1:
            judge = judge._replace(speedup=lambda _: None)
        if judge.keeps_pace and not force:
            return self._unchanged(Outcome.NO_GAIN)
        is_bound = waits_for_memory(self._survey) if judge.memory_bound is None else judge.memory_bound
        best = (
            self._unchanged(Outcome.MEMORY_BOUND) if is_bound and not force else self._searched(judge, force)
        )
        sooner = (
            self._improved(x, judge)
            for x in self.looking_ahead(best.kernel or self._kernel, judge.lookaheads)
        )
        return next((each for each in sooner if each.speedup >= best.speedup * judge.least), best)

    def _searched(self, judge: Judge, force: bool) -> Improvement:
        outcome = Outcome.LITTLE_TO_GAIN
        for start in (*self._simplified[:1], self._compiled):
            is_paid = self._effort.thorough or start is self._compiled  # else simplifying took the budget
            promising = start.promising(self._effort.plans * is_paid, force)
            builds = [each for each in promising if force or start.keeps_loads_together(each)]
            outcome = Outcome.NO_GAIN if builds else outcome
            is_screened = judge.finalists == 1 and not force
            ranked = self._ranked(builds, start.plainest if is_screened else None)
            finalists = list(islice(ranked, judge.finalists))
            plain = (
                self._proved(start.rewritten) if judge.finalists > 1 and start is not self._compiled else None
            )
            finalists += [plain] * all(each is not plain for each in finalists) if plain else []
            rated = [self._improved(each, judge) for each in finalists]
            # Fewer instructions have never run slower, so that build needs less of a margin than an order.
            margins = [
                x.speedup / (policy.LEAST_KERNEL_GAIN if x.kernel is plain else judge.least) for x in rated
            ]
            if rated and (force or max(margins) >= 1):
                return rated[margins.index(max(margins))]
        return self._unchanged(outcome)

    def _improved(self, build: Kernel, judge: Judge) -> Improvement:
        cost = self._cost(build)
        before, after = (each.trip_of(self._main) for each in (self._before, cost))
        speedup = judge.speedup(build) or self._before.cycles / cost.cycles
        return Improvement(Outcome.OPTIMIZED, build, before, after, speedup)

    def _cost(self, build: Kernel) -> KernelCost:
        if id(build) not in self._known_costs:
            self._known_costs[id(build)] = build, self._costs.cost(build)
        return self._known_costs[id(build)][1]

    def looking_ahead(self, build: Kernel, lookaheads: Iterable[Lookahead]) -> Iterator[Kernel]:
        """The proved builds that start the loads of a given one sooner."""
        task = replace(self._task, registers=self._setting.register_budget(build))
        return filter(None, (self._proved(x) for each in lookaheads if (x := look_ahead(build, task, each))))

    def _ranked(self, builds: list[Kernel], plainest: Kernel | None) -> Iterator[Kernel]:
        """Those that the proof accepts, the fastest first. Any other than the `plainest` must clearly gain on
        it: fewer instructions have never run slower, but another order has."""
        bar = plainest and (self._before if plainest is self._kernel else self._cost(plainest))
        for build in sorted(builds, key=lambda each: self._cost(each).cycles):
            is_due = not bar or build is plainest or is_profitable(bar, self._cost(build))
            proved = self._proved(build) if is_due else None
            if proved and (not bar or build is plainest or is_profitable(bar, self._cost(proved))):
                yield proved

    @cached_property
    def _before(self) -> KernelCost:
        return self._costs.cost(self._kernel)

    @cached_property
    def _survey(self) -> Survey:
        return Survey(Model(self._program, self._setting))

    @cached_property
    def _main(self) -> int | None:
        if self._effort.thorough:
            return self._survey.main
        return max(self._costs.cost(self._kernel, simulate=False).loops, key=lambda loop: loop.cycles).loop

    def alternatives(self) -> Iterator[Kernel]:
        """Every plan's build for several seeds, whatever the model thinks of them, for a search on a GPU."""
        yield from filter(None, (self._proved(start.rewritten) for start in self._simplified))
        yield from filter(None, map(self._proved, self._speculative()))
        for seed in range(policy.SEEDS):
            for start in self._simplified[:1] or [self._compiled]:
                yield from (start.build(plan, seed) for plan in start.plans())

    def _speculative(self) -> Iterator[Kernel]:
        """The builds of which the model cannot tell whether they pay."""
        if (sunk := sink_wgmma_waits(self._kernel, self._task)) is not self._kernel:
            yield settle(sunk, self._task)
        task = replace(self._task, prefetched_trips=1)
        if self._program.loops and len(self._program.instructions) <= policy.LARGE_KERNEL:
            with suppress(Unsupported):
                code = simplified(self._program, task)
                if any(each.tag < 0 and each.held for _, each in code.walk()):
                    yield from (self._start(each).rewritten for each in islice(lowered(code, task), 1))

    def plans(self) -> list[Plan]:
        """The plans that can search the compiler's code for another order; none if no region is worth it."""
        return self._compiled.plans()

    def build(self, plan: Plan, seed: int = 0) -> Kernel:
        """The result of Plan.REWRITING, or of one of `plans`."""
        return self._compiled.build(plan, seed)

    @cached_property
    def _simplified(self) -> list[Start]:
        """The proved builds with fewer instructions, the fastest first."""
        is_large = len(self._program.instructions) > policy.LARGE_KERNEL
        if self._effort.thorough:
            passes, is_due = SSA_PASSES, integer_share(self._program) >= policy.LEAST_INTEGER_SHARE
        else:
            passes, is_due = (
                QUICK_PASSES,
                bool(self._effort.plans) and copy_share(self._program) >= policy.MANY_COPIES,
            )
        if is_large or not is_due:
            return []
        for task in (self._task, replace(self._task, spends_registers=False)):
            try:
                code = simplified(self._program, task, passes)
            except Unsupported:
                break
            counts = {block: len(statements) for block, statements in code.statements.items()}
            if saved_share(self._program, counts) < policy.LEAST_SAVED_SHARE and not lower_counts(code, task):
                break
            starts = [self._start(each) for each in lowered(code, task) if self._is_simpler(Program(each))]
            if starts := [start for start in starts if self._proved(start.rewritten)]:
                if len(starts) > 1:
                    roomy, tight = (self._costs.cost(start.rewritten).cycles for start in starts)
                    return starts[:: -1 if tight <= policy.OCCUPANCY_DOUBT * roomy else 1]
                return starts
        return []

    def _is_simpler(self, build: Program) -> bool:
        """Whether more warps run it, or it has enough fewer instructions now that some copies are back."""
        if self._setting.warps(build.kernel) > self._task.warps:
            return True
        counts = {block: len(range(*build.blocks[block])) for block in build.reachable}
        return saved_share(self._program, counts) >= policy.LEAST_SAVED_SHARE

    def _start(self, build: Kernel) -> Start:
        program = Program(build)
        costs, most = CostModel(program, self._setting), self._setting.register_budget(build)
        task = replace(self._task, warps=costs.warps, registers=min(most, self._task.registers))
        if integer_share(program) >= policy.MOSTLY_INTEGER_SHARE:
            task = replace(
                task, moves_per_instruction=task.moves_per_instruction // policy.INTEGER_MOVES_DIVISOR
            )
        return Start(program, costs, task)

    def _unchanged(self, outcome: Outcome) -> Improvement:
        trip = self._costs.cost(self._kernel, simulate=False).trip_of(self._main)
        return Improvement(outcome, None, trip, trip)
