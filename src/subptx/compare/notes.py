"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator

from subptx.compare.costs import OCCUPANCY
from subptx.compare.evidence import figure
from subptx.compare.purposes import Purpose
from subptx.compare.regions import PairedRegion
from subptx.compare.results import KernelDiff, Note
from subptx.compare.sides import Tally
from subptx.compare.work import likeness
from subptx.model.streaming import streaming_cycles
from subptx.target.machine import WARP

_BOUND = 0.75  # streaming for this share of the slower build's time leaves little of a change to see
_SLIGHT = 0.1  # a region with less of the time raises no doubt
_AGREED = 0.4
_ALIKE = 0.5
_CACHE_BYTES = 128 << 10  # of L1, which the model takes local memory always to hit


def notes_of(result: KernelDiff, regions: list[PairedRegion]) -> Iterator[Note]:
    """Why a change may not show, and where the comparison is unsure."""
    sides = [{region.loops[n]: region.tallies[n].scaled(region.weight) for region in regions} for n in (0, 1)]
    shorter, longer = sorted(sum(tally.own_cycles for tally in side.values()) for side in sides)
    # With too few warps a kernel cannot draw the full bandwidth, so bandwidth hides no loss of them.
    streaming = min(map(_streaming, sides)) if result.causes and result.causes[0].code != OCCUPANCY else 0
    if streaming >= _BOUND * longer:
        yield Note(
            "bandwidth",
            "the change is likely to be hidden by memory bandwidth, so it may not show: unless the data "
            f"is in cache, moving it takes about {streaming / longer:.1f} times the slower build's cycles",
        )
    elif _BOUND * streaming > shorter:
        yield Note(
            "partly-hidden",
            "unless the data is in cache, memory bandwidth holds back the faster build: expect the two to "
            f"differ by about {longer / streaming:.1f}x",
        )
    elif result.causes and not result.slower:
        yield Note(
            "hidden", "this makes little difference in the model; it may with fewer blocks or shorter loops"
        )
    faster = result.b if result.slower == "a" else result.a
    local = any(gain.code in (Purpose.SPILL, Purpose.LOCAL_ARRAY) for gain in result.gains)
    if local and faster.local_bytes * WARP * (faster.warps or 0) > _CACHE_BYTES:
        yield Note(
            "cannot-tell", "cannot tell which is slower: the faster one's local memory may not fit the cache"
        )
    if result.a.arch.rstrip("af") != result.b.arch.rstrip("af"):
        yield Note("cannot-tell", "the architectures differ, and cycles of one are not cycles of the other")
    for side in (tally.side for tally in regions[0].tallies):
        if not side.model.profile.device:
            yield Note(
                "uncalibrated", f"the timing of {side.kernel.arch} is not calibrated (subptx calibrate)"
            )
            break
    if result.slower and not result.causes:
        yield Note("cannot-tell", "cannot tell why: the difference is spread over many small changes")
    elif not result.causes:
        yield Note(
            "no-difference", "the model sees no difference of 1% or more, and cannot tell smaller ones"
        )
    doubts = (_doubt(region, longer) for region in regions)
    yield from (Note("cannot-tell", doubt) for doubt in dict.fromkeys(doubts) if doubt)
    if (work := regions[0].ratio.value) != 1:
        yield Note(
            "work", f"a thread of B does {figure(work)} times the work, so its grid is taken to differ"
        )


def _streaming(tallies: dict[int | None, Tally]) -> float:
    side = tallies[None].side
    return streaming_cycles(side.model, side.flow, {loop: tally.runs for loop, tally in tallies.items()})


def _doubt(region: PairedRegion, time: float) -> str | None:
    a, b = region.tallies
    if region.guessed:
        return "cannot tell how often a loop runs that only one build has; it is counted once"
    if region.weight * max(a.own_cycles, b.own_cycles) < _SLIGHT * time or not (a.runs and b.runs):
        return None
    if likeness(a.side.mix(a.runs), b.side.mix(b.runs)) < _ALIKE and region.ratio.agreement < 1:
        return "cannot tell whether the two do the same job: their instructions have little in common"
    if region.ratio.agreement < _AGREED and a.count() != b.count():
        return "cannot tell for sure how much work each trip of a loop does; the ratio of times may be off"
    return None
