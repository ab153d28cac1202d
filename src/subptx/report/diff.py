"""The reports of `subptx diff`: for a terminal, as JSON, and as a page."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from subptx.compare.evidence import figure
from subptx.compare.results import Cause, Diff, KernelDiff, LoopPair
from subptx.ir import SourceLine
from subptx.module.titles import titles_of
from subptx.text.listing import printable

BASIS = "Every figure is an estimate from the cycle model, for the same work; `subptx run` measures."
_LOOPS = 4
_REORDERED = 0.05
_LISTED = 12
_SHOWN_IDENTICAL = 3


class Titles:
    """Short names for a comparison's kernels. They name the architecture if more than one was compared."""

    def __init__(self, result: Diff) -> None:
        paired = (side.name for kernel in result.kernels for side in (kernel.a, kernel.b))
        self._titles = titles_of([*paired, *result.only_a, *result.only_b])
        self._with_arch = len({kernel.a.arch for kernel in result.kernels}) > 1

    def of_name(self, name: str) -> str:
        return printable(self._titles[name])

    def __call__(self, kernel: KernelDiff) -> str:
        """Its name, and its new name if that differs."""
        names = " -> ".join(dict.fromkeys(self.of_name(side.name) for side in (kernel.a, kernel.b)))
        return names + f" ({' -> '.join(dict.fromkeys((kernel.a.arch, kernel.b.arch)))})" * self._with_arch


def verdict_of(kernel: KernelDiff) -> str:
    if not kernel.fits:
        return "B no longer fits the GPU"
    if kernel.ratio is None:
        return "not compared"
    if kernel.slower is None:
        same = "no difference in speed" if kernel.loops else "no change"
        return "the code changed, with no difference in speed" if kernel.changed else same
    word = "slower" if kernel.slower == "b" else "faster"
    return f"B is {word}: it takes {kernel.ratio:.2f}x the time of A"


def summary_of(loop: LoopPair) -> str:
    a, b = loop.a, loop.b
    place = "outside paired loops" if loop.outside else f"loop at {a.start:#x} and {b.start:#x}"
    parts = [
        f"{figure(a.instructions)} to {figure(b.instructions)} instructions",
        f"{figure(a.cycles)} to {figure(b.cycles)} cycles",
    ]
    if loop.work != 1:
        parts.append(f"for the same work, of which B does {figure(loop.work)}x at a time")
    elif loop.moved and loop.moved >= _REORDERED:
        parts.append(f"{loop.moved:.0%} reordered")
    return f"{place}: {', '.join(parts)}"


def line_of(line: SourceLine) -> str:
    return f"{printable(Path(line.file).name)}:{line.line}"


def _indented(text: str, depth: int, style: str = "") -> Padding:
    return Padding(Text(printable(text), style), (0, 0, 0, depth), expand=False)


def diff_report(result: Diff, limit: float | None = None, fail_changed: bool = False) -> Group:
    """The kernels that changed, and a count of those that did not."""
    same = [kernel for kernel in result.kernels if [note.code for note in kernel.notes] == ["identical"]]
    hidden = {id(kernel) for kernel in same} if len(same) > _SHOWN_IDENTICAL else set()
    title, shown = Titles(result), (kernel for kernel in result.kernels if id(kernel) not in hidden)
    parts = [part for kernel in shown for part in _kernel(kernel, title(kernel))]
    if hidden:
        parts.append(Text(f"{len(same):,} kernels have the same machine code."))
    for side, names in ("A", result.only_a), ("B", result.only_b):
        if names:
            more = f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
            parts.append(
                Text(printable(f"Only in {side}: {', '.join(map(title.of_name, names[:_LISTED]))}{more}"))
            )
    parts += [Text(printable(f"Note: {note.message}")) for note in result.notes]
    if any(kernel.loops for kernel in result.kernels):
        parts.append(Text(BASIS, "dim"))
    gates = {
        "No longer fits": [x for x in result.kernels if not x.fits and (fail_changed or limit is not None)],
        f"Over {limit or 0:g}% slower": []
        if limit is None
        else [x for x in result.slower_than(limit) if x.fits],
    }
    failures = {gate: list(map(title, kernels)) for gate, kernels in gates.items()}
    if fail_changed:
        lone = map(title.of_name, (*result.only_a, *result.only_b))
        failures["Changed"] = [*(title(each) for each in result.changed() if each.fits), *lone]
    parts += [Text(f"{gate}: {', '.join(names)}", "bold red") for gate, names in failures.items() if names]
    return Group(*parts)


