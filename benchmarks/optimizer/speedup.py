"""What `subptx.optimize` gains on the benchmark kernels, measured on a GPU.

    python -m benchmarks.optimizer.speedup -o results.json

Building needs no GPU: `--builds DIR --stage build` on one machine and `--builds DIR --stage run` on another.
The exit status is 1 if any kernel failed or any output differed.
"""

import argparse
import csv
import json
import re
import statistics
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import subptx
from subptx import toolkit
from subptx.runtime.bench import TIMEOUT, open_bench
from subptx.runtime.builds import Build
from subptx.runtime.comparison import compare
from subptx.runtime.sandbox import Sandbox
from tools.corpus import ROOT

KERNELS = ROOT / "benchmarks" / "kernels"
SUITE = tomllib.loads((ROOT / "benchmarks" / "suite.toml").read_text())
GROUPS = {name: group for group, names in SUITE["groups"].items() for name in names}
ISSUE_METRIC = "smsp__issue_active.avg.pct_of_peak_sustained_elapsed"

Row = dict[str, Any]


def compiled(name: str, folder: Path, nvcc: str | None, ptxas: str | None) -> list[subptx.Module]:
    """The default build and the "cutlass" one. A kernel with no .cu file is Triton's."""
    source = KERNELS / f"{name}.cu"
    if source.exists():
        renaming = [f"-D{name}=cutlass_{name}"]
        return [subptx.load(source, nvcc=nvcc, ptxas=ptxas, options=each) for each in ([], renaming)]
    from triton import knobs

    from benchmarks.triton.kernels import CASES

    built, renamed = CASES[name].compile().asm, folder / f"{name}.cutlass.ptx"
    renamed.write_text(built["ptx"].replace(name, f"cutlass_{name}"))
    cutlass = subptx.load(renamed, ptxas=knobs.nvidia.ptxas.path, options=["-lineinfo"])
    return [subptx.load(built["cubin"]), cutlass]


def build(name: str, folder: Path, nvcc: str | None, ptxas: str | None) -> Row:
    """Write a kernel's three builds."""
    row: Row = {"name": name, "group": GROUPS[name]}
    try:
        baseline, cutlass = compiled(name, folder, nvcc, ptxas)
        baseline.save(folder / f"{name}.baseline.cubin")
        cutlass.save(folder / f"{name}.cutlass.cubin")
        start = time.perf_counter()
        optimized = subptx.optimize(baseline)
        row["optimize_seconds"] = time.perf_counter() - start
        optimized.module.save(folder / f"{name}.optimized.cubin")
    except subptx.Error as error:
        return row | {"error": str(error)}
    return row | {"changed": optimized.kernels[0].changed, "reason": optimized.kernels[0].reason}


