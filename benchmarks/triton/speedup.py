"""What `subptx.triton.enable()` and `subptx.triton.tune` gain on Triton's tensor-core kernels.

    python -m benchmarks.triton.speedup -o results.json

It needs PyTorch and a Hopper GPU. `--stage build` needs neither: it builds candidates into the records under
`--records`, from which a later run on the same machine resumes. Your own tuned kernels are not touched.
The exit status is 1 if any output differed.
"""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import triton

import subptx
from benchmarks.triton.kernels import CASES, TENSOR_CASES, Array
from subptx.runtime.builds import Build
from subptx.triton.subjects import subject_of
from subptx.tuner.candidates import CandidatePool
from subptx.tuner.record import Record
from subptx.tuner.trials import TrialPlan, run_plan
from subptx.tuner.variants import installed_ptxas

SECONDS = 0.1  # of timing for each build
TORCH_TYPES = {"fp32": "float32", "fp16": "float16", "fp8e4nv": "float8_e4m3fn", "i8": "int8"}

FIGURES = {"enable": "`enable`", "tune": "`tune`", "compiler": "Variant", "passes": "Passes"}

Row = dict[str, Any]


def compile_both(name: str) -> None:
    """Fill Triton's cache."""
    CASES[name].compile()
    subptx.triton.enable()
    CASES[name].compile()
    subptx.triton.disable()


def build(name: str, folder: Path, pool: Executor, deadline: float) -> None:
    """With no GPU to rank the variants, every one is optimised and rescheduled."""
    pool.submit(compile_both, name).result()
    subject = subject_of(CASES[name].compile())
    pool = CandidatePool(subject, Record(folder / f"{name}.record", subject.digest()), pool)
    list(pool.build(pool.compilations(), deadline))
    parents = [pool.original, *(entry for entry in pool.usable() if not entry.parent)]
    list(pool.build(pool.optimisations(parents), deadline))
    list(pool.build(pool.schedules(parents, (deadline - time.monotonic()) / len(parents)), deadline))
    print(f"{name}: {len(pool.usable())} candidates of {len(pool.record.entries)} builds", flush=True)


def build_all(names: list[str], folder: Path, budget: float) -> None:
    deadline = time.monotonic() + budget * len(names)
    with ProcessPoolExecutor() as pool, ThreadPoolExecutor(len(names)) as threads:
        pool.submit(int).result()  # fork before there are threads
        list(threads.map(partial(build, folder=folder, pool=pool, deadline=deadline), names))


def made(argument: Array | float) -> object:
    """Random contents; outputs start as NaN."""
    import torch

    if not isinstance(argument, Array):
        return argument
    kind = getattr(torch, TORCH_TYPES[argument.type])
    if argument.output:
        return torch.full(argument.shape, math.nan, dtype=kind, device="cuda")
    if not kind.is_floating_point:
        return torch.randint(-128, 128, argument.shape, dtype=kind, device="cuda")
    return torch.randn(argument.shape, device="cuda").to(kind)


def measure(name: str, folder: Path, budget: float) -> Row:
    """Both results are what a launch gets with subptx enabled, timed afresh beside Triton's own build."""
    import torch

    from subptx.triton.bench import Snapshot, TritonBench

    case = CASES[name]
    arguments, keywords = [made(each) for each in case.arguments], case.constants | case.options
    initial = Snapshot(arguments)

    def launched() -> Any:  # noqa: ANN401
        kernel = case.kernel[case.grid](*arguments, **keywords)
        initial.restore()
        return kernel

    plain = launched()
    subptx.triton.enable()
    enabled = launched()
    variants, row = {"enable": enabled}, {}
    if budget:
        record = folder / f"{name}.record"
        tuned = subptx.triton.tune(
            case.kernel, case.grid, *arguments, budget=budget, record=record, **keywords
        )
        variants["tune"] = launched()
        row = {
            "winner": tuned.winner,
            "compiler": tuned.compiler_speedup,
            "passes": tuned.speedup / tuned.compiler_speedup,
            "timed": sum(bool(each.speedup) for each in tuned.candidates),
            "complete": tuned.complete,
        }
    subptx.triton.disable()
    original = Build.of(subptx.load(plain.kernel).cubin)
    builds = [original.variant(label, each.kernel) for label, each in variants.items()]
    bench = TritonBench(plain, (*case.grid, 1, 1)[:3], [*arguments, *case.constants.values()], initial)
    (batch,) = run_plan(bench, torch.cuda.get_device_name(), TrialPlan(original, [builds], SECONDS))
    return {
        "name": name,
        "gpu": batch.gpu,
        "seconds": batch.seconds,
        "tflops": case.operations / batch.seconds / 1e12,
        "noise": batch.noise,
        "identical": batch.repeatable and batch.writes and not any(trial.rejected for trial in batch.trials),
        "outcome": enabled.metadata.subptx["outcome"],
        **{trial.label: trial.speedup for trial in batch.trials},
        **row,
    }


def summarised(rows: list[Row]) -> Row:
    tensor = [row for row in rows if row["name"] in TENSOR_CASES and row["identical"]]
    figures = [key for key in FIGURES if tensor and key in tensor[0]]
    return {
        "format": 1,
        "gpu": rows[0]["gpu"],
        "triton": triton.__version__,
        "ptxas": list(installed_ptxas(triton.knobs.nvidia.ptxas.path)),
        "tensor_core_means": {key: statistics.geometric_mean(row[key] for row in tensor) for key in figures},
        "kernels": rows,
    }


def markdown(results: Row) -> str:
    def ratios(row: Row) -> list[str]:
        return [f"{row[key]:.3f}x" if row[key] else "DIFFERS" for key in results["tensor_core_means"]]

    titles = ["Kernel", "TFLOP/s", *map(FIGURES.get, results["tensor_core_means"]), "Noise", "Winner"]
    table = [titles, ["---"] * len(titles)]
    for row in results["kernels"]:
        table.append(
            [row["name"], f"{row['tflops']:.0f}", *ratios(row), f"{row['noise']:.1%}", row.get("winner", "")]
        )
    table.append(["Tensor-core kernels, geometric mean", "", *ratios(results["tensor_core_means"]), "", ""])
    lines = "".join(f"| {' | '.join(line)} |\n" for line in table)
    return f"{lines}\n{results['gpu']}, Triton {results['triton']}, ptxas {', '.join(results['ptxas'])}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES), help="the kernels; by default, all")
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    parser.add_argument(
        "--budget", type=float, default=60, help="seconds to tune each kernel; 0 for no tuning"
    )
    parser.add_argument("--records", type=Path, help="keep the tuning records in this folder")
    parser.add_argument("--stage", choices=["build"], help="do only this, with --records")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no such kernel: {', '.join(unknown)}")
    if options.stage and not options.records:
        parser.error("--stage needs --records")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        folder = options.records or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.stage:
            build_all(options.names, folder, options.budget)
            return 0
        for name in options.names:
            rows.append(measure(name, folder, options.budget))
            if options.output:
                options.output.write_text(json.dumps(summarised(rows), indent=1) + "\n")
    print(markdown(summarised(rows)))
    return 0 if all(row["identical"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
