"""How fast does the emulator run the benchmark suite on one core, and in how much memory?

    python -m benchmarks.emulator.speed FOLDER

FOLDER has the cubins that `agreement.py` builds. Blocks run at the suite's full size: one while races are
looked for, and otherwise as many as make 100,000 warp instructions. Times are CPU times, after a first run.
"""

import json
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import subptx
from benchmarks.emulator.launches import SUITE
from subptx.api.problems import launch_problem
from subptx.emulator.grid import Grid
from subptx.emulator.samples import run_sample
from tools.corpus import ROOT

_GEMMS = ("sgemm_8x8", "hgemm_mma", "hgemm_wgmma")
"""Their tiles are 128 by 128."""


def _seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(folder: Path, name: str) -> dict[str, float]:
    cubin = subptx.load(folder / f"{name}.cubin").cubin
    launch = subptx.Launch.from_file(ROOT / "benchmarks" / "kernels" / f"{name}.toml")
    with Grid(cubin, *launch_problem(launch, cubin)) as grid:
        executed = run_sample(grid, 0).executed
        blocks = -(-100_000 // executed)
        plain = _seconds(lambda: grid.run_together(range(blocks), grid.memory.view())) / blocks
        watching = _seconds(lambda: run_sample(grid, 0, watching=True))
        tracemalloc.start()
        run_sample(grid, 0, watching=True)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return {
        "instructions": executed,
        "millions_a_second": round(executed / plain / 1e6, 2),
        "millions_a_second_with_races": round(executed / watching / 1e6, 2),
        "seconds_with_races": round(watching, 3),
        "megabytes_with_races": round(peak / 1e6),
    }


def main() -> None:
    kernels = {name: measure(Path(sys.argv[1]), name) for name in SUITE}
    rates = ("millions_a_second", "millions_a_second_with_races")
    means = {key: round(geometric_mean(each[key] for each in kernels.values()), 2) for key in rates}
    slowest = max(kernels[name]["seconds_with_races"] for name in _GEMMS)
    print(json.dumps({"format": 1, **means, "slowest_gemm_block": slowest, "kernels": kernels}, indent=1))


if __name__ == "__main__":
    main()
