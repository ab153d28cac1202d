"""Ask the CUDA driver for the occupancy of every kernel in some cubins, and compare subptx's answers.

python -m benchmarks.model.occupancy benchmarks/results/occupancy.json .cache/corpus/*/*.cubin

Kernels with the same resources and the same answers share a row.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import subptx
from subptx.files import write_atomically
from subptx.ir import Kernel
from subptx.model.occupancy import occupancy_of
from subptx.runtime import driver

BLOCK_SIZES = (32, 64, 96, 128, 200, 256, 384, 512, 768, 1024)
DYNAMIC_SHARED = (0, 13_000, 76_800)
LAUNCHES = list(product(BLOCK_SIZES, DYNAMIC_SHARED))

Row = tuple[int, int, int, tuple[int, ...]]
"""Registers, static shared memory, barriers, and the blocks on an SM for each of LAUNCHES."""


def ask_driver(path: Path) -> Iterator[Row]:
    """A row for each kernel."""
    cubin, attributes = subptx.load(path).cubin, driver.api().CUfunction_attribute
    module = driver.call("cuModuleLoadData", cubin.to_bytes())
    for kernel in filter(lambda kernel: kernel.entry, map(cubin.resources, cubin.names)):
        function = driver.call("cuModuleGetFunction", module, kernel.name.encode())
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call("cuFuncSetAttribute", function, limit, max(DYNAMIC_SHARED))
        blocks = (
            driver.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, *at) for at in LAUNCHES
        )
        yield kernel.registers, kernel.shared_bytes, kernel.barriers, tuple(blocks)
    driver.call("cuModuleUnload", module)


def predict(registers: int, shared_bytes: int, barriers: int) -> list[int]:
    """subptx's blocks for each of LAUNCHES."""
    kernel = Kernel("kernel", "sm_90a", (), registers, shared_bytes=shared_bytes, barriers=barriers)
    return [occupancy_of(kernel, *launch).blocks for launch in LAUNCHES]


def main(output: Path, paths: Sequence[Path]) -> None:
    """Write the driver's answers, and print how many kernels differ."""
    rows: Counter[Row] = Counter()
    with driver.using(0):
        gpu = driver.device_name()
        for path in paths:
            try:
                rows.update(ask_driver(path))
            except subptx.Error as error:
                print(f"{path}: not compared: {error}")
    lines = ",\n".join(
        json.dumps([count, *row], separators=(",", ":")) for row, count in sorted(rows.items())
    )
    write_atomically(output, f'{{"gpu": {json.dumps(gpu)}, "rows": [\n{lines}\n]}}\n'.encode())
    wrong = sum(count for (*resources, blocks), count in rows.items() if predict(*resources) != list(blocks))
    print(f"{rows.total()} kernels at {len(LAUNCHES)} launches each on the {gpu}: {wrong} differ")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(path) for path in sys.argv[2:]])
