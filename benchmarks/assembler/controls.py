"""Strip every control code, let the assembler assign them again, and compare with ptxas's on a GPU.

    python -m benchmarks.assembler.controls -o results.json

The suite's kernels are timed. The test kernels and some random ones are only compared, bit for bit.
Building needs no GPU: `--builds DIR --stage build` on one machine and `--builds DIR --stage run` on another.
The exit status is 1 if any output differed.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import subptx
from benchmarks.optimizer.speedup import GROUPS, compiled, prepared
from subptx.api.assembler import assemble
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.builds import Build
from subptx.runtime.comparison import compare
from subptx.runtime.sandbox import Sandbox
from subptx.runtime.screening import Case, RunOutcome, screen
from tests.support.random_kernels import random_kernel
from tools.corpus import ROOT

TEST_KERNELS = ROOT / "tests" / "kernels"
NOT_RUNNABLE = {"forms", "launches", "wgmma_lost_copy"}  # for compiling only; made to hang; racy as compiled
RANDOM = [f"random_{seed}" for seed in range(40)]
TESTED = [path.stem for path in sorted(TEST_KERNELS.glob("*.cu")) if path.stem not in NOT_RUNNABLE]
CONTROL_CODE = re.compile(r"\[B[-\d]{6}:[^\]]*\]|\.reuse")

Row = dict[str, Any]


def build(name: str, folder: Path, nvcc: str | None, ptxas: str | None) -> None:
    """Write what ptxas builds, and the same with our control codes."""
    if name in GROUPS:
        module = compiled(name, folder, nvcc, ptxas)[0]
    elif name in TESTED:
        module = subptx.load(TEST_KERNELS / f"{name}.cu", nvcc=nvcc, ptxas=ptxas)
    else:
        (folder / f"{name}.ptx").write_text(random_kernel(RANDOM.index(name)).ptx)
        module = subptx.load(folder / f"{name}.ptx", ptxas=ptxas)
    module.save(folder / f"{name}.baseline.cubin")
    assigned = assemble(CONTROL_CODE.sub("", module.to_text()), f"{name}.sass").cubin
    subptx.Module(assigned).save(folder / f"{name}.assigned.cubin")


def guessed_launch(kernel: Build) -> subptx.Launch:
    """The test kernels take arrays and small counts."""
    array = {"type": "float32", "shape": [1 << 18]}
    arguments = [array if size == 8 else (4).to_bytes(size, "little") for _, size in kernel.parameters]
    return subptx.Launch(grid=1, block=kernel.required_threads or 128, arguments=arguments)


def cases(folder: Path) -> Iterator[Case]:
    for name in (*TESTED, *RANDOM):
        cubin = subptx.load(folder / f"{name}.baseline.cubin").cubin
        image = (folder / f"{name}.assigned.cubin").read_bytes()
        for kernel in (each for each in cubin.names if cubin.resources(each).entry):
            original = Build.of(cubin, kernel)
            launch = random_kernel(RANDOM.index(name)).launch if name in RANDOM else guessed_launch(original)
            yield Case(launch, original, [original.variant(f"{name}: {kernel}", image)])


def timed(folder: Path, seconds: float) -> Iterator[Row]:
    with Sandbox() as sandbox:
        for name in GROUPS:
            launch, builds = prepared(name, folder, "baseline", "assigned")
            (run,) = sandbox.stream(compare, launch, builds, TIMEOUT, seconds, False)
            same, speed = run.identical and bool(run.written), run.kernels[1].speedup
            yield {"name": name, "gpu": run.gpu, "speed": speed, "noise": run.noise, "identical": same}


def run_all(folder: Path, seconds: float) -> Row:
    rows = list(timed(folder, seconds))
    verdicts = list(screen(cases(folder), repeats=3))
    return {
        "format": 1,
        "gpu": ", ".join({row.pop("gpu") for row in rows}),
        "geometric_mean": statistics.geometric_mean(row["speed"] for row in rows),
        "kernels": rows,
        "compared": Counter(verdict.outcome for verdict in verdicts),
        "not_identical": [each._asdict() for each in verdicts if each.outcome is not RunOutcome.IDENTICAL],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    parser.add_argument("--nvcc", help="the nvcc to use")
    parser.add_argument("--ptxas", help="the ptxas to use")
    parser.add_argument("--builds", type=Path, help="keep the cubins in this folder")
    parser.add_argument("--stage", choices=["build", "run"], help="do only this, with --builds")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long to time each kernel")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.builds or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.stage != "run":
            with ProcessPoolExecutor() as pool:
                each = partial(build, folder=folder, nvcc=options.nvcc, ptxas=options.ptxas)
                list(pool.map(each, [*GROUPS, *TESTED, *RANDOM]))
        if options.stage == "build":
            return 0
        results = run_all(folder, options.seconds)
    text = json.dumps(results, indent=1)
    if options.output:
        options.output.write_text(text + "\n")
    print(text)
    wrong = results["compared"].keys() - {RunOutcome.IDENTICAL, RunOutcome.UNTESTED}
    return 1 if wrong or not all(row["identical"] for row in results["kernels"]) else 0


if __name__ == "__main__":
    sys.exit(main())
