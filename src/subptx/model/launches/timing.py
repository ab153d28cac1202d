"""A launch's time: that of its SMs, joined with the floors that the rest of the GPU sets."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.analysis.cfg import Program
from subptx.emulator.grid import Grid
from subptx.emulator.state import EXECUTED, ISSUED
from subptx.ir import Action
from subptx.model import records
from subptx.model.accesses import SECTOR, Pattern, most_bytes
from subptx.model.bottlenecks import waiting_of
from subptx.model.launches.caches import Filling, traffic_of
from subptx.model.launches.condensing import Condenser, without_spins
from subptx.model.launches.gpus import Gpu
from subptx.model.launches.requests import atomic_turns, patterns_of
from subptx.model.launches.sampling import sample
from subptx.model.loops import Model, Setting, Simulation
from subptx.model.occupancy import warps_of
from subptx.model.records import CycleCause, Records
from subptx.model.steps import Steps
from subptx.model.survey import indices_of
from subptx.model.trace import Trace, Visit
from subptx.model.what_if import WhatIf
from subptx.semantics.commands import Space

BUSY = 0.6
"""A resource bounds a launch if it is busy for this share of the time. Otherwise waiting does."""
_SHARPNESS = 4  # how quickly the greatest of several floors takes over; near it, queues already lengthen
_PREFETCHED_SHARPNESS = 10  # likewise, where prefetches do the waiting in those queues
_CONSTANT_CACHE = 2 << 10
_MANY_WAVES = 4
_WHOLE_BLOCK = 1 << 10
_SHARED_SIZES = tuple(size << 10 for size in (0, 8, 16, 32, 64, 100, 132, 164, 196, 228))
"""The parts of an SM's on-chip memory that can be shared memory."""


class Timing(NamedTuple):
    """Seconds."""

    total: float
    core: float  # that the SMs would take if the memory system never queued
    floors: Mapping[str, float]  # for which each resource beyond the SMs is busy


