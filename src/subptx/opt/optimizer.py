"""Optimising one kernel: run the plans that may gain, and keep the best result that the proof accepts."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Self

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.model.loops import Setting
from subptx.model.memory_bound import waits_for_memory
from subptx.model.occupancy import register_budget
from subptx.module import Cubin
from subptx.opt.pipeline import Plan
from subptx.opt.profitability import CostModel, Prediction, is_profitable, most_improved
from subptx.opt.settle import settle
from subptx.opt.simplify import lowered, saved_share, simplified
from subptx.opt.start import Start
from subptx.opt.task import Task
from subptx.schedule.repair import restore_waits
from subptx.verify.equivalence import compare
from subptx.verify.equivalence.metadata import Metadata
from subptx.verify.findings import Code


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

    `patched` has the tags of the instructions that the loader changes. Whatever it gives must still be
    proved, from the bytes that are written.
    """

    def __init__(
        self,
        kernel: Kernel,
        setting: Setting = Setting(),  # noqa: B008
        patched: frozenset[int] = frozenset(),
    ) -> None:
        if kernel.obstacles:
            raise Unsupported(kernel.obstacles[0])
        if len(kernel.instructions) > policy.MAX_INSTRUCTIONS:
            raise Unsupported(f"it has over {policy.MAX_INSTRUCTIONS:,} instructions")
        self._kernel, self._program, self._setting = kernel, Program(kernel), setting
        self._costs = CostModel(self._program, setting)
        self._task = Task(
            speed=self._costs.speed,
            warps=self._costs.warps,
            registers=register_budget(kernel, setting.threads),
            original=kernel,
            block_size=setting.threads,
            loops=self._costs.costly_loops(),
            patched=patched,
            dynamic_shared=setting.dynamic_shared or 0,
        )
        self._accepted: list[Kernel] = []
        self._compiled = Start(self._program, self._costs, self._task)

    @classmethod
    def of(cls, cubin: Cubin, name: str, setting: Setting = Setting()) -> Self:  # noqa: B008
        """For a kernel in a file."""
        return cls(cubin.kernel(name), setting, frozenset(Metadata(cubin).patches(name)))

    def best(self) -> Improvement:
        """The build that is predicted to be fastest, or why the kernel stays as it is."""
        before, searched = None, False
        streams = waits_for_memory(self._program)
        for start in (*self._simplified[:1], *[self._compiled] * (not streams)):
            if builds := list(start.promising()):
                before, searched = before or self._costs.cost(self._kernel), True
                costs = zip(map(self._costs.cost, builds), builds, strict=True)
                gaining = [(after, build) for after, build in costs if is_profitable(before, after)]
                for after, build in sorted(gaining, key=lambda pair: pair[0].cycles):
                    if not (proved := self._proved(build)):
                        continue
                    if proved is build or is_profitable(before, after := self._costs.cost(proved)):
                        old, new = most_improved(before, after)
                        return Improvement(
                            Outcome.OPTIMIZED, proved, old.trip, new.trip, before.cycles / after.cycles
                        )
        outcome = Outcome.NO_GAIN if searched else Outcome.LITTLE_TO_GAIN
        return self._unchanged(Outcome.MEMORY_BOUND if streams else outcome)

    def alternatives(self) -> Iterator[Kernel]:
        """Every plan's build for several seeds, whatever the model thinks of them, for a search on a GPU."""
        yield from filter(None, (self._proved(start.rewritten) for start in self._simplified))
        for seed in range(policy.SEEDS):
            for start in self._simplified[:1] or [self._compiled]:
                yield from (start.build(plan, seed) for plan in start.plans())

    def plans(self) -> list[Plan]:
        """The plans that can search the compiler's code for another order; none if no region is worth it."""
        return self._compiled.plans()

    def build(self, plan: Plan, seed: int = 0) -> Kernel:
        """The result of Plan.REWRITING, or of one of `plans`."""
        return self._compiled.build(plan, seed)

    @cached_property
    def _simplified(self) -> list[Start]:
        """The proved builds with fewer instructions, the fastest first."""
        if len(self._program.instructions) > policy.LARGE_KERNEL:
            return []
        for task in (self._task, replace(self._task, spends_registers=False)):
            try:
                code = simplified(self._program, task)
            except Unsupported:
                break
            counts = {block: len(statements) for block, statements in code.statements.items()}
            if saved_share(self._program, counts) < policy.LEAST_SAVED_SHARE:
                break
            starts = [self._start(each) for each in lowered(code, task) if self._saves_enough(Program(each))]
            if starts := [start for start in starts if self._proved(start.rewritten)]:
                return sorted(starts, key=lambda x: len(starts) > 1 and self._costs.cost(x.rewritten).cycles)
        return []

    def _saves_enough(self, build: Program) -> bool:
        """Lowering brings back some of the copies."""
        counts = {block: len(range(*build.blocks[block])) for block in build.reachable}
        return saved_share(self._program, counts) >= policy.LEAST_SAVED_SHARE

    def _start(self, build: Kernel) -> Start:
        program = Program(build)
        costs, most = CostModel(program, self._setting), register_budget(build, self._setting.threads)
        task = replace(self._task, warps=costs.warps, registers=min(most, self._task.registers))
        return Start(program, costs, task)

    def _proved(self, build: Kernel) -> Kernel | None:
        """The build, with any waits that the proof insists on; None if it refuses it for another reason.

        Where scoreboards are assigned anew, a wait that the original makes on only some paths gets lost.
        """
        if any(build is each for each in self._accepted):
            return build
        patches = {tag: (tag,) for tag in self._task.patched}
        for read in (True, False, None):
            if not (findings := compare(build, self._kernel, patches, patches, self._task.block_size)):
                self._accepted.append(build)
                return build
            if read is None or any(finding.code is not Code.LOST_WAIT for finding in findings):
                break
            build = settle(restore_waits(build, findings, read), self._task)
        return None

    def _unchanged(self, outcome: Outcome) -> Improvement:
        costliest = max(self._costs.cost(self._kernel, simulate=False).loops).trip
        return Improvement(outcome, None, costliest, costliest)
