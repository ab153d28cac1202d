"""The GPU's part: candidates against the original, in batches."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from subptx.runtime import driver
from subptx.runtime.bench import open_bench
from subptx.runtime.builds import Build
from subptx.runtime.comparison import noise, speedup
from subptx.runtime.launch import Launch
from subptx.runtime.timer import MIN_ROUNDS
from subptx.tuner.results import Rejection

REPEATS = 3
"""How often a build is run and compared, since a race need not show each time."""
FEWEST_LAUNCHES = REPEATS + MIN_ROUNDS + 2
"""How often each build in a batch is launched, at the least."""
DIFFERENT = "gives other bits than the original"


class Bench(Protocol):
    """What a batch needs of `runtime.bench.Bench`."""

    def load(self, build: Build) -> Any: ...  # noqa: ANN401
    def unload(self, function: Any) -> None: ...  # noqa: ANN401
    def run(self, function: Any) -> None: ...  # noqa: ANN401
    def written(self) -> Sequence[object]: ...
    def keep_reference(self) -> None: ...
    def matches_reference(self) -> bool: ...
    def time(self, functions: Sequence[Any], seconds: float) -> NDArray[np.float64]: ...


class Trial(NamedTuple):
    """What one candidate did."""

    label: str
    speedup: float | None = None
    rejected: str = ""  # why, in words
    outcome: str = ""  # and as a Rejection


class Batch(NamedTuple):
    """The result of running a few candidates in turn with the original."""

    gpu: str
    repeatable: bool  # whether the original gave the same bits each time
    writes: bool  # whether it changed any argument
    seconds: float  # the original's
    noise: float
    trials: tuple[Trial, ...]


class TrialPlan(NamedTuple):
    """Batches to run, one after another. None is started after the monotonic deadline."""

    original: Build
    batches: Sequence[Sequence[Build]]
    seconds: float  # for timing each build
    deadline: float = float("inf")


Rig = Callable[[TrialPlan], Iterator[Batch]]
"""Runs a plan on a fresh bench. It raises Error if a build is refused, faults or hangs."""


def run_plan(bench: Bench, gpu: str, plan: TrialPlan) -> Iterator[Batch]:
    for builds in plan.batches:
        if time.monotonic() < plan.deadline:
            yield _batch(bench, gpu, plan, builds)


def run_launched(launch: Launch, timeout: float, plan: TrialPlan) -> Iterator[Batch]:
    """A job for a Sandbox."""
    with open_bench(launch, timeout) as bench:
        yield from run_plan(bench, driver.device_name(), plan)


def _batch(bench: Bench, gpu: str, plan: TrialPlan, builds: Sequence[Build]) -> Batch:
    def matches(function: object) -> bool:
        for _ in range(REPEATS):
            bench.run(function)
            if not bench.matches_reference():
                return False
        return True

    baseline, control = bench.load(plan.original), bench.load(plan.original)
    bench.run(baseline)
    bench.keep_reference()
    writes = bool(bench.written())
    functions = {build.label: bench.load(build) for build in builds}
    differing = [label for label, function in functions.items() if not matches(function)]
    repeatable = matches(control) and matches(baseline)
    timed = {label: each for label, each in functions.items() if not (repeatable and label in differing)}
    everything = [baseline, control, *timed.values()]
    own, again, *others = bench.time(everything, plan.seconds * len(everything)).T
    speedups = {label: speedup(times, own) for label, times in zip(timed, others, strict=True)}
    for function in (baseline, control, *functions.values()):
        bench.unload(function)
    trials = tuple(
        Trial(label, speedups[label])
        if label in timed
        else Trial(label, None, DIFFERENT, Rejection.DIFFERENT_BITS)
        for label in functions
    )
    return Batch(gpu, repeatable, writes, float(np.median(own)), noise(again, own), trials)
