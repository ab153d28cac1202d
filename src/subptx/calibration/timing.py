"""Timing probes on the GPU, by its own clock."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from subptx.calibration.harness import NAME, Probe, kernel_of
from subptx.errors import Error
from subptx.model.occupancy import warps_of
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.bench import Bench, open_bench
from subptx.runtime.builds import Build
from subptx.runtime.launch import Launch
from subptx.runtime.sandbox import Sandbox
from subptx.target import target_for

TRIPS = (10, 50)  # the difference between the two leaves out starting and finishing
_RUNS = 3  # the quickest counts, since another program may share the GPU
_TIMEOUT = 5.0


def describe_device() -> Iterator[tuple[str, str]]:
    """A job for a Sandbox: the GPU's name and architecture."""
    with driver.using(0):
        major, minor = (driver.device_attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        yield driver.device_name(), f"sm_{major}{minor}"


def time_probes(sandbox: Sandbox, probes: Sequence[Probe], arch: str) -> Iterator[tuple[Probe, float | str]]:
    """For each, a sub-core's cycles for a trip of one warp, or why it could not be run."""
    waiting: list[tuple[Probe, list[Build]]] = []
    for probe in sorted(set(probes), key=_launch_key):
        try:
            cubins = [Cubin.from_kernels([kernel_of(probe, arch, trips)], NAME) for trips in TRIPS]
            waiting.append((probe, [Build.of(cubin, NAME) for cubin in cubins]))
        except Error as error:
            yield probe, str(error)
    while waiting:
        try:
            for cycles in sandbox.stream(_time_all, list(waiting)):
                probe = waiting.pop(0)[0]
                yield probe, cycles / -(-warps_of(probe.threads) // target_for(arch).machine.sub_cores)
        except driver.Fault as fault:
            yield waiting.pop(0)[0], str(fault)


def _launch_key(probe: Probe) -> tuple[int, int]:
    return probe.threads, probe.array_bytes


def _time_all(probes: Sequence[tuple[Probe, Sequence[Build]]]) -> Iterator[float]:
    for (threads, size), group in groupby(probes, lambda entry: _launch_key(entry[0])):
        arrays = [np.zeros(size, np.uint8), np.zeros((threads, 2), np.uint32)]
        launch = Launch(NAME, grid=1, block=threads, arguments=arrays)
        with open_bench(launch, _TIMEOUT) as bench:
            for _, builds in group:
                few, many = (_elapsed(bench, build) for build in builds)
                yield (many - few) / (TRIPS[1] - TRIPS[0])


def _elapsed(bench: Bench, build: Build) -> int:
    function, times = bench.load(build), []
    for _ in range(_RUNS):
        bench.run(function)
        clocks = bench.outputs()["arg1"]
        times.append(int(np.ptp((clocks - clocks[0, 0]).astype(np.int32))))
    bench.unload(function)
    return min(times)