def build_all(names: list[str], folder: Path, nvcc: str | None, ptxas: str | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    program = toolkit.find("ptxas", ptxas)
    version = re.findall(r"V([\d.]+)", toolkit.call(program, ["--version"], "ptxas").stdout)[0]
    if version != SUITE["baseline_ptxas"]:
        print(f"This is ptxas {version}; the suite's baseline is {SUITE['baseline_ptxas']}.", file=sys.stderr)
    with ProcessPoolExecutor() as pool:
        rows = list(pool.map(partial(build, folder=folder, nvcc=nvcc, ptxas=str(program)), names))
    (folder / "builds.json").write_text(json.dumps({"ptxas": version, "kernels": rows}))


def prepared(name: str, folder: Path, *kinds: str) -> tuple[subptx.Launch, list[Build]]:
    builds = [Build.of(subptx.load(folder / f"{name}.{kind}.cubin").cubin) for kind in kinds]
    return subptx.Launch.from_file(KERNELS / f"{name}.toml"), builds


def measure(name: str, folder: Path, sandbox: Sandbox, seconds: float) -> Row:
    launch, builds = prepared(name, folder, "baseline", "optimized", "cutlass")
    try:
        (run,) = sandbox.stream(compare, launch, builds, TIMEOUT, seconds, False)
    except subptx.Error as error:
        return {"error": str(error)}
    baseline, optimized, cutlass = run.kernels
    return {
        "gpu": run.gpu,
        "baseline_seconds": baseline.seconds,
        "speedup": optimized.speedup,
        "noise": run.noise,
        "identical": optimized.identical and run.repeatable and bool(run.written),
        "cutlass_speedup": cutlass.speedup,
        "cutlass_identical": cutlass.identical,
    }


def launch_each(names: list[str], folder: Path) -> None:
    """The program that the profiler watches."""
    for name in names:
        launch, builds = prepared(name, folder, "baseline", "optimized")
        with open_bench(launch, 60) as bench:
            for one in builds:
                bench.run(bench.load(one))


def add_issue_slots(rows: list[Row], folder: Path) -> None:
    """The share of cycles in which a scheduler issued an instruction, from Nsight Compute."""
    names = [row["name"] for row in rows]
    profiler = ["--csv", "--clock-control", "none", "--metrics", ISSUE_METRIC]
    target = [sys.executable, "-m", __spec__.name, "--stage", "profile", "--builds", str(folder), *names]
    try:
        output = toolkit.call(toolkit.find("ncu", "ncu"), profiler + target, "profiling").stdout
    except subptx.Error as error:
        print(f"Issue slots were not measured: {error}", file=sys.stderr)
        return
    records = list(csv.DictReader(line for line in output.splitlines() if line.startswith('"')))
    for row in rows:
        shares = [
            float(record["Metric Value"]) / 100 for record in records if record["Kernel Name"] == row["name"]
        ]
        row["issue_slots"] = shares


def run_all(names: list[str], folder: Path, seconds: float, profile: bool) -> Row:
    built = json.loads((folder / "builds.json").read_text())
    rows = [row for row in built["kernels"] if row["name"] in names]
    with Sandbox() as sandbox:
        for row in rows:
            if "error" not in row:
                row |= measure(row["name"], folder, sandbox, seconds)
    measured = [row for row in rows if "error" not in row]
    if profile and measured:
        add_issue_slots(measured, folder)
    gpus = {row.pop("gpu") for row in measured}
    fp32 = [row["speedup"] for row in measured if row["group"] == "fp32"]
    mean = statistics.geometric_mean(fp32) if len(fp32) == len(SUITE["groups"]["fp32"]) else None
    return {
        "format": 1,
        "gpu": ", ".join(gpus),
        "ptxas": built["ptxas"],
        "fp32_geometric_mean": mean,
        "kernels": rows,
    }


def cells(row: Row) -> list[str]:
    if "error" in row:
        return [row["name"], row["group"], f"failed: {row['error'].splitlines()[0]}", *[""] * 5]
    return [
        row["name"],
        row["group"],
        f"{row['baseline_seconds'] * 1e3:.3f}",
        f"{row['speedup']:.3f}x" + ("" if row["changed"] else " (unchanged)"),
        f"{row['noise']:.2%}",
        "yes" if row["identical"] else "NO",
        f"{row['cutlass_speedup']:.3f}x",
        " to ".join(f"{share:.0%}" for share in row.get("issue_slots", ())) or "not measured",
    ]


def markdown(results: Row) -> str:
    titles = [
        "Kernel",
        "Kind",
        "ptxas, ms",
        "Speed-up",
        "Noise",
        "Bit-identical",
        '"cutlass"',
        "Issue slots used",
    ]
    table = [titles, ["---"] * len(titles), *map(cells, results["kernels"])]
    mean = results["fp32_geometric_mean"]
    summary = f"FP32 geometric mean: {mean:.3f}x." if mean else "Not all FP32 kernels were measured."
    lines = "".join(f"| {' | '.join(line)} |\n" for line in table)
    return f"{lines}\n{results['gpu']}, ptxas {results['ptxas']}. {summary}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(GROUPS), help="the kernels; by default, all")
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    parser.add_argument("--nvcc", help="the nvcc to use")
    parser.add_argument("--ptxas", help="the ptxas to use")
    parser.add_argument("--builds", type=Path, help="keep the cubins in this folder")
    parser.add_argument("--stage", choices=["build", "run", "profile"], help="do only this, with --builds")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each kernel")
    parser.add_argument("--no-profile", action="store_true", help="leave out issue slots, which need ncu")
    options = parser.parse_args()
    if unknown := set(options.names) - set(GROUPS):
        parser.error(f"no such kernel: {', '.join(unknown)}")
    if options.stage and not options.builds:
        parser.error("--stage needs --builds")
    if options.stage == "profile":
        launch_each(options.names, options.builds)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.builds or Path(scratch)
        if options.stage != "run":
            build_all(options.names, folder, options.nvcc, options.ptxas)
        if options.stage == "build":
            return 0
        results = run_all(options.names, folder, options.seconds, not options.no_profile)
    if options.output:
        options.output.write_text(json.dumps(results, indent=1) + "\n")
    print(markdown(results))
    return 0 if all(row.get("identical") for row in results["kernels"]) else 1


if __name__ == "__main__":
    sys.exit(main())
