"""Adds up the regions' charges, and ranks them as the causes against the slower build."""

from collections import defaultdict
from collections.abc import Iterator

from subptx.codec import codec_for
from subptx.compare.advice import ADVICE
from subptx.compare.costs import BANKS, OCCUPANCY, SCHEDULE, Charge, charges_of
from subptx.compare.evidence import change
from subptx.compare.purposes import Purpose
from subptx.compare.regions import PairedRegion
from subptx.compare.results import Cause, Which
from subptx.compare.sides import Tally
from subptx.ir import SourceLine
from subptx.model.occupancy import occupancy_of

NOTICEABLE = 0.01  # the model cannot tell smaller differences
_CLOSE = 0.05  # the model's verdict is dropped within this, if the signs in the code go against it
_MINOR, _GAIN = 0.03, 0.2  # of the weightiest cause: the least for another cause, and for a gain
_HIDDEN_WEIGHT = 0.1  # in ranking, of the cycles that other stalls hide
_DIFFUSE = (BANKS, SCHEDULE, Purpose.PLAIN)
_LINES = 3
_WHICH: tuple[Which, Which] = ("a", "b")

Rows = list[tuple[int | None, int | None]]
"""A region's instructions side by side, by their indices."""


def verdict_of(
    regions: list[PairedRegion], aligned: list[Rows], times: list[float]
) -> tuple[Which | None, tuple[Cause, ...], tuple[Cause, ...]]:
    """The slower build if there is one, the causes against it, and those against the other."""
    ranked = [_causes(regions, aligned, place, times[1 - place]) for place in (0, 1)]
    margin, longer = max(times) / min(times) - 1, int(times[1] > times[0])
    if margin < NOTICEABLE:  # only signs in the code are left, which something hides
        ranked = [[each for each in own if each[1].code not in (BANKS, SCHEDULE)] for own in ranked]
    weights = [sum(weight for weight, _ in own) for own in ranked]
    if margin >= NOTICEABLE:  # only a sign in the code can speak against the model
        weights[1 - longer] = sum(
            weight for weight, cause in ranked[1 - longer] if cause.code not in _DIFFUSE
        )
    blamed = longer if margin >= _CLOSE else longer ^ (weights[1 - longer] > weights[longer])
    causes = tuple(cause for _, cause in ranked[blamed])
    least = max(NOTICEABLE, _GAIN * causes[0].cost if causes else 0)
    gains = tuple(cause for _, cause in ranked[1 - blamed] if cause.cost >= least)
    return _WHICH[longer] if margin >= NOTICEABLE and blamed == longer else None, causes, gains


def _causes(
    regions: list[PairedRegion], aligned: list[Rows], place: int, base: float
) -> list[tuple[float, Cause]]:
    """The causes against one side with their weights, heaviest first. `base` is the other side's time."""
    by_code: dict[str, list[tuple[PairedRegion, Charge]]] = defaultdict(list)
    for region, pairs in zip(regions, aligned, strict=True):
        suspect, other = region.tallies[place], region.tallies[1 - place]
        lone = [index for pair in pairs if pair[1 - place] is None and (index := pair[place]) is not None]
        for charge in (*charges_of(suspect, other, lone), *_occupancy(suspect, other)):
            by_code[charge.code].append((region, charge))
    ranked = []
    for code, charges in by_code.items():
        charges.sort(key=lambda each: -each[0].weight * _weight(each[1]))
        weight = sum(region.weight * _weight(charge) for region, charge in charges) / base
        cost = sum(region.weight * charge.cycles for region, charge in charges) / base
        if weight >= NOTICEABLE or code not in _DIFFUSE:
            ranked.append((weight, _cause(charges, place, cost)))
    ranked.sort(key=lambda each: -each[0])
    return [each for each in ranked if each[0] >= _MINOR * ranked[0][0]]


def _weight(charge: Charge) -> float:
    return charge.cycles + _HIDDEN_WEIGHT * (charge.gross - charge.cycles)


def _occupancy(suspect: Tally, other: Tally) -> Iterator[Charge]:
    """The other side's loss when it is given as few warps."""
    ours, theirs = suspect.side, other.side
    if ours.warps >= theirs.warps:
        return
    room = occupancy_of(ours.kernel, ours.model.threads, ours.model.setting.dynamic_shared or 0)
    facts = [f"blocks of {ours.model.threads} threads on an SM: {theirs.model.blocks} to {ours.model.blocks}"]
    if "registers" in room.limiters:
        facts.append(change("registers", theirs.kernel.registers, ours.kernel.registers))
    if "shared memory" in room.limiters:
        sizes = (
            each.kernel.shared_bytes + (each.model.setting.dynamic_shared or 0) for each in (theirs, ours)
        )
        facts.append(change("shared memory, bytes", *sizes))
    if room.registers_to_drop:
        facts.append(f"with {room.registers_to_drop} registers fewer there would be {room.next_warps} warps")
    cycles = max(other.cycles() - other.own_cycles, 0)
    limits = " and ".join(room.limiters) if room.blocks == ours.model.blocks else "the size of a block"
    message = f"only {ours.warps} warps fit on an SM, not {theirs.warps}, because of {limits}"
    least = 2 * NOTICEABLE * other.cycles()  # so that it is named, should nothing else differ
    yield Charge(OCCUPANCY, message, facts, {}, max(cycles, least), cycles)


def _cause(charges: list[tuple[PairedRegion, Charge]], place: int, cost: float) -> Cause:
    """The facts are those of the region where it weighs most."""
    region, first = charges[0]
    side, loop = region.tallies[place].side, region.loops[place]
    offset_of = codec_for(side.kernel.arch).offset_of
    where = "outside loops" if side.program.loops else "in the kernel"
    if loop is not None:
        where = f"in the loop at {offset_of(side.extent(loop)[0]):#x}"
    message = first.message if first.code == OCCUPANCY else f"{first.message}, {where}"
    alike = [(each, charge) for each, charge in charges if each is region and charge is not first]
    facts = dict.fromkeys([*first.facts, *(fact for _, charge in alike for fact in charge.facts)])
    culprits = {i: each.weight * cycles for each, charge in charges for i, cycles in charge.culprits.items()}
    lines: dict[SourceLine, float] = defaultdict(float)
    for index, cycles in culprits.items():
        if line := side.origins.line(index):
            lines[line] += cycles
    if not lines and loop is not None and (line := side.origins.line(side.extent(loop)[1])):
        lines[line] = 0
    costliest = tuple(sorted(lines, key=lambda line: -lines[line])[:_LINES])
    least = _MINOR * max(culprits.values(), default=0) if first.code in (BANKS, SCHEDULE) else 0
    offsets = tuple(offset_of(index) for index in sorted(culprits) if culprits[index] >= least)
    code = str(first.code)
    return Cause(
        code, _WHICH[place], cost, message, tuple(facts), costliest, offsets, first.advice or ADVICE[code]
    )
