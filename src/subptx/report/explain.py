"""The report of `subptx explain`."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from subptx.api.explain import Explanation, KernelExplanation, LoopExplanation
from subptx.model.findings import best_of
from subptx.model.survey import LoopKind
from subptx.report.answer import STRESSED, answer_of, folded, place_of
from subptx.text.listing import printable

_SHOWN = 0.005  # the least share of a trip that is worth a mention
_LEAST_COST = 0.5  # cycles
_RESOURCES = 4
_DEEPEST = 8  # levels of loops that are indented


def evidence_of(kernel: KernelExplanation) -> str:
    """What the cycles rest on."""
    basis = f"calibrated on an {kernel.calibrated_on}" if kernel.calibrated_on else "not calibrated"
    return f"Cycles are a model's estimate ({basis}): a sub-core's time for one trip of one warp."


def facts_of(kernel: KernelExplanation, everything: bool = True) -> Iterator[tuple[str, str]]:
    """The kernel's resources and occupancy, as headings and sentences."""
    yield (
        "Uses",
        f"{kernel.registers} registers, {kernel.shared_bytes:,} bytes of shared memory{_local(kernel)}",
    )
    if occupancy := kernel.occupancy:
        blocks = f"{occupancy.blocks} block{'s' * (occupancy.blocks != 1)} of {kernel.block_size} threads"
        limiters = " and ".join(occupancy.limiters)
        yield (
            "Occupancy",
            f"{occupancy.warps} of {occupancy.max_warps} warps ({blocks}), limited by {limiters}",
        )
        if not everything:
            return
        if drop := occupancy.registers_to_drop:
            goal = f"{kernel.registers - drop} registers, {drop} fewer"
            yield "Next step", f"{occupancy.next_warps} warps with {goal}"
        if kernel.is_simulated and not kernel.launch:
            needed = kernel.warps_needed or f"over {occupancy.max_warps}"
            yield "Latency", f"{needed} warps are needed to hide it"


def _local(kernel: KernelExplanation) -> str:
    stack = f", {kernel.local_bytes:,} of local memory" if kernel.local_bytes else ""
    if not (spills := kernel.spills):
        return stack
    counts = f"spills: {spills.stores} stores and {spills.loads} loads"
    if kernel.is_simulated and all(each.code != "spill" for each in kernel.findings):
        counts += ", none of them in the code that takes the time"
    array = f"; {spills.indexed} accesses to local arrays" if spills.indexed else ""
    return f"{stack}; {counts if spills.loads else 'no spills'}{array}"


def heading_of(loop: LoopExplanation) -> str:
    """Which code this is."""
    span = f"Loop {loop.start:#06x}-{loop.end:#06x}" if loop.depth else "One pass through the kernel"
    place = f" ({place_of(loop.source)})" if loop.source and loop.depth else ""
    kind = {LoopKind.WAIT.value: ", a wait", LoopKind.COLD.value: ", cold"}.get(loop.kind, "")
    return f"{span}{place}{kind}, {loop.instructions:,} instructions"


def verdict_of(loop: LoopExplanation) -> str:
    """The limit, and the distance to it."""
    busiest, share = next(iter(loop.resources)), loop.floor / loop.cycles
    floor = f"{loop.distance:,.1f} above the {'' if busiest == loop.limiter else busiest + ' '}floor"
    return f"{loop.limiter}: {floor} of {loop.floor:,.1f} ({share:.0%} busy)"


def noticeable(cycles: Mapping[str, float], total: float) -> dict[str, float]:
    """Without the entries that are too small to matter."""
    return {name: value for name, value in cycles.items() if value >= _SHOWN * total}


def listed(cycles: Mapping[str, float], most: int | None = None) -> str:
    """Names with their cycles."""
    return ", ".join(f"{name} {value:,.1f}" for name, value in list(cycles.items())[:most])


def explain_report(result: Explanation, everything: bool = False) -> Group:
    """For each kernel the answer and its resources and, if asked, all its loops and assumptions."""
    parts = [part for kernel in result.kernels for part in _kernel_parts(kernel, everything)]
    evidence = dict.fromkeys(evidence_of(kernel) for kernel in result.kernels if not kernel.unsupported)
    return Group(*_ranking(result), *parts, *map(Text, evidence))


