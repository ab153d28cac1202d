"""How fast `dis`, `asm` and `explain` are from the shell, start-up included. Needs the corpus, and no GPU.

    python -m benchmarks.assembler.speed

Times are the processor time of the best of several runs, so that other work on the machine matters little.
"""

import argparse
import json
import platform
import re
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import subptx
from subptx.codec import codec_for
from subptx.ir import Kernel
from subptx.module import Cubin
from tools.corpus import ROOT, cubins

SMALL = ROOT / "tests" / "cubins" / "outer_product.13.5.cubin"


def seconds(arguments: list[str | Path], repeats: int) -> float:
    """The least processor time that a command takes."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    times = []
    for _ in range(repeats):
        before = spent()
        subprocess.run([sys.executable, "-m", "subptx", *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append(spent() - before)
    return min(times)


def instructions(path: Path) -> int:
    """How many a cubin holds."""
    cubin = subptx.load(path).cubin
    return sum(codec_for(cubin.arch).index_of(len(cubin.code(name))) for name in cubin.names)


def measure(path: Path, repeats: int, edits: bool) -> dict[str, object]:
    """Time `dis`, `asm` of its text, and perhaps `asm` after edits, unchecked and checked."""
    with tempfile.TemporaryDirectory() as folder:
        text, edited, cubin = (Path(folder, name) for name in ("a.sass", "edited.sass", "a.cubin"))
        times = {"dis": seconds(["dis", path, "-o", text], repeats)}
        times["asm"] = seconds(["asm", text, "-o", cubin], repeats)
        if cubin.read_bytes() != path.read_bytes():
            raise SystemExit(f"{path} did not come back byte for byte")
        if edits:
            edited.write_text(re.sub(r"(\.original .*\n)", r"\1--:-:-:-:1 NOP ;\n", text.read_text()))
            times["asm_edited_unchecked"] = seconds(["asm", edited, "-o", cubin, "--allow-hazards"], repeats)
            times["asm_edited"] = seconds(["asm", edited, "-o", cubin], repeats)
    count = instructions(path)
    return {
        "file": path.name,
        "instructions": count,
        "seconds": {name: round(time, 2) for name, time in times.items()},
        "instructions_per_second": {name: round(count / time) for name, time in times.items()},
    }


def large_cubin() -> bytes:
    """Every distinct kernel that the newest ptxas built for the corpus, but those that need tables."""
    newest = max(float(".".join(path.name.split(".")[1:3])) for path in cubins())
    kernels: dict[bytes, Kernel] = {}
    for path in cubins():
        if path.name.endswith(f".{newest}.cubin") and not re.search("debug|rdc", path.name):
            cubin = subptx.load(path).cubin
            kernels |= {cubin.code(name): cubin.kernel(name) for name in cubin.names}
    plain = [
        kernel
        for kernel in kernels.values()
        if not kernel.obstacles and not any(kernel.destinations.values())
    ]
    return Cubin.from_kernels(
        [replace(kernel, name=f"k{row}") for row, kernel in enumerate(plain)]
    ).to_bytes()


def main() -> None:
    """Measure the files, and print JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", type=Path, help="by default, a small cubin, and the corpus as one"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--edits", action="store_true", help="also time `asm` after an edit to every kernel")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "corpus.cubin")
        if not options.files:
            large.write_bytes(large_cubin())
        results = [measure(path, options.repeats, options.edits) for path in options.files or (SMALL, large)]
    machine = {"python": platform.python_version(), "processor": platform.machine()}
    explain = round(seconds(["explain", SMALL], 1 + options.repeats), 2)  # the first run may compile
    print(json.dumps({"format": 1, **machine, "files": results, "explain_seconds": explain}, indent=2))


if __name__ == "__main__":
    main()
