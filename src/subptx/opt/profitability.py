"""Which build of a kernel the cycle model expects to be faster, and what is worth changing in it."""

from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import feeding_far_loads, regions_of
from subptx.ir import Kernel
from subptx.model.estimate import FEW_WARPS, LoopLevel, estimate_range, exposed_share, loop_levels
from subptx.model.loops import Model, Setting
from subptx.model.occupancy import warps_per_sub_core

_WORTH = 0.003  # a level that loses less than this share of the kernel's time is not searched
_BUSY = 0.92  # a loop that uses this share of its issue slots is bound by them
_COSTLY = 0.1
_SIMULATED = 4  # so many of the costliest inner loops are simulated, and the rest is estimated


class Prediction(NamedTuple):
    """What the model says of one trip through a kernel's main loop. None of it is measured."""

    conflicts: int  # cycles lost to the register banks
    reuse: int  # reads served by the reuse cache
    cycles: int
    registers: int  # declared by the kernel


class Share(NamedTuple):
    """A level of a build."""

    cycles: float  # in the total
    figures: Prediction
    issue_bound: bool


class Verdict(NamedTuple):
    """A build's cycles. Those of two builds can be compared, but trip counts are guesses."""

    total: float
    levels: list[Share]


class Losses(NamedTuple):
    """Shares of a kernel's time."""

    banks: float
    waiting: float


class Judge:
    """Weighs builds that have the blocks and loops of one kernel."""

    def __init__(self, program: Program, block_size: int | None) -> None:
        self._setting = Setting(block_size)
        self.warps = warps_per_sub_core(program.kernel, block_size)
        self.levels = loop_levels(program)
        outer = {nest[:-1] for nest in program.nests if nest}
        inner = [n for n, level in enumerate(self.levels) if program.nests[level.blocks[0]] not in outer]
        self._simulated = sorted(inner, key=lambda n: -self._cycles(self.levels[n]))[:_SIMULATED]
        self._total = sum(map(self._cycles, self.levels))

    def _cycles(self, level: LoopLevel) -> float:
        return level.weight * level.estimate.cycles(self.warps)

    def losses(self, level: LoopLevel) -> Losses:
        """What another schedule might save in a level of this build or of another."""
        estimate, share = level.estimate, level.weight / self._total
        waiting = (
            exposed_share(self.warps) * estimate.idle if level.weight > 1 and self.warps <= FEW_WARPS else 0
        )
        return Losses(share * estimate.conflicts * estimate.issue_bound, share * waiting)

    def room(self, kernel: Kernel | None = None) -> Losses:
        """The same, for a whole build. It is the judge's own unless one is given."""
        levels = loop_levels(Program(kernel)) if kernel else self.levels
        return Losses(*map(sum, zip(*map(self.losses, levels), strict=True)))

    def costly_levels(self) -> list[LoopLevel]:
        """Those that take a fair share of the time."""
        return [level for level in self.levels if self._cycles(level) > _COSTLY * self._total]

    def worth_searching(self, program: Program, rewritten: bool = False) -> frozenset[int]:
        """The starts of the regions that lose time, where that time matters.

        If the program has `rewritten` instructions, that is in all costly levels.
        """
        levels = [level for level in self.levels if sum(self.losses(level)) > _WORTH]
        blocks = {block for level in levels + self.costly_levels() * rewritten for block in level.blocks}
        return frozenset(
            region.start
            for region in regions_of(program)
            if region.block in blocks
            and (
                estimate_range(program, region.start, region.end).conflicts
                or feeding_far_loads(program, range(region.start, region.end))
            )
        )

    def verdict(self, kernel: Kernel, simulate: bool = True) -> Verdict:
        """The cycles of a build. Without `simulate` it is quick, and rough."""
        program, levels = Program(kernel), []
        model = Model(program, self._setting) if simulate else None
        for number, (blocks, weight, estimate) in enumerate(loop_levels(program)):
            cycles, nest = estimate.cycles(self.warps), program.nests[blocks[0]]
            if model and number in self._simulated:
                cycles = model.simulate(nest[-1] if nest else None).cycles
            figures = Prediction(round(estimate.conflicts), estimate.reuse, round(cycles), kernel.registers)
            levels.append(Share(weight * cycles, figures, estimate.instructions >= _BUSY * cycles))
        return Verdict(sum(level.cycles for level in levels), levels)
