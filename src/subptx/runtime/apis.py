"""CUDA and OpenCL builds side by side, and what makes such a comparison unfair."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from subptx.errors import Error
from subptx.runtime import driver
from subptx.runtime.bench import open_bench
from subptx.runtime.builds import CUDA, OPENCL, Build
from subptx.runtime.comparison import Caveat, KernelRun, Run, noise, speedup
from subptx.runtime.differences import difference
from subptx.runtime.functions import Function
from subptx.runtime.launch import Launch, arrays_of
from subptx.runtime.opencl_bench import OpenClBench, OpenClFunction
from subptx.runtime.timer import interleaved

QUEUING_SHARE = 0.25  # of the time that is given to timing


def compare_apis(
    launch: Launch, builds: Sequence[Build], timeout: float, seconds: float, outputs: bool
) -> Iterator[Run]:
    """Time and compare builds of which some are OpenCL's. The host compares, since no memory is shared."""
    with ExitStack() as stack:
        opencl = OpenClBench(launch, timeout)
        benches: dict[str, Any] = {OPENCL: opencl}
        if any(build.api == CUDA for build in builds):
            benches[CUDA] = stack.enter_context(open_bench(launch, timeout))
            if driver.device_attribute("PCI_BUS_ID") != opencl.device.pci_bus_id_nv:
                raise Error("CUDA and OpenCL chose different GPUs; leave one in CUDA_VISIBLE_DEVICES")
        entries = [(benches[build.api], benches[build.api].load(build)) for build in (*builds, builds[0])]
        arrays, differences = arrays_of(launch), []
        kept: list[dict[str, Any]] = []
        for bench, function in entries:
            bench.run(function)
            left = bench.outputs()
            kept.append(left if outputs or not kept else {})
            found = (difference(array, left[array.name], kept[0][array.name]) for array in arrays)
            differences.append(tuple(filter(None, found)))
        written = [array for array in arrays if difference(array, kept[0][array.name], array.to_numpy())]
        changed = {array.name for array in written} | {each.array for own in differences for each in own}
        restored = [array for array in arrays if array.name in changed]
        *times, control = interleaved([bench.timer(own, restored) for bench, own in entries], seconds).T
        bursts = [partial(bench.queuing_time, own, restored) for bench, own in entries[:-1]]
        queuing = np.median(interleaved(bursts, seconds * QUEUING_SHARE), axis=0)
        functions = [function for _, function in entries[:-1]]
        kernels = tuple(
            KernelRun(
                build.label,
                build.name,
                float(np.median(times[index])),
                speedup(times[index], times[0]),
                differences[index],
                kept[index] if outputs else {},
                build.api,
                float(queuing[index]),
            )
            for index, build in enumerate(builds)
        )
        caveats = tuple(_caveats(launch, opencl.device, functions)) if CUDA in benches else ()
    names = tuple(array.name for array in written)
    yield Run(opencl.device.name, kernels, noise(control, times[0]), not differences[-1], names, caveats)


def device_figures(device: Any) -> dict[str, tuple[int, int]]:  # noqa: ANN401
    """What programs size their work by, as CUDA and as OpenCL report it. CUDA's context must be current."""
    resident = driver.device_attribute("MAX_THREADS_PER_MULTIPROCESSOR")
    return {
        "cache": (driver.device_attribute("L2_CACHE_SIZE"), device.global_mem_cache_size),
        "threads": (
            resident * driver.device_attribute("MULTIPROCESSOR_COUNT"),
            device.max_compute_units * device.max_work_group_size,
        ),
    }


def _caveats(launch: Launch, device: Any, functions: Sequence[Function | OpenClFunction]) -> Iterator[Caveat]:  # noqa: ANN401
    for function in functions:
        if isinstance(function, OpenClFunction) and function.block != launch.block:
            yield Caveat(
                "block-size",
                f"{function.build.label} fixes its work-groups at {list(function.block)}, so it ran with "
                f"those; the launch's blocks are {list(launch.block)}.",
            )
    limits = {function.build.api: function.max_threads for function in functions}
    if limits[CUDA] != limits[OPENCL]:
        over = " This launch is over OpenCL's." if math.prod(launch.block) > limits[OPENCL] else ""
        yield Caveat(
            "block-limit",
            f"The largest block for this kernel is {limits[CUDA]:,} threads according to CUDA and "
            f"{limits[OPENCL]:,} according to OpenCL, so a program that asks gets other blocks.{over}",
        )
    figures = device_figures(device)
    cuda, opencl = figures["cache"]
    if cuda != opencl:
        yield Caveat(
            "cache-size",
            f"CUDA reports a cache of {cuda:,} bytes and OpenCL one of {opencl:,}, so a program that sizes "
            "its work by the cache does other work under each.",
        )
    cuda, opencl = figures["threads"]
    if cuda != opencl:
        yield Caveat(
            "resident-threads",
            f"CUDA reports room for {cuda:,} resident threads. OpenCL has no such query, and the usual "
            f"stand-in, compute units times the largest work-group, gives {opencl:,}.",
        )
