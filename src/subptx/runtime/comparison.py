"""Builds side by side: their times, a control's noise, and whether their outputs agree."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.runtime import driver
from subptx.runtime.bench import open_bench
from subptx.runtime.builds import CUDA, Build
from subptx.runtime.differences import Difference
from subptx.runtime.energy import Energy
from subptx.runtime.launch import Launch

SECONDS = 0.5
_MEDIAN_ERROR = 1.858  # the standard error of a median, in median absolute deviations over the root of n


@dataclass(frozen=True)
class KernelRun:
    """What one build did on the GPU."""

    source: str
    name: str
    seconds: float  # the median time of a launch
    speedup: float  # over the first build
    differences: tuple[Difference, ...]  # from the first build's arrays
    outputs: Mapping[str, NDArray[Any]] = field(repr=False, compare=False)  # where they were asked for
    api: str = CUDA  # or "opencl"
    launch_seconds: float | None = None  # the host's time to queue a launch, where OpenCL takes part
    energy: Energy | None = None  # where it was asked for
    # The emulator gives these, and NaN for the time and the speed-up.
    instructions: int | None = None  # that warps ran
    printed: str = ""
    inexact: tuple[str, ...] = ()  # why a GPU may give other bits

    @property
    def identical(self) -> bool:
        """Whether it left every array as the first build did, bit for bit."""
        return not self.differences

    @property
    def ulps(self) -> int | None:
        """The largest difference from the first build, unless some difference cannot be counted in ULPs."""
        known = [each.ulps for each in self.differences if each.ulps is not None]
        return max(known, default=0) if len(known) == len(self.differences) else None


class Caveat(NamedTuple):
    """Something that makes a comparison of CUDA with OpenCL unfair."""

    code: str
    message: str


@dataclass(frozen=True)
class Run:
    """Several builds of a kernel, measured together on a GPU."""

    gpu: str
    kernels: tuple[KernelRun, ...]  # in the order given
    noise: float  # a speed-up within 1 +- noise means nothing
    repeatable: bool  # whether the first build gave the same bits twice
    written: tuple[str, ...]  # the arrays that the first build changed
    caveats: tuple[Caveat, ...] = ()
    cpu: bool = False  # whether they ran in the emulator instead

    @property
    def identical(self) -> bool:
        """Whether every build, and the control, left the same bits."""
        return self.repeatable and all(kernel.identical for kernel in self.kernels)


def compare(
    launch: Launch, builds: Sequence[Build], timeout: float, seconds: float, outputs: bool
) -> Iterator[Run]:
    """A job for a Sandbox, which yields one result. The control is the first build, loaded a second time."""
    with open_bench(launch, timeout) as bench:
        functions, control = [bench.load(build) for build in builds], bench.load(builds[0])
        bench.run(control)
        bench.keep_reference()
        written = tuple(array.name for array in bench.written())
        bench.run(functions[0])
        repeatable = bench.matches_reference()
        bench.keep_reference()
        results = [(bench.differences(), bench.outputs() if outputs else {})]
        for function in functions[1:]:
            bench.run(function)
            results.append((bench.differences(), bench.outputs() if outputs else {}))
        *times, control_times = bench.time([*functions, control], seconds).T
        kernels = tuple(
            KernelRun(build.label, build.name, float(np.median(own)), speedup(own, times[0]), *result)
            for build, own, result in zip(builds, times, results, strict=True)
        )
        gpu = driver.device_name()
    yield Run(gpu, kernels, noise(control_times, times[0]), repeatable, written)


def speedup(times: NDArray[np.float64], baseline: NDArray[np.float64]) -> float:
    """The median of each round's own ratio, which slow drift leaves alone."""
    return float(np.median(baseline / times))


def noise(control: NDArray[np.float64], baseline: NDArray[np.float64]) -> float:
    """How far the control's speed-up is from 1, plus two standard errors, since it may be near by luck."""
    centre = speedup(control, baseline)
    spread = float(np.median(np.abs(baseline / control - centre)))
    return abs(centre - 1) + 2 * _MEDIAN_ERROR * spread / math.sqrt(len(control))
