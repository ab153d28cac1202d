"""One build of a kernel, as a comparison looks at it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from subptx.analysis.cfg import Program
from subptx.compare.purposes import Purpose, purposes_of
from subptx.compare.work import ARITHMETIC, STEP, Work, measures_of, step_of
from subptx.errors import Unsupported
from subptx.ir import Kernel, NumberType, Traits
from subptx.model import trace
from subptx.model.accesses import is_global
from subptx.model.dataflow import Dataflow
from subptx.model.loops import TALLEST, Model, Setting, Simulation
from subptx.model.occupancy import warps_of
from subptx.model.records import CycleCause
from subptx.model.roles import Role, roles_of
from subptx.model.survey import Survey
from subptx.module.origins import Origins

LONGEST = 2000  # of a trace: a loop that runs beyond it is taken as one whose trips are not known
_CUT_OFF = 2 * trace.LONGEST  # where the model gives a trace up
_SLIGHT = 0.05


class Side:
    """A kernel with its model. Loops go by their numbers in Program.loops, and None is the whole kernel."""

    def __init__(self, kernel: Kernel, setting: Setting, origins: Origins) -> None:
        self.kernel, self.origins = kernel, origins
        self.program = program = Program(kernel)
        if max(map(len, program.nests), default=0) > TALLEST:
            raise Unsupported(f"the loops of {kernel.name} nest over {TALLEST} deep")
        self.flow = Dataflow(program)
        self.purposes = purposes_of(self.flow)
        self.model = Model(program, setting, LONGEST)
        self.warps = self.model.blocks * warps_of(self.model.threads)
        self.blocks = self.model.blocks  # at which it is compared; the other side may lower it
        self._measures = [
            tuple(measures_of(each.operation, effects))
            for each, effects in zip(program.instructions, program.effects, strict=True)
        ]
        self._simulations: dict[tuple[int | None, int], Simulation] = {}
        self.unknown: set[int] = set()  # the accesses whose addresses come from data
        self.indices = [
            {index for block in loop for index in range(*program.blocks[block])} for loop in program.loops
        ]
        self.children: dict[int | None, list[int]] = defaultdict(list)
        for loop in sorted(range(len(program.loops)), key=lambda loop: min(self.indices[loop])):
            outer = [n for n in range(loop) if program.loops[loop] < program.loops[n]]
            self.children[outer[-1] if outer else None].append(loop)

    @cached_property
    def roles(self) -> list[Role]:
        return roles_of(Survey(self.model))

    def runs(self, loop: int | None) -> dict[int, float]:
        """By instruction, how often a warp issues it in a trip."""
        if len(self.model.traced(loop)[0].visits) >= _CUT_OFF:
            raise Unsupported(f"one pass through {self.kernel.name} runs over {_CUT_OFF:,} instructions")
        return self.model.runs(loop)

    def simulation(self, loop: int | None, blocks: int | None = None) -> Simulation:
        key = loop, blocks or self.blocks
        if key not in self._simulations:
            self._discount_data(loop)
            self._simulations[key] = self.model.simulate(*key)
        return self._simulations[key]

    def _discount_data(self, loop: int | None) -> None:
        """Take addresses that come from data as orderly. Made-up ones would conflict by luck on one side."""
        traced, _, passes = self.model.traced(loop)
        self.unknown |= traced.doubts.get(trace.Doubt.DATA_ADDRESS, set())
        for visit, row in zip(traced.visits, passes, strict=True):
            if visit.addresses is None and is_global(self.program.effects[visit.index]):
                self.unknown.add(visit.index)
            if visit.index in self.unknown:  # a row holds twice the passes
                np.minimum(row, 2 * self.traits(visit.index).words, out=row)

    def extent(self, loop: int | None) -> tuple[int, int]:
        """Its first instruction and its back branch, or those that a pass through the kernel reaches."""
        if loop is None:
            return 0, max(self.runs(None))
        return self.simulation(loop).head, self.simulation(loop).tail

    def opcode(self, index: int) -> str:
        return self.program.effects[index].opcode

    def traits(self, index: int) -> Traits:
        return self.program.effects[index].traits

    def mix(self, indices: Iterable[int]) -> Counter[str]:
        """How many there are of each opcode, with the precisions taken as one."""
        return Counter(self._kind(index) for index in indices)

    def _kind(self, index: int) -> str:
        traits = self.traits(index)
        either = traits.action in ARITHMETIC and traits.type in (NumberType.F32, NumberType.F64)
        return traits.action if either else self.opcode(index)

    def work(self, runs: Mapping[int, float], loop: int | None = None) -> Work:
        """The work of instructions that run so often. With a loop, its counter's step is a measure too."""
        total: Work = defaultdict(float)
        for index, count in runs.items():
            for key, amount in self._measures[index]:
                total[key] += amount * count
        if loop is not None and (step := step_of(self.flow, max(self.indices[loop]), self.indices[loop])):
            total[STEP] = step
        return total


@dataclass
class Tally:
    """How often some instructions run, and the cycles that they are blamed for."""

    side: Side
    runs: dict[int, float] = field(default_factory=dict)
    blame: dict[int, dict[CycleCause, float]] = field(default_factory=dict)
    passes: dict[int, float] = field(default_factory=dict)  # on the data path, for each run
    own_cycles: float = 0.0  # at the side's own occupancy, where `blame` is for the one that both share

    def add(self, loop: int | None, times: float, without: set[int]) -> None:
        """So many trips of a loop. A slight part of a long kernel is not worth simulating it all for."""
        runs = self.side.runs(loop)
        kept, total = {index: runs[index] for index in runs.keys() - without}, sum(runs.values())
        if loop is None and total > LONGEST and sum(kept.values()) < _SLIGHT * total:
            self.runs, self.own_cycles = kept, sum(kept.values())
            self.blame = {index: {CycleCause.ISSUE: count} for index, count in kept.items()}
            return
        common, own = self.side.simulation(loop), self.side.simulation(loop, self.side.model.blocks)
        for index, count in kept.items():
            self.runs[index] = self.runs.get(index, 0.0) + times * count
            row = self.blame.setdefault(index, {})
            for stall, cycles in common.blame.get(index, {}).items():
                row[stall] = row.get(stall, 0.0) + times * cycles
            self.own_cycles += times * sum(own.blame.get(index, {}).values())
        self.passes |= common.passes

    def scaled(self, factor: float) -> "Tally":
        runs = {index: count * factor for index, count in self.runs.items()}
        blame = {index: {stall: c * factor for stall, c in row.items()} for index, row in self.blame.items()}
        return Tally(self.side, runs, blame, self.passes, self.own_cycles * factor)

    def having(self, *purposes: Purpose) -> list[int]:
        return [index for index in sorted(self.runs) if self.side.purposes[index] in purposes]

    def count(self, indices: Iterable[int] | None = None) -> float:
        return sum(self.runs[index] for index in (self.runs if indices is None else indices))

    def cycles(self, indices: Iterable[int] | None = None, stalls: Collection[CycleCause] = ()) -> float:
        """The cycles of all instructions and for all reasons, unless some are named."""
        rows = self.blame.values() if indices is None else [self.blame[index] for index in indices]
        return sum([cycles for row in rows for stall, cycles in row.items() if not stalls or stall in stalls])
