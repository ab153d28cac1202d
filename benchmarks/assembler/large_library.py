"""The time and memory that `subptx dis -k` takes to get one kernel out of a 500 MB library.

    python -m benchmarks.assembler.large_library       # needs nvcc, g++ and 1 GB of disk, and no GPU

The library is one object of many small kernels, linked in again and again, and then the SGEMM example.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import subptx
from benchmarks.optimizer.binaries import LIBRARIES, nvcc
from tools.corpus import ROOT

FILLER = ROOT / "tests" / "kernels" / "arithmetic.cu"
WANTED = ROOT / "examples" / "sgemm.cu"
PROBE = 16
"""How many copies are linked to learn the size of one."""


def build(folder: Path, size: int, options: tuple[str, ...]) -> Path:
    """A shared library of at least `size` bytes."""
    filler, wanted, library, listed = (folder / name for name in ("a.o", "b.o", "large.so", "objects.txt"))
    nvcc("-c", *options, FILLER, "-o", filler)
    nvcc("-c", *options, WANTED, "-o", wanted)

    def link(copies: int) -> int:
        listed.write_text("\n".join([filler.name] * copies + [wanted.name]))
        command = ["g++", "-shared", "-s", "-Wl,--allow-multiple-definition", f"-Wl,@{listed}", "-o", library]
        subprocess.run(command, check=True, cwd=folder)
        return library.stat().st_size

    each = (link(2 * PROBE) - link(PROBE)) / PROBE
    link(round(1.02 * size / each))
    return library


def measure(library: Path, pattern: str) -> dict[str, object]:
    """Run the command once. Its memory includes the pages of the file that it has looked at."""
    text = library.with_suffix(".sass")
    command = [sys.executable, "-m", "subptx", "dis", library, "-k", pattern, "-o", text]
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status or ".kernel sgemm\n" not in text.read_text():
        raise SystemExit(f"{library}: dis did not give the kernel")
    return {
        "pattern": pattern,
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_megabytes": usage.ru_maxrss * 1024 // 10**6,
    }


def main() -> None:
    """Measure a library of each compression, and print JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    options = parser.parse_args()
    results = []
    for compression in ("plain", "zstd", "lz4"):
        with tempfile.TemporaryDirectory() as folder:
            library = build(Path(folder), options.megabytes * 10**6, LIBRARIES[compression])
            runs = [measure(library, pattern) for pattern in ("sgemm", "*gemm")]
            results.append((compression, library.stat().st_size // 10**6, count_cubins(library), runs))
    rows = [dict(zip(("compression", "megabytes", "cubins", "runs"), row, strict=True)) for row in results]
    print(json.dumps({"format": 1, "processor": platform.machine(), "libraries": rows}, indent=2))


def count_cubins(library: Path) -> int:
    """Count in a process of its own, since a child starts with its parent's peak memory."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(_count, library).result()


def _count(library: Path) -> int:
    return len(subptx.load(library).bundle.arches)


if __name__ == "__main__":
    main()
