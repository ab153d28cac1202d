"""What `tune` and `optimize` gain on the kernels of other people's programs.

    python -m benchmarks.programs.speedup FOLDER --source "NAME, commit HASH" -o results.json

FOLDER holds built programs, and `programs.tsv` with a header and the columns `program` (its folder, in which
it runs), `kernel` and `command`. Each program is captured, and its kernel optimised with and without that
launch, and tuned unless the budget is 0. A new process then replays every saved launch with the original, an
unchanged control, both optimised builds, and the winner whose guard admits it. A kernel's figure weighs those
launches by the time that their shapes took in the program.
"""

import argparse
import csv
import json
import os
import shlex
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import chdir
from dataclasses import asdict
from math import log
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import subptx
from benchmarks.programs import cut_short
from subptx.captures.contents import CapturedKernel, Replayed
from subptx.captures.replayer import Replayer
from subptx.programs.coverage import Measured, overall
from subptx.programs.search import CONFIRMING, Bench
from subptx.programs.winners import load_winners
from subptx.tuner.recipes import Candidate, Recipe
from subptx.workers import cores

MOST = 3.0
"""No kernel counts for more."""
WAYS = ("optimize", "optimize_launch")
KEYS = ("tune", *WAYS)
_TIMED_TOGETHER = 4  # more would disturb each other as they load their memory
Row = dict[str, Any]


def capture_one(row: Row, options: argparse.Namespace) -> Row:
    start, folder = time.monotonic(), options.captures / row["program"]
    cutter = [sys.executable, "-IS", cut_short.__file__, folder, str(options.quiet), str(options.longest)]
    try:
        with chdir(options.folder / row["program"]), open(os.devnull, "w") as nowhere:  # noqa: PTH123
            capture = subptx.capture(
                [*cutter, *shlex.split(row["command"])], folder, kernels=[row["kernel"]], stdout=nowhere
            )
        row |= {"gpu": capture.gpu, "exit_status": capture.exit_status}
        kernel = capture.select([row["kernel"]])[0]
        row |= {
            "saved": [each.replayed for each in kernel.saved],
            "milliseconds": 1e3 * kernel.seconds / kernel.launches,
        }
        row |= {} if kernel.saved else {"failure": kernel.reason}
    except subptx.Error as error:
        row["failure"] = str(error)
    return row | {"capture_seconds": round(time.monotonic() - start, 1)}


def optimize_one(row: Row, options: argparse.Namespace) -> Row:
    """This needs no GPU. A kernel that cannot be optimised counts as unchanged."""
    capture = subptx.Capture.open(options.captures / row["program"])
    cubin = capture.cubin(capture.select([row["kernel"]])[0]).to_bytes()
    for way, launch in zip(WAYS, (None, capture), strict=True):
        start = time.process_time()
        result = subptx.optimize(cubin, kernels=[row["kernel"]], launch=launch, jobs=1)
        (kernel,) = result.kernels
        row[f"{way}_report"] = {
            "outcome": kernel.outcome,
            "predicted": round(kernel.predicted_speedup, 3),
            "seconds": round(time.process_time() - start, 1),
        }
        if kernel.changed:
            result.module.save(build_of(capture, way))
    return row


def build_of(capture: subptx.Capture, way: str) -> Path:
    return capture.path.with_name(f"{capture.path.name}.{way}.cubin")


def tune_one(row: Row, options: argparse.Namespace) -> Row:
    start, capture = time.monotonic(), subptx.Capture.open(options.captures / row["program"])
    try:
        result = subptx.tune(capture, kernels=[row["kernel"]], budget=options.budget, jobs=options.jobs)
    except subptx.Error as error:
        return row | {"failure": str(error)}
    tuned = next(each for each in result.kernels if each.name == row["kernel"])
    return row | {
        "expected": tuned.speedup,
        "bound": tuned.bound,
        "reason": tuned.reason,
        "candidates": tuned.candidates,
        "versions": list(map(asdict, tuned.versions)),
        "tune_seconds": round(time.monotonic() - start, 1),
    }


def measure_one(row: Row, options: argparse.Namespace) -> Row:
    capture = subptx.Capture.open(options.captures / row["program"])
    try:
        return row | measure(capture, capture.select([row["kernel"]])[0], "versions" in row)
    except subptx.Error as error:
        return row | {"failure": str(error)}


def measure(capture: subptx.Capture, kernel: CapturedKernel, is_tuned: bool) -> Row:
    """Afresh: in a new process, with the memory in other places."""
    winners = load_winners(capture).kernels.get((kernel.name, kernel.image), ()) if is_tuned else ()
    builds = [Candidate(Recipe(), capture.code(each.cubin), each.guard, each.geometry) for each in winners]
    ways = [way for way in WAYS if build_of(capture, way).exists()]
    builds += [Candidate(Recipe(), build_of(capture, way).read_bytes()) for way in ways]
    cubin, owners = capture.cubin(kernel), ["tune"] * len(winners) + ways
    measured, noises, rejections = [Measured(each.guard, {}) for each in builds], [], []
    with Replayer(capture) as replayer:
        for index, launch in enumerate(kernel.saved if builds else ()):
            admitted = [
                at
                for at, each in enumerate(builds)
                if each.guard.admits(launch.configuration, launch.allocation)
            ]
            trials, baseline = Bench(replayer, cubin, kernel.name, launch).measure(
                [builds[at] for at in admitted], CONFIRMING
            )
            noises.append(baseline.noise)
            for at, trial in zip(admitted, trials, strict=True):
                measured[at].speedups[index] = trial.speedup or 1.0
                rejections += [trial.rejected] * bool(trial.rejected)
    gains = {
        key: overall(kernel, [x for x, owner in zip(measured, owners, strict=True) if owner == key])[0]
        for key in KEYS
    }
    return gains | {"noise": max(noises, default=0), "rejections": rejections}


