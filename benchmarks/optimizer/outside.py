"""What `optimize` gains on other people's kernels, with no GPU and no launch, and what `tune` gains.

    python -m benchmarks.optimizer.outside FOLDER build
    python -m benchmarks.optimizer.outside FOLDER run --source "NAME, commit HASH" -o results.json
    python -m benchmarks.optimizer.outside FOLDER candidates
    python -m benchmarks.optimizer.outside FOLDER tune --source "NAME, commit HASH" -o results.json

FOLDER holds `kernels.tsv`, with a header and the columns `name` and `kernel`. For each name it has
NAME.cubin, and the launch file NAME.toml or the capture NAME. `build` needs no GPU. A kernel that it leaves
unchanged is not run, and counts as 1. Exits 1 if any output differed, or a kernel could not be measured.

`tune` takes the kernels that have a launch file, side by side, and they time in turns. A cubin gets only
proved candidates. Each winner is written to NAME.tuned.cubin, and compared and timed once more after the
search. `candidates` needs no GPU: it builds them anew into NAME.record, from which `tune` resumes.
"""

import argparse
import csv
import fcntl
import hashlib
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import subptx
from subptx.api.run import run_in
from subptx.runtime import driver
from subptx.runtime.bench import TIMEOUT, Bench, open_bench
from subptx.runtime.builds import Build
from subptx.runtime.sandbox import Sandbox
from subptx.tuner.candidates import CandidatePool
from subptx.tuner.record import Record
from subptx.tuner.search import BUDGET, Search, SearchSetup
from subptx.tuner.subject import Subject
from subptx.tuner.trials import Batch, TrialPlan, run_plan
from subptx.workers import cores

SECONDS = 0.1  # of timing for each kernel
Row = dict[str, Any]
_open = ExitStack()  # a sandbox's bench lasts as long as its process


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


def run_all(folder: Path) -> Iterator[Row]:
    with Sandbox() as sandbox:
        for row in json.loads((folder / "builds.json").read_text()):
            capture, file = folder / row["name"], folder / f"{row['name']}.toml"
            if row["outcome"] == "optimized":
                row = measure(
                    folder, row, subptx.Launch.from_file(file) if file.exists() else capture, sandbox
                )
            yield row


def pool_of(folder: Path, row: Row, jobs: int) -> CandidatePool:
    launch = subptx.Launch.from_file(folder / f"{row['name']}.toml")
    original = Build.of(cubin := subptx.load(folder / f"{row['name']}.cubin").cubin, row["kernel"])
    original.check(launch)
    subject = Subject(cubin, original.name, math.prod(launch.block), launch.shared_bytes, None, launch.grid)
    return CandidatePool(subject, Record(folder / f"{row['name']}.record", subject.digest()), jobs)


def candidates(folder: Path, budget: float, jobs: int, row: Row) -> Row:
    (folder / f"{row['name']}.record").unlink(missing_ok=True)
    pool = pool_of(folder, row, jobs)
    list(pool.build(pool.optimisations([pool.original]) + pool.schedules([pool.original], budget), None))
    return row | {"candidates": len(pool.usable())}


@cache
def _bench(launch: Path) -> Bench:
    """Filling the arrays takes longer than timing, so it is done once."""
    return _open.enter_context(open_bench(subptx.Launch.from_file(launch)))


def _batches(launch: Path, plan: TrialPlan) -> Iterator[Batch]:
    """A job for a Sandbox."""
    yield from run_plan(_bench(launch), driver.device_name(), plan)


@contextmanager
def _turn(folder: Path, kind: int) -> Iterator[None]:
    """Timing needs the GPU alone. Setting up and ending may share it."""
    with (folder / "kernels.tsv").open() as file:
        fcntl.flock(file, kind)
        yield


def tune(folder: Path, budget: float, jobs: int, row: Row) -> Row:
    sandbox, launch = Sandbox(), folder / f"{row['name']}.toml"

    def rig(plan: TrialPlan) -> Iterator[Batch]:
        with _turn(folder, fcntl.LOCK_EX if plan.batches else fcntl.LOCK_SH):
            yield from sandbox.stream(_batches, launch, plan)

    try:
        pool = pool_of(folder, row, jobs)
        original = Build.of(pool.subject.cubin, pool.subject.name)
        list(rig(TrialPlan(original, [], 0)))
        setup = SearchSetup(rig, hashlib.sha256(launch.read_bytes()).hexdigest())
        tuned = Search(pool, setup).run(time.monotonic() + budget)
        tuned.module.save(folder / f"{row['name']}.tuned.cubin")
        (batch,) = rig(TrialPlan(original, [[original.variant("tuned", tuned.module.to_bytes())]], SECONDS))
    except subptx.Error as error:
        return row | {"failure": str(error)}
    finally:
        with _turn(folder, fcntl.LOCK_SH):
            sandbox.close()
    outcomes = Counter(each.outcome for each in tuned.candidates)
    row = row | {
        "gpu": batch.gpu,
        "winner": tuned.winner,
        "microseconds": round(1e6 * batch.seconds, 1),
        "speedup": round(batch.trials[0].speedup or 1, 4),
        "noise": round(batch.noise, 4),
        "identical": batch.repeatable and batch.writes and not batch.trials[0].rejected,
        "complete": tuned.complete,
        "outcomes": outcomes,
        "trials": {each.label: round(each.speedup, 3) for each in tuned.candidates if each.speedup},
    }
    if outcomes["different-bits"] or outcomes["fails-to-run"]:
        row["failure"] = "a proved candidate gave other bits, or did not run"
    print(json.dumps(row), file=sys.stderr, flush=True)
    return row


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
    parser.add_argument("stage", choices=["build", "run", "candidates", "tune"])
    parser.add_argument("--source", default="", help="where the kernels come from")
    parser.add_argument("--budget", type=float, default=BUDGET, help="seconds for each kernel's search")
    parser.add_argument("-j", "--jobs", type=int, default=cores(), help="cores for candidates and tune")
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    options = parser.parse_args()
    folder = options.folder
    with (folder / "kernels.tsv").open(newline="") as table:
        rows: list[Row] = list(csv.DictReader(table, delimiter="\t"))
    if options.stage == "build":
        (folder / "builds.json").write_text(json.dumps([build(folder, row) for row in rows]))
        return 0
    if options.stage == "run":
        rows = list(run_all(folder))
    else:
        rows = [row for row in rows if (folder / f"{row['name']}.toml").exists()]
        if not rows:
            parser.error("no kernel has a launch file")
        stage, jobs = tune if options.stage == "tune" else candidates, math.ceil(options.jobs / len(rows))
        with ProcessPoolExecutor(min(options.jobs, len(rows))) as workers:
            rows = list(workers.map(partial(stage, folder, options.budget, jobs), rows))
    if options.stage == "candidates":
        print(json.dumps(rows, indent=1))
        return 0
    print(text := json.dumps(summary(options.source, rows), indent=1))
    if options.output:
        options.output.write_text(text + "\n")
    return 0 if all(row.get("identical", True) and "failure" not in row for row in rows) else 1


if __name__ == "__main__":
    from benchmarks.optimizer import outside  # a sandbox cannot import a job from __main__

    sys.exit(outside.main())
