"""Shorten the distance within each probe until its result goes wrong, under light and heavy load.

    python -m tools.latency.measure OUT.tsv

A `distance` row gives the least distance from which on every result was right; 1 means that none was ever
wrong. So does the `delay` of a scoreboard. In a row on order, 1 means that it was always kept, and 2 that it
was not; in one on reuse, 2 means that a stale value was read. 0 means that the probe faulted.
"""

import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import subptx
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.builds import Build
from subptx.runtime.sandbox import Sandbox
from tools.latency.members import member_probes
from tools.latency.orders import delays, forwardings, gaps, orders, reuses
from tools.latency.probes import Probe, probes
from tools.latency.running import least_distances
from tools.latency.trials import DISTANCE, REGISTERS, body_of

LOADS = {"light": (1056, 32), "heavy": (132, 1024)}
"""Blocks and threads."""
_BATCH = 256


@cache
def _carrier() -> Cubin:
    return subptx.load(Path(__file__).with_name("carrier.ptx")).cubin


def image_of(kind: str, probe: Probe) -> bytes:
    """The carrier's cubin with the probe's code."""
    kernel = replace(_carrier().kernel("carrier"), body=tuple(body_of(kind, probe)), registers=REGISTERS)
    return _carrier().replace(kernel).to_bytes()


def built() -> list[tuple[str, Probe, Build]]:
    """Every probe, with its kind and its kernel. This needs no GPU."""
    pairs = dict.fromkeys([*probes(), *member_probes()])
    rows = [*((DISTANCE, probe) for probe in pairs), *gaps(), *forwardings(), *delays(), *orders(), *reuses()]
    carrier = Build.of(_carrier())
    with ProcessPoolExecutor() as pool:
        images = pool.map(image_of, *zip(*rows, strict=True), chunksize=32)
        return [
            (*row, carrier.variant(" / ".join(row[1]), image))
            for row, image in zip(rows, images, strict=True)
        ]


def measure(rows: list[tuple[str, Probe, Build]], output: Path) -> None:
    """Run the probes, writing rows as they come."""
    with (
        driver.using(0),
        output.open("w", buffering=1) as file,
        Sandbox() as light,
        Sandbox() as heavy,
        ThreadPoolExecutor() as threads,
    ):
        print(f"# format 1; {driver.device_name()}; kind, first, second, {', '.join(LOADS)}", file=file)
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            builds = [build for _, _, build in batch]
            columns = threads.map(partial(least_distances, builds), (light, heavy), LOADS.values())
            for (kind, probe, _), *distances in zip(batch, *columns, strict=True):
                print(kind, *probe, *distances, sep="\t", file=file)


if __name__ == "__main__":
    measure(built(), Path(sys.argv[1]))
