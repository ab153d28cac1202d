"""How close `explain` comes, with a launch, to the time and the bound of other people's kernels.

    python -m benchmarks.model.launch_times predict FOLDER --source "NAME, commit HASH" -o results.json
    python -m benchmarks.model.launch_times score benchmarks/results/launch_times.json

FOLDER holds a capture for each program, and `measured.tsv` with a header and these columns:

    program       the capture's folder
    held_out      yes, if nothing in the model was fitted to it
    us            the kernel's time in the program's own launch
    replay_us     Nsight Compute's gpu__time_duration for the captured launch; this and the rest may be empty
    sm l1 l2 dram its sm__, l1tex__, lts__ and gpu__dram_throughput, in percent of the peak

Nsight Compute's bound is the greatest of the four or, by its own rule, latency if all are under 60%.
"""

import argparse
import csv
import json
import math
import time
from pathlib import Path
from statistics import fmean, median
from typing import Any

import subptx

Row = dict[str, Any]
UNITS = {"sm": "compute", "l1": "cache", "l2": "cache", "dram": "dram"}
BUSY = 60
KINDS = {
    "dram": "dram",
    **dict.fromkeys(("l2", "data-path", "lsu"), "cache"),
    **dict.fromkeys(
        ("latency", "global-latency", "barrier", "instruction-fetch", "register-banks"), "latency"
    ),
    **dict.fromkeys(("small-grid", "launch", "block-starts", "atomics"), "latency"),
}
"""subptx's bounds in Nsight Compute's terms. The issue port and the pipes are "compute"."""


def predict(folder: Path) -> list[Row]:
    rows = []
    for given in csv.DictReader((folder / "measured.tsv").read_text().splitlines(), delimiter="\t"):
        row: Row = {"program": given["program"], "held_out": given["held_out"] == "yes"}
        row |= {key: float(given[key]) for key in ("us", "replay_us", *UNITS) if given[key]}
        start = time.process_time()
        (kernel,) = subptx.explain(folder / given["program"]).kernels
        if kernel.launch:
            row |= {"predicted_us": round(1e6 * kernel.launch.seconds, 2), "bound": kernel.bound}
        else:
            row["failure"] = kernel.not_emulated or kernel.unsupported
        rows.append(row | {"cpu_seconds": round(time.process_time() - start, 1)})
        print(rows[-1], flush=True)
    return rows


def profiled_bound(row: Row) -> str:
    unit = max(UNITS, key=row.__getitem__)
    return UNITS[unit] if row[unit] >= BUSY else "latency"


def scores(rows: list[Row]) -> Row:
    """A kernel with no prediction counts as wrong."""
    profiled = [row for row in rows if "replay_us" in row]

    def errors(chosen: list[Row], key: str) -> list[float]:
        return [abs(row.get("predicted_us", math.inf) / row[key] - 1) for row in chosen]

    return {
        "kernels": len(rows),
        "median error": median(errors(rows, "us")),
        "within 2x": fmean(0.5 <= row.get("predicted_us", 0) / row["us"] <= 2 for row in rows),
        "profiled": len(profiled),
        "median error in the replay": median(errors(profiled, "replay_us")),
        "same bound": fmean(
            "bound" in x and KINDS.get(x["bound"], "compute") == profiled_bound(x) for x in profiled
        ),
        "median CPU seconds": median(row["cpu_seconds"] for row in rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=("predict", "score"))
    parser.add_argument("path", type=Path)
    parser.add_argument("--source", default="")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    if options.command == "score":
        rows = json.loads(options.path.read_text())["kernels"]
    else:
        rows = predict(options.path)
    if options.output:
        lines = ",\n  ".join(map(json.dumps, rows))
        head = f'"format": 1,\n "source": {json.dumps(options.source)}'
        options.output.write_text(f'{{\n {head},\n "kernels": [\n  {lines}\n ]\n}}\n')
    for title, held_out in ("fitted", (False,)), ("held out", (True,)), ("all", (False, True)):
        if chosen := [row for row in rows if row["held_out"] in held_out]:
            print(f"{title}: " + ", ".join(f"{key} {value:.3g}" for key, value in scores(chosen).items()))


if __name__ == "__main__":
    main()
