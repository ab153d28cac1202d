"""Compares two builds of one kernel."""

from collections.abc import Iterator
from dataclasses import replace

from subptx.codec import codec_for
from subptx.compare.alignment import matches, moved, rows
from subptx.compare.causes import Rows, verdict_of
from subptx.compare.notes import notes_of, sameness
from subptx.compare.regions import PairedRegion, regions_of
from subptx.compare.results import KernelDiff, LoopPair, Note, Resources, Row, Span
from subptx.compare.sides import Side
from subptx.errors import Error, Unsupported, within
from subptx.ir import Action, Kernel, SourceLine
from subptx.model.loops import Setting
from subptx.model.occupancy import USUAL_BLOCK, check_launch, warps_of
from subptx.module import Cubin
from subptx.target.descriptions import description_of
from subptx.text.instructions import format_instruction

MAX_INSTRUCTIONS = 100_000
_WARPGROUP = 128


def compare_kernels(
    a: tuple[Cubin, str], b: tuple[Cubin, str], setting: Setting, lenient: bool = False
) -> KernelDiff:
    """What cannot be compared gets no ratio, and a note that says why.

    If `lenient`, so does a pair that the setting does not suit.
    """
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
    except Error as error:
        if not (lenient or isinstance(error, Unsupported)):
            raise
        return replace(result, notes=(Note("unsupported", f"cannot tell: {error}"),))


def _resources(cubin: Cubin, name: str) -> Resources:
    kernel, size = cubin.resources(name), codec_for(cubin.arch).index_of(len(cubin.code(name)))
    return Resources(
        cubin.source, name, cubin.arch, size, kernel.registers, kernel.shared_bytes, kernel.local_bytes
    )


def _setting(kernel: Kernel, both: tuple[Kernel, Kernel], given: Setting) -> Setting:
    """Both get the largest block that both allow. Kernels with wgmma mostly fill an SM with one block."""
    wgmma = all(
        any(description_of(i.operation).action is Action.WGMMA for i in each.instructions) for each in both
    )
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
    slower, causes, gains = verdict_of(regions, aligned, times)
    result = replace(
        result,
        a=result.a._replace(block=a.model.threads, warps=a.warps),
        b=result.b._replace(block=b.model.threads, warps=b.warps),
        ratio=times[1] / times[0],
        slower=slower,
        causes=causes,
        gains=gains,
        loops=tuple(
            _loop_pair(region, pairs, sum(times)) for region, pairs in zip(regions, aligned, strict=True)
        ),
        listings=(_listing(a), _listing(b)),
    )
    return replace(result, notes=(*sameness(a.kernel, b.kernel), *notes_of(result, regions)))


def _aligned(region: PairedRegion) -> Iterator[tuple[int | None, int | None]]:
    """In the order of the side that has more instructions in a trip."""
    sides = [(tally.side, sorted(tally.runs)) for tally in region.tallies]
    second = region.ratio.value > 1 or (region.ratio.value == 1 and len(sides[1][1]) >= len(sides[0][1]))
    long, short = sides[::-1] if second else sides
    # A tally is for a trip of A's loop, so its counts already say how many copies B's work holds.
    most = max(region.tallies[not second].runs.values(), default=1)
    copies = max(most * (region.ratio.value if second else 1), 1)
    for pair in rows(long[1], short[1], matches(*long, *short, round(copies))):
        yield (pair[1], pair[0]) if second else pair


def _loop_pair(region: PairedRegion, pairs: Rows, total: float) -> LoopPair:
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