class LaunchModel:
    """A kernel with its launch. Counts and cycles are for one warp of an average block."""

    def __init__(self, program: Program, grid: Grid, setting: Setting, gpu: Gpu) -> None:
        problem, size = grid.problem, len(program.instructions)
        (samples, clusters), self.gpu, self.started = sample(grid), gpu, math.prod(problem.grid)
        self.samples, per_cluster = samples, self.started // grid.clusters
        self.blocks, self.sampled = (
            clusters * per_cluster,
            len(samples) * per_cluster,
        )  # blocks that have work
        self.on_busiest = -(-self.blocks // gpu.processors)
        setting = setting._replace(block=problem.block, dynamic_shared=problem.shared_bytes, blocks=None)
        self.room = Model(program, setting).blocks
        setting = setting._replace(waves=self.on_busiest // self.room)
        self.model = Model(
            program, setting._replace(blocks=self.on_busiest if self.on_busiest <= self.room else None)
        )
        by_block = np.stack([each.counts for each in samples], axis=1).astype(float)
        by_block = by_block.reshape(2, self.sampled, warps_of(problem.threads), -1)
        means = by_block.mean(axis=1)
        self.issued = without_spins(program, means[ISSUED, :, :size])
        self._elsewhere = float(
            means[ISSUED, :, size:].sum(axis=1).mean()
        )  # in functions that were compiled apart
        lengths = [without_spins(program, each[:, :size]).sum(axis=1).max() for each in by_block[ISSUED]]
        self._unevenness = float(max(lengths) / np.mean(lengths))
        self.patterns: dict[int, Pattern] = patterns_of(program.effects, samples)
        self.traffic = traffic_of(
            program.effects, samples, grid.memory.regions, self._filling(grid, per_cluster), gpu
        )
        self._atomics = atomic_turns(program.effects, samples, clusters)
        self._executed = np.minimum(means[EXECUTED, :, :size], self.issued)
        self._requests = dict(enumerate(self._executed.sum(axis=0).tolist()))  # of a whole block
        trace = Condenser(program, self.issued, self._executed, self.patterns).trace()
        self._exit = trace.visits[-1].index
        self.model.adopt(trace, *self._steps(trace))
        runs = self.model.runs(None)
        self._scales = {i: float(self.issued[:, i].mean()) / runs[i] for i in runs} | {self._exit: 1.0}
        self._left_out = (self.issued.sum() / len(self.issued) + self._elsewhere) / sum(
            self.issued[:, index].mean() for index in runs
        )
        self._simulated = self.model.simulate(None)
        self.whole = self.part(None) or self._simulated
        self.timing = self.time(WhatIf())

    def _filling(self, grid: Grid, per_cluster: int) -> Filling:
        machine, resident = self.model.program.target.machine, self.model.blocks
        shared = resident * (
            grid.program.linked.shared_bytes if self.model.uses_shared else machine.shared_overhead
        )
        carved = next((size for size in _SHARED_SIZES if size >= shared), _SHARED_SIZES[-1])
        waves, l1_bytes = (
            self.blocks / self.gpu.processors / self.room,
            (self.gpu.on_chip_bytes - carved) * per_cluster,
        )
        return Filling(
            self.blocks // per_cluster,
            resident,
            max(self.blocks / self.gpu.processors, resident),
            waves,
            l1_bytes,
        )

    def _steps(self, trace: Trace) -> tuple[Records, NDArray[np.int32]]:
        """With each load's misses spread over its turns, and the wait for the next block to start."""
        model, core = self.model, self.model.profile.core
        everyone = Visit(self._exit, np.ones(len(self.issued), np.int64))
        trace.visits += [everyone, everyone]
        steps, passes = Steps(model.program, model.profile, None).of(trace)
        owed = np.full(len(self.traffic.misses), 0.5)
        for row, index in enumerate(visit.index for visit in trace.visits):
            owed[index] += self.traffic.misses[index]
            if owed[index] >= 1 or model.program.effects[index].traits.action is Action.COMMIT:
                owed[index] -= 1
                latency = core.l2_latency + self.traffic.from_dram[index] * (
                    core.global_latency - core.l2_latency
                )
                steps[["latency", "awaited", "loaded"]][row] = (
                    model.setting.global_latency or latency,
                    records.GLOBAL_LATENCY,
                    0,
                )
        steps[-2:] = np.zeros(1, records.STEP)
        steps[["stall", "read", "write", "counter", "slots"]][-2:] = 1, -1, -1, -1, 1
        pipe = model.profile.costs["BAR"].pipe
        steps[["pipe", "spare"]][-2], steps["depth"][-2] = (
            model.profile.pipes.index(pipe),
            model.profile.queues[pipe],
        )
        steps[["party", "latency", "awaited"]][-2] = _WHOLE_BLOCK, self.gpu.turnover, records.BARRIER
        steps["wait"][-1] = 1 << records.MEETINGS
        return steps, passes

    def _cycles(self, simulation: Simulation) -> float:
        """For which the blocks that share an SM hold it."""
        blamed = sum(self._scales.get(i, 1) * sum(row.values()) for i, row in simulation.blame.items())
        return float(blamed * self._left_out * simulation.warps)

    def time(self, change: WhatIf) -> Timing:
        """Of the launch, perhaps with a change to its code."""
        gpu, resident = self.gpu, min(change.blocks or self.model.blocks, self.on_busiest)
        change = change._replace(blocks=change.blocks and resident)
        wave = self._cycles(
            self.model.simulate(None, change=change) if change.is_simulated else self._simulated
        )
        waves, rest = divmod(self.on_busiest, resident)
        if waves >= _MANY_WAVES:
            cycles = wave * self.blocks / gpu.processors / resident
        else:
            last = self._cycles(self.model.simulate(None, change=change._replace(blocks=rest))) if rest else 0
            cycles = wave * waves + last
        cycles += wave * (self._unevenness - 1) / resident**0.5 + gpu.first_fetch * int(
            self.issued.any(axis=0).sum()
        )
        core, traffic = cycles * change.time / gpu.hertz, self.traffic
        kept = self.blocks * most_bytes(self.patterns, self._requests, change.coalesced)
        l2 = traffic.l2_requests / gpu.l2_request_rate + traffic.l2_bytes / gpu.l2_rate
        l2 = max(l2, traffic.crossing_bytes / gpu.crossing_rate)
        floors = {
            "dram": min(traffic.dram_bytes, kept) / gpu.dram_rate,
            "l2": l2 * min(kept / max(traffic.l2_bytes, 1), 1),
            "atomics": self._atomics / gpu.atomic_rate,
            "block-starts": self.started / gpu.block_rate,
        }
        sharpness = _SHARPNESS + (_PREFETCHED_SHARPNESS - _SHARPNESS) * traffic.prefetched
        joined = (core**sharpness + max(floors.values()) ** sharpness) ** (1 / sharpness)
        return Timing(gpu.launch_seconds + joined, core, floors)

    def gain(self, change: WhatIf) -> float:
        return self.timing.total / self.time(change).total

    def filled_time(self) -> float:
        """The share of the SMs' time that would be left, if the same work kept all of them full."""
        wave = self._cycles(self.model.simulate(None, self.room)) / self.gpu.hertz
        return min(wave * self.blocks / self.gpu.processors / self.room / self.timing.core, 1)

    def busy(self) -> dict[str, float]:
        """For each resource, the share of the time for which it is busy, over all SMs, in order."""
        sub_cores = self.model.program.target.machine.sub_cores
        warps = (
            self.blocks * len(self.issued) / self.gpu.processors / sub_cores
        )  # that each sub-core runs in all
        loads = self.model.weighted_loads(self._scales, sub_cores)
        seconds = {name: cycles * warps / self.gpu.hertz for name, cycles in loads.items()}
        ranked = sorted((seconds | dict(self.timing.floors)).items(), key=lambda item: -item[1])
        return {name: min(each / self.timing.total, 1) for name, each in ranked if each}

    def bound(self) -> str:
        """The busiest resource or, if that is often idle, what keeps it so."""
        name, share = next(iter(self.busy().items()))
        if share >= BUSY:
            return name
        if self.gpu.launch_seconds > self.timing.total / 2:
            return "launch"
        if 2 * self.blocks <= self.gpu.processors or (self.on_busiest < self.room and self.whole.warps < 2):
            return "small-grid"
        return name if self.timing.floors.get(name, 0) > self.timing.core else waiting_of(self.whole) or name

    def streams_constants(self) -> bool:
        """Whether its loops walk through more constant memory than the constant cache holds."""
        log = self.samples[0].log
        return (
            len(np.unique(log["addresses"][log["space"] == Space.CONSTANT] // SECTOR)) * SECTOR
            > _CONSTANT_CACHE
        )

    def trips(self, loop: int) -> float:
        """How often a warp goes round a loop in all, among the warps that do."""
        counts = self.issued[:, self.model.program.blocks[list(self.model.program.loops_by_head)[loop]].start]
        return float(counts[counts > 0].mean()) if counts.any() else 0.0

    def own_cycles(self, loop: int | None) -> float:
        """Without those of the loops inside it."""
        program = self.model.program
        blocks = (block for block in program.reachable if (program.nests[block] or (None,))[-1] == loop)
        return sum(sum(self.whole.blame.get(index, {}).values()) for index in indices_of(program, blocks))

    def part(self, loop: int | None) -> Simulation | None:
        """One trip of a loop, or all that a warp runs. None if the loop takes no time to speak of."""
        head, tail, indices, depth = self.model.extent(loop)
        simulated, trips = self._simulated, 1 if loop is None else float(self.issued[:, head].mean())
        scales = {index: self._scales[index] / trips for index in indices if index in self._scales and trips}
        blame = {
            index: {
                cause: cycles * scale
                for cause, cycles in row.items()
                if index != self._exit or cause != CycleCause.BARRIER
            }
            for index, scale in scales.items()
            if (row := simulated.blame.get(index))
        }
        if not (cycles := sum(sum(row.values()) for row in blame.values())):
            return None
        runs = {index: simulated.runs[index] * scale for index, scale in scales.items()}
        placed = replace(simulated, loop=loop, head=head, tail=tail, indices=indices, depth=depth)
        in_use = min(self.model.blocks * len(self.issued), self.model.program.target.machine.sub_cores)
        loads = self.model.weighted_loads(scales, in_use)
        return replace(placed, cycles=cycles, blame=blame, loads=loads, runs=runs)
