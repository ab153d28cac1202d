"""Force every plan of the optimiser on random kernels, mutate them, and run all that the proof accepts.

    python -m benchmarks.optimizer.random_kernels FOLDER build --count 3300
    python -m benchmarks.optimizer.random_kernels FOLDER run -o results.json

With `--integers` the kernels are rich in integer work, and only the passes in SSA form run. `emulate` is
`run` on the CPU. `build` needs no GPU, uses every core, and builds only what the folder lacks. `run` compares
each build with its original on a GPU, and exits 1 unless all gave the same bits. An original that faults, or
is not repeatable, tests nothing: it is listed, and counts neither way.
"""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import subptx
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.builds import Build
from subptx.runtime.screening import Case, RunOutcome, Verdict, screen
from subptx.verify.equivalence.cubins import Comparison
from subptx.verify.hazards import find_hazards
from subptx.workers import cores, spread
from tests.support.forcing import every_plan, simplified_builds
from tests.support.integer_kernels import integer_kernel
from tests.support.mutations import accepted_mutant
from tests.support.random_kernels import RandomKernel
from tests.support.wide_kernels import wide_kernel
from tools.corpus import cubins

REPEATS = 2
MUTATED = 3  # one kernel in so many
ATTEMPTS = 30  # edits that are tried on it
MUTANT = "mutant"

Row = dict[str, Any]


def generated(seed: int, integers: bool) -> RandomKernel:
    return (integer_kernel if integers else wide_kernel)(seed)


