"""Whole programs with and without `subptx.triton.enable()`: the same bits, and the added compile time.

    python -m benchmarks.triton.programs -o results.json

It needs PyTorch, liger-kernel and a Hopper GPU. Each run is a new process, and times its first step, which
compiles. The second baseline runs on the caches that subptx has filled, and must find nothing there.
The exit status is 1 if any output differed, or anything leaked.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import subptx

PROGRAMS = ("transformer", "transformer_templates", "liger")
STEPS = 3
# By name: whether subptx is enabled, and which caches are used. A round finds what the one before has left.
ROUNDS = (
    {"plain, cold": (False, "plain"), "enabled, cold": (True, "enabled")},
    {"plain, warm": (False, "plain"), "enabled, warm": (True, "enabled")},
    {"plain, after enabled": (False, "enabled")},
)

Row = dict[str, Any]


def run_here(program: str, enabled: bool) -> Row:
    import torch
    import triton
    from torch._dynamo.utils import counters

    from benchmarks.triton import workloads

    hits = []
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    start = time.perf_counter()
    if enabled:
        subptx.triton.enable()
    enabling = time.perf_counter() - start
    torch.manual_seed(0)
    step, digest, times = getattr(workloads, program)(), hashlib.sha256(), []
    for _ in range(STEPS):
        start = time.perf_counter()
        tensors = [tensor.detach().cpu() for tensor in step()]
        times.append(time.perf_counter() - start)
        for tensor in tensors:
            assert tensor.isfinite().all()
            digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy())
    return {
        "gpu": torch.cuda.get_device_name(),
        "versions": f"PyTorch {torch.__version__}, Triton {triton.__version__}",
        "bits": digest.hexdigest()[:16],
        "seconds": enabling + times[0],
        "compiled_here": hits.count(False),
        "cache_hits": hits.count(True) + counters["inductor"]["fxgraph_cache_hit"],
    }


def run_apart(program: str, enabled: bool, caches: Path) -> Row:
    places = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME")
    environment = {name: str(caches / name) for name in places} | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    command = [sys.executable, "-m", __spec__.name, program, "--here", "enabled" if enabled else "plain"]
    before = set(caches.glob("TRITON_CACHE_DIR/*/*.cubin"))
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    built = set(caches.glob("TRITON_CACHE_DIR/*/*.cubin")) - before
    notes = [json.loads(path.with_suffix(".json").read_text()).get("subptx") for path in built]
    outcomes = Counter(note["outcome"] if note else "plain" for note in notes)
    row = json.loads(done.stdout.splitlines()[-1]) | {"compiled": len(built), "outcomes": outcomes}
    print(program, json.dumps(row), file=sys.stderr)
    return row


def measure(program: str, together: bool) -> Row:
    runs: Row = {}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1 + together) as pool:
        for plans in ROUNDS:
            results = pool.map(
                lambda plan: run_apart(program, plan[0], Path(folder, plan[1])), plans.values()
            )
            runs |= zip(plans, results, strict=True)
    first, second = runs["plain, cold"], runs["plain, after enabled"]
    return {
        "name": program,
        "baselines_agree": first["bits"] == second["bits"],
        "identical": all(run["bits"] == first["bits"] for run in runs.values()),
        "leaked": second["compiled"] < first["compiled"] or second["cache_hits"] > first["cache_hits"],
        "runs": runs,
    }


def markdown(rows: list[Row]) -> str:
    table = [["Program", "Run", "First step, s", "Bits", "Kernels compiled", "In workers"], ["---"] * 6]
    for row in rows:
        for name, run in row["runs"].items():
            kernels = ", ".join(f"{count} {outcome}" for outcome, count in sorted(run["outcomes"].items()))
            in_workers = run["compiled"] - run["compiled_here"]
            table.append([row["name"], name, f"{run['seconds']:.2f}", run["bits"], kernels, str(in_workers)])
    return "".join(f"| {' | '.join(line)} |\n" for line in table) + f"\n{run['gpu']}, {run['versions']}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=PROGRAMS, help="the programs; by default, all")
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    parser.add_argument("--together", action="store_true", help="run plain and enabled at the same time")
    parser.add_argument("--here", choices=["plain", "enabled"], help="make one run, in this process")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"no such program: {', '.join(unknown)}")
    if options.here:
        print(json.dumps(run_here(options.names[0], options.here == "enabled")))
        return 0
    rows = [measure(program, options.together) for program in options.names]
    if options.output:
        options.output.write_text(json.dumps({"format": 1, "programs": rows}, indent=1) + "\n")
    print(markdown(rows))
    return 0 if all(row["identical"] and not row["leaked"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
