"""Launching the kernels in the caller's process."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache

from subptx.blas.kernels import cubin_of, name_of
from subptx.blas.planning import Plan
from subptx.blas.problems import Call
from subptx.blas.tiles import SUM_COLUMNS, SUM_ROWS, Variant
from subptx.errors import Unsupported
from subptx.runtime import driver

_HOPPER = 9, 0
_END, _BUFFER, _BUFFER_SIZE = range(3)  # the keys of cuLaunchKernel's `extra`


@contextmanager
def _despite_capture() -> Iterator[None]:
    """Allow calls that a graph capture would forbid, so that the first product can be a captured one."""
    mode = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = driver.call("cuThreadExchangeStreamCaptureMode", mode)
    try:
        yield
    finally:
        driver.call("cuThreadExchangeStreamCaptureMode", before)


class _Packed:
    """A kernel's arguments as cuLaunchKernel's `extra`, which is valid while this object lives."""

    def __init__(self, arguments: bytes) -> None:
        self._parts = ctypes.create_string_buffer(arguments), ctypes.c_size_t(len(arguments))
        start, size = map(ctypes.addressof, self._parts)
        self._extra = (ctypes.c_void_p * 5)(_BUFFER, start, _BUFFER_SIZE, size, _END)
        self.address = ctypes.addressof(self._extra)


_packed = lru_cache(maxsize=1 << 10)(_Packed)


class Device:
    """A GPU, whose context must be current. What it loads stays, since a graph may refer to it."""

    def __init__(self, number: int, cubins: Callable[[Variant | None], bytes] = cubin_of) -> None:
        capability = tuple(driver.device_attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        if capability != _HOPPER:
            raise Unsupported(f"sgemm needs a Hopper GPU, such as an H100; this is a {driver.device_name()}")
        self.number, self._cubins = number, cubins
        self.multiprocessors = driver.device_attribute("MULTIPROCESSOR_COUNT")
        self._functions: dict[Variant | None, object] = {}

    def _function(self, variant: Variant | None) -> object:
        if variant not in self._functions:
            cubin = self._cubins(variant)
            with _despite_capture():
                module = driver.call("cuModuleLoadData", cubin)
                self._functions[variant] = driver.call(
                    "cuModuleGetFunction", module, name_of(variant).encode()
                )
        return self._functions[variant]

    def run(self, plan: Plan, stream: int) -> None:
        """Queue a plan's launches. Their workspace belongs to the stream, so streams do not share one."""
        if not plan.workspace:
            self._launch(plan.calls(0), stream)
            return
        workspace = driver.call("cuMemAllocFromPoolAsync", plan.workspace, self._pool, stream)
        try:
            self._launch(plan.calls(int(workspace)), stream)
        finally:
            driver.call("cuMemFreeAsync", workspace, stream)

    def _launch(self, calls: Sequence[Call], stream: int) -> None:
        for variant, grid, arguments in calls:
            threads = variant.tile.threads if variant else SUM_ROWS * SUM_COLUMNS
            function, packed = self._function(variant), _packed(arguments)
            driver.call("cuLaunchKernel", function, *grid, 1, threads, 1, 1, 0, stream, 0, packed.address)

    @cached_property
    def _pool(self) -> object:
        """Unlike the default pool, this one keeps its memory when the host waits for the device."""
        cuda = driver.api()
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.number
        threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        with _despite_capture():
            pool = driver.call("cuMemPoolCreate", properties)
            driver.call("cuMemPoolSetAttribute", pool, threshold, cuda.cuuint64_t(2**64 - 1))
        return pool


device_for = cache(Device)
