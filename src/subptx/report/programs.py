"""The reports of `capture`, of `tune` on a capture, and of `exec`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from subptx.captures.contents import CapturedKernel, Replayed
from subptx.captures.folder import Capture
from subptx.captures.recorder import HOT_SHARE
from subptx.module.titles import titles_of
from subptx.programs.results import TunedKernel, TunedProgram
from subptx.programs.shipping import Shipped
from subptx.programs.substitution import Executed
from subptx.ptx.guard import Configuration
from subptx.ptx.rewrites.rewrite import listed
from subptx.report.pages import write_page

_SHAPES_SHOWN = 3
_EVIDENCE = (
    "Measured by replaying saved launches beside the original.",
    "proved: a static proof says that the bits are the same.",
    "tested: it is built to round alike, and left the same bits on every saved launch.",
)
_REPLAYS = {
    Replayed.VERIFIED: "verified",
    Replayed.REPEATABLE: "repeatable",
    Replayed.UNREPEATABLE: "not repeatable",
    Replayed.UNTRIED: "not replayed",
}


def _table(*numbers: str, last: str) -> Table:
    columns = (Column(title, justify="right", no_wrap=True) for title in numbers)
    return Table(Column("Kernel", overflow="fold"), *columns, Column(last), box=None, pad_edge=False)


def _extent(extent: Sequence[int]) -> str:
    return "x".join(map(str, extent)).removesuffix("x1").removesuffix("x1")


def _shapes(kernel: CapturedKernel) -> list[tuple[Configuration, int, float]]:
    """Each grid, block and amount of shared memory with its launches and seconds, the costliest first."""
    totals: dict[Configuration, tuple[int, float]] = {}
    for configuration, launches, seconds, widest in kernel.usage:
        if not widest or widest[:3] == configuration[:3]:
            known = totals.get(key := configuration._replace(parameters=b""), (0, 0))
            totals[key] = known[0] + launches, known[1] + seconds
    return sorted(((key, *total) for key, total in totals.items()), key=lambda row: -row[2])


def _others(shares: Sequence[float]) -> list[RenderableType]:
    count = f"{len(shares)} other kernel{'s' * (len(shares) > 1)}"
    return [Text(f"{count}, each under {HOT_SHARE:.0%}: {sum(shares):.1%} in all")] * bool(shares)


def capture_report(capture: Capture) -> Group:
    """A row for each hot kernel, and why those that have no saved launch have none."""
    table, reasons = _table("Share", "Launches", "Each, µs", "Saved", last="Grid / block"), []
    shown = [each for each in capture.kernels if each.saved or each.share >= HOT_SHARE]
    titles = titles_of(each.name for each in shown)
    for kernel in shown:
        shapes = [f"{_extent(each.grid)} / {_extent(each.block)}" for each, _, _ in _shapes(kernel)]
        shapes[_SHAPES_SHOWN:] = [f"and {len(shapes) - _SHAPES_SHOWN} more"] * (len(shapes) > _SHAPES_SHOWN)
        each = f"{kernel.seconds / kernel.launches * 1e6:,.1f}"
        numbers = f"{kernel.share:.1%}", f"{kernel.launches:,}", each, str(len(kernel.saved))
        table.add_row(Text(titles[kernel.name]), *numbers, "\n".join(shapes))
        unusual = dict.fromkeys(
            _REPLAYS[x.replayed] for x in kernel.saved if x.replayed is Replayed.UNREPEATABLE
        )
        if remarks := [*unusual, *[kernel.reason] * bool(kernel.reason)]:
            reasons.append(Text(f"{titles[kernel.name]}: {'; '.join(remarks)}"))
    if not capture.kernels:
        return Group(*map(Text, capture.notes), Text("No kernel was launched."))
    replays = Counter(_REPLAYS[each.replayed] for kernel in capture.kernels for each in kernel.saved)
    summary = f"{capture.seconds * 1e3:,.1f} ms on the {capture.gpu}. Saved launches: "
    summary += ", ".join(f"{count} {words}" for words, count in replays.items()) or "none"
    others = _others([each.share for each in capture.kernels if each not in shown])
    return Group(table, *others, *reasons, *map(Text, capture.notes), Text(f"{summary}."))


def capture_fields(capture: Capture) -> dict[str, object]:
    kernels = [
        {
            "name": kernel.name,
            "share": kernel.share,
            "launches": kernel.launches,
            "seconds": kernel.seconds,
            "shapes": [
                {
                    "grid": x.grid,
                    "block": x.block,
                    "shared_bytes": x.shared_bytes,
                    "launches": count,
                    "seconds": seconds,
                }
                for x, count, seconds in _shapes(kernel)
            ],
            "saved": [
                {"bytes": each.bytes, "replayed": each.replayed, "seconds": each.seconds}
                for each in kernel.saved
            ],
            "ptx": bool(kernel.ptx),
            "reason": kernel.reason,
        }
        for kernel in capture.kernels
    ]
    about = {"output": str(capture.path), "gpu": capture.gpu, "exit_status": capture.exit_status}
    return about | {"seconds": capture.seconds, "notes": capture.notes, "kernels": kernels}


def _is_shown(kernel: TunedKernel) -> bool:
    return bool(kernel.versions or kernel.candidates) or kernel.share >= HOT_SHARE


def _summary(kernel: TunedKernel) -> str:
    if kernel.versions:
        return ", ".join(max(kernel.versions, key=lambda each: each.coverage).changes)
    return kernel.reason + f"; it seems bound by {kernel.bound}" * bool(kernel.bound)


def _verdict(result: TunedProgram) -> str:
    return f"All GPU time: {result.speedup:.2f}x on the {result.gpu}."


def tuned_report(result: TunedProgram) -> Group:
    """A row for each hot kernel, and then what to change in the source of those that gained."""
    table, advice = _table("Share", "Speed-up", "Evidence", last="By"), list[RenderableType]()
    titles = titles_of(each.name for each in result.kernels)
    for kernel in filter(_is_shown, result.kernels):
        gain = (f"{kernel.speedup:.2f}x", kernel.evidence) if kernel.versions else ("", "")
        table.add_row(Text(titles[kernel.name]), f"{kernel.share:.1%}", *gain, Text(_summary(kernel)))
        for version in (each for each in kernel.versions if each.coverage and each.advice):
            advice.append(
                Text(f"\n{titles[kernel.name]}, {version.speedup:.2f}x. To get the same in the source:")
            )
            advice += [Text(f"  - {each}") for each in version.advice]
            advice += [Text(f"  `exec` checks {listed(version.guard)}.")] if version.guard else []
    others = _others([each.share for each in result.kernels if not _is_shown(each)])
    return Group(
        table, *others, Text(_verdict(result), "bold"), *advice, Text("\n" + "\n".join(_EVIDENCE), "dim")
    )


def tuned_fields(result: TunedProgram) -> dict[str, object]:
    kernels = [asdict(kernel) | {"evidence": kernel.evidence} for kernel in result.kernels]
    return {"output": str(result.path), "gpu": result.gpu, "speedup": result.speedup, "kernels": kernels}


def write_tuned_page(path: Path, result: TunedProgram) -> None:
    titles = titles_of(each.name for each in result.kernels)
    shown = [(titles[each.name], each, _summary(each)) for each in result.kernels if _is_shown(each)]
    rest = [each.share for each in result.kernels if not _is_shown(each)]
    write_page(
        path,
        "program.html",
        title=result.path.name,
        verdict=_verdict(result),
        rows=shown,
        rest=rest,
        evidence=_EVIDENCE,
    )


def exec_lines(result: Executed) -> list[str]:
    """What was substituted, and what missed its guard."""
    lines, titles = [], titles_of(name for name, *_ in result.kernels)
    for name, substituted, missed, nodes, nodes_missed in result.kernels:
        parts = [
            f"{substituted:,} launch{'es' * (substituted != 1)} substituted, {missed:,} missed the guard"
        ] * bool(substituted + missed)
        parts += [f"{nodes:,} graph node{'s' * (nodes != 1)} substituted, {nodes_missed:,} not"] * bool(
            nodes + nodes_missed
        )
        lines.append(f"{titles[name]}: {'; '.join(parts) or 'not substituted'}")
    return [*lines, *result.notes]


def exec_fields(result: Executed) -> dict[str, object]:
    kernels = [each._asdict() for each in result.kernels]
    return {"exit_status": result.exit_status, "kernels": kernels, "notes": result.notes}


def shipped_lines(reports: Sequence[Shipped]) -> list[str]:
    titles = titles_of(name for name, *_ in reports)
    return [
        f"{titles[name]}: left unchanged: {reason}"
        if reason
        else f"{titles[name]}: {speedup:.2f}x as measured by `tune`, {'proved' if proved else 'tested'}"
        for name, speedup, reason, proved in reports
    ] or ["No kernel has a winner."]
