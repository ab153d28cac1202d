"""Running the probes' kernels in a child process, which a fault may end."""

import sys
from collections.abc import Iterator

import numpy as np

import subptx
from subptx.runtime.bench import open_bench
from subptx.runtime.builds import Build
from subptx.runtime.sandbox import Sandbox

FLAGS = 64
"""The first words of the output: one for each distance. A table for loads to read follows."""
_SHARED_BYTES = 160 * 1024
_MOST_FAULTS = 4


def launch_of(blocks: int, threads: int) -> subptx.Launch:
    """A block takes so much shared memory that it has its SM to itself."""
    words = np.concatenate([np.zeros(FLAGS, np.uint32), np.arange(1, FLAGS + 1, dtype=np.uint32)])
    arguments = [words, 0x130]
    return subptx.Launch(
        "carrier", grid=blocks, block=threads, arguments=arguments, shared_bytes=_SHARED_BYTES
    )


def least_distances(builds: list[Build], sandbox: Sandbox, shape: tuple[int, int]) -> list[int]:
    """For each build, one more than its highest flag; 0 if it faulted, or too many before it did."""
    found: list[int] = []
    while (rest := builds[len(found) :]) and found.count(0) < _MOST_FAULTS:
        try:
            for distance in sandbox.stream(_run, rest, *shape):
                found.append(distance)
        except subptx.Error as error:
            print(error, file=sys.stderr)
            found.append(0)
    return [*found, *[0] * len(builds)][: len(builds)]


def _run(builds: list[Build], blocks: int, threads: int) -> Iterator[int]:
    with open_bench(launch_of(blocks, threads), timeout=1) as bench:
        for build in builds:
            function = bench.load(build)
            bench.run(function)
            yield int(max(np.flatnonzero(bench.outputs()["arg0"][:FLAGS]), default=0)) + 1
            bench.unload(function)
