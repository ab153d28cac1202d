"""Saved launches, run again on a GPU. This runs in a sandbox's child, which keeps the last one loaded."""

import ctypes
import fcntl
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.captures.address_space import PAGE, AddressSpace, Span, merged
from subptx.captures.contents import CHUNK_BYTES, Region, Replayed, SavedLaunch
from subptx.captures.folder import MEMORY
from subptx.captures.variables import Binding
from subptx.errors import Error, Unsupported
from subptx.files import read_bytes
from subptx.inject.library import digest_of
from subptx.ir import Parameter
from subptx.ptx.geometry import Geometry
from subptx.runtime import driver
from subptx.runtime.differences import Difference

_PIECE_BITS = 20
"""Memory is compared, and put back, in pieces of 2 to this power bytes."""
_WORD, _THREADS, _MOST_BLOCKS = 16, 256, 4096
_REPEATS = 2
_FIRST_TIMEOUT, _LEAST_TIMEOUT, _TIMES_SLOWER = 60.0, 2.0, 30
_PORTABLE_CLUSTER = 8

# Sets a flag for each piece in which the `size` bytes at a and b differ.
_COMPARE_PTX = f"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry compare_pieces(.param .u64 a, .param .u64 b, .param .u64 size, .param .u64 flags) {{
    .reg .pred p;
    .reg .u32 thread, blocks;
    .reg .u64 left, right, end, marks, at, step, x, y, z, w;
    ld.param.u64 left, [a]; ld.param.u64 right, [b]; ld.param.u64 end, [size]; ld.param.u64 marks, [flags];
    mov.u32 thread, %tid.x; mov.u32 blocks, %ctaid.x; mad.lo.u32 thread, blocks, {_THREADS}, thread;
    mov.u32 blocks, %nctaid.x;
    mul.wide.u32 at, thread, {_WORD}; mul.wide.u32 step, blocks, {_THREADS * _WORD};
next:
    setp.ge.u64 p, at, end; @p ret;
    add.u64 x, left, at; ld.global.v2.u64 {{x, y}}, [x];
    add.u64 z, right, at; ld.global.v2.u64 {{z, w}}, [z];
    setp.ne.u64 p, x, z; setp.ne.or.u64 p, y, w, p;
    shr.u64 x, at, {_PIECE_BITS}; add.u64 x, marks, x; @p st.global.u8 [x], 1;
    add.u64 at, at, step; bra next;
}}
"""


class Code(NamedTuple):
    """A build of the kernel, ready for the driver."""

    name: str
    binding: Binding
    parameters: tuple[Parameter, ...]
    geometry: Geometry
    is_original: bool = False  # any other build copies its constants before each launch, as under `exec`


class Subject(NamedTuple):
    """What to replay."""

    folder: Path
    spans: tuple[Span, ...]  # of every launch in the capture
    launch: SavedLaunch
    original: Code


@contextmanager
def gpu_to_ourselves() -> Iterator[None]:
    """Other subptx processes of this user wait, so that none disturbs another's timing."""
    path = Path(tempfile.gettempdir(), f"subptx-{os.getuid()}-{_gpu_id()}.lock")
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@cache
def _gpu_id() -> str:
    return bytes(driver.call("cuDeviceGetUuid", driver.call("cuCtxGetDevice")).bytes).hex()


@cache
def _address_space(spans: tuple[Span, ...]) -> AddressSpace:
    return AddressSpace(spans)


@cache
def _stream() -> object:
    return driver.call("cuStreamCreate", driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING.value)


@cache
def _compare_kernel() -> object:
    module = driver.call("cuModuleLoadData", _COMPARE_PTX.encode() + b"\0")
    return driver.call("cuModuleGetFunction", module, b"compare_pieces")


class Timer(NamedTuple):
    """A graph that puts the memory back, and then launches between two events."""

    graph: object
    start: object
    end: object

    def seconds(self) -> float:
        return float(driver.call("cuEventElapsedTime", self.start, self.end) / 1e3)


