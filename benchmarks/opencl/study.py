"""The same kernels in CUDA and in OpenCL on one GPU: as they come, and with the differences levelled.

    python -m benchmarks.opencl.study measure -o benchmarks/results/opencl.json
    python -m benchmarks.opencl.study report benchmarks/results/opencl.json --plot docs/opencl.svg

Measuring needs the `opencl` extra. The plot needs matplotlib, and no GPU.
"""

import argparse
import json
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import subptx
from subptx import opencl
from subptx.api.run import run_in
from subptx.runtime import driver
from subptx.runtime.apis import device_figures
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.sandbox import Sandbox

KERNELS = Path(__file__).parent / "kernels"
SECONDS = 0.15
BLOCK, TILE, CHUNKS, TILES = 256, 4096, 1056, 6  # of the scan

Row = dict[str, Any]


class Study:
    """Runs the kernels in one child process."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        with driver.using(0):
            self.gpu, self.figures = driver.device_name(), device_figures(opencl.context().devices[0])

    def _run(self, launch: subptx.Launch, *modules: subptx.Module, outputs: bool = False) -> subptx.Run:
        return run_in(self._sandbox, launch, modules, TIMEOUT, SECONDS, outputs)

    def row(
        self, name: str, stem: str, cuda: Sequence[str] = (), default: Sequence[str] | None = None
    ) -> Row:
        """`cuda` are the options of the CUDA build. OpenCL is run with `default` as well as those."""
        options = [cuda] if default is None else [default, cuda]
        modules = [subptx.load(KERNELS / f"{stem}.cl", options=each) for each in options]
        launch = subptx.Launch.from_file(KERNELS / f"{stem}.toml")
        result = self._run(launch, subptx.load(KERNELS / f"{stem}.cu", options=cuda), *modules)
        sides = {"cuda": result.kernels[0], "opencl": result.kernels[1], "levelled": result.kernels[-1]}
        return {"name": name, "noise": result.noise} | {key: _figures(run) for key, run in sides.items()}

    def sized(self, stem: str, macro: str, figure: str) -> Row:
        """A kernel that each API's own answer to a query configures."""
        return self.row(stem, stem, *([f"-D{macro}={value}"] for value in self.figures[figure]))

    def scan(self) -> Row:
        """CUDA scans in one pass. OpenCL takes two, as portable code must, or else risks the one."""
        modules = [subptx.load(KERNELS / f"scan.{suffix}") for suffix in ("cu", "cl")]
        numbers = {"name": "in", "type": "uint32", "shape": [CHUNKS * TILES * TILE]}
        out = {"name": "out", "type": "uint32", "shape": numbers["shape"], "fill": 0}

        def launch(kernel: str, grid: int, *arguments: object) -> subptx.Launch:
            return subptx.Launch(kernel, grid=grid, block=BLOCK, arguments=[numbers, *arguments])

        states, started = np.zeros(CHUNKS * TILES, np.uint64), np.zeros(1, np.uint32)
        single = self._run(launch("scan_single", len(states), out, states, started), *modules, outputs=True)
        data, sums = (single.kernels[0].outputs[name] for name in ("in", "out"))
        totals = data.reshape(CHUNKS, -1).sum(axis=1, dtype=np.uint32)
        first = self._run(launch("scan_totals", CHUNKS, totals * 0, TILES), *modules)
        second = self._run(launch("scan_chunks", CHUNKS, out, totals, TILES), *modules, outputs=True)
        right = np.cumsum(data, dtype=np.uint32)
        if not np.array_equal(sums, right) or not np.array_equal(second.kernels[0].outputs["out"], right):
            raise subptx.Error("a scan gave the wrong sums")
        cuda, two = (_figures(first.kernels[side], second.kernels[side]) for side in (0, 1))
        sides = {"cuda": _figures(single.kernels[0]), "opencl": two, "levelled": _figures(single.kernels[1])}
        return {"name": "scan", "noise": single.noise, **sides, "cuda_two_passes": cuda}

    def rows(self) -> Iterator[Row]:
        yield self.row("nbody", "nbody")
        yield self.row("mandelbrot", "mandelbrot")
        yield self.sized("histogram", "CACHE_BYTES", "cache")
        yield self.sized("total", "THREADS", "threads")
        yield self.row("stencil", "stencil")
        yield self.row("stencil, checked", "stencil", ["-DCHECKED", "-DONE_EXIT"], ["-DCHECKED"])
        yield self.scan()
        yield self.row("matmul", "matmul", ["-DALIGNMENT=16"], [])
        for stem in ("saxpy", "empty"):
            yield self.row(stem, stem)


def _figures(*launches: subptx.KernelRun) -> Row:
    return {
        "seconds": sum(each.seconds for each in launches),
        "launch_seconds": sum(each.launch_seconds for each in launches),
        "differing": sum(difference.elements for each in launches for difference in each.differences),
        "ulps": launches[-1].ulps,
    }


def measure(output: Path) -> None:
    warnings.filterwarnings("ignore", f".*{opencl.RENDERING}")
    with Sandbox() as sandbox:
        study = Study(sandbox)
        version = opencl.context().devices[0].driver_version
        results = {"format": 1, "gpu": study.gpu, "driver": version, **study.figures, "kernels": []}
        for row in study.rows():
            results["kernels"].append(row)
            output.write_text(json.dumps(results, indent=1) + "\n")


def _ratios(row: Row) -> list[float]:
    return [row[side]["seconds"] / row["cuda"]["seconds"] for side in ("opencl", "levelled")]


def report(results: Row, plot: Path | None) -> None:
    print(f"{results['gpu']}, driver {results['driver']}; ratios are OpenCL's time over CUDA's\n")
    print("| Kernel | CUDA, us | OpenCL, us | Ratio | Levelled |\n|---|---|---|---|---|")
    for row in results["kernels"]:
        times = (f"{row[side]['seconds'] * 1e6:,.1f}" for side in ("cuda", "opencl"))
        print("|", " | ".join([row["name"], *times, *(f"{ratio:.2f}" for ratio in _ratios(row))]), "|")
    if plot:
        _draw(results, plot)


def _draw(results: Row, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    rows = results["kernels"]
    figure, axes = pyplot.subplots(figsize=(7, 4.4), layout="constrained")
    axes.axvspan(1 / 1.1, 1.1, color="0.92", label="within 10%")
    styles = [("by default", "#c8501e", -0.19), ("levelled", "#1d5fd0", 0.19)]
    for (label, colour, shift), ratios in zip(styles, np.array([*map(_ratios, rows)]).T, strict=True):
        bars = axes.barh(np.arange(len(rows)) + shift, ratios - 1, 0.36, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3, fontsize=8)
    axes.set_xscale("log")
    axes.minorticks_off()
    ticks = [0.33, 0.5, 0.7, 1, 1.4, 2, 3]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.set_xlabel(f"OpenCL's device time over CUDA's, on an {results['gpu']}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    stages = parser.add_subparsers(dest="stage", required=True)
    stages.add_parser("measure").add_argument("-o", "--output", type=Path, required=True)
    reporting = stages.add_parser("report")
    reporting.add_argument("results", type=Path)
    reporting.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if arguments.stage == "measure":
        measure(arguments.output)
    else:
        report(json.loads(arguments.results.read_text()), arguments.plot)


if __name__ == "__main__":
    main()
