"""How long `subptx optimize` takes on two cores, and how much memory. It needs no GPU.

python -m benchmarks.optimizer.compile_time -o results.json
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import subptx
from tools.corpus import ROOT

SOURCE = ROOT / "examples/sgemm.cu"
LOOP = "    for (int s = 0; s < STEP; s++) {"
SIZES = {"1,000 instructions": 10, "20,000 instructions": 234}
"""The example's inner loop is unrolled so many times."""


def build(steps: int, path: Path) -> int:
    """Write the example with a longer loop. Returns its instructions."""
    longer = (
        f'    for (int u = 0; u < {steps}; u++) {{ const int s = u % STEP; asm volatile("" ::: "memory");'
    )
    path.with_suffix(".cu").write_text(SOURCE.read_text().replace(LOOP, longer))
    module = subptx.load(path.with_suffix(".cu"))
    module.save(path)
    return len(module.cubin.kernel(module.kernels[0]).instructions)


def measure(path: Path, cache: Path) -> dict[str, object]:
    """Run the command as a user does, with numba's cache in this folder."""
    command = [sys.executable, "-m", "subptx", "optimize", str(path), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    ) as child:
        (kernel,) = json.loads(child.stdout.read())["kernels"]
        usage = os.wait4(child.pid, 0)[2]
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "megabytes": usage.ru_maxrss // 1024,
        "predicted_speedup": round(kernel["predicted_speedup"], 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    output = parser.parse_args().output
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        path, cache = Path(scratch, "kernel.cubin"), Path(scratch, "cache")
        for name, steps in SIZES.items():
            instructions = build(steps, path)
            for case in [name] if rows else [f"{name}, first run after installing", name]:
                rows.append({"case": case, "instructions": instructions, **measure(path, cache)})
                print(rows[-1], flush=True)
    if output:
        output.write_text(json.dumps({"format": 1, "cpu": platform.machine(), "runs": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
