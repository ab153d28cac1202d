"""The compile time that `subptx.triton.enable()` adds to each kernel, cold and warm. It needs no GPU.

    python -m benchmarks.triton.compile_time -o results.json

Times are CPU time, ptxas's included. What is paid once in a process, such as imports, is shown apart.
"""

import argparse
import json
import os
import platform
import statistics
import tempfile
import time
from pathlib import Path

import triton

import subptx
from benchmarks.triton.kernels import CASES

COLUMNS = {
    "plain_cold": "Triton, s",
    "enabled_cold": "With subptx, s",
    "plain_warm": "Triton warm, s",
    "enabled_warm": "With subptx warm, s",
}


def clock() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure(name: str) -> dict[str, float]:
    """In an empty cache."""
    row = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"] = folder
        for column in COLUMNS:
            start = clock()
            subptx.triton.enable() if column.startswith("enabled") else subptx.triton.disable()
            CASES[name].compile()
            row[column] = clock() - start
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    options = parser.parse_args()
    first = measure("triton_sgemm")
    rows = {name: measure(name) for name in CASES}
    once = {column: first[column] - rows["triton_sgemm"][column] for column in COLUMNS}
    ratios = [row["enabled_cold"] / row["plain_cold"] for row in rows.values()]
    mean = statistics.geometric_mean(ratios)
    table = [["Kernel", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 1)]
    for name, row in (rows | {"Once in a process": once}).items():
        table.append([name, *(f"{seconds:.3f}" for seconds in row.values())])
    print("".join(f"| {' | '.join(line)} |\n" for line in table))
    print(f"Cold, subptx takes {mean:.2f} times as long in geometric mean, and {max(ratios):.2f} at worst.")
    if options.output:
        results = {"format": 1, "cpu": platform.machine(), "triton": triton.__version__, "cold_ratio": mean}
        options.output.write_text(json.dumps(results | {"once": once, "kernels": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
