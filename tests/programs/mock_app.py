"""A program for the mock GPU. Its first argument is a cubin or fatbin, and each further one a step.

    KERNEL[:n=8][:grid=64][:block=128][:times=1][:same][:count][:graph][:ex]    launch it
    exit=N, crash, child=STEP, closed=LIBRARY

With `same`, both pointers lie in one allocation. With `count`, n rises by one after each launch.
At the end it prints the word that the kernels add to.
"""

import ctypes
import os
import subprocess
import sys
from ctypes import addressof, byref, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")


def allocate(value, size=1024):
    address = c_void_p()
    cuda.cuMemAlloc_v2(byref(address), c_size_t(size))
    for offset in (0, 512):
        c_void_p.from_address(address.value + offset).value = value
    return address


def launch(module, out, name, *settings):
    given = {"n": 8, "grid": 64, "block": 128, "times": 1} | dict((*x.split("="), 1)[:2] for x in settings)
    function, graph, executable = c_void_p(), c_void_p(), c_void_p()
    assert cuda.cuModuleGetFunction(byref(function), module, name.encode()) == 0
    target = allocate(3, 64).value if "chase" in name else 3
    source = allocate(target)
    if "chase" in name:  # a word that points just past an allocation is seen before the pointer into it
        c_void_p.from_address(out.value + 8).value = target + 64
    values = out, c_void_p(out.value + 512) if "same" in given else source, c_int(int(given["n"]))
    arguments = (c_void_p * 3)(*map(addressof, values))
    shape = int(given["grid"]), 1, 1, int(given["block"]), 1, 1, 0
    if "graph" in given:
        cuda.cuStreamBeginCapture_v2(None)
        cuda.cuLaunchKernel(function, *shape, None, arguments, None)
        cuda.cuStreamEndCapture(None, byref(graph))
        cuda.cuGraphInstantiateWithFlags(byref(executable), graph)
        nodes, node = (c_void_p * 1)(), (c_void_p * 16)()
        cuda.cuGraphGetNodes(graph, nodes, byref(c_size_t()))
        cuda.cuGraphKernelNodeGetParams_v2(c_void_p(nodes[0]), node)
        assert node[0] == function.value  # the program's own graph is as it made it
    for _ in range(int(given["times"])):
        if "graph" in given:
            cuda.cuGraphLaunch(executable, None)
        elif "ex" in given:
            cuda.cuLaunchKernelEx((c_uint * 14)(*shape), function, arguments, None)
        else:
            cuda.cuLaunchKernel(function, *shape, None, arguments, None)
        values[2].value += "count" in given


def main(image, *steps):
    cuda.cuInit(0)
    module, out, data = c_void_p(), allocate(5), Path(image).read_bytes()
    cuda.cuModuleLoadData(byref(module), data)
    for step in steps:
        word, _, rest = step.partition("=")
        if word == "exit":
            return int(rest)
        if word == "crash":
            os.abort()
        elif word == "child":
            subprocess.run([sys.executable, __file__, image, rest], check=True)
        elif word == "closed":
            ctypes.CDLL(rest).load(cuda.cuModuleLoadData, byref(module), data)
        else:
            launch(module, out, *step.split(":"))
    print("result", c_int.from_address(out.value).value)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
