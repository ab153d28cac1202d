"""`subptx.blas.sgemm` beside cuBLAS with TF32 off, which PyTorch calls.

    python -m benchmarks.blas.sgemm -o results.json
    python -m benchmarks.blas.sgemm --show results.json --plot speed.svg      # needs matplotlib, and no GPU

Inputs are random. Each build is a CUDA graph, the graphs take turns, and cuBLAS runs twice as a control.
The exit status is 1 if a result disagrees with cuBLAS's.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import subptx
from benchmarks.blas import timing
from benchmarks.blas.timing import operands, random_shapes, repeats_for, timer
from subptx.blas import sgemm
from subptx.blas.arrays import array_of, problem_of
from subptx.blas.device import Device, Launcher
from subptx.blas.kernels import cubin_of
from subptx.blas.planning import plan_for
from subptx.blas.product import anywhere
from subptx.blas.tiles import Kernel
from subptx.ir import Instruction
from subptx.runtime.comparison import noise, speedup
from subptx.runtime.energy import sustain
from subptx.runtime.timer import interleaved

LAYOUTS = timing.LAYOUTS[:3]
SHAPES = {  # matrices, m, n and k
    "large": [(1, n, n, n) for n in (2048, 3072, 4096, 4097, 6000, 8192)],
    "batched": [
        (count, n, n, n) for count, n in ((4096, 32), (2048, 48), (1024, 64), (1024, 96), (512, 128))
    ],
    "small": [(1, n, n, n) for n in (256, 384, 512, 768, 1024, 1280, 1536)],
    "skinny": [
        *((1, 16384, 64, 4096), (1, 64, 16384, 4096), (1, 4096, 4096, 64), (1, 64, 64, 65536)),
        *((1, 8192, 256, 256), (1, 16, 4096, 4096), (1, 1, 4096, 4096)),
    ],
}
PARTS = [*SHAPES, "random", "streams", "energy"]
RANDOM_SHAPES = 200
STREAMS = 16
ENERGY_SIZE = 4096

Row = dict[str, Any]


def race(shape: tuple[int, ...], layout: str, seconds: float) -> Row:
    a, b, out = operands(shape, layout)
    flops = 2 * int(np.prod(shape))
    error = float((sgemm(a, b) - a @ b).abs().max()) / shape[-1] ** 0.5
    cublas, repeats = partial(torch.matmul, a, b, out=out), repeats_for(shape)
    timers = [timer(work, repeats) for work in (cublas, partial(sgemm, a, b, out), cublas)]
    theirs, ours, control = interleaved(timers, seconds).T
    return {
        "shape": shape,
        "layout": layout,
        "cublas_tflops": flops / np.median(theirs) / 1e12,
        "tflops": flops / np.median(ours) / 1e12,
        "speedup": speedup(ours, theirs),
        "noise": noise(control, theirs),
        "agrees": error < 1e-4,
    }


def over_streams(seconds: float) -> Iterator[Row]:
    """A batch as one launch, and as a launch for each matrix on several streams."""
    streams = [torch.cuda.Stream() for _ in range(STREAMS)]

    def apart(multiply: Callable[..., object], a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        home = torch.cuda.current_stream()
        for number, stream in enumerate(streams):
            stream.wait_stream(home)
            with torch.cuda.stream(stream):
                for x, y, z in zip(a[number::STREAMS], b[number::STREAMS], out[number::STREAMS], strict=True):
                    multiply(x, y, out=z)
        for stream in streams:
            home.wait_stream(stream)

    for shape in SHAPES["batched"]:
        arrays = operands(shape, "AB")
        works = {
            "one_launch": partial(sgemm, *arrays),
            "streams": partial(apart, sgemm, *arrays),
            "cublas_streams": partial(apart, torch.mm, *arrays),
        }
        times = np.median(interleaved([timer(work) for work in works.values()], seconds), axis=0)
        yield {"shape": shape, **dict(zip(works, times.tolist(), strict=True))}


def without_reuse(each: Instruction) -> Instruction:
    return each._replace(control=each.control._replace(reuse=0))


def flushing(each: Instruction) -> Instruction:
    is_ffma = each.operation.opcode == "FFMA"
    return each._replace(operation=each.operation._replace(modifiers=("FTZ",))) if is_ffma else each


def edited(edit: Callable[[Instruction], Instruction], variant: Kernel) -> bytes:
    cubin = subptx.load(cubin_of(variant)).cubin
    kernel = cubin.kernel(cubin.names[0])
    body = tuple(edit(item) if isinstance(item, Instruction) else item for item in kernel.body)
    return cubin.replace(replace(kernel, body=body)).to_bytes()


def energies() -> Iterator[Row]:
    """cuBLAS comes first and last, which shows what the chip's warming adds."""
    a, b, out = operands((1, *[ENERGY_SIZE] * 3), "AB")
    stream, flops = torch.cuda.current_stream().cuda_stream, 2 * ENERGY_SIZE**3
    problem = problem_of(*anywhere(*(array_of(each, "") for each in (a, b, out))), 1.0, 0.0)
    works = {"cuBLAS": partial(torch.matmul, a, b, out=out), "subptx": partial(sgemm, a, b, out)}
    for name, edit in (("subptx, no reuse flags", without_reuse), ("subptx, FFMA.FTZ", flushing)):
        device = Device(a.get_device(), partial(edited, edit))
        launcher = Launcher(device, plan_for(problem, device.multiprocessors))
        works[name] = partial(launcher.with_own_workspace, [x.data_ptr() for x in (a, b, out, out)], stream)
    for name, work in (*works.items(), ("cuBLAS again", works["cuBLAS"])):
        work()
        energy = sustain(work, stream, timeout=10)
        rates = {"tflops": flops / energy.seconds / 1e12, "picojoules_per_flop": energy.joules / flops * 1e12}
        yield {"build": name, **energy._asdict(), **rates}


