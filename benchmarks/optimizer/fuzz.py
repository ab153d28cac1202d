"""Fuzz the optimiser and the proof against the emulator. It needs no GPU.

    python -m benchmarks.optimizer.fuzz --kind small --count 10000 -o results.json

Random kernels are built as in random_kernels.py, until so many have had a changed build that the proof
accepts. Each such build must leave the original's bits, and have no race that the original lacks. Exits 1
otherwise. With `--keep`, the builds stay in a folder that random_kernels.py can run on a GPU, and a run that
was stopped goes on from there.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import subptx
from benchmarks.optimizer.random_kernels import KINDS, Row, build, list_corpus_opcodes
from subptx.api.problems import launch_problem
from subptx.emulator.grid import Grid
from subptx.module import Cubin
from subptx.verify.races.emulated import find_races
from subptx.workers import collecting_rarely, spread

_LIMIT = 2_000_000
_BATCH = 100  # the results are written after so many kernels


class Effects(NamedTuple):
    """What a build does with a launch."""

    halt: str
    memory: list[bytes]
    findings: frozenset[str]


class Trial(NamedTuple):
    seed: int
    agreed: list[str]  # the names of builds
    differed: list[str]
    untested: str = ""  # why
    row: Row | None = None  # the record of its builds


def effects_of(cubin: Cubin, launch: subptx.Launch) -> Effects:
    name, problem = launch_problem(launch, cubin)
    with Grid(cubin, name, problem, _LIMIT) as grid:
        (outcome, view), found = grid.run(jobs=1), find_races(grid, 1)
    memory = [view.of(each).tobytes() for each in problem.allocations]
    return Effects(
        outcome.halt.message if outcome.halt else "", memory, frozenset(x.code for x in found.findings)
    )


def trial(seed: int, ptxas: str | None = None, kind: str = "wide", folder: Path | None = None) -> Trial:
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder or Path(scratch)
        if not (row := build(seed, folder, ptxas, kind)):
            return Trial(seed, [], [], "ptxas refused it")
        images = {x: (folder / f"{seed}.{x}.cubin").read_bytes() for x in ("original", *row["builds"])}
    if not row["builds"]:
        return Trial(seed, [], [], "nothing was built but the original", row)
    launch = KINDS[kind](seed).launch
    original = effects_of(Cubin.from_bytes(images.pop("original")), launch)
    if original.halt or original.findings:
        return Trial(seed, [], [], original.halt or f"the original has a {min(original.findings)}", row)
    same = {label: effects_of(Cubin.from_bytes(image), launch) == original for label, image in images.items()}
    return Trial(seed, [x for x in same if same[x]], [x for x in same if not same[x]], row=row)


def summary(trials: list[Trial], kind: str) -> dict[str, Any]:
    rows = [each.row for each in trials if each.row]
    passed = [each.row for each in trials if each.row and each.agreed and not each.differed]
    lengths = [row["sizes"]["original"]["instructions"] for row in passed] or [0]

    def with_fewer(what: str) -> int:
        sizes = (row["sizes"] for row in passed)
        return sum(any(each[what] < own["original"][what] for each in own.values()) for own in sizes)

    return {
        "format": 2,
        "kind": kind,
        "kernels": len(trials),
        "agreed": len(passed),
        "agreed_with_fewer_instructions": with_fewer("instructions"),
        "agreed_with_fewer_spills": with_fewer("local_accesses"),
        "instructions": {"least": min(lengths), "median": statistics.median(lengths), "most": max(lengths)},
        "opcodes_reached": len({opcode for row in passed for opcode in row["opcodes"]}),
        "agreeing_builds": Counter(label for each in trials for label in each.agreed),
        "refused_builds": Counter(x.split(":")[0] for row in rows for x in row.get("refused", {}).values()),
        "untested": Counter(each.untested for each in trials if each.untested),
        "failures": {each.seed: each.differed for each in trials if each.differed},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kind", choices=KINDS, default="wide")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--ptxas", help="the ptxas to use")
    parser.add_argument("--keep", type=Path, help="keep the builds and a log of the trials in this folder")
    parser.add_argument("-j", "--jobs", type=int)
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    options = parser.parse_args()
    trials, log = list[Trial](), options.keep and options.keep / "trials.jsonl"
    if log:
        list_corpus_opcodes(options.keep)
        trials = [Trial(*json.loads(line)) for line in log.read_text().splitlines()] if log.exists() else []
    while (left := options.count - sum(bool(each.agreed or each.differed) for each in trials)) > 0:
        first = options.first + len(trials)
        seeds = range(first, first + min(left, _BATCH))
        tasks = [(seed, options.ptxas, options.kind, options.keep) for seed in seeds]
        with collecting_rarely():
            batch = sorted(each for _, each in spread(trial, tasks, options.jobs))
        trials += batch
        if log:
            with log.open("a") as file:
                file.writelines(json.dumps(each) + "\n" for each in batch)
        if options.output:
            options.output.write_text(json.dumps(summary(trials, options.kind), indent=1) + "\n")
        if len(trials) >= _BATCH and not any(each.agreed for each in trials[-_BATCH:]):
            break  # nothing can be built, as without ptxas
    print(json.dumps(results := summary(trials, options.kind), indent=1))
    return int(results["agreed"] < options.count or bool(results["failures"]))


if __name__ == "__main__":
    sys.exit(main())
