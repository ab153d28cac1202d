"""Whether builds through the compiler wrapper give the same bits, how much faster they run, and at what cost.

    python -m benchmarks.wrapper.builds build FOLDER    # needs nvcc, g++, CMake and PyTorch for CUDA
    python -m benchmarks.wrapper.builds run FOLDER      # needs a Hopper GPU
    python -m benchmarks.wrapper.builds cost FOLDER     # what an unchanged file adds to a second build

Each build of examples/app and of examples/extension times a CUDA graph of matrix products on random inputs.
The plain build, the wrapper's and a copy of the plain one take turns. subptx's programs must be on PATH.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

import subptx
from benchmarks.optimizer.binaries import APP, COMPRESS, SIDES, compare, gpu_name

EXTENSION = APP.with_name("extension") / "build.py"
HOPPER = ("-O2", "-gencode=arch=compute_90a,code=sm_90a", "-Xcompiler=-fPIC")
LIBRARIES = {
    "dc": ("-dc",),
    "rdc": ("-c", "-rdc=true", *COMPRESS),
    "size": ("-c", *COMPRESS, "--compress-mode=size"),
}
LAUNCHES = 16


def call(*command: str | Path, **environment: str) -> float:
    """Run a command, and give its processor time."""

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | environment)
    return spent() - before


def build_side(folder: Path, side: str) -> None:
    """A program from CMake, a library from each kind of object, and the extension."""
    wrapped, work = side == "fast", folder / "work" / side
    call("cmake", "-S", APP, "-B", work, f"-DSUBPTX={wrapped}", "-DCMAKE_BUILD_TYPE=Release")
    call("cmake", "--build", work)
    shutil.copy(work / "app", folder / f"cmake.{side}")
    nvcc = ["subptx", "wrap"] * wrapped + ["nvcc", *HOPPER]
    for name, options in LIBRARIES.items():
        call(*nvcc, *options, APP / "product.cu", "-o", work / f"{name}.o")
        call(*nvcc, "-shared", "-cudadevrt=none", work / f"{name}.o", "-o", folder / f"{name}.{side}.so")
    build_extension(folder, side)


def build_extension(folder: Path, side: str) -> None:
    """Each side has a name of its own, so that one process can load them all."""
    work, nvcc = folder / "work" / f"torch_{side}", "subptx-nvcc" if side == "fast" else "nvcc"
    call(sys.executable, EXTENSION, side, work, PYTORCH_NVCC=nvcc, TORCH_CUDA_ARCH_LIST="9.0a", MAX_JOBS="1")
    shutil.copy(work / f"{side}.so", folder / f"torch_{side}.so")


def build(folder: Path) -> None:
    """Both sides, and the proof that what was linked still computes the same."""
    for side in ("original", "fast"):
        build_side(folder, side)
    for original in [*folder.glob("*.original*"), folder / "torch_original.so"]:
        fast = original.with_name(original.name.replace("original", "fast"))
        print(fast.name, "is proved:", subptx.check(fast, against=original).passed)


def compare_extensions(folder: Path, rounds: int) -> dict[str, object]:
    """The control is a second graph of the plain build."""
    import torch

    for side in ("original", "fast"):
        torch.ops.load_library(folder / f"torch_{side}.so")
    torch.manual_seed(0)
    a, b = (torch.rand(shape, device="cuda") * 2 - 1 for shape in ((4224, 1024), (1024, 2048)))
    graphs, results = [torch.cuda.CUDAGraph() for _ in SIDES], []
    for graph, library in zip(graphs, (torch.ops.original, torch.ops.fast, torch.ops.original), strict=True):
        library.multiply(a, b)
        with torch.cuda.graph(graph):
            results += [library.multiply(a, b) for _ in range(LAUNCHES)][-1:]

    def milliseconds(graph: "torch.cuda.CUDAGraph") -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / LAUNCHES

    turns = [list(map(milliseconds, graphs)) for _ in range(1 + rounds)][1:]
    before, after, control = map(median, zip(*turns, strict=True))
    return {
        "file": "torch.so",
        "right": torch.allclose(results[0], a @ b, atol=1e-3),
        "identical": all(torch.equal(x.view(torch.int32), results[0].view(torch.int32)) for x in results),
        "milliseconds": round(before, 4),
        "speedup": round(before / after, 3),
        "control": round(before / control, 3),
    }


def run(folder: Path, rounds: int) -> dict[str, object]:
    """Compare every build."""
    originals = sorted(folder.glob("*.original*"))
    for path in originals:
        shutil.copy(path, path.with_name(path.name.replace("original", "control")))
    files = [*(compare(path, rounds) for path in originals), compare_extensions(folder, rounds)]
    return {"gpu": gpu_name(), "files": files}


def cost(folder: Path, rounds: int) -> dict[str, object]:
    """The least processor time for one object, without and with the wrapper, once the cache holds it."""
    command = ["nvcc", *HOPPER, "-c", APP.with_name("sgemm.cu"), "-o", folder / "cost.o"]
    call("subptx", "wrap", *command)
    turns = [(call(*command), call("subptx", "wrap", *command)) for _ in range(rounds)]
    plain, again = map(min, zip(*turns, strict=True))
    return {"seconds": {"plain": round(plain, 2), "again": round(again, 2), "added": round(again - plain, 2)}}


def main() -> None:
    """Build, or measure and print JSON."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stage", choices=("build", "run", "cost"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ |= {"SUBPTX_CACHE_DIR": str(folder / "work" / "cache"), "SUBPTX_CACHE_SIZE": "1G"}
    if options.stage == "build":
        return build(folder)
    measure = run if options.stage == "run" else cost
    print(json.dumps({"format": 1, **measure(folder, options.rounds)}, indent=2))


if __name__ == "__main__":
    main()
