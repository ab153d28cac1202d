"""Builds of one kernel, run and timed on shared arrays in this process."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subptx.errors import within
from subptx.runtime import driver
from subptx.runtime.arguments import Array
from subptx.runtime.builds import Build
from subptx.runtime.differences import Difference, difference
from subptx.runtime.functions import Function
from subptx.runtime.graphs import DriverGraph
from subptx.runtime.launch import Launch, arrays_of
from subptx.runtime.memory import Memory
from subptx.runtime.timer import Timer, graph_timer, interleaved

TIMEOUT = 10.0
BURST = 4


@contextmanager
def _cleanup() -> Iterator[ExitStack]:
    with ExitStack() as cleanup:
        try:
            yield cleanup
        except driver.Fault:
            cleanup.pop_all()  # freeing would fail after a fault, and wait for ever after a hang
            raise


@contextmanager
def open_bench(launch: Launch, timeout: float = TIMEOUT) -> Iterator["Bench"]:
    """A Bench on the first visible GPU. `timeout` is how long one launch may take."""
    with driver.using(0), _cleanup() as cleanup:
        yield Bench(launch, timeout, cleanup)


class Bench:
    """Every launch starts from the same initial arrays, so kernels may work in place."""

    def __init__(self, launch: Launch, timeout: float, cleanup: ExitStack) -> None:
        self._launch = launch
        self._timeout = timeout
        self._cleanup = cleanup
        self._arrays = arrays_of(launch)
        self.stream = driver.call("cuStreamCreate", driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        cleanup.callback(driver.call, "cuStreamDestroy", self.stream)
        self._initial, self._working, self._reference = (
            Memory(self._arrays, self.stream, cleanup) for _ in range(3)
        )
        self._initial.upload()
        self._loaded: set[Function] = set()
        cleanup.callback(self._unload_all)

    def load(self, build: Build) -> Function:
        build.check(self._launch)
        function = Function(build)
        self._loaded.add(function)
        function.prepare(self._launch, self._working.addresses, self.stream)
        return function

    def unload(self, function: Function) -> None:
        self._loaded.remove(function)
        function.unload()

    def _unload_all(self) -> None:
        while self._loaded:
            self._loaded.pop().unload()

    def run(self, function: Function) -> None:
        """Launch once and wait. Raises Fault or Hang, after which this process cannot use the GPU."""
        self._working.copy_from(self._initial, self._arrays)
        self.enqueue(function)
        self._wait(function)

    def enqueue(self, function: Function) -> None:
        """Queue a launch on the arrays as they are."""
        function.enqueue(self._launch, self._working.addresses, self.stream)

    def _wait(self, function: Function) -> None:
        with within(function.build.place):
            driver.wait(self.stream, self._timeout)

    def written(self) -> list[Array]:
        """The arrays that the last run changed."""
        return self._working.differing(self._initial)

    def outputs(self) -> dict[str, NDArray[Any]]:
        """Every array as the last run left it, by name."""
        return {array.name: self._working.download(array) for array in self._arrays}

    def keep_reference(self) -> None:
        """Compare later runs with the last one."""
        self._reference.copy_from(self._working, self._arrays)

    def matches_reference(self) -> bool:
        return not self._working.differing(self._reference)

    def differences(self) -> tuple[Difference, ...]:
        """How the last run's arrays differ from the reference, bit for bit."""
        found = (
            difference(array, self._working.download(array), self._reference.download(array))
            for array in self._working.differing(self._reference)
        )
        return tuple(entry for entry in found if entry)

    def time(self, functions: Sequence[Function], seconds: float) -> NDArray[np.float64]:
        """Launch times, as `interleaved` gives them."""
        written: set[Array] = set()
        for function in functions:
            self.run(function)
            written.update(self.written())
        restored = [array for array in self._arrays if array in written]
        with _cleanup() as cleanup:
            return interleaved([self.timer(function, restored, cleanup) for function in functions], seconds)

    def timer(self, function: Function, restored: list[Array], cleanup: ExitStack | None = None) -> Timer:
        """Gives the device's time for one launch. It lasts as long as `cleanup`, or else as the bench."""
        return graph_timer(
            DriverGraph(self.stream, cleanup or self._cleanup),
            prepare=partial(self._working.copy_from, self._initial, restored),
            work=partial(self.enqueue, function),
            wait=partial(self._wait, function),
        )

    def queuing_time(self, function: Function, restored: list[Array]) -> float:
        """The host's time to hand over a launch: the least in a burst, since the first finds it cold."""
        times = []
        for _ in range(BURST):
            self._working.copy_from(self._initial, restored)
            times.append(function.enqueue(self._launch, self._working.addresses, self.stream))
        with within(function.build.place):
            driver.wait(self.stream, BURST * self._timeout)
        return min(times)
