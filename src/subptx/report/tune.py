"""The report of `subptx tune`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from subptx.module.titles import title_of
from subptx.tuner.building import ORIGINAL
from subptx.tuner.results import Tuned

_SHOWN = 10
_SHORTEST_SCALE = 0.05
"""Bars are scaled to the largest gain, or to this. A larger loss is cut off."""
_EVIDENCE = {True: "proved", False: "tested on these inputs, not proved"}


def tune_report(result: Tuned) -> Group:
    """The fastest candidates, what became of the rest, and the winner."""
    numbers = (Column(title, justify="right", no_wrap=True) for title in ("Registers", "Trial"))
    table = Table(Column("Candidate", overflow="fold"), *numbers, "Same bits", box=None, pad_edge=False)
    for each in result.candidates[:_SHOWN]:
        if each.speedup:
            evidence = "proved" if each.proved else "tested"
            table.add_row(Text(each.label), str(each.registers), f"{each.speedup:.3f}x", evidence)
    lines = (Text(line) for line in _details(result))
    return Group(
        Text(_title(result), "bold"), *[table][: table.row_count], Text(_verdict(result), "bold"), *lines
    )


def _title(result: Tuned) -> str:
    return f"{title_of(result.name)}, tuned on {result.gpu}"


def _verdict(result: Tuned) -> str:
    if result.winner == ORIGINAL:
        return "Winner: the original, since nothing beat the noise."
    return f"Winner: {result.winner}. {result.speedup:.3f}x in a fresh measurement."


def _details(result: Tuned) -> Iterator[str]:
    if result.winner != ORIGINAL:
        yield (
            f"The compiler variant gives {result.compiler_speedup:.3f}x, "
            f"and subptx's passes {result.speedup / result.compiler_speedup:.3f}x."
        )
        yield f"That it gives the same bits is {_EVIDENCE[result.proved]}."
    yield f"The original takes {result.seconds * 1e6:,.1f} us. Noise: {result.noise:.2%}"
    fates = Counter(
        "timed" if each.speedup else _kind(each.rejected) or "not timed" for each in result.candidates
    )
    yield f"Candidates: {', '.join(f'{fate} ({count})' for fate, count in fates.most_common()) or 'none'}."
    yield from result.notes
    if not result.complete:
        yield "The budget ran out. The same command goes on from the record."


def _kind(reason: str) -> str:
    return reason.partition(":")[0].partition(" as ")[0]


def tune_fields(result: Tuned) -> dict[str, object]:
    """What `subptx tune --json` prints."""
    plain = {each.name: getattr(result, each.name) for each in fields(result) if each.name != "module"}
    return {
        "gpu": plain.pop("gpu"),
        "kernels": [plain | {"candidates": list(map(asdict, result.candidates))}],
    }


def write_tune_page(path: Path, result: Tuned) -> None:
    """Write the report, with every candidate, as a page."""
    from subptx.report.pages import write_page

    gain = max((each.speedup - 1 for each in result.candidates if each.speedup), default=0)
    write_page(
        path,
        "tune.html",
        result=result,
        title=_title(result),
        verdict=_verdict(result),
        details=list(_details(result)),
        evidence=_EVIDENCE,
        reach=max(gain, result.noise, _SHORTEST_SCALE),
    )
