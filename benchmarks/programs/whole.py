"""Other people's programs under `exec`, judged by their own checks and their own timers.

    python -m benchmarks.programs.whole FOLDER --source "NAME, commit HASH" -o results.json

FOLDER holds built programs, and `whole.tsv` with a header and the columns `program` (its folder), `command`,
`other` (the command with other arguments), `timer` and `check`. The last two are regular expressions: the
numbers that `timer` captures are added up, and `check` must match. Each program is tuned whole with
`command`. Both commands then run with and without `exec`, one at a time.
"""

import argparse
import csv
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

SUBPTX = [sys.executable, "-m", "subptx"]
Row = dict[str, Any]


def run(row: Row, folder: Path, *command: object) -> subprocess.CompletedProcess[str]:
    print(time.strftime("%X"), row["program"], *command, flush=True)
    return subprocess.run(
        list(map(str, command)), cwd=folder / row["program"], capture_output=True, text=True, errors="replace"
    )


def capture(folder: Path, captures: Path, row: Row) -> None:
    run(row, folder, *SUBPTX, "capture", "-o", captures / row["program"], "--", *shlex.split(row["command"]))


def tune(options: argparse.Namespace, captures: Path, row: Row) -> Row:
    settings = "--json", "--budget", options.budget, "-j", 2
    return json.loads(
        run(row, options.folder, *SUBPTX, "tune", *settings, captures / row["program"]).stdout or "{}"
    )


def compare(row: Row, key: str, folder: Path, captures: Path) -> Row:
    command = shlex.split(row[key])
    plain = run(row, folder, *command)
    tuned = run(row, folder, *SUBPTX, "exec", captures / row["program"], "--", *command)
    before, after = (sum(map(float, re.findall(row["timer"], each.stdout))) for each in (plain, tuned))
    texts = [re.sub(row["timer"], "", each.stdout) for each in (plain, tuned)]
    return {
        "command": row[key],
        "passed": tuned.returncode == 0 and bool(re.search(row["check"], tuned.stdout)),
        "same_output": texts[0] == texts[1],
        "own_timer": [before, after],
        "speedup": before / after if after else None,
        "exec": [line for line in tuned.stderr.splitlines() if line.startswith("subptx:")],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", required=True, help="where the programs come from, with the commit")
    parser.add_argument("--budget", type=float, default=20, help="seconds for each program")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    with (options.folder / "whole.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    programs = {}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(rows)) as pool:
        list(
            pool.map(partial(capture, options.folder, Path(scratch)), rows)
        )  # no program runs while any is tuned
        reports = list(pool.map(partial(tune, options, Path(scratch)), rows))
        for row, report in zip(rows, reports, strict=True):
            runs = {key: compare(row, key, options.folder, Path(scratch)) for key in ("command", "other")}
            programs[row["program"]] = {
                "expected": report.get("speedup"),
                "captured": runs["command"],
                "other": runs["other"],
            }
            print(row["program"], json.dumps(programs[row["program"]]), flush=True)
    if options.output:
        results = {"format": 1, "gpu": reports[0].get("gpu"), "source": options.source, "programs": programs}
        options.output.write_text(json.dumps(results, indent=1) + "\n")
    return (
        0
        if all(
            x[key]["passed"] and x[key]["same_output"]
            for x in programs.values()
            for key in ("captured", "other")
        )
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
