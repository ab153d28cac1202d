"""Which build of a kernel the cycle model expects to be faster, and what is worth changing in it."""

from typing import NamedTuple

from subptx.analysis.dependences import feeding_far_loads, regions_of
from subptx.analysis.flow import Program
from subptx.ir import Kernel
from subptx.model.estimate import FEW_WARPS, Part, estimate_range, parts_of, patience
from subptx.model.loops import Model, Setting
from subptx.model.occupancy import warps_per_sub_core

_WORTH = 0.003  # a part that loses less than this share of the kernel's time is not searched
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
    """A part of a build."""

    cycles: float  # in the total
    figures: Prediction
    issue_bound: bool


class Verdict(NamedTuple):
    """A build's cycles. Those of two builds can be compared, but trip counts are guesses."""

    total: float
    parts: list[Share]


class Losses(NamedTuple):
    """Shares of a kernel's time."""

    banks: float
    waiting: float


class Judge:
    """Weighs builds that have the blocks and loops of one kernel."""

    def __init__(self, program: Program, block_size: int | None) -> None:
        self._setting = Setting(block_size)
        self.warps = warps_per_sub_core(program.kernel, block_size)
        self.parts = parts_of(program)
        outer = {nest[:-1] for nest in program.nests if nest}
        inner = [n for n, part in enumerate(self.parts) if program.nests[part.blocks[0]] not in outer]
        self._simulated = sorted(inner, key=lambda n: -self._cycles(self.parts[n]))[:_SIMULATED]
        self._total = sum(map(self._cycles, self.parts))

    def _cycles(self, part: Part) -> float:
        return part.weight * part.estimate.cycles(self.warps)

    def losses(self, part: Part) -> Losses:
        """What another schedule might save in a part of this build or of another."""
        estimate, share = part.estimate, part.weight / self._total
        waiting = patience(self.warps) * estimate.idle if part.weight > 1 and self.warps <= FEW_WARPS else 0
        return Losses(share * estimate.conflicts * estimate.issue_bound, share * waiting)

    def room(self, kernel: Kernel | None = None) -> Losses:
        """The same, for a whole build. It is the judge's own unless one is given."""
        parts = parts_of(Program(kernel)) if kernel else self.parts
        return Losses(*map(sum, zip(*map(self.losses, parts), strict=True)))

    def costly_parts(self) -> list[Part]:
        """Those that take a fair share of the time."""
        return [part for part in self.parts if self._cycles(part) > _COSTLY * self._total]

    def worth_searching(self, program: Program, rewritten: bool = False) -> frozenset[int]:
        """The starts of the regions that lose time, where that time matters.

        If the program has `rewritten` instructions, that is in all costly parts.
        """
        parts = [part for part in self.parts if sum(self.losses(part)) > _WORTH]
        blocks = {block for part in parts + self.costly_parts() * rewritten for block in part.blocks}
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
        program, parts = Program(kernel), []
        model = Model(program, self._setting) if simulate else None
        for number, (blocks, weight, estimate) in enumerate(parts_of(program)):
            cycles, nest = estimate.cycles(self.warps), program.nests[blocks[0]]
            if model and number in self._simulated:
                cycles = model.simulate(nest[-1] if nest else None).cycles
            figures = Prediction(round(estimate.conflicts), estimate.reuse, round(cycles), kernel.registers)
            parts.append(Share(weight * cycles, figures, estimate.instructions >= _BUSY * cycles))
        return Verdict(sum(part.cycles for part in parts), parts)
