"""OpenCL builds of one kernel, run and timed on shared arrays in this process. It mirrors Bench."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx import opencl
from subptx.errors import Error, within
from subptx.runtime.arguments import Array
from subptx.runtime.bench import BURST
from subptx.runtime.builds import Build
from subptx.runtime.driver import POLL_SECONDS, Fault, Hang
from subptx.runtime.launch import Launch, arrays_of
from subptx.runtime.packing import pack
from subptx.runtime.timer import Timer


class OpenClFunction(NamedTuple):
    """A kernel that has its arguments."""

    build: Build
    kernel: Any
    block: tuple[int, ...]
    max_threads: int  # as the driver reports it for this kernel


@contextmanager
def _calling(place: str, kind: type[Error] = Error) -> Iterator[None]:
    with within(place):
        try:
            yield
        except opencl.api().Error as error:
            raise kind(f"OpenCL says {error}") from error


class OpenClBench:
    """Every launch starts from the same initial arrays, so kernels may work in place."""

    def __init__(self, launch: Launch, timeout: float) -> None:
        cl, context = opencl.api(), opencl.context()
        self.device = context.devices[0]
        self._launch = launch
        self._timeout = timeout
        self._threads = tuple(blocks * size for blocks, size in zip(launch.grid, launch.block, strict=True))
        self._queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._arrays = arrays_of(launch)
        self._initial: dict[Array, Any] = {}
        self._working: dict[Array, Any] = {}
        for array in self._arrays:
            with _calling(f"array {array.name} of {array.nbytes:,} bytes"):
                for buffers in self._initial, self._working:
                    buffers[array] = cl.Buffer(context, cl.mem_flags.READ_WRITE, max(array.nbytes, 1))
                if array.nbytes:
                    cl.enqueue_copy(self._queue, self._initial[array], array.to_numpy())

    def load(self, build: Build) -> OpenClFunction:
        cl = opencl.api()
        with _calling(build.place):
            program = cl.Program(self._queue.context, [self.device], [build.image]).build()
            kernel = cl.Kernel(program, build.name)
            values = [
                self._working[argument] if isinstance(argument, Array) else pack(argument, size, None)
                for argument, (_, size) in zip(self._launch.arguments, build.parameters, strict=True)
            ]
            if build.local_parameter is not None:
                values.insert(build.local_parameter, cl.LocalMemory(self._launch.shared_bytes))
            for index, value in enumerate(values):
                kernel.set_arg(index, value)
            ask, about = kernel.get_work_group_info, cl.kernel_work_group_info
            required = tuple(ask(about.COMPILE_WORK_GROUP_SIZE, self.device))
            block = required if all(required) else self._launch.block
            if any(threads % size for threads, size in zip(self._threads, block, strict=True)):
                raise Error(f"needs work-groups of {block}, which do not divide {self._threads} work-items")
            return OpenClFunction(build, kernel, block, ask(about.WORK_GROUP_SIZE, self.device))

    def run(self, function: OpenClFunction) -> None:
        """Launch once and wait. Raises Fault or Hang, after which this process cannot use the GPU."""
        self._timed(function, self._arrays)

    def outputs(self) -> dict[str, NDArray[Any]]:
        """Every array as the last run left it, by name."""
        copies = {array.name: np.empty(array.shape, array.dtype) for array in self._arrays}
        for array in self._arrays:
            if array.nbytes:
                opencl.api().enqueue_copy(self._queue, copies[array.name], self._working[array])
        return copies

    def timer(self, function: OpenClFunction, restored: Sequence[Array]) -> Timer:
        """Gives the device's time for one launch, from the driver's own time stamps."""
        return partial(self._timed, function, restored)

    def queuing_time(self, function: OpenClFunction, restored: Sequence[Array]) -> float:
        """The host's time to hand over a launch: the least in a burst, since the first finds it cold."""
        launches = [self._queued(function, restored) for _ in range(BURST)]
        for event, _ in launches:
            self._wait(function, event)
        return min(seconds for _, seconds in launches)

    def _timed(self, function: OpenClFunction, restored: Sequence[Array]) -> float:
        event, _ = self._queued(function, restored)
        self._wait(function, event)
        return float(event.profile.end - event.profile.start) / 1e9

    def _queued(self, function: OpenClFunction, restored: Sequence[Array]) -> tuple[Any, float]:
        """A launch's event, and the time that the host took to queue it."""
        cl, queue = opencl.api(), self._queue
        with _calling(f"{function.build.place}: work-groups of {math.prod(function.block)}"):
            for array in restored:
                cl.enqueue_copy(queue, self._working[array], self._initial[array])
            queue.flush()
            began = time.perf_counter()
            event = cl.enqueue_nd_range_kernel(queue, function.kernel, self._threads, function.block)
            queue.flush()
            return event, time.perf_counter() - began

    def _wait(self, function: OpenClFunction, event: Any) -> None:  # noqa: ANN401
        deadline = time.monotonic() + self._timeout
        with _calling(f"{function.build.place}: the kernel faulted", Fault):
            while (status := event.command_execution_status) > 0 and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        with within(function.build.place):
            if status > 0:
                raise Hang(f"the kernel hung: it was still running after {self._timeout:g} s")
            if status < 0:
                raise Fault(f"the kernel faulted: OpenCL's status is {status}")
