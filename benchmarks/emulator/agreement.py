"""Does the emulator give a GPU's bits for whole kernels, and does it see races in them?

    python -m benchmarks.emulator.agreement FOLDER build
    python -m benchmarks.emulator.agreement FOLDER record
    python -m benchmarks.emulator.agreement FOLDER compare CAPTURE... -o results.json

`build` compiles the benchmark suite and some random kernels. `record` needs a GPU, and notes a digest of what
each leaves. `compare` emulates those, and a saved launch of every kernel of each capture; make those with
`subptx capture -k '*'`, on small inputs. Kernels are grouped by the name of their capture's folder.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import subptx
from benchmarks.emulator.launches import SUITE
from subptx.api.problems import Posed, launch_problem, saved_problem
from subptx.captures.contents import CHUNK_BYTES, Replayed
from subptx.emulator.grid import Grid
from subptx.emulator.memory import View
from subptx.inject.library import digest_of
from subptx.runtime.sandbox import Sandbox
from subptx.verify.races.emulated import find_races
from subptx.workers import spread
from tests.support.wide_kernels import wide_kernel
from tools.corpus import ROOT
from tools.semantics.gpu import gpu_name, outputs
from tools.semantics.probes import digest_of_arrays

RANDOM_KERNELS = 200
Row = dict[str, Any]


def own_launches() -> dict[str, subptx.Launch]:
    return SUITE | {x.name: x.launch for x in map(wide_kernel, range(RANDOM_KERNELS))}


def build(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in SUITE:
        subptx.load(ROOT / "benchmarks" / "kernels" / f"{name}.cu").save(folder / f"{name}.cubin")
    for name, ptx, _ in map(wide_kernel, range(RANDOM_KERNELS)):
        (source := folder / f"{name}.ptx").write_text(ptx)
        subptx.load(source).save(folder / f"{name}.cubin")
        source.unlink()


def record(folder: Path) -> None:
    """A kernel that faults, or leaves other bits in a second run, gets no digest."""
    digests: dict[str, str] = {}
    with Sandbox() as sandbox:
        (gpu,) = sandbox.stream(gpu_name)
        for name, launch in own_launches().items():
            try:
                first, second = sandbox.stream(
                    outputs, [(launch, (folder / f"{name}.cubin").read_bytes())] * 2
                )
                digests |= {name: first} if first == second else {}
            except subptx.Error as error:
                print(error)
    (folder / "answers.json").write_text(json.dumps({"gpu": gpu, "digests": digests}))


def _judged(group: str, posed: Posed, launch: subptx.Launch | None, digest: str = "") -> Row:
    """Against the digest for a launch, and else against what the captured launch left."""
    with Grid(posed.cubin, posed.name, posed.problem) as grid:
        (outcome, view), found = grid.run(jobs=1), find_races(grid, 1)
    if launch:
        agrees = digest_of_arrays({x.name: view.of(x) for x in posed.problem.allocations}) == digest
    else:
        agrees = all(_same_chunks(posed, view))
    return {
        "group": group,
        "name": posed.name,
        "outcome": str(outcome.halt.trouble) if outcome.halt else "identical" if agrees else "different",
        "detail": outcome.halt.message if outcome.halt else "; ".join(sorted(outcome.inexact)),
        "instructions": outcome.executed,
        "findings": [f"{x.code}: {x.message}" for x in found.findings],
        "warnings": [f"{x.code}: {x.message}" for x in found.warnings],
        "harmless": found.harmless,
    }


def _same_chunks(posed: Posed, view: View) -> Iterator[bool]:
    assert posed.saved
    for region, allocation in zip(posed.saved.regions, posed.problem.allocations, strict=True):
        for index, digest in enumerate(region.after):
            yield digest_of(view.of(allocation)[index * CHUNK_BYTES :][:CHUNK_BYTES].tobytes()) == digest


def _own(folder: Path, launch: subptx.Launch, digest: str) -> Row:
    cubin = subptx.load(folder / f"{launch.kernel}.cubin").cubin
    group = "suite" if launch.kernel in SUITE else "random"
    return _judged(group, Posed(cubin, *launch_problem(launch, cubin)), launch, digest)


def _captured(path: Path, kernel_index: int, launch_index: int) -> Row:
    capture = subptx.Capture.open(path)
    kernel = capture.kernels[kernel_index]
    cubin, saved = capture.cubin(kernel), kernel.saved[launch_index]
    return _judged(
        path.name, Posed(cubin, kernel.name, saved_problem(capture, kernel, saved, cubin), saved), None
    )


def _verified(path: Path) -> Iterator[tuple[Path, int, int]]:
    """Of each kernel, the first launch whose replay gave the program's bits."""
    for index, kernel in enumerate(subptx.Capture.open(path).kernels):
        states = [each.replayed for each in kernel.saved]
        if Replayed.VERIFIED in states:
            yield path, index, states.index(Replayed.VERIFIED)


def compare(folder: Path, captures: list[Path], jobs: int | None) -> Row:
    answers, launches = json.loads((folder / "answers.json").read_text()), own_launches()
    own = [(folder, launches[name], digest) for name, digest in answers["digests"].items()]
    rows = [row for _, row in spread(_own, own, jobs)]
    rows += [row for _, row in spread(_captured, [x for path in captures for x in _verified(path)], jobs)]
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        counts = {
            row["outcome"]: 1,
            "with_findings": bool(row["findings"]),
            "with_warnings": bool(row["warnings"]),
        }
        for name in ("all", row["group"]):
            groups[name].update({"kernels": 1, **counts, "with_harmless_races": bool(row["harmless"])})
    notable = [x for x in rows if x["outcome"] != "identical" or x["findings"] or x["warnings"]]
    return {
        "format": 1,
        "gpu": answers["gpu"],
        "groups": {name: +counts for name, counts in sorted(groups.items())},
        "notable": sorted(notable, key=lambda row: (row["group"], row["name"])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stage", choices=["build", "record", "compare"])
    parser.add_argument("captures", type=Path, nargs="*")
    parser.add_argument("-j", "--jobs", type=int)
    parser.add_argument("-o", "--output", type=Path, default=Path("/dev/stdout"))
    options = parser.parse_args()
    if options.stage == "compare":
        results = compare(options.folder, options.captures, options.jobs)
        options.output.write_text(json.dumps(results, indent=1) + "\n")
    else:
        (build if options.stage == "build" else record)(options.folder)


if __name__ == "__main__":
    main()
