"""Trying builds on a saved launch: their bits against the original's, and their times side by side."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.captures.replay import Code, Subject, Timer, gpu_to_ourselves, replay_of
from subptx.captures.replayer import Replayer
from subptx.errors import Error
from subptx.runtime import driver
from subptx.runtime.comparison import noise, speedup

_HOPELESS = 1.12
"""A build whose first run takes this many times the best so far is not timed further."""
_SLACK_SECONDS = 4e-6  # that a first run may take besides
_MOST_ROUNDS = 200


class Gpu(NamedTuple):
    name: str
    processors: int
    bytes_per_second: float  # of DRAM, at its peak


class Effort(NamedTuple):
    rounds: int  # at least
    seconds: float  # for each build
    best: float = 0  # the speed-up to beat; 0 times every build in full


class Trial(NamedTuple):
    """What became of one build."""

    speedup: float = 0.0  # 0 if it was rejected
    rejected: str = ""


class Baseline(NamedTuple):
    """The original, timed in the same rounds."""

    seconds: float
    noise: float  # from an unchanged control: a speed-up within 1 +- noise means nothing
    repeatable: bool
    gpu: Gpu


def try_builds(
    replayer: Replayer, subject: Subject, codes: Sequence[Code], effort: Effort
) -> tuple[list[Trial], Baseline]:
    """A build that faults or hangs costs a process, and the others are then tried in the next."""
    failed: dict[int, Trial] = {}
    while True:
        rest, running = [index for index in range(len(codes)) if index not in failed], None
        try:
            for reply in replayer.stream(_try, subject, [codes[index] for index in rest], effort):
                running = rest[reply] if isinstance(reply, int) else running
            trials, baseline = reply  # type: ignore[misc]
            found = dict(zip(rest, trials, strict=True)) | failed
            return [found[index] for index in range(len(codes))], baseline
        except driver.Fault as error:
            if running is None:
                raise
            failed[running] = Trial(rejected=str(error))


def _try(
    subject: Subject, codes: Sequence[Code], effort: Effort
) -> Iterator[int | tuple[list[Trial], Baseline]]:
    """Runs in the sandbox. Yields each build's index before it first runs, and then the results."""
    with replay_of(subject) as replay, gpu_to_ourselves():
        cleanup = ExitStack()  # not closed after a fault, when freeing would fail or wait for ever
        timers = {-1: replay.original, -2: replay.load(subject.original, cleanup)}
        replay.run(list(timers.values()))
        limit = (
            replay.original.seconds() / effort.best * _HOPELESS + _SLACK_SECONDS if effort.best else np.inf
        )
        trials = [Trial()] * len(codes)
        for index, code in enumerate(codes):
            yield index
            try:
                timer = replay.load(code, cleanup)
            except Error as error:
                trials[index] = Trial(rejected=f"the driver refused it: {error}")
                continue
            if not replay.matches(timer) and replay.repeatable:
                trials[index] = Trial(rejected="it leaves other bits")
            elif timer.seconds() > limit:
                trials[index] = Trial(replay.original.seconds() / timer.seconds())
            else:
                timers[index] = timer
        times = dict(zip(timers, timed_rounds(replay.run, list(timers.values()), effort), strict=True))
        for index in (each for each in timers if each >= 0):
            trials[index] = Trial(speedup(times[index], times[-1]))
        baseline = Baseline(
            float(np.median(times[-1])), noise(times[-2], times[-1]), replay.repeatable, _gpu()
        )
        cleanup.close()
    yield trials, baseline


def timed_rounds(
    run: Callable[[Sequence[Timer]], None], timers: list[Timer], effort: Effort
) -> NDArray[np.float64]:
    """A row of times for each timer. Each round runs all of them, in a fresh order."""
    shuffler, rounds = np.random.default_rng(0), list[list[float]]()
    deadline = time.monotonic() + effort.seconds * len(timers)
    while len(rounds) < effort.rounds or (time.monotonic() < deadline and len(rounds) < _MOST_ROUNDS):
        run([timers[index] for index in shuffler.permutation(len(timers))])
        rounds.append([timer.seconds() for timer in timers])
    return np.array(rounds).T


def _gpu() -> Gpu:
    clock, width = (
        driver.device_attribute(name) for name in ("MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH")
    )
    return Gpu(
        driver.device_name(), driver.device_attribute("MULTIPROCESSOR_COUNT"), 2 * clock * 1e3 * width / 8
    )
