"""How often `subptx diff` names the right cause first, and whether the GPU agrees about which is slower.

    python -m benchmarks.diff.accuracy measure -o benchmarks/results/diff.json     # on a GPU
    python -m benchmarks.diff.accuracy score benchmarks/results/diff.json          # needs none
    python -m benchmarks.diff.accuracy speed                                       # on 5,000 instructions
    python -m benchmarks.diff.accuracy blackwell                                   # "cutlass" on sm_100a

With `--builds DIR` the cubins are kept there, so that one machine can build and another measure.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import rich

import subptx
from subptx.api.run import run_in
from subptx.report.diff import diff_report
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.sandbox import Sandbox
from tools.corpus import ROOT

HERE = Path(__file__).parent
PAIRS = tomllib.loads((HERE / "pairs/pairs.toml").read_text())
KNOWN = {
    "tile_gemm": "wgmma-serialized",
    "outer_sum": "spill",
    "quad_axpy": "narrow-access",
    "ratio_sum": "precise-math",
    "power_sums": "local-array",
    "chase_links": "occupancy",
    "row_dot": "bounds-check",
    "damped_spring": "fp64",
}
RENAMED = ("sgemm_8x8", "nbody")
BLACKWELL_SHARED = 131_616  # what Triton asks for
GRID, BLOCK, SECONDS = 2112, 256, 0.04


class Pair(NamedTuple):
    """Two builds of a kernel, and what is known of them."""

    name: str
    group: str
    cause: str | None
    modules: list[subptx.Module]
    launch: subptx.Launch | None


class Builds(NamedTuple):
    """Compiles what a folder does not hold yet."""

    folder: Path
    nvcc: str | None

    def of(self, label: str, source: Path, *options: str) -> subptx.Module:
        path = self.folder / f"{label}.cubin"
        if not path.exists():
            subptx.load(source, options=["-lineinfo", *options], nvcc=self.nvcc).save(path)
        return subptx.load(path)

    def both(self, source: Path) -> list[subptx.Module]:
        return [self.of(f"{source.stem}.{slow}", source, f"-DSLOW={slow}") for slow in (0, 1)]

    def attention(self, capability: int = 90) -> list[subptx.Module]:
        """Triton's FP8 attention, from its own ptxas, without and with "cutlass" in the name."""
        arch = f"sm_{capability}a"
        paths = [self.folder / f"attention_fp8.{arch}.{side}.cubin" for side in (0, 1)]
        if not paths[1].exists():
            from triton.backends.nvidia.compiler import get_ptxas

            from benchmarks.triton.kernels import CASES

            source = self.folder / "attention_fp8.ptx"
            source.write_text(CASES["attention_fp8"].compile(capability).asm["ptx"])
            for path, name in zip(paths, ("{}", "cutlass_{}"), strict=True):
                subptx.load(source, arch=arch, ptxas=get_ptxas(capability).path, rename=name).save(path)
        return [subptx.load(path) for path in paths]


def _launch(name: str, pair: dict[str, Any]) -> subptx.Launch:
    array = {"type": "float32", "shape": [pair.get("elements", GRID * BLOCK)], "low": 0, "high": 1}
    arguments = [array, {"type": "float32", "shape": array["shape"], "fill": 0}, *pair["numbers"]]
    return subptx.Launch(
        name, grid=pair.get("grid", GRID), block=pair.get("block", BLOCK), arguments=arguments
    )


