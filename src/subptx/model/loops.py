"""The simulated cycles of each loop of a kernel, and where they go."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.analysis.cfg import Program
from subptx.errors import Unsupported
from subptx.ir import Kernel, Name
from subptx.model import records
from subptx.model.accesses import is_shared
from subptx.model.lanes import Shape
from subptx.model.occupancy import likely_block, register_budget, resident_warps, warps_of, warps_per_sub_core
from subptx.model.profile import MAX_PIPES, Profile, profile_for
from subptx.model.records import CycleCause, Records
from subptx.model.steps import Steps
from subptx.model.trace import LONGEST, Doubt, Trace, Tracer
from subptx.model.what_if import WhatIf
from subptx.target import target_for
from subptx.target.machine import WARP

_UNITS = {records.DATA_PATH: "data-path", records.SIDE_PATH: "side-path"}
ISSUES = 24_000  # on a sub-core: enough for its warps to settle into their rhythm
CYCLES = 60_000  # or so many, if that is sooner
MOST_ISSUES, MOST_CYCLES = 100_000, 250_000  # beyond these, fewer than LAPS are made
WAVES = 2
"""How often the grid fills the GPU. The oldest block goes first, so the last ones run with too few warps."""
_FEW_WAVES = 4  # so many are simulated even of a long trace, if the grid has them
LAPS = 12
TIMELINE = 3000  # cycles
TALLEST = 16
"""The most levels of loops in one that is simulated, itself included. Each level repeats the work."""


class Setting(NamedTuple):
    """How a kernel is launched, and on what. None leaves a thing to be assumed."""

    block: int | Shape | None = None
    dynamic_shared: int | None = None
    blocks: int | None = None  # on one SM, where the grid is too small to fill it
    global_latency: int | None = None
    profile: Profile | None = None
    waves: int = WAVES  # how often the grid fills the GPU, unless `blocks` is given

    @property
    def describes_launch(self) -> bool:
        """Whether it says anything of the block or the grid."""
        return (self.block, self.dynamic_shared, self.blocks) != (None, None, None)

    @property
    def threads(self) -> int | None:
        """The threads in a block, if that is given."""
        return math.prod(self.block) if isinstance(self.block, tuple) else self.block

    def warps(self, kernel: Kernel) -> int:
        """That run on each sub-core."""
        return warps_per_sub_core(kernel, self.threads, self.dynamic_shared or 0, self.blocks)

    def register_budget(self, kernel: Kernel) -> int:
        """The highest count with which as many warps run. Only a known grid is trusted to leave room."""
        shared = self.dynamic_shared or 0 if self.blocks else 0
        return register_budget(kernel, self.threads, shared, self.blocks)


@dataclass(frozen=True)
class Simulation:
    """One loop in its steady state. Cycles are a sub-core's, for one trip of one warp."""

    loop: int | None  # its number in Program.loops; None for the whole kernel
    head: int  # the index of its first instruction
    tail: int  # of its back branch
    indices: list[int]  # of all its instructions
    depth: int  # 1 for an outermost loop
    warps: float  # on each sub-core
    seated: int  # on the sub-core of the timeline
    cycles: float
    blame: dict[int, dict[CycleCause, float]]  # by instruction, those of routines that it calls included
    loads: dict[str, float]  # the cycles for which the issue port, each pipe and the data path are busy
    doubts: dict[Doubt, set[int]]  # as in Trace
    passes: dict[int, float]  # by instruction, its mean cycles on the data path
    runs: dict[int, float]  # by instruction, how often a warp issues it in a trip
    timeline: NDArray[np.int32]  # for each cycle of one sub-core: a warp or -1, an instruction, a cause

    @property
    def floor(self) -> float:
        """The cycles for which the busiest resource is busy."""
        return max(self.loads.values())

    @property
    def causes(self) -> dict[CycleCause, float]:
        """The cycles by cause, weightiest first. They add up to `cycles`."""
        totals = {cause: sum(row.get(cause, 0.0) for row in self.blame.values()) for cause in CycleCause}
        return {cause: totals[cause] for cause in sorted(totals, key=lambda c: -totals[c]) if totals[cause]}


