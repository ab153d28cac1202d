"""Profitability: which parts of a kernel are worth changing, and whether a new build is predicted to gain."""

from typing import NamedTuple

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.dependences import feeding_global_loads, regions_of
from subptx.ir import Kernel
from subptx.model.estimate import LoopLevel, estimate_range, exposed_share, loop_levels
from subptx.model.loops import Model, Setting
from subptx.model.speed import speed_for
from subptx.model.survey import is_wait


class Prediction(NamedTuple):
    """What the model says of one trip through a kernel's main loop. None of it is measured."""

    conflicts: int  # cycles lost to the register banks
    reuse: int  # reads served by the reuse cache
    cycles: int
    registers: int  # declared by the kernel


class LoopCost(NamedTuple):
    """The predicted time of one loop without the loops inside it, or of the code outside all loops."""

    cycles: float  # for all its trips
    trip: Prediction
    issue_bound: bool
    loop: int | None  # its number in Program.loops


class KernelCost(NamedTuple):
    """A build's predicted time. Those of two builds can be compared, but trip counts are guesses."""

    loops: list[LoopCost]

    @property
    def cycles(self) -> float:
        return sum(loop.cycles for loop in self.loops)

    def trip_of(self, loop: int | None) -> Prediction:
        return next(
            (each for each in self.loops if each.loop == loop), max(self.loops, key=lambda x: x.cycles)
        ).trip


class Losses(NamedTuple):
    """The shares of a kernel's time that another schedule might save."""

    banks: float
    waiting: float


def _most_improved(before: KernelCost, after: KernelCost) -> tuple[LoopCost, LoopCost]:
    """The loop that gains most, in both builds."""
    return max(zip(before.loops, after.loops, strict=True), key=lambda pair: pair[0].cycles - pair[1].cycles)


def is_profitable(before: KernelCost, after: KernelCost) -> bool:
    """Whether the predicted gain is large enough to be trusted."""
    old, new = _most_improved(before, after)
    least = policy.LEAST_GAIN_IF_ISSUE_BOUND if new.issue_bound else policy.LEAST_GAIN_OTHERWISE
    return old.cycles >= least * new.cycles and before.cycles >= policy.LEAST_KERNEL_GAIN * after.cycles


class CostModel:
    """Weighs the builds of one kernel. They must all have its blocks and loops."""

    def __init__(self, program: Program, setting: Setting) -> None:
        self._setting = setting
        self.speed = speed_for(program.kernel.arch, setting.profile)
        self.warps = setting.warps(program.kernel)
        self._waits = {loop for loop in range(len(program.loops)) if is_wait(program, loop)}
        self._levels = self._levels_of(program)
        outer = {nest[:-1] for nest in program.nests if nest}
        inner = [n for n, level in enumerate(self._levels) if program.nests[level.blocks[0]] not in outer]
        inner.sort(key=lambda n: -self._cycles(self._levels[n]))
        self._simulated = inner[: policy.SIMULATED_LOOPS]
        self._total = sum(map(self._cycles, self._levels))

    def losses(self, kernel: Kernel | None = None) -> Losses:
        """What another schedule might save in a build, by default the original."""
        levels = self._levels_of(Program(kernel)) if kernel else self._levels
        return Losses(*map(sum, zip(*map(self._losses_in, levels), strict=True)))

    def costly_loops(self) -> list[list[int]]:
        """The blocks of each loop that takes a fair share of the time. Code outside loops counts as one."""
        return [
            each.blocks for each in self._levels if self._cycles(each) > policy.COSTLY_SHARE * self._total
        ]

    def worth_searching(self, program: Program, rewritten: bool) -> frozenset[int]:
        """The starts of a build's regions that lose time, in the loops where that time matters.

        If the build has `rewritten` instructions, those are all the costly loops.
        """
        loops = [each.blocks for each in self._levels if sum(self._losses_in(each)) > policy.LEAST_LOOP_LOSS]
        blocks = {block for loop in loops + self.costly_loops() * rewritten for block in loop}
        return frozenset(
            region.start
            for region in regions_of(program)
            if region.block in blocks
            and (
                estimate_range(program, self.speed, region.start, region.end).conflicts
                or feeding_global_loads(program, range(region.start, region.end))
            )
        )

    def cost(self, kernel: Kernel, simulate: bool = True) -> KernelCost:
        """The predicted time of a build. Without `simulate` it is quick, and rough."""
        program, loops = Program(kernel), []
        model = Model(program, self._setting) if simulate else None
        for number, (blocks, weight, estimate) in enumerate(self._levels_of(program)):
            cycles, nest = estimate.cycles(self.warps), program.nests[blocks[0]]
            if model and number in self._simulated:
                cycles = model.simulate(nest[-1] if nest else None).cycles
            trip = Prediction(round(estimate.conflicts), estimate.reuse, round(cycles), kernel.registers)
            issue_bound = estimate.instructions >= policy.ISSUE_BOUND_SHARE * cycles
            loops.append(LoopCost(weight * cycles, trip, issue_bound, nest[-1] if nest else None))
        return KernelCost(loops)

    def _levels_of(self, program: Program) -> list[LoopLevel]:
        """A loop that only waits takes as long as something else does, however fast it is."""
        levels = loop_levels(program, self.speed)
        return [
            x if self._waits.isdisjoint(program.nests[x.blocks[0]][-1:]) else x._replace(weight=1)
            for x in levels
        ]

    def _cycles(self, level: LoopLevel) -> float:
        return level.weight * level.estimate.cycles(self.warps)

    def _losses_in(self, level: LoopLevel) -> Losses:
        estimate, share = level.estimate, level.weight / self._total
        exposed = level.weight > 1 and self.warps <= policy.FEW_WARPS
        waiting = exposed_share(self.warps) * estimate.idle if exposed else 0
        return Losses(share * estimate.conflicts * estimate.issue_bound, share * waiting)
