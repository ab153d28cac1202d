"""Whether programs and libraries that nvcc built still work after `optimize`, and how much faster.

    python -m benchmarks.optimizer.binaries build FOLDER     # needs nvcc and g++
    python -m benchmarks.optimizer.binaries run FOLDER       # needs a Hopper GPU

Each holds examples/app, which times a CUDA graph of matrix products on random inputs and hashes the result.
The original, the optimised file and a copy of the original take turns.
"""

import argparse
import ctypes
import json
import shutil
import subprocess
from pathlib import Path
from statistics import median

import subptx
from subptx import toolkit
from tests.support.editing import with_nops
from tools.corpus import ROOT

APP = ROOT / "examples" / "app"
COMPRESS = ("-Xfatbin", "-compress-all")
LIBRARIES = {
    "plain": (),
    "zstd": COMPRESS,
    "lz4": (*COMPRESS, "--compress-mode=speed"),
    "linked": ("-rdc=true", "-cudadevrt=none"),
    "two_targets": ("-gencode=arch=compute_80,code=sm_80", "-lineinfo"),
}
SIDES = ("original", "fast", "control")


def nvcc(*arguments: str | Path) -> None:
    """Compile or link for Hopper."""
    common = ["-O2", "-gencode=arch=compute_90a,code=sm_90a", "-Xcompiler=-fPIC"]
    toolkit.call(toolkit.find("nvcc", shutil.which("nvcc")), [*common, *arguments], "examples/app")


def optimize(original: Path) -> Path:
    """Write the optimised file and the control beside the original."""
    result = subptx.optimize(original)
    print(original.name, *(f"{kernel.cubin}: {kernel.reason or 'changed'}" for kernel in result.kernels))
    fast = original.with_name(original.name.replace("original", "fast"))
    result.module.save(fast)
    shutil.copy(original, original.with_name(original.name.replace("original", "control")))
    return fast


def grow(plain: Path) -> None:
    """Lengthen a kernel with NOPs, so that its cubin must be compressed to fit. It gets slower."""
    bundle = subptx.load(plain).bundle
    number, cubin, names = bundle.one()
    grown = bundle.replace(number, cubin.replace(with_nops(cubin.kernel(names[0]), seed=0)))
    for side in SIDES:
        subptx.Module(grown if side == "fast" else bundle).save(plain.with_name(f"grown.{side}.so"))


def build(folder: Path) -> None:
    """A program, a library of each kind, and a library that is linked from an optimised object."""
    folder.mkdir(parents=True, exist_ok=True)
    nvcc(APP / "main.cpp", APP / "product.cu", "-o", folder / "program.original")
    optimize(folder / "program.original")
    for name, options in LIBRARIES.items():
        nvcc("-shared", "-cudart=shared", *options, APP / "product.cu", "-o", folder / f"{name}.original.so")
        optimize(folder / f"{name}.original.so")
    grow(folder / "plain.original.so")
    nvcc("-c", APP / "product.cu", "-o", folder / "object.original.o")
    optimize(folder / "object.original.o")
    for side in SIDES:
        nvcc("-shared", "-cudart=shared", folder / f"object.{side}.o", "-o", folder / f"object.{side}.so")


def once(path: Path) -> tuple[float, int]:
    """The milliseconds of one product, and the hash of its result."""
    if path.suffix != ".so":
        words = subprocess.run([path], check=True, capture_output=True, text=True).stdout.split()
        return float(words[0]), int(words[-1], 16)
    milliseconds, digest = ctypes.c_float(), ctypes.c_uint64()
    ctypes.CDLL(str(path)).multiply(ctypes.byref(milliseconds), ctypes.byref(digest))
    return milliseconds.value, digest.value


def compare(original: Path, rounds: int) -> dict[str, object]:
    """Run the three sides in turn."""
    paths = [original.with_name(original.name.replace("original", side)) for side in SIDES]
    results = [[once(path) for path in paths] for _ in range(rounds)]
    before, after, control = (median(time for time, _ in side) for side in zip(*results, strict=True))
    return {
        "file": original.name.replace(".original", ""),
        "changed": paths[0].read_bytes() != paths[1].read_bytes(),
        "identical": len({digest for turn in results for _, digest in turn}) == 1,
        "milliseconds": round(before, 4),
        "speedup": round(before / after, 3),
        "control": round(before / control, 3),
    }


def gpu_name() -> str:
    """That of the first GPU."""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return subprocess.run(query, check=True, capture_output=True, text=True).stdout.splitlines()[0]


def main() -> None:
    """Build, or run and print JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=("build", "run"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder = options.folder.resolve()
    if options.stage == "build":
        return build(folder)
    originals = [*sorted(folder.glob("*.original.so")), folder / "program.original"]
    files = [compare(original, options.rounds) for original in originals]
    print(json.dumps({"format": 1, "gpu": gpu_name(), "files": files}, indent=2))


if __name__ == "__main__":
    main()
