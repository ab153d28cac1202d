"""Pairs the loops of two kernels, and weighs each so that both sides do the same work.

A region is a pair of loops, or the two kernels' code outside paired loops. A loop with no partner belongs to
the region around it, so that a loop can be compared with its own complete unrolling.
"""

import statistics
from collections import Counter
from dataclasses import dataclass

from subptx.compare.purposes import Purpose
from subptx.compare.sides import Side, Tally
from subptx.compare.work import Ratio, likeness, ratio_of
from subptx.model.trace import Doubt

OUTER_TRIPS, INNER_TRIPS = 256, 16  # taken where the code does not tell
MOST_LOOPS = 12  # pairs in one loop or kernel, the largest first
_LEAST_LIKENESS = 0.35
_REMAINDER_LIKENESS = 0.8
_SURE = 0.6
_SPIN = 6
_LEAST_TRIPS = 1.5

Loops = tuple[int | None, int | None]


@dataclass
class PairedRegion:
    """The tallies are for one trip of the first side's loop, and for the same work on the second side."""

    loops: Loops
    tallies: tuple[Tally, Tally]
    ratio: Ratio  # the work in a trip of the second over that in a trip of the first
    weight: float = 1.0  # the first side's trips in one pass through its kernel
    guessed: bool = False  # it holds a loop with no partner, whose trips nothing tells


def regions_of(a: Side, b: Side, loops: Loops = (None, None)) -> list[PairedRegion]:
    """The region of two loops, followed by all those inside it."""
    candidates = _main_loops(a, loops[0]), _main_loops(b, loops[1])
    pairs = _paired(a, b, *candidates)
    inner: list[
        tuple[PairedRegion, float | None]
    ] = []  # with the second's work in all its trips, if that is known
    for pair in pairs:
        regions = regions_of(a, b, pair)
        ours, theirs = _count(a, loops[0], pair[0]), _count(b, loops[1], pair[1])
        each, usual = regions[0].ratio.value, OUTER_TRIPS if loops[0] is None else INNER_TRIPS
        for region in regions:
            region.weight *= ours or (theirs * each if theirs else usual * max(each, 1))
            inner.append((region, each * theirs / ours if ours and theirs else None))
    tallies = Tally(a), Tally(b)
    single: list[tuple[int, int]] = []
    for place, (tally, loop) in enumerate(zip(tallies, loops, strict=True)):
        side, paired = tally.side, {pair[place] for pair in pairs}
        apart = [side.indices[n] for n in side.children[loop] if n in paired or n not in candidates[place]]
        tally.add(loop, 1, set().union(*apart, *(side.runs(n) for n in paired)))
        single += [(place, n) for n in candidates[place] if n not in paired and not _count(side, loop, n)]
    filled = [_fill(tallies[place], tallies[1 - place], loop) for place, loop in single]
    runs = [Counter(tally.runs) for tally in tallies]
    for region, work in inner:
        if work:
            runs[0].update(region.tallies[0].scaled(region.weight).runs)
            runs[1].update(region.tallies[1].scaled(region.weight * work).runs)
    ratio = ratio_of(a.work(runs[0], loops[0]), b.work(runs[1], loops[1]))
    if any(work is None for _, work in inner) and loops[0] is None:  # such loops are taken to do equal work
        ratio = Ratio(1.0, 1.0)
    for region, work in inner:
        if work:
            region.tallies = region.tallies[0], region.tallies[1].scaled(work / ratio.value)
    own = PairedRegion(
        loops, (tallies[0], tallies[1].scaled(1 / ratio.value)), ratio, guessed=not all(filled)
    )
    return [own, *(region for region, _ in inner)]


def _count(side: Side, outer: int | None, loop: int) -> float | None:
    """A loop's trips in one trip of that around it, if the code tells."""
    nested = {index for n in side.children[loop] for index in side.indices[n]}
    if side.model.traced(outer)[0].doubts.get(Doubt.INNER_LOOP, set()) & side.indices[loop] - nested:
        return None
    return side.runs(outer).get(min(side.indices[loop]))


def _main_loops(side: Side, outer: int | None) -> list[int]:
    """The loops just inside one, less those on paths not taken and those that finish an unrolled loop."""
    runs, children = side.runs(outer), side.children[outer]
    reached = [loop for loop in children if not side.indices[loop].isdisjoint(runs)]
    if not reached and outer is None:  # a guess at the parameters may have passed them by
        reached = [loop for loop in children if not _is_detour(side, loop)]
    return [
        loop
        for loop in reached
        if _count(side, outer, loop) or not any(_finishes(side, loop, other) for other in reached)
    ]


def _is_detour(side: Side, loop: int) -> bool:
    """Whether a loop that was not reached looks like an accurate function's slow path, or a wait's retry."""
    runs, own = side.runs(None), side.indices[loop]
    if len(own) <= _SPIN:
        return any(side.purposes[index] is Purpose.WAIT for index in own)
    return len(own) < len(runs) and any(side.purposes[index] is Purpose.PRECISE for index in runs)


def _finishes(side: Side, loop: int, unrolled: int) -> bool:
    small, large = side.indices[loop], side.indices[unrolled]
    if len(small) >= len(large) or likeness(side.mix(small), side.mix(large)) < _REMAINDER_LIKENESS:
        return False
    ratio = ratio_of(*(side.work(dict.fromkeys(side.indices[n], 1), n) for n in (loop, unrolled)))
    return ratio.value > _LEAST_TRIPS and ratio.agreement >= _SURE


def _paired(a: Side, b: Side, ours: list[int], theirs: list[int]) -> list[tuple[int, int]]:
    """The likest pairs that keep their order. Two loops that are alone are a pair, however unlike."""
    ours, theirs = _largest(a, ours), _largest(b, theirs)
    mixes = [b.mix(b.indices[loop]) for loop in theirs]
    least = 0.0 if len(ours) == len(theirs) == 1 else _LEAST_LIKENESS
    best: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])] * (len(theirs) + 1)
    for loop in ours:
        mix, before = a.mix(a.indices[loop]), list(best)
        for place, (other, other_mix) in enumerate(zip(theirs, mixes, strict=True)):
            score, pairs = before[place]
            joined = score + likeness(mix, other_mix) - least, [*pairs, (loop, other)]
            best[place + 1] = max(best[place], before[place + 1], joined, key=lambda entry: entry[0])
    return best[-1][1]


def _largest(side: Side, loops: list[int]) -> list[int]:
    kept = sorted(loops, key=lambda loop: -len(side.indices[loop]))[:MOST_LOOPS]
    return [loop for loop in loops if loop in kept]


def _fill(tally: Tally, other: Tally, loop: int) -> bool:
    """Give a loop with no partner the trips that make up the other side's work. Says whether any do."""
    side, trip = tally.side, tally.side.runs(loop)
    each, own, wanted = side.work(trip), side.work(tally.runs), other.side.work(other.runs)
    lacking = [(wanted[key] - own[key]) / each[key] for key in each if isinstance(key, str)]
    if not lacking:  # integer arithmetic has no measure, so each of the other side's instructions votes
        ours, theirs, one = side.mix(tally.runs), other.side.mix(other.runs), side.mix(trip)
        lacking = [(theirs[key] - ours[key]) / one[key] for key in theirs.elements() if one[key]]
    if not lacking or statistics.median(lacking) + 1 < _LEAST_TRIPS:
        return False
    tally.add(loop, statistics.median(lacking), set())
    return True