def _ranking(result: Explanation) -> Iterator[RenderableType]:
    """A capture's kernels, by the time that could be saved."""
    if len(result.kernels) < 2 or result.kernels[0].share is None:
        return
    numbers = (Column(title, justify="right", no_wrap=True) for title in ("GPU time", "Could save"))
    table = Table(Column("Kernel", overflow="fold"), *numbers, "Bound", "Against", box=None, pad_edge=False)
    for kernel in result.kernels:
        best = best_of(kernel.findings)
        against = f"{best.code} {place_of(best.source)}" if best else ""
        shares = f"{kernel.share:.1%}", f"{kernel.saving:.1%}"
        table.add_row(Text(printable(kernel.title)), *shares, kernel.bound or "unknown", Text(against))
    yield from (table, Text(""))


def _grid(rows: list[tuple[str, str]], indent: int) -> Padding:
    table = Table.grid(Column(style="dim", width=10), Column(overflow="fold"), padding=(0, 1))
    for heading, content in rows:
        table.add_row(heading, Text(printable(content), "bold" if heading in STRESSED else ""))
    return Padding(table, (0, 0, 0, indent), expand=False)


def _kernel_parts(kernel: KernelExplanation, everything: bool) -> Iterator[RenderableType]:
    yield Text(f"{printable(kernel.title)} ({kernel.arch})", "bold")
    yield _grid(
        [
            *answer_of(kernel, everything),
            *facts_of(kernel, everything),
            *([] if everything else folded(kernel)),
        ],
        2,
    )
    if kernel.unsupported:
        yield Text(f"  not supported: {kernel.unsupported}", "yellow")
    if everything:
        yield from _details(kernel)
    yield Text("")


def _details(kernel: KernelExplanation) -> Iterator[RenderableType]:
    for loop in filter(None, (kernel.whole, *kernel.loops)):
        indent = 2 * min(max(loop.depth, 1), _DEEPEST)
        yield Text.assemble(
            "\n", " " * indent, heading_of(loop), ": ", (f"{loop.cycles:,.1f} cycles", "bold")
        )
        yield _grid(list(_loop_rows(loop)), indent + 2)
        yield from _costliest(loop, indent + 2)
    if kernel.assumptions:
        yield Text("")
        yield _grid([("" if n else "Assumed", note) for n, note in enumerate(kernel.assumptions)], 2)


def _loop_rows(loop: LoopExplanation) -> Iterator[tuple[str, str]]:
    yield "Limit", verdict_of(loop)
    yield "Busy", listed(loop.resources, _RESOURCES)
    yield "Cycles", listed(noticeable(loop.causes, loop.cycles))


def _costliest(loop: LoopExplanation, indent: int) -> Iterator[RenderableType]:
    numbers = Column(justify="right", no_wrap=True), Column(no_wrap=True)
    table = Table.grid(
        *numbers, Column(overflow="fold"), Column(style="dim", overflow="fold"), padding=(0, 2)
    )
    for cost in loop.costliest:
        if cost.cycles >= min(_SHOWN * loop.cycles, _LEAST_COST):
            why = f"{next(iter(cost.causes), '')} {place_of(cost.source)}".rstrip()
            table.add_row(f"{cost.cycles:,.1f}", f"{cost.offset:#06x}", Text(cost.text), Text(why))
    if table.row_count:
        yield Text(f"{' ' * indent}Costliest instructions, by the cycles that they lose", "dim")
        yield Padding(table, (0, 0, 0, indent + 2), expand=False)


def explain_fields(result: Explanation) -> dict[str, object]:
    """What `subptx explain --json` prints."""
    return {"evidence": "model estimate", "kernels": _plain(result.kernels), "skipped": result.skipped}


def _plain(value: object) -> object:
    if is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in fields(value) if not f.name.startswith("_")}
    if isinstance(value, tuple):
        items = [_plain(item) for item in value]
        return dict(zip(value._fields, items, strict=True)) if hasattr(value, "_fields") else items
    return value
