"""The study's kernels as HIP, beside CUDA.

    HIP_PATH=ROOT python -m benchmarks.opencl.hip FOLDER build --nvcc NVCC
    python -m benchmarks.opencl.hip FOLDER measure -o benchmarks/results/hip.json

`build` needs HIP's headers, an nvcc that they build with, and no GPU. A kernel's HIP source is its CUDA
source behind HIP's include. Each is built as HIP and as CUDA with that nvcc, and with the usual one.
"""

import argparse
import json
from pathlib import Path

import subptx
from benchmarks.opencl.study import KERNELS, SECONDS
from subptx import toolkit
from subptx.api.run import run_in
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.sandbox import Sandbox

OPTIONS = {
    "histogram": ["-DCACHE_BYTES=62914560"],
    "total": ["-DTHREADS=270336"],
    "matmul": ["-DALIGNMENT=16"],
}
BUILDS = ("cuda", "cuda_same_toolkit", "hip")


def build(folder: Path, nvcc: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    same = {}
    for source in sorted(KERNELS.glob("*.cu")):
        (hip := folder / f"{source.stem}.hip").write_text(
            f"#include <hip/hip_runtime.h>\n{source.read_text()}"
        )
        modules = [
            subptx.load(path, nvcc=compiler, options=OPTIONS.get(source.stem, ()))
            for path, compiler in ((source, None), (source, nvcc), (hip, nvcc))
        ]
        for name, module in zip(BUILDS, modules, strict=True):
            module.save(folder / f"{source.stem}.{name}.cubin")
        codes = [{name: each.cubin.code(name) for name in each.cubin.names} for each in modules]
        same[source.stem] = codes[1] == codes[2]
    releases = {"cuda": toolkit.release(toolkit.find("nvcc")), "hip": toolkit.release(nvcc)}
    (folder / "built.json").write_text(json.dumps({"toolkits": releases, "same_code": same}))


def measure(folder: Path, output: Path) -> None:
    results, kernels = json.loads((folder / "built.json").read_text()), {}
    with Sandbox() as sandbox:
        for launch in sorted(KERNELS.glob("*.toml")):
            modules = [subptx.load(folder / f"{launch.stem}.{name}.cubin") for name in BUILDS]
            run = run_in(sandbox, subptx.Launch.from_file(launch), modules, TIMEOUT, SECONDS, False)
            times = {name: each.seconds for name, each in zip(BUILDS, run.kernels, strict=True)}
            kernels[launch.stem] = {**times, "noise": run.noise, "identical": run.identical}
    output.write_text(
        json.dumps({"format": 1, "gpu": run.gpu, **results, "kernels": kernels}, indent=1) + "\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    stages = parser.add_subparsers(dest="stage", required=True)
    stages.add_parser("build").add_argument("--nvcc", type=Path, required=True)
    stages.add_parser("measure").add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    if options.stage == "build":
        build(options.folder, options.nvcc)
    else:
        measure(options.folder, options.output)


if __name__ == "__main__":
    main()
