"""Power, clock and energy under sustained load, from NVML."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from subptx.errors import Error
from subptx.runtime import driver
from subptx.runtime.bench import open_bench
from subptx.runtime.builds import Build
from subptx.runtime.graphs import DriverGraph
from subptx.runtime.launch import Launch

SECONDS = 2.0
SETTLING = 0.3  # the share of the time in which power and clock are still changing
_BURST_SECONDS = 0.02
_MAX_BURST = 2000  # launches in one graph
_POLL_SECONDS = 0.002


class Energy(NamedTuple):
    """The whole board, while it runs one kernel over and over."""

    watts: float
    megahertz: float  # of the SMs
    seconds: float  # for each launch; longer than a single one if the power limit lowers the clock
    joules: float  # for each launch


class Sample(NamedTuple):
    time: float
    joules: float  # a counter, which moves about ten times a second
    megahertz: float


def meter() -> Callable[[], Sample]:
    """Reads the current device's sensors."""
    try:
        import pynvml
    except ImportError as error:
        raise Error("measuring energy needs nvidia-ml-py: install subptx with its `gpu` extra") from error

    def ask(function: Callable[..., Any], *arguments: object) -> Any:  # noqa: ANN401
        try:
            return function(*arguments)
        except pynvml.NVMLError as error:
            raise Error(f"NVML cannot measure this GPU's energy: {error}") from error

    ask(pynvml.nvmlInit)
    bus = driver.call("cuDeviceGetPCIBusId", 32, driver.call("cuCtxGetDevice")).partition(b"\0")[0]
    device = ask(pynvml.nvmlDeviceGetHandleByPciBusId, bus)

    def sample() -> Sample:
        joules = ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, device) / 1e3
        return Sample(
            time.monotonic(), joules, ask(pynvml.nvmlDeviceGetClockInfo, device, pynvml.NVML_CLOCK_SM)
        )

    return sample


def energy_of(samples: Sequence[Sample], seconds_per_launch: float) -> Energy:
    """Power is taken between two moves of the counter, since its value is stale at any other time."""
    settled = samples[int(len(samples) * SETTLING) :]
    moves = [now for before, now in pairwise(settled) if now.joules != before.joules]
    if len(moves) < 2:
        raise Error("NVML's energy counter did not move often enough to measure power")
    watts = (moves[-1].joules - moves[0].joules) / (moves[-1].time - moves[0].time)
    clock = statistics.median(sample.megahertz for sample in settled)
    return Energy(watts, clock, seconds_per_launch, watts * seconds_per_launch)


def sustain(
    enqueue: Callable[[], object], stream: object, timeout: float, seconds: float = SECONDS
) -> Energy:
    """Repeat what `enqueue` puts on the stream for about so long, with no gaps, and watch the sensors."""
    cuda, sample = driver.api(), meter()
    with ExitStack() as cleanup:
        graph = DriverGraph(stream, cleanup)
        start, end = graph.event(), graph.event()

        def queue(launches: int, bursts: int) -> None:
            with graph.capturing():
                for _ in range(launches):
                    enqueue()
            graph.replay()
            driver.call("cuEventRecord", start, stream)
            for _ in range(bursts):
                graph.replay()
            driver.call("cuEventRecord", end, stream)

        try:
            queue(1, 2)
            driver.wait(stream, 3 * timeout)
            once = graph.seconds_between(start, end) / 2
            launches = min(math.ceil(_BURST_SECONDS / once), _MAX_BURST)
            bursts = math.ceil(seconds / (once * launches))
            queue(launches, bursts)
            samples, deadline = [], time.monotonic() + 4 * seconds + timeout
            while cuda.cuStreamQuery(stream)[0] == cuda.CUresult.CUDA_ERROR_NOT_READY:
                if time.monotonic() > deadline:
                    break
                samples.append(sample())
                time.sleep(_POLL_SECONDS)
            driver.wait(stream, 0)
        except driver.Fault:
            cleanup.pop_all()  # freeing would wait for ever after a hang
            raise
        return energy_of(samples, graph.seconds_between(start, end) / (launches * bursts))


def measure_energy(launch: Launch, builds: Sequence[Build], timeout: float) -> Iterator[Energy]:
    """A job for a Sandbox. Each build starts from the initial arrays, which are not restored in between."""
    with open_bench(launch, timeout) as bench:
        for build in builds:
            function = bench.load(build)
            bench.run(function)
            yield sustain(partial(bench.enqueue, function), bench.stream, timeout)
