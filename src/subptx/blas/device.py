"""Launching the kernels in the caller's process, with little work for the host."""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple, cast

from subptx.blas.costs import starts_early
from subptx.blas.kernels import cubin_of, name_of
from subptx.blas.planning import Plan
from subptx.blas.problems import Call
from subptx.blas.tiles import POINTERS, Kernel, Variant
from subptx.errors import Unsupported
from subptx.runtime import driver

_HOPPER = 9, 0
_END, _BUFFER, _BUFFER_SIZE = range(3)  # the keys of a launch's `extra`
_POINTERS = struct.Struct(f"<{len(POINTERS)}Q")
_ALIGNMENT, _SLOT_SHIFT = 16, 56
_WORKSPACE_SLOT = len(POINTERS)
_MAY_START_EARLY = (ctypes.c_int * 18)(6, 0, 1)
"""The attribute for programmatic stream serialisation. The kernels wait for earlier ones themselves."""


def stand_in(slot: int, address: int) -> int:
    """Takes the place of an array's address in a plan, which then serves any array that is aligned alike."""
    return (slot + 1 << _SLOT_SHIFT) + address % _ALIGNMENT


@contextmanager
def _despite_capture() -> Iterator[None]:
    """Allow calls that a graph capture would forbid, so that the first product can be a captured one."""
    mode = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = driver.call("cuThreadExchangeStreamCaptureMode", mode)
    try:
        yield
    finally:
        driver.call("cuThreadExchangeStreamCaptureMode", before)


class _Configuration(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("extents", ctypes.c_uint * 7),  # the grid, the block, and dynamic shared memory
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class _Launch(NamedTuple):
    """A call whose pointers are filled in each time. Each is a slot's address plus an offset."""

    slots: tuple[int, ...]
    offsets: tuple[int, ...]
    buffer: Any  # of the kernel's arguments
    configuration: _Configuration
    arguments: tuple[object, ...]  # of cuLaunchKernelEx
    size: ctypes.c_size_t  # of the buffer; the arguments point to it


def _launch_of(call: Call, device: "Device") -> _Launch:
    buffer, size = ctypes.create_string_buffer(call.arguments), ctypes.c_size_t(len(call.arguments))
    pointers = _POINTERS.unpack_from(call.arguments)
    slots = tuple((each + (1 << _SLOT_SHIFT - 1) >> _SLOT_SHIFT) - 1 for each in pointers)
    offsets = tuple(each - stand_in(slot, 0) for slot, each in zip(slots, pointers, strict=True))
    is_tiled, blocks = isinstance(call.kernel, Variant), math.prod(call.grid)
    early = not is_tiled or starts_early(cast("Variant", call.kernel).tile, blocks, device.multiprocessors)
    extents = (*call.grid, 1, call.threads, 1, 1, 0)
    configuration = _Configuration(extents, None, ctypes.addressof(_MAY_START_EARLY), early)
    extra = (ctypes.c_void_p * 5)(
        _BUFFER, ctypes.addressof(buffer), _BUFFER_SIZE, ctypes.addressof(size), _END
    )
    arguments = ctypes.byref(configuration), ctypes.c_void_p(device.function(call.kernel)), None, extra
    return _Launch(slots, offsets, buffer, configuration, arguments, size)


class Launcher:
    """A plan that was made with `stand_in`, ready to be queued."""

    def __init__(self, device: "Device", plan: Plan) -> None:
        self.device, self.workspace, self._lock = device, plan.workspace, threading.RLock()
        self._context = ctypes.pointer(ctypes.c_void_p())
        with driver.using(device.number):
            self._launches = [_launch_of(call, device) for call in plan.calls(stand_in(_WORKSPACE_SLOT, 0))]

    def queue(self, addresses: Sequence[int], stream: int) -> None:
        """There is an address for each slot, and then the workspace's."""
        device = self.device
        with self._lock:
            device.get_context(self._context)
            if self._context[0] != device.context:
                with driver.using(device.number):
                    return self.queue(addresses, stream)
            for (a, b, c, d), (p, q, r, s), buffer, configuration, arguments, _ in self._launches:
                _POINTERS.pack_into(
                    buffer,
                    0,
                    (addresses[a] & -_ALIGNMENT) + p,
                    (addresses[b] & -_ALIGNMENT) + q,
                    (addresses[c] & -_ALIGNMENT) + r,
                    (addresses[d] & -_ALIGNMENT) + s,
                )
                configuration.stream = stream
                if status := device.launch(*arguments):
                    raise driver.failure("cuLaunchKernelEx", status)
        return None

    def with_own_workspace(self, addresses: Sequence[int], stream: int) -> None:
        """It belongs to the stream, so streams do not share one. The context must be current."""
        if not self.workspace:
            self.queue(addresses, stream)
            return
        workspace = driver.call("cuMemAllocFromPoolAsync", self.workspace, self.device.pool, stream)
        try:
            self.queue([*addresses, int(workspace)], stream)
        finally:
            driver.call("cuMemFreeAsync", workspace, stream)


class Device:
    """A GPU. What it loads stays, since a graph may refer to it."""

    def __init__(self, number: int, cubins: Callable[[Kernel], bytes] = cubin_of) -> None:
        with driver.using(number):
            capability = tuple(driver.device_attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
            if capability != _HOPPER:
                raise Unsupported(
                    f"sgemm needs a Hopper GPU, such as an H100; this is a {driver.device_name()}"
                )
            self.multiprocessors = driver.device_attribute("MULTIPROCESSOR_COUNT")
            self.context = int(driver.call("cuCtxGetCurrent"))
        self.number, self._cubins = number, cubins
        self._functions: dict[Kernel, int] = {}
        library = ctypes.CDLL("libcuda.so.1")  # its calls cost less than those of cuda-bindings
        self.launch, self.get_context = library.cuLaunchKernelEx, library.cuCtxGetCurrent

    def function(self, kernel: Kernel) -> int:
        if kernel not in self._functions:
            cubin = self._cubins(kernel)
            with _despite_capture():
                module = driver.call("cuModuleLoadData", cubin)
                self._functions[kernel] = int(
                    driver.call("cuModuleGetFunction", module, name_of(kernel).encode())
                )
        return self._functions[kernel]

    @cached_property
    def pool(self) -> object:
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
