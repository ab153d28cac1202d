"""Force every plan of the optimiser on random kernels, mutate them, and run all that the proof accepts.

    python -m benchmarks.optimizer.random_kernels FOLDER build --count 3300
    python -m benchmarks.optimizer.random_kernels FOLDER run -o results.json

With `--kind integer` the kernels are rich in integer work, and only the passes in SSA form run. The same goes
for `--kind small`, whose kernels take a tenth of the time and have no mutants. `emulate` is `run` on the CPU.
`build` needs no GPU, uses every core, and builds only what the folder lacks. `run` compares each build with
its original on a GPU, and exits 1 unless all gave the same bits. An original that faults, or is not
repeatable, tests nothing: it is listed, and counts neither way.
"""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import subptx
from subptx.analysis.cfg import Program
from subptx.ir import Kernel, Space
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.builds import Build
from subptx.runtime.screening import Case, RunOutcome, Verdict, screen
from subptx.verify.equivalence.cubins import Comparison
from subptx.verify.findings import Code
from subptx.verify.hazards import find_hazards
from subptx.workers import cores, spread
from tests.support.forcing import every_plan, looking_ahead, simplified_builds, with_lost_waits
from tests.support.integer_kernels import integer_kernel
from tests.support.mutations import accepted_mutant
from tests.support.small_kernels import small_kernel
from tests.support.streaming_kernels import streaming_kernel
from tests.support.wide_kernels import wide_kernel
from tools.corpus import cubins

REPEATS = 2
MUTATED = 3  # one kernel in so many
ATTEMPTS = 30  # edits that are tried on it
MUTANT = "mutant"
KINDS = {"wide": wide_kernel, "integer": integer_kernel, "small": small_kernel, "streaming": streaming_kernel}
_BUILDS = {"wide": every_plan, "streaming": looking_ahead}  # the other kinds get the passes in SSA form

Row = dict[str, Any]


def size_of(kernel: Kernel) -> dict[str, int]:
    """Of the code that can be reached."""
    program = Program(kernel)
    traits = [x.traits for block in program.reachable for x in program.effects[slice(*program.blocks[block])]]
    return {"instructions": len(traits), "local_accesses": sum(x.accesses(Space.LOCAL) for x in traits)}


def build(seed: int, folder: Path, ptxas: str | None, kind: str = "wide") -> Row | None:
    """Write a kernel's original, each build that the proof accepts, and a record of what became of it."""
    name, ptx, _ = KINDS[kind](seed)
    source = folder / f"{seed}.ptx"
    source.write_text(ptx)
    try:
        original = subptx.load(source, ptxas=ptxas).cubin
    except subptx.Error as error:  # as when the kernel's limit of registers is too low for a wgmma
        print(error, file=sys.stderr)
        return None
    finally:
        source.unlink()
    if kind == "small" and original.kernel(name).max_registers:  # without its cap it has room for its spills
        uncapped = replace(original.kernel(name), max_registers=None)
        original = Cubin.from_bytes(original.replace(uncapped).to_bytes())
    kernel, builds = original.kernel(name), {"original": original}
    row: Row = {
        "seed": seed,
        "kind": kind,
        "opcodes": sorted({each.operation.opcode for each in kernel.instructions}),
    }
    try:
        skipped = [*kernel.obstacles, *(each.code for each in find_hazards(kernel, uninitialized=True))]
    except subptx.Unsupported as error:
        skipped = [str(error)]
    if skipped:
        row["skipped"] = skipped[0]
    for plan, forced in () if skipped else _BUILDS.get(kind, simplified_builds)(kernel, seed):
        written = Cubin.from_bytes(original.replace(forced).to_bytes())
        findings = Comparison(written, original).kernel(name)
        if findings and all(each.code is Code.LOST_WAIT for each in findings):
            written = Cubin.from_bytes(original.replace(with_lost_waits(forced, kernel)).to_bytes())
            findings = Comparison(written, original).kernel(name)
        if findings:
            row.setdefault("refused", {})[plan] = f"{findings[0].code}: {findings[0].message}"
        elif written.code(name) != original.code(name):
            builds[plan] = written
    if not skipped and kind != "small" and (seed % MUTATED == 0 or kind == "streaming"):
        start = list(builds.values())[seed // MUTATED % 2 and -1]  # the compiler's code, or an optimised one
        mutant, row["mutations"] = accepted_mutant(start, original, name, ATTEMPTS, seed)
        builds |= {MUTANT: mutant} if mutant is not start else {}
    for label, cubin in builds.items():
        (folder / f"{seed}.{label}.cubin").write_bytes(cubin.to_bytes())
    row["builds"] = list(builds)[1:]
    row["sizes"] = {} if skipped else {x: size_of(y.kernel(name)) for x, y in builds.items() if x != MUTANT}
    (folder / f"{seed}.json").write_text(json.dumps(row))
    return row


def cases(rows: list[Row], folder: Path) -> Iterator[Case]:
    """Each variant is labelled with its seed and its plan."""
    for row in rows:
        seed = row["seed"]
        original = Build.of(subptx.load(folder / f"{seed}.original.cubin").cubin)
        images = {f"{seed} {each}": (folder / f"{seed}.{each}.cubin").read_bytes() for each in row["builds"]}
        yield Case(
            KINDS[row["kind"]](seed).launch,
            original,
            [original.variant(*each) for each in images.items()],
        )


def list_corpus_opcodes(folder: Path) -> None:
    """Start a folder with a list of every opcode in the corpus, if that has been built."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / "corpus.json").exists():
        return
    modules = (subptx.load(path).cubin for path in cubins())
    kernels = (cubin.kernel(name) for cubin in modules for name in cubin.names)
    opcodes = {each.operation.opcode for kernel in kernels for each in kernel.instructions}
    (folder / "corpus.json").write_text(json.dumps(sorted(opcodes)))


def emulated(row: Row, folder: Path) -> list[Verdict]:
    """What `screen` says of one kernel's builds, from the emulator."""
    seed, labels = row["seed"], row["builds"]
    launch = KINDS[row["kind"]](seed).launch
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
    parser.add_argument("--kind", choices=KINDS, default="wide")
    parser.add_argument("--count", type=int, default=3300)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--ptxas", help="the ptxas to use")
    parser.add_argument("-j", "--jobs", type=int)
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    options = parser.parse_args()
    folder, start = options.folder, time.monotonic()
    if options.stage == "build":
        list_corpus_opcodes(folder)
        seeds = range(options.first, options.first + options.count)
        tasks = [
            (seed, folder, options.ptxas, options.kind)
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
