"""Compares two builds of one kernel."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from subptx.codec import codec_for
from subptx.compare.advice import ADVICE
from subptx.compare.alignment import matches, moved, rows
from subptx.compare.costs import BANKS, OCCUPANCY, SCHEDULE, Charge, charges_of
from subptx.compare.evidence import change
from subptx.compare.notes import notes_of, sameness
from subptx.compare.regions import Region, regions_of
from subptx.compare.results import Cause, KernelDiff, LoopPair, Note, Resources, Row, Span, Which
from subptx.compare.roles import Role
from subptx.compare.sides import Side, Tally
from subptx.errors import Unsupported, within
from subptx.ir import Kernel, SourceLine
from subptx.model.loops import Setting
from subptx.model.occupancy import USUAL_BLOCK, check_launch, occupancy_of, warps_of
from subptx.module import Cubin
from subptx.text.instructions import format_instruction

NOTICEABLE = 0.01  # the model cannot tell smaller differences
MAX_INSTRUCTIONS = 100_000
_CLOSE = 0.05  # the model's verdict is dropped within this, if the signs in the code go against it
_MINOR, _GAIN = 0.03, 0.2  # of the weightiest cause: the least for another cause, and for a gain
_HIDDEN_WEIGHT = 0.1  # in ranking, of the cycles that other stalls hide
_DIFFUSE = (BANKS, SCHEDULE, Role.PLAIN)
_LINES = 3
_WARPGROUP = 128
_WHICH: tuple[Which, Which] = ("a", "b")


def compare_kernels(a: tuple[Cubin, str], b: tuple[Cubin, str], setting: Setting) -> KernelDiff:
    """What cannot be compared gets no ratio, and a note that says why."""
    result = KernelDiff(_resources(*a), _resources(*b), None)
    if result.a[2:] == result.b[2:] and a[0].code(a[1]) == b[0].code(b[1]):
        what = (
            "the same machine code" if a[1] == b[1] else "only the name differs: the machine code is the same"
        )
        return replace(result, ratio=1.0, notes=(Note("identical" if a[1] == b[1] else "name-only", what),))
    try:
        if max(result.a.instructions, result.b.instructions) > MAX_INSTRUCTIONS:
            raise Unsupported(f"a kernel has over {MAX_INSTRUCTIONS:,} instructions")
        kernels = a[0].kernel(a[1]), b[0].kernel(b[1])
        sides = []
        for (cubin, name), kernel in zip((a, b), kernels, strict=True):
            with within(f"{cubin.source}: {name}"):
                sides.append(Side(kernel, _setting(kernel, kernels, setting)))
        return _compared(result, *sides)
    except Unsupported as error:
        return replace(result, notes=(Note("unsupported", f"cannot tell: {error}"),))


def _resources(cubin: Cubin, name: str) -> Resources:
    kernel, size = cubin.resources(name), codec_for(cubin.arch).index_of(len(cubin.code(name)))
    return Resources(
        cubin.source, name, cubin.arch, size, kernel.registers, kernel.shared_bytes, kernel.local_bytes
    )


def _setting(kernel: Kernel, both: tuple[Kernel, Kernel], given: Setting) -> Setting:
    """Both get the largest block that both allow. Kernels with wgmma mostly fill an SM with one block."""
    wgmma = all(any(i.operation.opcode.endswith("GMMA") for i in each.instructions) for each in both)
    limits = [limit for each in both if (limit := each.required_threads or each.max_threads)]
    block = (
        given.block or kernel.required_threads or min(limits, default=_WARPGROUP if wgmma else USUAL_BLOCK)
    )
    threads = block if isinstance(block, int) else block[0] * block[1] * block[2]
    check_launch(kernel, threads, given.dynamic_shared or 0)
    alone = wgmma and given.blocks is None and given.dynamic_shared is None
    return given._replace(block=block, blocks=1 if alone else given.blocks)


def _compared(result: KernelDiff, a: Side, b: Side) -> KernelDiff:
    for side in a, b:  # the code is compared at one occupancy, and occupancy by itself
        side.blocks = max(min(a.warps, b.warps) // warps_of(side.model.threads), 1)
    regions = regions_of(a, b)
    times = [sum(region.weight * region.tallies[place].own_cycles for region in regions) for place in (0, 1)]
    aligned = [list(_aligned(region)) for region in regions]
    ranked = [_causes(regions, aligned, place, times[1 - place]) for place in (0, 1)]
    ratio = times[1] / times[0]
    slower = None if max(ratio, 1 / ratio) < 1 + NOTICEABLE else int(ratio > 1)
    if slower is None:  # then what is left are signs in the code, which something hides
        ranked = [[each for each in own if each[1].code not in (BANKS, SCHEDULE)] for own in ranked]
    weights = [sum(weight for weight, _ in own) for own in ranked]
    blamed = int(weights[1] >= weights[0])
    if slower is not None and slower != blamed:
        slower, blamed = (None, blamed) if max(ratio, 1 / ratio) < 1 + _CLOSE else (slower, slower)
    causes, gains = (tuple(cause for _, cause in ranked[place]) for place in (blamed, 1 - blamed))
    least = max(NOTICEABLE, _GAIN * causes[0].cost if causes else 0)
    result = replace(
        result,
        a=result.a._replace(block=a.model.threads, warps=a.warps),
        b=result.b._replace(block=b.model.threads, warps=b.warps),
        ratio=ratio,
        slower=None if slower is None else _WHICH[slower],
        causes=causes,
        gains=tuple(cause for cause in gains if cause.cost >= least),
        loops=tuple(
            _loop_pair(region, pairs, sum(times)) for region, pairs in zip(regions, aligned, strict=True)
        ),
        listings=(_listing(a), _listing(b)),
    )
    return replace(result, notes=(*sameness(a.kernel, b.kernel), *notes_of(result, regions)))


_Rows = list[tuple[int | None, int | None]]


def _aligned(region: Region) -> Iterator[tuple[int | None, int | None]]:
    """In the order of the side that has more instructions in a trip."""
    sides = [(tally.side, sorted(tally.runs)) for tally in region.tallies]
    second = region.ratio.value > 1 or (region.ratio.value == 1 and len(sides[1][1]) >= len(sides[0][1]))
    long, short = sides[::-1] if second else sides
    most = max(region.tallies[not second].runs.values(), default=1) / (
        1 if second else 1 / region.ratio.value
    )
    copies = max(region.ratio.value, 1 / region.ratio.value) * max(most, 1)
    for pair in rows(long[1], short[1], matches(*long, *short, round(copies))):
        yield (pair[1], pair[0]) if second else pair


def _causes(
    regions: list[Region], aligned: list[_Rows], place: int, base: float
) -> list[tuple[float, Cause]]:
    """Those against one side with their weights, heaviest first. `base` is the other side's time."""
    by_code: dict[str, list[tuple[Region, Charge]]] = defaultdict(list)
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
        facts.append(change("shared memory, bytes", theirs.kernel.shared_bytes, ours.kernel.shared_bytes))
    if room.registers_to_drop:
        facts.append(f"with {room.registers_to_drop} registers fewer there would be {room.next_warps} warps")
    cycles = max(other.cycles() - other.own_cycles, 0)
    message = (
        f"only {ours.warps} warps fit on an SM, not {theirs.warps}, because of {' and '.join(room.limiters)}"
    )
    least = 2 * NOTICEABLE * other.cycles()  # so that it is named, should nothing else differ
    yield Charge(OCCUPANCY, message, facts, {}, max(cycles, least), cycles)


