"""How close the cycle model comes to the recorded times of the loops in benchmarks/model/loops. Needs no GPU.

python -m benchmarks.model.accuracy
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations
from statistics import mean
from typing import NamedTuple

import subptx
from benchmarks.model.loop_times import GROUPS, TIMES, WAVES, Loop, loops
from subptx.analysis.cfg import Program
from subptx.ir import Name
from subptx.model.loops import Model, Setting

DISTINCT = 1.02  # two builds count as a pair if one is so much slower
_CLOCK = Name("SR_CLOCKLO")


class Row(NamedTuple):
    """Cycles for a trip."""

    loop: Loop
    measured: float
    model: float
    stalls: float  # the sum of the stall counts
    instructions: float

    def error(self, predictor: str = "model") -> float:
        """As a share of the measured time."""
        return abs(getattr(self, predictor) / self.measured - 1)


@cache
def _recorded() -> dict[str, dict[str, float]]:
    return json.loads(TIMES.read_text())["cycles"]


def _measured(loop: Loop, mode: str = "full") -> float:
    return _recorded()[f"{loop.name} {loop.build}"][mode]


@cache
def compare(loop: Loop, mode: str = "full") -> Row:
    """The model is told the block size, and if an SM has only one block, that too."""
    program = Program(loop.cubin.kernel(loop.kernel_name))
    clock = next(i for i, each in enumerate(program.instructions) if _CLOCK in each.operation.operands)
    timed = next(n for n, blocks in enumerate(program.loops) if program.blocks[min(blocks)].start > clock)
    result = Model(program, Setting(loop.threads, blocks=None if WAVES[mode] else 1)).simulate(timed)
    stalls = sum(program.instructions[index].control.stall * runs for index, runs in result.runs.items())
    return Row(loop, _measured(loop, mode), result.cycles, stalls, sum(result.runs.values()))


def on_chip(unseen: bool, mode: str = "full") -> list[Row]:
    """The compiler's default builds of the loops that need no global memory."""
    chosen = (loop for loop in loops() if loop.build == "default" and loop.group != "global")
    return [compare(loop, mode) for loop in chosen if loop.unseen == unseen]


def pairs(chosen: Iterable[Loop]) -> Iterator[tuple[Row, Row]]:
    """Builds of one kernel, the faster first. Builds with the same code count once."""
    builds: dict[str, dict[bytes, Loop]] = defaultdict(dict)
    for loop in chosen:
        builds[loop.name].setdefault(loop.cubin.code(loop.kernel_name), loop)
    for distinct in builds.values():
        for fast, slow in combinations(sorted(distinct.values(), key=_measured), 2):
            if _measured(slow) > DISTINCT * _measured(fast):
                yield compare(fast), compare(slow)


def picked(both: Sequence[tuple[Row, Row]], predictor: str = "model") -> int:
    """In how many pairs it gives the faster build strictly fewer cycles."""
    return sum(getattr(fast, predictor) < getattr(slow, predictor) for fast, slow in both)


def _line(title: str, rows: Sequence[Row]) -> str:
    worst = max(rows, key=Row.error)
    errors = (f"{mean(row.error(predictor) for row in rows):.1%}" for predictor in Row._fields[2:])
    return f"| {title} | {len(rows)} | {' | '.join(errors)} | {worst.error():.1%} (`{worst.loop.name}`) |"


def main() -> None:
    """Print the tables of docs/explain.md."""
    print("| Loops | Count | Model | Sum of stalls | Instruction count | The model's worst |")
    for mode in WAVES:
        for unseen in (True, False):
            print(_line(f"{'Unseen' if unseen else 'Seen'}, {mode}", on_chip(unseen, mode)))
    for group in GROUPS:
        print(
            _line(
                group, [compare(loop) for loop in loops() if (loop.group, loop.build) == (group, "default")]
            )
        )
    print("| Pairs of | Count | Model | Sum of stalls | Instruction count |")
    for title, wanted in (("Unseen loops", {True}), ("Seen loops", {False}), ("All", {True, False})):
        both = list(pairs(loop for loop in loops() if loop.unseen in wanted))
        scores = (f"{picked(both, predictor) / len(both):.1%}" for predictor in Row._fields[2:])
        print(f"| {title} | {len(both)} | {' | '.join(scores)} |")
    large = next(loop for loop in loops() if loop.name == "wave_equation")
    began = time.process_time()
    (kernel,) = subptx.explain(large.cubin.to_bytes(), kernels=[large.name]).kernels
    print(f"{kernel.loops[0].instructions} instructions explained in {time.process_time() - began:.2f} s")


if __name__ == "__main__":
    main()
