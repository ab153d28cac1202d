"""Fuzz the optimiser and the proof against the emulator. It needs no GPU.

    python -m benchmarks.optimizer.fuzz --count 10000 -o results.json

Each random kernel is built with every plan of the optimiser, and some are mutated. Whatever the proof accepts
must leave the original's bits, and have no race that the original lacks. Exits 1 otherwise.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import subptx
from benchmarks.optimizer.random_kernels import build
from subptx.api.problems import launch_problem
from subptx.emulator.grid import Grid
from subptx.module import Cubin
from subptx.verify.races.emulated import find_races
from subptx.workers import spread
from tests.support.wide_kernels import wide_kernel

_LIMIT = 2_000_000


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


def effects_of(cubin: Cubin, launch: subptx.Launch) -> Effects:
    name, problem = launch_problem(launch, cubin)
    with Grid(cubin, name, problem, _LIMIT) as grid:
        (outcome, view), found = grid.run(jobs=1), find_races(grid, 1)
    memory = [view.of(each).tobytes() for each in problem.allocations]
    return Effects(
        outcome.halt.message if outcome.halt else "", memory, frozenset(x.code for x in found.findings)
    )


def trial(seed: int, ptxas: str | None = None) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        build(seed, Path(folder), ptxas)
        builds = {
            x.suffixes[0][1:]: Cubin.from_bytes(x.read_bytes()) for x in sorted(Path(folder).glob("*.cubin"))
        }
    if len(builds) < 2:
        return Trial(seed, [], [], "nothing was built but the original")
    launch = wide_kernel(seed).launch
    original = effects_of(builds.pop("original"), launch)
    if original.halt or original.findings:
        return Trial(seed, [], [], original.halt or f"the original has a {min(original.findings)}")
    same = {label: effects_of(cubin, launch) == original for label, cubin in builds.items()}
    return Trial(seed, [x for x in same if same[x]], [x for x in same if not same[x]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--ptxas", help="the ptxas to use")
    parser.add_argument("-j", "--jobs", type=int)
    parser.add_argument("-o", "--output", type=Path, default=Path("/dev/stdout"))
    options = parser.parse_args()
    tasks = [(seed, options.ptxas) for seed in range(options.first, options.first + options.count)]
    trials = []
    for _, each in spread(trial, tasks, options.jobs):
        trials.append(each)
        if each.differed:
            print(f"seed {each.seed} differs: {', '.join(each.differed)}", file=sys.stderr, flush=True)
    results = {
        "format": 1,
        "kernels": len(trials),
        "agreed": sum(bool(each.agreed and not each.differed) for each in trials),
        "agreeing_builds": Counter(label for each in trials for label in each.agreed),
        "untested": {each.seed: each.untested for each in sorted(trials) if each.untested},
        "failures": {each.seed: each.differed for each in sorted(trials) if each.differed},
    }
    options.output.write_text(json.dumps(results, indent=1) + "\n")
    return 1 if results["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