def _cause(charges: list[tuple[Region, Charge]], place: int, cost: float) -> Cause:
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
        if line := side.kernel.lines.get(index):
            lines[line] += cycles
    if not lines and loop is not None and (line := side.kernel.lines.get(side.extent(loop)[1])):
        lines[line] = 0
    costliest = tuple(sorted(lines, key=lambda line: -lines[line])[:_LINES])
    least = _MINOR * max(culprits.values(), default=0) if first.code in (BANKS, SCHEDULE) else 0
    offsets = tuple(offset_of(index) for index in sorted(culprits) if culprits[index] >= least)
    code = str(first.code)
    return Cause(code, _WHICH[place], cost, message, tuple(facts), costliest, offsets, ADVICE[code])


def _loop_pair(region: Region, pairs: _Rows, total: float) -> LoopPair:
    spans, places = [], []
    for place, (tally, loop) in enumerate(zip(region.tallies, region.loops, strict=True)):
        offset_of, (head, tail) = codec_for(tally.side.kernel.arch).offset_of, tally.side.extent(loop)
        spans.append(Span(offset_of(head), offset_of(tail), tally.count(), tally.own_cycles))
        places.append([None if (index := pair[place]) is None else offset_of(index) for pair in pairs])
    share = region.weight * (spans[0].cycles + spans[1].cycles) / total
    work = region.ratio.value
    order = moved([(a, b) for a, b in pairs if a is not None and b is not None]) if work == 1 else None
    return LoopPair(spans[0], spans[1], region.loops[0] is None, work, share, order, tuple(map(Row, *places)))


def _listing(side: Side) -> dict[int, tuple[str, SourceLine | None]]:
    kernel, offset_of = side.kernel, codec_for(side.kernel.arch).offset_of
    return {
        offset_of(index): (format_instruction(instruction, kernel.arch), kernel.lines.get(index))
        for index, instruction in enumerate(side.program.instructions)
    }