def shape_of(kernel: Kernel, block: int | Shape | None) -> Shape:
    """A block's extents. If only its size is known and the kernel asks for rows, they are 16 or 32 long."""
    if isinstance(block, tuple):
        return block
    threads = block or likely_block(kernel)
    row = WARP if threads > WARP * WARP // 4 else WARP // 2
    if threads % row == 0 and any(
        Name("SR_TID.Y") in each.operation.operands for each in kernel.instructions
    ):
        return row, threads // row, 1
    return threads, 1, 1


class Model:
    """A kernel under one setting."""

    def __init__(self, program: Program, setting: Setting = Setting(), longest: int = LONGEST) -> None:  # noqa: B008
        """Inner loops are left once a trace has `longest` instructions."""
        kernel = program.kernel
        self.program, self.setting = program, setting
        self.profile = setting.profile or profile_for(kernel.arch)
        self.profile.require(kernel.arch)
        self.global_latency = setting.global_latency or self.profile.core.global_latency
        self.uses_shared = any(map(is_shared, program.effects))
        self.shape = shape_of(kernel, setting.block)
        self.threads = self.shape[0] * self.shape[1] * self.shape[2]
        fit = resident_warps(kernel, kernel.registers, self.threads, setting.dynamic_shared or 0)
        self.blocks = max(min(fit // warps_of(self.threads), setting.blocks or fit), 1)
        self.too_tall = {loop for nest in program.nests for loop in nest[:-TALLEST]}
        self._sub_cores = target_for(kernel.arch).machine.sub_cores
        self._tracer = Tracer(program, self.shape, longest)
        self._steps = Steps(program, self.profile, setting.global_latency)
        self._traces: dict[int | None, tuple[Trace, Records, NDArray[np.int32]]] = {}
        self._runs: dict[int | None, dict[int, float]] = {}

    def loops(self) -> list[Simulation]:
        """Every loop that is not too tall, in the order of the code."""
        chosen = (loop for loop in range(len(self.program.loops)) if loop not in self.too_tall)
        return sorted(map(self.simulate, chosen), key=lambda s: (s.head, -s.tail))

    def whole(self) -> Simulation:
        """One pass through the kernel, in which a loop whose count the code does not tell makes one trip."""
        return self.simulate(None)

    def simulate(
        self,
        loop: int | None,
        blocks: int | None = None,
        warps: int | None = None,
        change: WhatIf | None = None,
    ) -> Simulation:
        """One loop, by its number in Program.loops, perhaps with another number of blocks or warps."""
        trace, steps, passes = self.traced(loop)
        indices = np.array([visit.index for visit in trace.visits])
        if change:
            steps, passes = change.applied(indices, steps, passes)
            blocks = change.blocks or blocks
        seated, sub_cores = self._seat(steps, passes, warps or (blocks or self.blocks) * passes.shape[1])
        lengths = (passes >= 0).sum(axis=0)
        loads = self._loads(
            steps, passes[:, lengths > 0] >> 1, np.full(len(steps), 1 / trace.trips), len(sub_cores)
        )
        laps = _laps(steps, len(seated) / len(sub_cores), max(loads.values()) * trace.trips)
        elapsed, blame, log = self._run(trace, steps, passes, seated, sub_cores, laps)
        trips = (seated["issued"] / lengths[seated["place"]]).sum() * trace.trips
        cycles = float(elapsed * len(sub_cores) / trips)
        log[:, 1] = indices[log[:, 1]]
        return Simulation(
            loop,
            *self.extent(loop),
            len(seated) / len(sub_cores),
            int(sub_cores["count"][0]),
            cycles,
            _by_instruction(indices, blame * cycles / blame.sum()),
            loads,
            trace.doubts,
            _mean_passes(indices, steps, passes >> 1),
            self.runs(loop),
            log,
        )

    def runs(self, loop: int | None) -> dict[int, float]:
        """By instruction, how often a warp issues it in a trip. This needs no simulation."""
        if loop not in self._runs:
            trace, _, passes = self.traced(loop)
            shares = (passes[:, passes.max(axis=0) >= 0] >= 0).mean(axis=1) / trace.trips
            totals = np.bincount([visit.index for visit in trace.visits], shares)
            self._runs[loop] = {index: runs for index, runs in enumerate(totals.tolist()) if runs}
        return self._runs[loop]

    def traced(self, loop: int | None) -> tuple[Trace, Records, NDArray[np.int32]]:
        """What a block's warps do in a loop, and that as the simulator takes it."""
        if loop not in self._traces:
            trace = self._tracer.trace(loop)
            self._traces[loop] = trace, *self._steps.of(trace)
        return self._traces[loop]

    def adopt(self, trace: Trace, steps: Records, passes: NDArray[np.int32]) -> None:
        """Take a real launch's trace as the pass through the kernel."""
        self._traces[None] = trace, steps, passes
        self._runs.pop(None, None)

    def weighted_loads(self, weights: Mapping[int, float], sub_cores: int) -> dict[str, float]:
        """`Simulation.loads` of a pass through the kernel, in which each instruction counts so many times."""
        trace, steps, passes = self.traced(None)
        rows = np.array([weights.get(visit.index, 0.0) for visit in trace.visits])
        return self._loads(steps, passes[:, passes.max(axis=0) >= 0] >> 1, rows, sub_cores)

    def extent(self, loop: int | None) -> tuple[int, int, list[int], int]:
        """A loop's head, back branch, instructions and depth."""
        program = self.program
        blocks = program.reachable if loop is None else sorted(program.loops[loop])
        indices = [index for block in blocks for index in range(*program.blocks[block])]
        if loop is None:
            return 0, indices[-1], indices, 0
        head = self._tracer.heads[loop]
        closing = [program.blocks[block].end - 1 for block in program.predecessors[head] if block in blocks]
        return (
            program.blocks[head].start,
            max(closing, default=indices[-1]),
            indices,
            len(program.nests[head]),
        )

    def _seat(self, steps: Records, passes: NDArray[np.int32], count: int) -> tuple[Records, Records]:
        """Deal out the warps that run the loop. Those of one sub-core lie together, by priority."""
        per_block, runs = passes.shape[1], passes.max(axis=0) >= 0
        running = [n for n in range(count) if runs[n % per_block]] or [int(runs.argmax())]
        if count % self._sub_cores == 0 and not steps["unit"].any() and (passes == passes[:, :1]).all():
            running = running[:: self._sub_cores]  # the others do the same, and share nothing with it
        numbers = np.array(sorted(running, key=lambda n: (n % self._sub_cores, n // per_block, -n)))
        warps = np.zeros(len(numbers), records.WARP_STATE)
        warps["block"], warps["place"] = np.divmod(numbers, per_block)
        warps["step"], warps["parked"] = (passes >= 0).argmax(axis=0)[warps["place"]], -1
        _, first, counts = np.unique(numbers % self._sub_cores, return_index=True, return_counts=True)
        sub_cores = np.zeros(len(first), records.SUB_CORE)
        sub_cores["first"], sub_cores["count"], sub_cores["current"] = first, counts, -1
        sub_cores["order"] = first[:, None] + np.arange(records.MOST_WARPS)
        return warps, sub_cores

    def _run(
        self,
        trace: Trace,
        steps: Records,
        passes: NDArray[np.int32],
        warps: Records,
        sub_cores: Records,
        laps: int,
    ) -> tuple[int, NDArray[np.int64], NDArray[np.int32]]:
        from subptx.model.simulator import run

        core = self.profile.core
        blocks, sizes = np.unique(warps["block"], return_counts=True)
        waves = (
            min(self.setting.waves, max(laps, _FEW_WAVES))
            if len(blocks) > 1 and not self.setting.blocks
            else 1
        )
        laps = max(laps, waves)
        warps["quota"] = sizes[np.searchsorted(blocks, warps["block"])] * (laps // waves)
        sm = np.zeros(1, records.SM)
        sm["began"], sm["warm_up"] = -1, laps * len(warps) // 4 + 1
        sm["running"], sm["spare"] = len(blocks), (waves - 1) * len(blocks)
        footprint = len({visit.index for visit in trace.visits})
        sm["refill"] = core.near_refill if footprint > core.near_instructions else 0
        sm["fetch"] = core.far_fetch if footprint > core.far_instructions else 0
        blame, log = np.zeros((len(steps), len(CycleCause)), np.int64), np.zeros((TIMELINE, 3), np.int32)
        run(core, steps, passes, warps, sub_cores, sm[0], blame, log)
        if sm["running"][0]:
            raise Unsupported("its warps wait for each other for ever in the model")
        elapsed = int(sm["now"][0] - sm["began"][0])
        return elapsed, blame, log[:elapsed]

    def _loads(
        self, steps: Records, passes: NDArray[np.int32], weights: NDArray[np.float64], sub_cores: int
    ) -> dict[str, float]:
        runs, counts = (
            (passes >= 0) * weights[:, None],
            np.where(passes >= 0, passes.clip(1), 0) * weights[:, None],
        )
        cycles = np.maximum(runs * steps["interval"][:, None], counts * steps["per_pass"][:, None]).mean(
            axis=1
        )
        busy = np.bincount(steps["pipe"], cycles + runs.mean(axis=1) * (steps["slots"] - 1), MAX_PIPES)
        busy += np.bincount(steps["also"], cycles, MAX_PIPES) * (busy > 0)
        for pipe, spare in set(steps[["pipe", "spare"]].tolist()):
            busy[pipe] = (busy[pipe] + busy[spare]) / 2
        loads = {"issue": float(runs.mean(axis=1) @ steps["slots"])}
        loads |= dict(zip(self.profile.pipes[1:], busy[1:].tolist(), strict=False))
        shared = np.bincount(steps["unit"], counts.mean(axis=1) * steps["path"], len(_UNITS) + 1) * sub_cores
        loads |= {name: float(shared[unit]) for unit, name in _UNITS.items()}
        return {name: loads[name] for name in sorted(loads, key=lambda name: -loads[name]) if loads[name]}


def _laps(steps: Records, warps: float, floor: float) -> int:
    """How often each warp goes round the trace."""
    issues, alone = warps * len(steps), (steps["stall"] + steps["latency"] * (steps["write"] >= 0)).sum()
    cycles = max(alone, warps * floor)
    enough, most = min(ISSUES / issues, CYCLES / cycles), min(MOST_ISSUES / issues, MOST_CYCLES / cycles)
    return int(max(enough, min(LAPS, most), WAVES))


def _by_instruction(
    indices: NDArray[np.int64], blame: NDArray[np.float64]
) -> dict[int, dict[CycleCause, float]]:
    causes = list(CycleCause)
    table: dict[int, dict[CycleCause, float]] = {}
    for step, cause in zip(*blame.nonzero(), strict=True):
        row = table.setdefault(int(indices[step]), {})
        row[causes[cause]] = row.get(causes[cause], 0.0) + float(blame[step, cause])
    return table


def _mean_passes(indices: NDArray[np.int64], steps: Records, passes: NDArray[np.int32]) -> dict[int, float]:
    totals, runs = (
        np.bincount(indices, passes.clip(0).sum(axis=1)),
        np.bincount(indices, (passes > 0).sum(axis=1)),
    )
    return {
        int(i): float(totals[i] / runs[i])
        for i in np.unique(indices[steps["unit"] == records.DATA_PATH])
        if runs[i]
    }
