"""Following the thread that stores a byte of global memory, an instruction at a time."""

from functools import cache
from typing import NamedTuple

from subptx.emulator.cluster import Cluster
from subptx.emulator.grid import Grid
from subptx.emulator.samples import run_sample
from subptx.emulator.state import NONE
from subptx.semantics.direct import locations
from subptx.semantics.reading import Location
from subptx.semantics.steps import LANES
from subptx.target import target_for

MOST_STEPS = 200_000


class Step(NamedTuple):
    """An instruction that the thread ran, with the values of its registers."""

    pc: int
    reads: dict[Location, int]
    writes: dict[Location, int]


class Trace(NamedTuple):
    thread: str
    steps: list[Step]  # the last is the store


def trace_store(grid: Grid, index: int, address: int) -> Trace | None:
    """Up to the last store to an address by one cluster. None if no plain store goes there, or too late."""

    def watch(cluster: Cluster) -> None:
        cluster.state["watchpoint"] = cluster.state["memory"] + grid.memory.offset(address, 1)

    first = run_sample(grid, index, prepare=watch).cluster
    if not first.state["hits"]:
        return None
    tracer = _Tracer(int(first.state["writer"]))

    def follow(cluster: Cluster) -> None:
        watch(cluster)
        tracer.attach(cluster)

    run_sample(grid, index, prepare=follow)
    steps = tracer.steps[: tracer.stored]
    return Trace(first.thread_name(tracer.thread), steps) if steps and not tracer.gave_up else None


class _Tracer:
    def __init__(self, thread: int) -> None:
        self.thread, self.stored, self.gave_up = thread, 0, False
        self.steps: list[Step] = []
        self._hits, self._is_open = 0, False

    def attach(self, cluster: Cluster) -> None:
        self._cluster, self._warp = cluster, cluster.machine.warps[self.thread // LANES]
        self._rows, self._places = cluster.program.steps.own, cache(self._registers_of)
        self._own = cluster.machine.rows[self._warp["base"] :, self.thread % LANES]
        self._warp["traced"], cluster.on_step = 1, self._step

    def _registers_of(self, pc: int) -> list[list[Location]]:
        linked = self._cluster.program.linked
        effects = target_for(linked.cubin.arch).effects(linked.code[pc].operation)
        return [[x for x in locations(effects, write) if x in self._rows] for write in (False, True)]

    def _values(self, pc: int, write: bool) -> dict[Location, int]:
        return {each: int(self._own[self._rows[each]]) for each in self._places(pc)[write]}

    def _step(self) -> None:
        state, pc = self._cluster.state, int(self._warp["pc"])
        if self._is_open:
            self.steps[-1].writes.update(self._values(self.steps[-1].pc, write=True))
        if state["hits"] != self._hits and state["writer"] == self.thread:
            self.stored = len(self.steps)
        self._hits, instruction = int(state["hits"]), self._cluster.machine.code[pc]
        passes = instruction["guard"] == NONE or self._own[instruction["guard"]] != instruction["negated"]
        self._is_open = bool(passes and self._warp["active"] >> self.thread % LANES & 1)
        if self._is_open:
            self.steps.append(Step(pc, self._values(pc, write=False), {}))
        if len(self.steps) > MOST_STEPS:
            self._warp["traced"], self.gave_up = 0, True