def summary_of_way(rows: list[Row], way: str) -> Row:
    """The prediction's error is among the kernels that were changed."""
    gains, reports = [row.get(way, 1) for row in rows], [row.get(f"{way}_report", {}) for row in rows]
    changed = [
        (x["predicted"], gain)
        for x, gain in zip(reports, gains, strict=True)
        if x.get("outcome") == "optimized"
    ]
    errors = [predicted / gain - 1 for predicted, gain in changed] or [0]
    return {
        "outcomes": Counter(each.get("outcome", "failed") for each in reports),
        "least": min(gains),
        "at_least_5_percent": sum(each >= 1.05 for each in gains),
        "predicted": geometric_mean(min(each.get("predicted", 1), MOST) for each in reports),
        "median_error": median(map(abs, errors)),
        "errors": [min(errors), max(errors)],
    }


def summary(rows: list[Row]) -> Row:
    """A kernel that failed counts as 1."""
    gains = {key: [min(row.get(key, 1), MOST) for row in rows] for key in KEYS}
    shares: Counter[str] = Counter()
    for row, gain in zip(rows, gains["tune"], strict=True):
        if row.get("versions"):
            version = max(row["versions"], key=lambda each: each["coverage"])
            shares.update(
                {
                    kind: share * log(gain)
                    for kind, share in zip(version["changes"], version["shares"], strict=True)
                }
            )
    return {
        **{key: geometric_mean(each) for key, each in gains.items()},
        **{f"{way}_summary": summary_of_way(rows, way) for way in WAYS},
        "least": min(gains["tune"]),
        "at_least_5_percent": sum(each >= 1.05 for each in gains["tune"]),
        "at_least_20_percent": sum(each >= 1.2 for each in gains["tune"]),
        "failures": {row["program"]: row["failure"] for row in rows if "failure" in row},
        "other_bits": [row["program"] for row in rows if row.get("rejections")],
        "unrepeatable": [row["program"] for row in rows if Replayed.UNREPEATABLE in row.get("saved", ())],
        "cut_short": sum(row.get("exit_status") == cut_short.CUT for row in rows),
        "shares_of_the_gain": {kind: each / shares.total() for kind, each in shares.most_common()},
        "bounds_without_gain": Counter(row["bound"] for row in rows if row.get("versions") == []),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("programs", nargs="*", help="only these")
    parser.add_argument("--source", required=True, help="where the programs come from, with the commit")
    parser.add_argument("--captures", type=lambda text: Path(text).absolute(), help="keep the captures here")
    parser.add_argument(
        "--budget", type=float, default=30, help="seconds to tune each kernel, waiting for the GPU included"
    )
    parser.add_argument("--together", type=int, default=cores(), help="programs that are worked on at once")
    parser.add_argument("--jobs", type=int, default=1, help="processes that build for each of those")
    parser.add_argument("--quiet", type=float, default=3, help="see cut_short.py")
    parser.add_argument("--longest", type=float, default=60, help="see cut_short.py")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_intermixed_args()
    with (options.folder / "programs.tsv").open() as file:
        listed = [
            row
            for row in csv.DictReader(file, delimiter="\t")
            if row["program"] in options.programs or not options.programs
        ]
    rows, seconds = (
        {row["program"]: {key: row[key] for key in ("program", "kernel", "command")} for row in listed},
        {},
    )
    stages = [capture_one, optimize_one, *[tune_one] * bool(options.budget), measure_one]
    with tempfile.TemporaryDirectory() as scratch:
        options.captures = options.captures or Path(scratch)
        options.captures.mkdir(exist_ok=True)
        for stage in stages:  # no program runs while kernels are timed
            start, waiting = time.monotonic(), [row for row in rows.values() if "failure" not in row]
            most = _TIMED_TOGETHER if stage is measure_one else options.together
            with ProcessPoolExecutor(min(options.together, most)) as pool:
                for future in as_completed(pool.submit(stage, row, options) for row in waiting):
                    row = rows[future.result()["program"]] = future.result()
                    print(json.dumps(row), flush=True)
            seconds[stage.__name__.removesuffix("_one")] = round(time.monotonic() - start)
    gpu = next((row["gpu"] for row in rows.values() if row.get("gpu")), "")
    results = {
        "format": 1,
        "gpu": gpu,
        "source": options.source,
        "cores": cores(),
        "seconds": seconds,
    } | summary([*rows.values()])
    print(json.dumps(results, indent=1))
    if options.output:
        options.output.write_text(json.dumps(results | {"kernels": [*rows.values()]}, indent=1) + "\n")
    return 1 if results["failures"] or results["other_bits"] else 0


if __name__ == "__main__":
    sys.exit(main())
