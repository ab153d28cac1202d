"""What `optimize` gains on other people's kernels, with no GPU and no launch, beside what it predicts.

    python -m benchmarks.optimizer.outside FOLDER build
    python -m benchmarks.optimizer.outside FOLDER run --source "NAME, commit HASH" -o results.json

FOLDER holds `kernels.tsv`, with a header and the columns `name` and `kernel`. For each name it has
NAME.cubin, and the launch file NAME.toml or the capture NAME. `build` needs no GPU. A kernel that it leaves
unchanged is not run, and counts as 1. Exits 1 if any output differed.
"""

import argparse
import csv
import json
import sys
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import subptx
from subptx.api.run import run_in
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.sandbox import Sandbox

SECONDS = 0.1  # of timing for each kernel
Row = dict[str, Any]


def build(folder: Path, row: Row) -> Row:
    start = time.process_time()
    result = subptx.optimize(folder / f"{row['name']}.cubin", kernels=[row["kernel"]], jobs=1)
    (kernel,) = result.kernels
    if kernel.changed:
        result.module.save(folder / f"{row['name']}.opt.cubin")
    return row | {
        "outcome": kernel.outcome,
        "predicted": round(kernel.predicted_speedup, 3),
        "registers": [each.registers for each in (kernel.before, kernel.after) if each],
        "optimize_seconds": round(time.process_time() - start, 1),
    }


def measure(folder: Path, row: Row, launch: subptx.Launch | Path, sandbox: Sandbox) -> Row:
    """`launch` is a capture if it is a path."""
    builds = [subptx.load(folder / f"{row['name']}{suffix}") for suffix in (".cubin", ".opt.cubin")]
    try:
        if isinstance(launch, Path):
            run = subptx.run(launch, *builds, kernel=row["kernel"], seconds=SECONDS)
        else:
            run = run_in(sandbox, launch, builds, TIMEOUT, SECONDS, False)
    except subptx.Error as error:
        return row | {"failure": str(error).removeprefix(f"{launch}: ")}
    return row | {
        "gpu": run.gpu,
        "microseconds": round(1e6 * run.kernels[0].seconds, 1),
        "speedup": round(run.kernels[1].speedup, 4),
        "noise": round(run.noise, 4),
        "identical": run.identical,
    }


def summary(source: str, rows: list[Row]) -> Row:
    """A changed kernel that could not be measured counts as 1 too."""
    gpus = {row.pop("gpu") for row in rows if "gpu" in row}
    speedups = [row.get("speedup", 1) for row in rows]
    return {
        "format": 1,
        "source": source,
        "gpu": ", ".join(sorted(gpus)),
        "geometric_mean": round(geometric_mean(speedups), 4),
        "least": min(speedups),
        "kernels": rows,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stage", choices=["build", "run"])
    parser.add_argument("--source", default="", help="where the kernels come from")
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    options = parser.parse_args()
    folder, built = options.folder, options.folder / "builds.json"
    if options.stage == "build":
        with (folder / "kernels.tsv").open(newline="") as table:
            built.write_text(
                json.dumps([build(folder, row) for row in csv.DictReader(table, delimiter="\t")])
            )
        return 0
    rows = []
    with Sandbox() as sandbox:
        for row in json.loads(built.read_text()):
            capture, file = folder / row["name"], folder / f"{row['name']}.toml"
            if row["outcome"] == "optimized":
                row = measure(
                    folder, row, subptx.Launch.from_file(file) if file.exists() else capture, sandbox
                )
            rows.append(row)
    print(text := json.dumps(summary(options.source, rows), indent=1))
    if options.output:
        options.output.write_text(text + "\n")
    return 0 if all(row.get("identical", True) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
