"""Choosing the best that the passes make of one kernel, or saying why it stays as it is."""

from collections.abc import Iterator
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.model.memory_bound import waits_for_memory
from subptx.opt.profitability import Judge, Prediction, Share, Verdict
from subptx.opt.search import Search
from subptx.verify.equivalence import compare

MAX_INSTRUCTIONS = 100_000
LEAST_ROOM = 0.01  # a kernel that loses a smaller share of its time is not searched
LEAST_GAIN = 1.005  # for the whole kernel, whose trip counts are guesses
LEAST_LOOP_GAIN = {True: 1.015, False: 1.04}
"""By whether issue bounds the loop. If it does not, loops with small predicted gains have run 5% slower."""


class Improvement(NamedTuple):
    """The figures are for the loop that gains most, or else for the costliest."""

    kernel: Kernel | None  # None if it is best left alone
    reason: str  # why, if so
    before: Prediction
    after: Prediction
    speedup: float = 1.0  # predicted, for the whole kernel


def improve(kernel: Kernel, block_size: int | None = None) -> Improvement:
    """Faster code for a kernel that has no hazard. The caller must still prove the bytes that it writes."""
    program = _program(kernel)
    judge = Judge(program, block_size)

    def unchanged(reason: str) -> Improvement:
        costliest = max(judge.verdict(kernel, simulate=False).levels).figures
        return Improvement(None, reason, costliest, costliest)

    if waits_for_memory(program):
        return unchanged("memory bandwidth bounds it")
    search = Search(program, judge, block_size)
    if not search.changes_structure and sum(judge.room()) < LEAST_ROOM:
        return unchanged("it loses too little to register banks and waiting")
    before = judge.verdict(kernel)
    finalists = [(judge.verdict(each), each) for each in search.finalists()]
    gaining = [(after, each) for after, each in finalists if _gains(before, after)]
    gaining.sort(key=lambda pair: pair[0].total)
    # The bolder plans may drop a wait that the proof insists on. A lone finalist is the plainest plan's.
    proved = (
        pair for pair in gaining if len(finalists) == 1 or not compare(pair[1], kernel, block_size=block_size)
    )
    best = next(proved, None)
    if not best:
        return unchanged("no gain is predicted")
    after, finalist = best
    old, new = _main_levels(before, after)
    return Improvement(finalist, "", old.figures, new.figures, before.total / after.total)


def _main_levels(before: Verdict, after: Verdict) -> tuple[Share, Share]:
    """The level that gains most, in both builds."""
    return max(
        zip(before.levels, after.levels, strict=True), key=lambda pair: pair[0].cycles - pair[1].cycles
    )


def _gains(before: Verdict, after: Verdict) -> bool:
    old, new = _main_levels(before, after)
    in_loop = old.cycles >= LEAST_LOOP_GAIN[new.issue_bound] * new.cycles
    return in_loop and before.total >= LEAST_GAIN * after.total


def alternatives(kernel: Kernel, block_size: int | None = None) -> Iterator[Kernel]:
    """Other schedules, whatever the model thinks of them, for a search on a GPU. Each needs the proof."""
    program = _program(kernel)
    return Search(program, Judge(program, block_size), block_size).alternatives()


def _program(kernel: Kernel) -> Program:
    if kernel.obstacles:
        raise Unsupported(kernel.obstacles[0])
    if len(kernel.instructions) > MAX_INSTRUCTIONS:
        raise Unsupported(f"it has over {MAX_INSTRUCTIONS:,} instructions")
    return Program(kernel)
