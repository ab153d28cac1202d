"""Copies of a launch's arrays on the GPU, compared there so that large ones need not travel."""

import ctypes
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subptx.errors import within
from subptx.runtime import driver
from subptx.runtime.arguments import Array

_WORD = 8
_THREADS = 256
_MAX_BLOCKS = 8192

# Sets *flag if any of the `size` bytes at a and b differ. It is PTX so that the driver builds it for any GPU.
COMPARE_PTX = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry compare(.param .u64 a, .param .u64 b, .param .u64 size, .param .u64 flag) {
    .reg .pred p;
    .reg .u32 thread, threads, block, blocks;
    .reg .u64 left, right, end, at, step, x, y;
    ld.param.u64 left, [a];
    ld.param.u64 right, [b];
    ld.param.u64 end, [size];
    mov.u32 thread, %tid.x;
    mov.u32 threads, %ntid.x;
    mov.u32 block, %ctaid.x;
    mov.u32 blocks, %nctaid.x;
    mad.lo.u32 thread, block, threads, thread;
    mul.lo.u32 threads, blocks, threads;
    mul.wide.u32 at, thread, 8;
    mul.wide.u32 step, threads, 8;
next:
    setp.ge.u64 p, at, end;
    @p ret;
    add.u64 x, left, at;
    add.u64 y, right, at;
    ld.global.u64 x, [x];
    ld.global.u64 y, [y];
    add.u64 at, at, step;
    setp.eq.u64 p, x, y;
    @p bra next;
    ld.param.u64 x, [flag];
    st.global.u8 [x], 1;
    ret;
}
"""


@cache
def _compare_kernel(context: int) -> object:
    module = driver.call("cuModuleLoadData", COMPARE_PTX.encode() + b"\0")
    return driver.call("cuModuleGetFunction", module, b"compare")


def _padded(size: int) -> int:
    return max(_WORD, size + -size % _WORD)


class Memory:
    """One copy of every array. Its work is queued on one stream, and `cleanup` frees it."""

    def __init__(self, arrays: Sequence[Array], stream: object, cleanup: ExitStack) -> None:
        self._stream = stream
        self._cleanup = cleanup
        self._flags = self._allocate(len(arrays))
        self.addresses: dict[Array, int] = {}
        for array in arrays:
            with within(f"array {array.name} of {array.nbytes:,} bytes"):
                self.addresses[array] = self._allocate(array.nbytes)

    def _allocate(self, size: int) -> int:
        address = int(driver.call("cuMemAlloc", _padded(size)))
        self._cleanup.callback(driver.call, "cuMemFree", address)
        driver.call("cuMemsetD8Async", address, 0, _padded(size), self._stream)
        return address

    def upload(self) -> None:
        """Give every array its initial contents."""
        for array, address in self.addresses.items():
            for chunk in array.chunks():
                driver.call("cuMemcpyHtoDAsync", address, chunk.ctypes.data, chunk.nbytes, self._stream)
                driver.call("cuStreamSynchronize", self._stream)
                address += chunk.nbytes

    def download(self, array: Array) -> NDArray[Any]:
        return self._read(self.addresses[array], np.empty(array.shape, array.dtype))

    def _read(self, address: int, into: NDArray[Any]) -> NDArray[Any]:
        driver.call("cuMemcpyDtoHAsync", into.ctypes.data, address, into.nbytes, self._stream)
        driver.call("cuStreamSynchronize", self._stream)
        return into

    def copy_from(self, other: "Memory", arrays: Iterable[Array]) -> None:
        for array in arrays:
            source, size = other.addresses[array], _padded(array.nbytes)
            driver.call("cuMemcpyDtoDAsync", self.addresses[array], source, size, self._stream)

    def differing(self, other: "Memory") -> list[Array]:
        """The arrays in which any bit differs from the other copy."""
        kernel = _compare_kernel(int(driver.call("cuCtxGetCurrent")))
        driver.call("cuMemsetD8Async", self._flags, 0, _padded(len(self.addresses)), self._stream)
        for index, (array, address) in enumerate(self.addresses.items()):
            size = _padded(array.nbytes)
            values = (address, other.addresses[array], size, self._flags + index), (ctypes.c_uint64,) * 4
            blocks = min(_MAX_BLOCKS, size // (_WORD * _THREADS) + 1)
            driver.call("cuLaunchKernel", kernel, blocks, 1, 1, _THREADS, 1, 1, 0, self._stream, values, 0)
        flags = self._read(self._flags, np.empty(_padded(len(self.addresses)), np.uint8))
        return [array for array, flag in zip(self.addresses, flags, strict=False) if flag]
