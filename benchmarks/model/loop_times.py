"""Build the loops in benchmarks/model/loops, and time them by the GPU's own clock.

python -m benchmarks.model.loop_times build      # needs nvcc and Triton's ptxas; writes results/loops.tar.xz
python -m benchmarks.model.loop_times measure    # needs the GPU; writes results/loops.json

`python -m benchmarks.model.accuracy` compares the model with those times.
"""

import io
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

import subptx
from subptx.files import write_atomically
from subptx.model.occupancy import occupancy_of
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.target.machine import WARP
from subptx.toolkit import find

SOURCES = Path(__file__).with_name("loops")
CUBINS = Path(__file__).parents[1] / "results" / "loops.tar.xz"
TIMES = CUBINS.with_name("loops.json")
GROUPS = ("fp32", "integer", "special", "fp64", "shared", "mma", "wgmma", "global")
BUILDS = ("default", "ptxas-12.8", "O1", "cutlass", "optimised")
WAVES = {"full": 4, "one wave": 1, "one block": 0}  # times that the grid fills the GPU
TRIPS = (128, 384)  # the difference between the two leaves out what comes before and after the loop
INPUT_FLOATS = 1 << 26
_SAMPLED_SMS = 8


class Loop(NamedTuple):
    """One build of one kernel."""

    group: str
    name: str
    threads: int
    unseen: bool  # its times played no part in making the model
    build: str
    cubin: Cubin

    @property
    def kernel_name(self) -> str:
        """Its name in the cubin."""
        return f"cutlass_{self.name}" if self.build == "cutlass" else self.name


def _compile(group: str, folder: Path) -> Iterator[tuple[str, bytes]]:
    ptx, cubin = folder / "loop.ptx", folder / "loop.cubin"
    nvcc = find("nvcc")
    subprocess.run(
        [nvcc, "-std=c++17", "-arch=compute_90a", "-ptx", SOURCES / f"{group}.cu", "-o", ptx], check=True
    )
    text, ptxas = ptx.read_text(), nvcc.with_name("ptxas")
    older = Path(find_spec("triton").origin).parent / "backends/nvidia/bin/ptxas"

    def assemble(source: str, *command: str | Path) -> bytes:
        ptx.write_text(source)
        subprocess.run([*command, "-arch=sm_90a", ptx, "-o", cubin], check=True)
        return cubin.read_bytes()

    default = assemble(text, ptxas)
    yield "default", default
    if group != "global":
        yield "ptxas-12.8", assemble(re.sub(r"\.version \S+", ".version 8.7", text), older)
        yield "O1", assemble(text, ptxas, "-O1")
        yield "cutlass", assemble(text.replace(".entry ", ".entry cutlass_"), ptxas)
        yield "optimised", subptx.optimize(default, jobs=1).module.to_bytes()


def build() -> None:
    """Keep the cubins, since the times hold only for them."""
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=packed, mode="w:xz") as archive:
        for group in GROUPS:
            for name, image in _compile(group, Path(folder)):
                member = tarfile.TarInfo(f"{group}.{name}.cubin")
                member.size = len(image)
                archive.addfile(member, io.BytesIO(image))
    write_atomically(CUBINS, packed.getvalue())


@cache
def loops() -> list[Loop]:
    """Every build of every kernel."""
    with tarfile.open(CUBINS) as archive:
        cubins = {
            each.name: Cubin.from_bytes(archive.extractfile(each).read(), each.name) for each in archive
        }
    return [
        Loop(group, name, int(threads), place % 3 == 2 and group != "global", build, cubins[file])
        for group in GROUPS
        for place, (name, threads) in enumerate(
            re.findall(r"KERNEL\((\w+), (\d+)\)", (SOURCES / f"{group}.cu").read_text())
        )
        for build in BUILDS
        if (file := f"{group}.{build}.cubin") in cubins
    ]


def _cycles(clocks: np.ndarray) -> float:
    """From each warp's start, end and SM: a sub-core's elapsed cycles for each of its warps."""
    shares = []
    for sm in np.unique(clocks[:, 2])[::_SAMPLED_SMS]:
        own = clocks[clocks[:, 2] == sm, :2]
        shares.append(np.ptp((own - own[0, 0]).astype(np.int32)) / max(len(own) / 4, 1))
    return float(np.median(shares))


def _measure(loop: Loop, function: object, arrays: list[int]) -> dict[str, float]:
    sms = driver.device_attribute("MULTIPROCESSOR_COUNT")
    resident = occupancy_of(loop.cubin.resources(loop.kernel_name), loop.threads).blocks

    def run(grid: int, trips: int) -> float:
        values = [np.array(address, np.uint64) for address in arrays] + [np.array(trips, np.int32)]
        pointers = np.array([value.ctypes.data for value in values], np.uint64)
        driver.call("cuLaunchKernel", function, grid, 1, 1, loop.threads, 1, 1, 0, 0, pointers.ctypes.data, 0)
        clocks = np.empty((grid * loop.threads // WARP, 3), np.uint32)
        driver.call("cuMemcpyDtoH", clocks.ctypes.data, arrays[2], clocks.nbytes)
        return _cycles(clocks)

    run(sms, 1)
    modes = WAVES if loop.build == "default" else {"full": WAVES["full"]}
    grids = {mode: sms * max(waves * resident, 1) for mode, waves in modes.items()}
    few, many = TRIPS
    return {mode: round((run(grid, many) - run(grid, few)) / (many - few), 2) for mode, grid in grids.items()}


def measure(output: Path) -> None:
    """A row for each build of each loop."""
    with driver.using(0):
        data = np.random.default_rng(0).random(INPUT_FLOATS, np.float32) + np.float32(0.5)
        arrays = [int(driver.call("cuMemAlloc", size)) for size in (data.nbytes, 1 << 12, 1 << 20)]
        driver.call("cuMemcpyHtoD", arrays[0], data.ctypes.data, data.nbytes)
        module_of = cache(lambda cubin: driver.call("cuModuleLoadData", cubin.to_bytes()))
        rows = []
        for loop in loops():
            function = driver.call("cuModuleGetFunction", module_of(loop.cubin), loop.kernel_name.encode())
            rows.append(f'"{loop.name} {loop.build}": {json.dumps(_measure(loop, function, arrays))}')
        text = f'{{"gpu": "{driver.device_name()}", "cycles": {{\n' + ",\n".join(rows) + "\n}}\n"
    write_atomically(output, text.encode())


if __name__ == "__main__":
    build() if sys.argv[1] == "build" else measure(Path(sys.argv[2]) if sys.argv[2:] else TIMES)
