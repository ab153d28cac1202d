"""Whether substitution works here. NVIDIA does not promise that a launch can be changed in a CUPTI callback.

A small program is run under `exec` with made-up winners, which must run in its kernel's place, with other
extents. This file is that program, and needs nothing but the driver.
"""

import ctypes
import sys
from collections.abc import Callable

_PTX = """.version 7.0
.target sm_75
.address_size 64
.visible .entry subptx_probe(.param .u64 out) {{
    .reg .u64 address; .reg .u32 blocks, threads;
    ld.param.u64 address, [out]; mov.u32 blocks, %nctaid.x; mov.u32 threads, %ntid.x;
    mad.lo.u32 blocks, blocks, threads, {mark}; st.global.u32 [address], blocks; ret;
}}
"""
NAME, MARK, BLOCKS, MERGED, THREADS = "subptx_probe", 100, 8, 4, 3
ORIGINAL, SUBSTITUTE = (_PTX.format(mark=mark).encode() for mark in (0, MARK))


def launches() -> list[int]:
    """What the kernel writes, for each way of launching it."""
    cuda, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p
    context, module, function, address, written = (
        pointer(),
        pointer(),
        pointer(),
        pointer(),
        ctypes.c_uint32(),
    )
    arguments, shape = (pointer * 1)(ctypes.addressof(address)), (BLOCKS, 1, 1, 1, 1, 1, 0)
    steps: list[Callable[[], int]] = [
        lambda: cuda.cuInit(0),
        lambda: cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0),
        lambda: cuda.cuCtxSetCurrent(context),
        lambda: cuda.cuModuleLoadData(ctypes.byref(module), ORIGINAL),
        lambda: cuda.cuModuleGetFunction(ctypes.byref(function), module, NAME.encode()),
        lambda: cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(4)),
    ]
    ways: list[Callable[[], int]] = [
        lambda: cuda.cuLaunchKernel(function, *shape, None, arguments, None),
        lambda: cuda.cuLaunchCooperativeKernel(function, *shape, None, arguments),
        lambda: cuda.cuLaunchKernelEx((ctypes.c_uint32 * 14)(*shape), function, arguments, None),
    ]
    found = []
    for way in () if any(step() for step in steps) else ways:
        failed = way() or cuda.cuMemcpyDtoH_v2(ctypes.byref(written), address, ctypes.c_size_t(4))
        found.append(0 if failed else written.value)
    return found


if __name__ == "__main__":
    sys.exit(0 if launches() == [MARK + BLOCKS // MERGED * THREADS] * 3 else 1)
