"""Optimise random kernels, and compare each with its original on a GPU.

    python -m benchmarks.random_kernels --count 1000 -o results.json

Building uses every core, and the GPU works on each kernel as soon as it is built. Building needs no GPU:
`--builds DIR --stage build` fills a folder, and a later run with `--builds DIR` builds only what it lacks.
The exit status is 1 unless every kernel was supported, raised no error and came out bit-identical.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import subptx
from subptx.api.optimize import REFUSED
from subptx.passes import pipeline
from subptx.passes.improve import alternatives
from subptx.runtime import driver
from subptx.runtime.builds import Build
from subptx.runtime.screening import Case, Outcome, screen
from tests.random_kernels import random_kernel

REPEATS = 3
MOVES = 100  # a short search leaves a worse order, which tests as much
PLANS = 4

Row = dict[str, Any]


def optimize(original: subptx.Module, seed: int) -> tuple[bytes, Row]:
    """What `optimize` writes. Where it predicts no gain, a schedule that it would have turned down."""
    pipeline.MOVES_PER_INSTRUCTION = MOVES
    result = subptx.optimize(original, jobs=1)
    (report,) = result.kernels
    row: Row = {"reason": report.reason}
    if not report.supported or report.findings or report.reason.startswith(REFUSED):
        return original.to_bytes(), row | {"outcome": "refused"}
    if not report.changed:
        for kernel in islice(alternatives(original.cubin.kernel(report.name)), seed % PLANS, PLANS):
            forced = original.cubin.replace(kernel).to_bytes()
            if subptx.check(forced, against=original, jobs=1).passed:
                return forced, row
    return result.module.to_bytes(), row


def build(seed: int, folder: Path, ptxas: str | None) -> Row:
    """Write a kernel's PTX and both cubins, and say what the optimiser did."""
    record = folder / f"{seed}.json"
    if not record.exists():
        source = folder / f"{seed}.ptx"
        source.write_text(random_kernel(seed).ptx)
        try:
            original = subptx.load(source, ptxas=ptxas)
            original.save(folder / f"{seed}.original.cubin")
            optimized, row = optimize(original, seed)
            (folder / f"{seed}.optimized.cubin").write_bytes(optimized)
            row["changed"] = optimized != original.to_bytes()
        except Exception as error:  # a crash is one of the things that this looks for
            row = {"changed": False, "outcome": "error", "detail": repr(error)}
        record.write_text(json.dumps({"seed": seed, **row}))
    return dict(json.loads(record.read_text()))


def cases(built: Iterable[Row], folder: Path, rows: dict[str, Row]) -> Iterator[Case]:
    """A case for each kernel that was built. Every row goes into `rows`, under its variant's label."""
    for row in built:
        seed = row["seed"]
        rows[f"seed {seed}"] = row
        if "outcome" not in row:
            original = Build.of(subptx.load(folder / f"{seed}.original.cubin").cubin)
            variant = original.variant(f"seed {seed}", (folder / f"{seed}.optimized.cubin").read_bytes())
            yield Case(random_kernel(seed).launch, original, [variant])


def summary(rows: list[Row]) -> Row:
    changed = [row for row in rows if row["changed"]]
    return {
        "kernels": len(rows),
        "changed": len(changed),
        "identical": sum(row.get("outcome") == Outcome.IDENTICAL for row in rows),
        "changed_and_identical": sum(row.get("outcome") == Outcome.IDENTICAL for row in changed),
        "no_gain_because": Counter(row["reason"] for row in rows if row.get("reason")),
        "failures": [row for row in rows if row.get("outcome") not in (None, Outcome.IDENTICAL)],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--ptxas", help="the ptxas to use")
    parser.add_argument("--builds", type=Path, help="keep the PTX and cubins in this folder")
    parser.add_argument("--stage", choices=["build"], help="stop before the GPU")
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    options = parser.parse_args()
    start, gpu = time.monotonic(), None
    rows: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        folder = options.builds or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        seeds = range(options.first, options.first + options.count)
        built = pool.map(partial(build, folder=folder, ptxas=options.ptxas), seeds)
        if options.stage == "build":
            rows = {str(row["seed"]): row for row in built}
        else:
            with driver.using(0):
                gpu = driver.device_name()
            for verdict in screen(cases(built, folder, rows), timeout=5, repeats=REPEATS, workers=2):
                rows[verdict.label] |= {"outcome": verdict.outcome, "detail": verdict.detail}
    results = {"format": 1, "gpu": gpu, "first_seed": options.first, **summary(list(rows.values()))}
    text = json.dumps(results | {"seconds": round(time.monotonic() - start, 1)}, indent=1)
    if options.output:
        options.output.write_text(text + "\n")
    print(text)
    return 1 if results["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