def _attention_launch() -> subptx.Launch:
    heads, length, depth = shape = [33, 4096, 128]
    fp8 = {"type": "uint8", "shape": shape, "low": 0, "high": 56}
    arguments = [
        fp8,
        fp8,
        fp8,
        {"type": "float16", "shape": shape, "fill": 0},
        length,
        depth**-0.5,
        None,
        None,
    ]
    return subptx.Launch(grid=[length // 128, heads], block=256, shared_bytes=114688, arguments=arguments)


def pairs(builds: Builds) -> Iterator[Pair]:
    for name, cause in KNOWN.items():
        yield Pair(name, "known", cause, builds.both(ROOT / f"tests/kernels/{name}.cu"), None)
    for name, pair in PAIRS.items():
        modules = builds.both(HERE / "pairs" / pair["file"])
        yield Pair(
            name, "held out" if pair.get("held_out") else "own", pair["cause"], modules, _launch(name, pair)
        )
    for name in RENAMED:
        source = ROOT / f"benchmarks/kernels/{name}.cu"
        modules = [builds.of(f"{name}.0", source), builds.of(f"{name}.1", source, f"-D{name}=cutlass_{name}")]
        launch = subptx.Launch.from_file(source.with_suffix(".toml"))
        launch.kernel = None
        yield Pair(name, "cutlass", None, modules, launch)
    yield Pair("attention_fp8", "cutlass", None, builds.attention(), _attention_launch())


def measure(builds: Builds, output: Path) -> None:
    results: dict[str, Any] = {"format": 1, "gpu": None, "pairs": {}}
    with Sandbox() as sandbox:
        for pair in pairs(builds):
            if pair.launch:
                run = run_in(sandbox, pair.launch, pair.modules, TIMEOUT, SECONDS, False)
                first, second = run.kernels
                row = {"seconds": first.seconds, "ratio": 1 / second.speedup, "noise": run.noise}
                results["gpu"], results["pairs"][pair.name] = run.gpu, row | {"identical": run.identical}
                output.write_text(json.dumps(results, indent=1) + "\n")


def score(builds: Builds, measured: dict[str, Any]) -> bool:
    """Print a table. diff is told nothing about the launch, but for the size of a block."""
    print("| Pair | Group | Cause | Named first | Model, B / A | GPU, B / A | CPU s |\n" + "|---" * 7 + "|")
    tally: dict[str, list[bool]] = {}
    for pair in pairs(builds):
        began = time.process_time()
        block = pair.launch and pair.launch.block
        selected = [pair.name] if pair.cause else []
        (kernel,) = subptx.diff(*pair.modules, kernels=selected, block_size=block).kernels
        first = f"{kernel.causes[0].code} ({kernel.causes[0].side.upper()})" if kernel.causes else "none"
        ratio = measured["pairs"].get(pair.name, {}).get("ratio")
        if pair.cause:
            right = first == f"{pair.cause} (B)"
        else:
            right = kernel.slower == (None if abs(ratio - 1) < 0.01 else "b" if ratio > 1 else "a")
        tally.setdefault(pair.group, []).append(right)
        figures = f"{kernel.ratio:.2f}", f"{ratio:.2f}" if ratio else "", f"{time.process_time() - began:.1f}"
        print(
            "|",
            " | ".join([pair.name, pair.group, pair.cause or "", first + " WRONG" * (not right), *figures]),
            "|",
        )
    print(*(f"\n{group}: {sum(marks)} of {len(marks)} right" for group, marks in tally.items()))
    further = tally["own"] + tally.get("held out", [])
    return all(tally["known"] + tally["cutlass"]) and sum(further) >= 0.9 * len(further)


def speed(builds: Builds) -> None:
    """The whole command, from start to finish. A first run that is not timed compiles the simulator."""
    modules = builds.both(HERE / "pairs/large.cu")
    for place, name in enumerate([modules[0].kernels[0], *modules[0].kernels]):
        files = (module.bundle.source for module in modules)
        began, wall = sum(os.times()[2:4]), time.monotonic()
        command = [sys.executable, "-m", "subptx", "diff", *files, "-k", name, "--json"]
        (kernel,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["kernels"]
        sizes = " and ".join(f"{kernel[side]['instructions']:,}" for side in "ab")
        if place:
            cpu = sum(os.times()[2:4]) - began
            print(f"{name}: {sizes} instructions, {time.monotonic() - wall:.1f} s, {cpu:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--builds", type=Path, help="where to keep the cubins")
    parser.add_argument("--nvcc")
    stages = parser.add_subparsers(dest="stage", required=True)
    stages.add_parser("build")
    stages.add_parser("speed")
    stages.add_parser("blackwell")
    stages.add_parser("measure").add_argument("-o", "--output", type=Path, required=True)
    stages.add_parser("score").add_argument("results", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        builds = Builds(arguments.builds or Path(scratch), arguments.nvcc)
        builds.folder.mkdir(exist_ok=True)
        if arguments.stage == "build":
            print(len(list(pairs(builds))), "pairs")
        elif arguments.stage == "speed":
            speed(builds)
        elif arguments.stage == "blackwell":
            rich.print(diff_report(subptx.diff(*builds.attention(100), dynamic_shared=BLACKWELL_SHARED)))
        elif arguments.stage == "measure":
            measure(builds, arguments.output)
        else:
            sys.exit(not score(builds, json.loads(arguments.results.read_text())))


if __name__ == "__main__":
    main()