def measure(parts: list[str], seconds: float) -> Row:
    torch.backends.cuda.matmul.allow_tf32 = False
    results: Row = {"format": 1, "gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    with torch.cuda.stream(torch.cuda.Stream()):
        for part in parts:
            if part in SHAPES:
                results[part] = [race(x, layout, seconds) for x in SHAPES[part] for layout in LAYOUTS]
            elif part == "random":
                results[part] = [race(*each, seconds / 3) for each in random_shapes(RANDOM_SHAPES, seed=0)]
            else:
                results[part] = list(over_streams(seconds) if part == "streams" else energies())
    return results


def table(titles: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in (titles, ["---"] * len(titles), *rows))


def describe(shape: list[int]) -> str:
    count, *sizes = shape
    return f"{count} of " * (count > 1) + (
        str(sizes[0]) if len(set(sizes)) == 1 else " x ".join(map(str, sizes))
    )


def markdown(results: Row) -> Iterator[str]:
    yield f"{results['gpu']}, PyTorch {results['torch']}. TFLOP/s of ours and of cuBLAS, and the speed-up.\n"
    for part in (part for part in SHAPES if part in results):
        rows, lines = results[part], {}
        for row in rows:
            cell = f"{row['tflops']:.1f} / {row['cublas_tflops']:.1f} = {row['speedup']:.2f}x"
            lines.setdefault(describe(row["shape"]), []).append(cell + " WRONG" * (not row["agrees"]))
        yield table([part.capitalize(), *LAYOUTS], [[shape, *cells] for shape, cells in lines.items()])
        speedups = [row["speedup"] for row in rows]
        yield (
            f"Geometric mean {statistics.geometric_mean(speedups):.3f}x, lowest {min(speedups):.3f}x; "
            f"the control's noise is at most {max(row['noise'] for row in rows):.1%}.\n"
        )
    if "random" in results:
        speedups = [row["speedup"] for row in results["random"]]
        yield (
            f"{len(speedups)} random shapes: geometric mean {statistics.geometric_mean(speedups):.3f}x, "
            f"lowest {min(speedups):.3f}x, and {sum(each < 0.95 for each in speedups)} below 0.95x.\n"
        )
    if "streams" in results:
        keys = ("one_launch", "streams", "cublas_streams")
        rows = [
            [describe(row["shape"]), *(f"{row[key] * 1e6:,.0f}" for key in keys)]
            for row in results["streams"]
        ]
        yield table(["Microseconds", "One launch", f"{STREAMS} streams", f"cuBLAS, {STREAMS} streams"], rows)
    if "energy" in results:
        formats = {"tflops": ".1f", "watts": ".0f", "megahertz": ".0f", "picojoules_per_flop": ".2f"}
        rows = [
            [row["build"], *(format(row[key], spec) for key, spec in formats.items())]
            for row in results["energy"]
        ]
        yield table(["Build", "TFLOP/s", "W", "MHz", "pJ/FLOP"], rows)


def plot(results: Row, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sgemm"})
    figure, panels = plt.subplots(1, len(LAYOUTS), figsize=(11, 3.6), sharey=True, layout="constrained")
    for panel, layout in zip(panels, LAYOUTS, strict=True):
        rows = [row for row in results["small"] + results["large"] if row["layout"] == layout]
        for key, label, colour in (("tflops", "subptx", "#1f6feb"), ("cublas_tflops", "cuBLAS", "#777777")):
            panel.plot(
                [row["shape"][1] for row in rows], [row[key] for row in rows], ".-", label=label, c=colour
            )
        panel.set_xscale("log", base=2)
        panel.set(title=layout, xlabel="n", ylim=(0, 67))
        panel.xaxis.set_major_formatter("{x:.0f}")
        panel.grid(alpha=0.25)
    panels[0].set_ylabel(f"TFLOP/s on an {results['gpu']}")
    panels[0].legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"by default, all of: {' '.join(PARTS)}")
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to time each product")
    parser.add_argument("--show", type=Path, help="take the results from this file")
    parser.add_argument("--plot", type=Path, help="draw speed against size")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    results = (
        json.loads(options.show.read_text()) if options.show else measure(options.parts, options.seconds)
    )
    if options.output:
        options.output.write_text(json.dumps(results, indent=1) + "\n")
    print("\n".join(markdown(results)))
    if options.plot:
        plot(results, options.plot)
    return 0 if all(row["agrees"] for part in (*SHAPES, "random") for row in results.get(part, ())) else 1


if __name__ == "__main__":
    sys.exit(main())
