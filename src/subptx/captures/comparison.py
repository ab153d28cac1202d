"""Builds of a kernel side by side on a saved launch, as `run` compares them on a launch file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from subptx.captures.folder import Capture
from subptx.captures.replay import Code, Subject, gpu_to_ourselves, replay_of
from subptx.captures.replayer import Replayer, code_of
from subptx.captures.trials import Effort, timed_rounds
from subptx.errors import Error
from subptx.module.bundle import Bundle
from subptx.ptx.geometry import Geometry
from subptx.runtime import driver
from subptx.runtime.comparison import KernelRun, Run, noise, speedup

_LEAST_ROUNDS = 5


def compare_on(capture: Capture, pattern: str | None, builds: Sequence[Bundle], seconds: float) -> Run:
    """On the costliest saved launch of the kernel that `pattern` selects, against the first build."""
    kernels = [each for each in capture.select([pattern] if pattern else []) if each.saved]
    if len(kernels) != 1:
        raise Error(f"{capture.path}: {len(kernels)} kernels with a saved launch match; name one with -k")
    name, launch = kernels[0].name, kernels[0].by_cost()[0]
    cubins = [each.one([name]).cubin for each in builds]
    for build, cubin in zip(builds, cubins, strict=True):
        if cubin.resources(name).parameters != capture.cubin(kernels[0]).resources(name).parameters:
            raise Error(f"{build.source}: {name} takes other parameters than the captured kernel")
    codes = [code_of(each, name, launch, Geometry())._replace(is_original=True) for each in cubins]
    with Replayer(capture) as replayer:
        subject, labels = replayer.subject(cubins[0], name, launch), [each.source for each in builds]
        (run,) = replayer.stream(_compare, subject, codes, labels, seconds)
    return run


def _compare(subject: Subject, codes: list[Code], labels: list[str], seconds: float) -> Iterator[Run]:
    with replay_of(subject) as replay, gpu_to_ourselves():
        cleanup = ExitStack()  # the sandbox ends after this job
        timers = [replay.load(each, cleanup) for each in codes]
        differences = [(), *(tuple(replay.differences(each)) for each in timers[1:])]
        effort = Effort(_LEAST_ROUNDS, seconds / (len(timers) + 1))
        *times, control = timed_rounds(replay.run, [*timers, replay.original], effort)
        kernels = (
            KernelRun(label, code.name, float(np.median(own)), speedup(own, times[0]), found, {})
            for label, code, own, found in zip(labels, codes, times, differences, strict=True)
        )
        yield Run(
            driver.device_name(),
            tuple(kernels),
            noise(control, times[0]),
            replay.repeatable,
            replay.written(),
        )