def _kernel(kernel: KernelDiff, title: str) -> Iterator[RenderableType]:
    style = {"a": "green", "b": "red", None: ""}[kernel.slower if kernel.fits else "b"]
    yield Text.assemble((title, "bold"), ": ", (verdict_of(kernel), style))
    for label, side in (("A", kernel.a), ("B", kernel.b)) if kernel.loops else ():
        yield _indented(
            f"{label}  {side.source}: {side.registers} registers, {side.warps} warps, blocks of {side.block}",
            2,
        )
    loops = [loop for loop in kernel.loops if not loop.outside] or kernel.loops
    for loop in sorted(loops, key=lambda loop: -loop.share)[:_LOOPS]:
        yield _indented(summary_of(loop), 2)
    for rank, cause in enumerate(kernel.causes, 1):
        yield from _cause(rank, cause)
    for cause in kernel.gains:
        yield _indented(f"Against that, in {cause.side.upper()}: {cause.message} ({cause.code})", 2)
    yield from (_indented(f"Note: {note.message}", 2, "yellow") for note in kernel.notes)
    yield Text()


def _cause(rank: int, cause: Cause) -> Iterator[RenderableType]:
    heading = Text.assemble(
        (f"{rank}. {cause.code}", "bold"), f" (+{cause.cost:.0%} in {cause.side.upper()}): {cause.message}"
    )
    yield Padding(heading, (0, 0, 0, 2), expand=False)
    yield _indented("; ".join(cause.evidence), 5)
    if cause.lines:
        yield _indented(f"At {', '.join(map(line_of, cause.lines))}", 5)
    yield _indented(f"Try: {cause.advice}", 5, "dim")


def diff_fields(result: Diff) -> dict[str, object]:
    """What `subptx diff --json` prints."""

    def cause(each: Cause) -> dict[str, object]:
        return each._asdict() | {
            "cost": round(each.cost, 4),
            "lines": [line._asdict() for line in each.lines],
        }

    def loop(each: LoopPair) -> dict[str, object]:
        spans = {"a": each.a._asdict(), "b": each.b._asdict()}
        return spans | {"outside": each.outside, "work": each.work, "share": each.share, "moved": each.moved}

    kernels = [
        {
            "name": kernel.name,
            "a": kernel.a._asdict(),
            "b": kernel.b._asdict(),
            "ratio": kernel.ratio,
            "slower": kernel.slower,
            "changed": kernel.changed,
            "fits": kernel.fits,
            "causes": list(map(cause, kernel.causes)),
            "gains": list(map(cause, kernel.gains)),
            "notes": [note._asdict() for note in kernel.notes],
            "loops": list(map(loop, kernel.loops)),
        }
        for kernel in result.kernels
    ]
    notes = [note._asdict() for note in result.notes]
    return {
        "evidence": "model",
        "kernels": kernels,
        "only_a": result.only_a,
        "only_b": result.only_b,
        "notes": notes,
    }


def write_diff_page(path: Path, result: Diff) -> None:
    """The causes, and under them the two listings side by side."""
    from subptx.report.pages import write_page

    words = {
        "title_of": Titles(result),
        "verdict_of": verdict_of,
        "summary_of": summary_of,
        "line_of": line_of,
    }
    write_page(path, "diff.html", result=result, basis=BASIS, **words)
