"""Running probes on the GPU."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.bench import open_bench
from subptx.runtime.builds import Build
from subptx.runtime.launch import Launch
from subptx.semantics.direct import locations
from subptx.text.instructions import parse_operation
from tools.semantics import forms, probes
from tools.semantics.probes import Words

_BLOCK = 128


def run_probe(image: bytes, inputs: Words, rows: int, threads: int) -> Words:
    """The outputs of `probe(inputs, outputs)`. A context must be current."""
    outputs = np.zeros((rows, threads), np.uint32)
    with ExitStack() as cleanup:
        module = driver.call("cuModuleLoadData", image)
        addresses = []
        for array in (np.ascontiguousarray(inputs), outputs):
            addresses.append(int(driver.call("cuMemAlloc", max(array.nbytes, 4))))
            cleanup.callback(driver.api().cuMemFree, addresses[-1])
            driver.call("cuMemcpyHtoD", addresses[-1], array.ctypes.data, array.nbytes)
        function, values = (
            driver.call("cuModuleGetFunction", module, b"probe"),
            (tuple(addresses), (ctypes.c_uint64,) * 2),
        )
        driver.call("cuLaunchKernel", function, threads // _BLOCK, 1, 1, _BLOCK, 1, 1, 0, 0, values, 0)
        driver.wait(0, 2)
        driver.call("cuMemcpyDtoH", outputs.ctypes.data, addresses[1], outputs.nbytes)
        driver.call("cuModuleUnload", module)
    return outputs


def answers(texts: Sequence[str], images: Sequence[bytes]) -> Iterator[Words]:
    """A job for a Sandbox."""
    with driver.using(0):
        for operation, image in zip(map(parse_operation, texts), images, strict=True):
            inputs = np.array(list(probes.inputs_for(operation).values()), np.uint32)
            rows = len(locations(forms.TARGET.effects(operation), write=True))
            yield run_probe(image, inputs, rows, probes.threads_for(operation))


def outputs(launches: Sequence[tuple[Launch, bytes]]) -> Iterator[str]:
    """A job for a Sandbox: the digest of the arrays that each launch of a cubin leaves."""
    for launch, image in launches:
        with open_bench(launch) as bench:
            bench.run(bench.load(Build.of(Cubin.from_bytes(image), launch.kernel)))
            yield probes.digest_of_arrays(bench.outputs())


def gpu_name() -> Iterator[str]:
    with driver.using(0):
        yield driver.device_name()