def build(seed: int, folder: Path, ptxas: str | None, integers: bool = False) -> None:
    """Write a kernel's original, each build that the proof accepts, and a record of what became of it."""
    name, ptx, _ = generated(seed, integers)
    source = folder / f"{seed}.ptx"
    source.write_text(ptx)
    try:
        original = subptx.load(source, ptxas=ptxas).cubin
    except subptx.Error as error:  # as when the kernel's limit of registers is too low for a wgmma
        print(error, file=sys.stderr)
        return
    source.unlink()
    kernel, builds = original.kernel(name), {"original": original}
    row: Row = {
        "seed": seed,
        "integers": integers,
        "opcodes": sorted({each.operation.opcode for each in kernel.instructions}),
    }
    try:
        skipped = [*kernel.obstacles, *(each.code for each in find_hazards(kernel, uninitialized=True))]
    except subptx.Unsupported as error:
        skipped = [str(error)]
    if skipped:
        row["skipped"] = skipped[0]
    for plan, forced in () if skipped else (simplified_builds if integers else every_plan)(kernel, seed):
        written = Cubin.from_bytes(original.replace(forced).to_bytes())
        if findings := Comparison(written, original).kernel(name):
            row.setdefault("refused", {})[plan] = f"{findings[0].code}: {findings[0].message}"
        elif written.code(name) != original.code(name):
            builds[plan] = written
    if not skipped and seed % MUTATED == 0:
        start = list(builds.values())[seed // MUTATED % 2 and -1]  # the compiler's code, or an optimised one
        mutant, row["mutations"] = accepted_mutant(start, original, name, ATTEMPTS, seed)
        builds |= {MUTANT: mutant} if mutant is not start else {}
    for label, cubin in builds.items():
        (folder / f"{seed}.{label}.cubin").write_bytes(cubin.to_bytes())
    (folder / f"{seed}.json").write_text(json.dumps(row | {"builds": list(builds)[1:]}))


def cases(rows: list[Row], folder: Path) -> Iterator[Case]:
    """Each variant is labelled with its seed and its plan."""
    for row in rows:
        seed = row["seed"]
        original = Build.of(subptx.load(folder / f"{seed}.original.cubin").cubin)
        images = {f"{seed} {each}": (folder / f"{seed}.{each}.cubin").read_bytes() for each in row["builds"]}
        yield Case(
            generated(seed, row.get("integers", False)).launch,
            original,
            [original.variant(*each) for each in images.items()],
        )


def corpus_opcodes() -> list[str]:
    """Every opcode in the corpus, if that has been built."""
    modules = (subptx.load(path).cubin for path in cubins())
    kernels = (cubin.kernel(name) for cubin in modules for name in cubin.names)
    return sorted({each.operation.opcode for kernel in kernels for each in kernel.instructions})


def emulated(row: Row, folder: Path) -> list[Verdict]:
    """What `screen` says of one kernel's builds, from the emulator."""
    seed, labels = row["seed"], row["builds"]
    launch = generated(seed, row.get("integers", False)).launch
    files = [folder / f"{seed}.{each}.cubin" for each in ("original", *labels)]
    try:
        subptx.run(launch, files[0], cpu=True, jobs=1)
    except subptx.Error as error:
        return [Verdict(f"{seed} {each}", RunOutcome.UNTESTED, str(error)) for each in labels]
    kernels = subptx.run(launch, *files, cpu=True, jobs=1).kernels[1:]
    outcomes = (RunOutcome.IDENTICAL if each.identical else RunOutcome.DIFFERENT for each in kernels)
    return [Verdict(f"{seed} {each}", outcome) for each, outcome in zip(labels, outcomes, strict=True)]


def run(folder: Path, cpu: bool, jobs: int | None) -> Row:
    """The results."""
    rows = sorted(
        (json.loads(path.read_text()) for path in folder.glob("[0-9]*.json")), key=lambda x: x["seed"]
    )
    if cpu:
        gpu, done = None, spread(emulated, [(row, folder) for row in rows], jobs)
        verdicts = [verdict for _, own in done for verdict in own]
    else:
        with driver.using(0):
            gpu = driver.device_name()
        verdicts = list(screen(cases(rows, folder), timeout=5, repeats=REPEATS, workers=min(cores(), 8)))
    same = [each.label.split() for each in verdicts if each.outcome is RunOutcome.IDENTICAL]
    untested = [each for each in verdicts if each.outcome is RunOutcome.UNTESTED]
    reached = {opcode for row in rows if row["builds"] for opcode in row["opcodes"]}
    return {
        "format": 1,
        "gpu": gpu,
        "kernels": len(rows),
        "skipped": Counter(row["skipped"] for row in rows if "skipped" in row),
        "changed_and_identical": len({seed for seed, label in same if label != MUTANT}),
        "identical_builds": Counter(label for _, label in same),
        "refused_builds": Counter(
            f"{plan}: {why.split(':')[0]}" for row in rows for plan, why in row.get("refused", {}).items()
        ),
        "mutations": dict(
            sorted(sum((Counter(row.get("mutations", {})) for row in rows), Counter()).items())
        ),
        "opcodes_reached": len(reached),
        "corpus_opcodes_never_reached": sorted(
            set(json.loads((folder / "corpus.json").read_text())) - reached
        ),
        "originals_that_fail": dict(
            sorted((int(x.label.split()[0]), x.detail.split(": ", 2)[-1]) for x in untested)
        ),
        "failures": [
            x._asdict() for x in verdicts if x.outcome not in (RunOutcome.IDENTICAL, RunOutcome.UNTESTED)
        ],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stage", choices=["build", "run", "emulate"])
    parser.add_argument("--integers", action="store_true")
    parser.add_argument("--count", type=int, default=3300)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--ptxas", help="the ptxas to use")
    parser.add_argument("-j", "--jobs", type=int)
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    options = parser.parse_args()
    folder, start = options.folder, time.monotonic()
    if options.stage == "build":
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "corpus.json").exists():
            (folder / "corpus.json").write_text(json.dumps(corpus_opcodes()))
        seeds = range(options.first, options.first + options.count)
        tasks = [
            (seed, folder, options.ptxas, options.integers)
            for seed in seeds
            if not (folder / f"{seed}.json").exists()
        ]
        print(f"Built {sum(1 for _ in spread(build, tasks, options.jobs))} kernels")
        return 0
    results = run(folder, options.stage == "emulate", options.jobs)
    text = json.dumps(results | {"seconds": round(time.monotonic() - start, 1)}, indent=1)
    if options.output:
        options.output.write_text(text + "\n")
    print(text)
    return 1 if results["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