class Replay:
    """One saved launch. The GPU holds its memory at work, as it began, and as the original left it."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self._cleanup, self._stream = subject, ExitStack(), _stream()
        regions = [(each.start, each.start + each.size) for each in subject.launch.regions]
        self._ranges = merged(regions, _WORD, PAGE - 2 * _WORD)  # so small a gap holds no whole page
        sizes = [end - start for start, end in self._ranges]
        self._offsets = np.cumsum([0, *sizes]).tolist()
        self._first_flags = np.cumsum([0, *(-(-size >> _PIECE_BITS) for size in sizes)]).tolist()
        self._written, self._timeout = self._ranges, _FIRST_TIMEOUT
        _address_space(subject.spans).back(self._ranges)
        self._initial, self._reference = (self._allocate(self._offsets[-1]) for _ in range(2))
        self._flags = self._allocate(self._first_flags[-1])
        self._upload()
        _compare_kernel()  # loaded before any graph is recorded
        with gpu_to_ourselves():
            self._keep(self._initial)
            first = self.load(subject.original, self._cleanup)
            self.run([first])
            self._written = merged(self._differing(self._initial), gap=4 << _PIECE_BITS)
            self._keep(self._reference)
            self._timeout = max(_LEAST_TIMEOUT, _TIMES_SLOWER * first.seconds())
            self.original = self.load(subject.original, self._cleanup)
            self.repeatable = all(self.matches(self.original) for _ in range(_REPEATS))
            self.seconds = min(first.seconds(), self.original.seconds())

    def close(self) -> None:
        self._cleanup.close()

    def _allocate(self, size: int) -> int:
        address = int(driver.call("cuMemAlloc", max(size, _WORD)))
        self._cleanup.callback(driver.call, "cuMemFree", address)
        return address

    def _upload(self) -> None:
        for start, size, digests, _ in self.subject.launch.regions:
            for at, digest in zip(range(0, size, CHUNK_BYTES), digests, strict=True):
                data = read_bytes(path := self.subject.folder / MEMORY / digest, CHUNK_BYTES)
                if len(data) != min(size - at, CHUNK_BYTES):
                    raise Error(f"{path}: damaged: it has {len(data):,} bytes")
                driver.call("cuMemcpyHtoDAsync", start + at, data, len(data), self._stream)
        driver.call("cuStreamSynchronize", self._stream)

    def _keep(self, copy: int) -> None:
        for (start, end), offset in zip(self._ranges, self._offsets, strict=False):
            driver.call("cuMemcpyDtoDAsync", copy + offset, start, end - start, self._stream)

    def _restore(self, spans: Sequence[Span]) -> None:
        for (first, last), offset in zip(self._ranges, self._offsets, strict=False):
            for start, end in ((max(a, first), min(b, last)) for a, b in spans):
                if start < end:
                    driver.call(
                        "cuMemcpyDtoDAsync",
                        start,
                        self._initial + offset + start - first,
                        end - start,
                        self._stream,
                    )

    def _compare(self, left: int, right: int, size: int, flags: int) -> None:
        values = (left, right, size, flags), (ctypes.c_uint64,) * 4
        blocks = min(_MOST_BLOCKS, size // (_WORD * _THREADS) + 1)
        driver.call(
            "cuLaunchKernel", _compare_kernel(), blocks, 1, 1, _THREADS, 1, 1, 0, self._stream, values, 0
        )

    def _warm(self) -> None:
        """Read the written memory if it fits in L2. A program would have left it there, where putting it back
        fills half of the cache with the copy's source."""
        spans = [(max(a, x), min(b, y)) for a, b in self._written for x, y in self._ranges if a < y and x < b]
        cache_bytes = driver.device_attribute("L2_CACHE_SIZE")
        if cache_bytes / 8 < sum(end - start for start, end in spans) <= cache_bytes:
            for start, end in spans:
                self._compare(start, start, end - start, self._flags)

    def _differing(self, copy: int) -> list[Span]:
        flags = np.zeros(self._first_flags[-1] + 1, np.uint8)
        driver.call("cuMemsetD8Async", self._flags, 0, len(flags) - 1, self._stream)
        for (start, end), offset, flag in zip(self._ranges, self._offsets, self._first_flags, strict=False):
            self._compare(start, copy + offset, end - start, self._flags + flag)
        driver.call("cuMemcpyDtoHAsync", flags.ctypes.data, self._flags, len(flags) - 1, self._stream)
        driver.call("cuStreamSynchronize", self._stream)
        spans = []
        for flag in np.flatnonzero(flags).tolist():
            index = int(np.searchsorted(self._first_flags, flag, "right")) - 1
            start = self._ranges[index][0] + (flag - self._first_flags[index] << _PIECE_BITS)
            spans.append((start, min(start + (1 << _PIECE_BITS), self._ranges[index][1])))
        return spans

    def load(self, code: Code, cleanup: ExitStack) -> Timer:
        """Raises Error if the driver refuses the code, or the launch."""
        cuda, stream, launch = driver.api(), self._stream, self.subject.launch
        module = driver.call("cuModuleLoadData", code.binding.image)
        cleanup.callback(driver.call, "cuModuleUnload", module)
        function = driver.call("cuModuleGetFunction", module, code.name.encode())
        settings = {
            "MAX_DYNAMIC_SHARED_SIZE_BYTES": launch.configuration.shared_bytes or None,
            "PREFERRED_SHARED_MEMORY_CARVEOUT": launch.carveout if launch.carveout >= 0 else None,
            "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": 1
            if math.prod(launch.configuration.cluster) > _PORTABLE_CLUSTER
            else None,
        }
        for name, value in settings.items():
            if value is not None:
                attribute = getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
                driver.call("cuFuncSetAttribute", function, attribute, value)
        copies = [
            (driver.call("cuModuleGetGlobal", module, name.encode()), *rest)
            for name, *rest in code.binding.copies
        ]
        events = [driver.call("cuEventCreate", 0) for _ in range(2)]
        for event in events:
            cleanup.callback(driver.call, "cuEventDestroy", event)
        external = cuda.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL.value
        driver.call("cuStreamBeginCapture", stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            self._restore(self._written)
            self._warm()
            for copy in copies * code.is_original:
                driver.call("cuMemcpyDtoDAsync", *copy, stream)
            driver.call("cuEventRecordWithFlags", events[0], stream, external)
            for copy in copies * (not code.is_original):
                driver.call("cuMemcpyDtoDAsync", *copy, stream)
            self._launch(function, code)
            driver.call("cuEventRecordWithFlags", events[1], stream, external)
        finally:
            _, graph = cuda.cuStreamEndCapture(stream)
        cleanup.callback(driver.call, "cuGraphDestroy", graph)
        executable = driver.call("cuGraphInstantiate", graph, 0)
        cleanup.callback(driver.call, "cuGraphExecDestroy", executable)
        return Timer(executable, *events)

    def _launch(self, function: object, code: Code) -> None:
        cuda, launch = driver.api(), code.geometry.applied(self.subject.launch.configuration)
        config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes, config.hStream = launch.shared_bytes, self._stream
        cluster, cooperative = cuda.CUlaunchAttribute(), cuda.CUlaunchAttribute()
        cluster.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = launch.cluster
        cooperative.id, cooperative.value.cooperative = (
            cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
            1,
        )
        if attributes := [cluster] * all(launch.cluster) + [cooperative] * launch.cooperative:
            config.attrs, config.numAttrs = attributes, len(attributes)
        values = [
            launch.parameters[offset : offset + size].ljust(size, b"\0") for offset, size in code.parameters
        ]
        pointers = (ctypes.c_char_p * len(values))(*values)
        driver.call("cuLaunchKernelEx", config, function, ctypes.addressof(pointers) if values else 0, 0)

    def run(self, timers: Sequence[Timer]) -> None:
        """Launch each once, and wait. Raises Fault or Hang, after which this process cannot use the GPU."""
        for timer in timers:
            driver.call("cuGraphLaunch", timer.graph, self._stream)
        driver.wait(self._stream, self._timeout * len(timers))

    def matches(self, timer: Timer) -> bool:
        """Whether a build leaves, in all of the memory, the bits that the original did."""
        self.run([timer])
        if differs := bool(self._differing(self._reference)):
            self._restore(self._ranges)
        return not differs

    def written(self) -> tuple[str, ...]:
        """The allocations near which the original wrote."""
        regions = self.subject.launch.regions
        return tuple(
            _title(x) for x in regions if any(a < x.start + x.size and x.start < b for a, b in self._written)
        )

    def differences(self, timer: Timer) -> Iterator[Difference]:
        """The bytes that a build leaves otherwise than the original, by allocation."""
        for region in () if self.matches(timer) else self.subject.launch.regions:
            old, new = (self._left_by(each, region) for each in (self.original, timer))
            self._restore(self._ranges)
            if count := int(np.count_nonzero(unequal := old != new)):
                yield Difference(_title(region), count, (int(unequal.argmax()),))

    def _left_by(self, timer: Timer, region: Region) -> NDArray[np.uint8]:
        contents = np.empty(region.size, np.uint8)
        self.run([timer])
        driver.call("cuMemcpyDtoHAsync", contents.ctypes.data, region.start, region.size, self._stream)
        driver.call("cuStreamSynchronize", self._stream)
        return contents

    def verdict(self) -> Replayed:
        """Raises Unsupported if the original does not do here what it did in the program."""
        regions = self.subject.launch.regions
        if not self.repeatable:
            return Replayed.UNREPEATABLE
        if not all(region.after for region in regions):
            return Replayed.REPEATABLE
        self.run([self.original])
        buffer = np.empty(CHUNK_BYTES, np.uint8)
        for start, size, before, after in regions:
            for at, old, expected in zip(range(start, start + size, CHUNK_BYTES), before, after, strict=True):
                length, digest = min(start + size - at, CHUNK_BYTES), old
                if any(first < at + length and at < last for first, last in self._written):
                    driver.call("cuMemcpyDtoHAsync", buffer.ctypes.data, at, length, self._stream)
                    driver.call("cuStreamSynchronize", self._stream)
                    digest = digest_of(buffer[:length].data)
                if digest != expected:
                    raise Unsupported("its replay leaves other bits than the program's own launch did")
        return Replayed.VERIFIED


def _title(region: Region) -> str:
    return f"the allocation at {region.start:#x}"


_current: list[Replay] = []


@contextmanager
def replay_of(subject: Subject) -> Iterator[Replay]:
    """The same one as last time, if that was of the same launch."""
    with driver.using(0):
        if not _current or _current[0].subject != subject:
            while _current:
                _current.pop().close()
            _current.append(Replay(subject))
        yield _current[0]
