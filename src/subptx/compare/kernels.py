"""Compares two builds of one kernel."""

from collections.abc import Iterator
from dataclasses import replace

from subptx.codec import codec_for
from subptx.compare.alignment import matches, moved, rows
from subptx.compare.causes import Rows, verdict_of
from subptx.compare.changes import Build, code_changes, data_changes
from subptx.compare.notes import notes_of
from subptx.compare.regions import PairedRegion, regions_of
from subptx.compare.results import KernelDiff, LoopPair, Note, Resources, Row, Span
from subptx.compare.sides import Side
from subptx.errors import Error, Unsupported, within
from subptx.ir import Action, Kernel, SourceLine
from subptx.model.loops import Setting
from subptx.model.occupancy import USUAL_BLOCK, check_launch, warps_of
from subptx.module import Cubin
from subptx.module.origins import origins_of
from subptx.target.descriptions import description_of
from subptx.text.instructions import format_instruction

MAX_INSTRUCTIONS = 100_000
_WARPGROUP = 128


def compare_kernels(
    a: Build, b: Build, settings: tuple[Setting, Setting], lenient: bool = False
) -> KernelDiff:
    """What cannot be compared gets no ratio, and a note that says why.

    If `lenient`, so does a pair that the settings do not suit.
    """
    result = KernelDiff(_resources(*a, settings[0]), _resources(*b, settings[1]), None)
    is_same_code = a[0].code(a[1]) == b[0].code(b[1])
    try:
        result = replace(result, notes=tuple(data_changes(a, b)))
        if is_same_code and result.a[2:] == result.b[2:]:
            what = (
                "the same machine code"
                if a[1] == b[1]
                else "only the name differs: the machine code is the same"
            )
            same = Note("identical" if a[1] == b[1] else "name-only", what)
            return replace(result, ratio=1.0, notes=result.notes or (same,), changed=bool(result.notes))
        if max(result.a.instructions, result.b.instructions) > MAX_INSTRUCTIONS:
            raise Unsupported(f"a kernel has over {MAX_INSTRUCTIONS:,} instructions")
        kernels = a[0].kernel(a[1]), b[0].kernel(b[1])
        result = _with_changes(result, *kernels)
        sides: list[Side] = []
        for (cubin, name), kernel, given in zip((a, b), kernels, settings, strict=True):
            setting = _setting(kernel, kernels, given)
            with within(f"{cubin.source}: {name}"):
                try:
                    check_launch(kernel, setting.threads or USUAL_BLOCK, setting.dynamic_shared or 0)
                except Error as error:
                    if sides:
                        return _unfit(result, str(error))
                    raise
                sides.append(Side(kernel, setting, origins_of(cubin, name)))
        return _compared(result, *sides)
    except Error as error:
        if not (lenient or isinstance(error, Unsupported)):
            raise
        return replace(result, notes=(Note("unsupported", f"cannot tell: {error}"), *result.notes))


def _with_changes(result: KernelDiff, a: Kernel, b: Kernel) -> KernelDiff:
    changed, notes = code_changes(a, b)
    sizes = [(each.shared_bytes, each.local_bytes) for each in (result.a, result.b)]
    if result.notes and not changed:  # the data differs, so the values do
        notes = []
    changed |= bool(result.notes) or sizes[0] != sizes[1] or a.parameters != b.parameters
    return replace(result, changed=changed, notes=(*notes, *result.notes))


def _unfit(result: KernelDiff, reason: str) -> KernelDiff:
    a, b = result.a, result.b
    grown = [f"shared memory grows from {a.shared_bytes:,} to {b.shared_bytes:,} bytes"] * (
        b.shared_bytes > a.shared_bytes
    )
    grown += [f"registers grow from {a.registers} to {b.registers}"] * (b.registers > a.registers)
    note = Note("does-not-fit", "; ".join([*grown, f"B cannot be launched on {b.arch}: {reason}"]))
    return replace(result, fits=False, notes=(note, *result.notes))


def _resources(cubin: Cubin, name: str, setting: Setting) -> Resources:
    kernel, size = cubin.resources(name), codec_for(cubin.arch).index_of(len(cubin.code(name)))
    shared = kernel.shared_bytes + (setting.dynamic_shared or 0)
    return Resources(cubin.source, name, cubin.arch, size, kernel.registers, shared, kernel.local_bytes)


def _setting(kernel: Kernel, both: tuple[Kernel, Kernel], given: Setting) -> Setting:
    """Both get the largest block that both allow. Kernels with wgmma mostly fill an SM with one block."""
    wgmma = all(
        any(description_of(i.operation).action is Action.WGMMA for i in each.instructions) for each in both
    )
    limits = [limit for each in both if (limit := each.required_threads or each.max_threads)]
    block = (
        given.block or kernel.required_threads or min(limits, default=_WARPGROUP if wgmma else USUAL_BLOCK)
    )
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
    return replace(result, notes=(*result.notes, *notes_of(result, regions)))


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
        offset_of(index): (format_instruction(instruction, kernel.arch), side.origins.line(index))
        for index, instruction in enumerate(side.program.instructions)
    }
