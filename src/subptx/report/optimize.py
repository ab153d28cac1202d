"""The report of `subptx optimize`."""

from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from subptx.api.optimize import KernelOptimization
from subptx.module.titles import titles_of
from subptx.text.listing import printable


def optimize_report(kernels: Sequence[KernelOptimization]) -> Group:
    """A row for each kernel that changed, and a line for each that did not."""
    headings = ("Conflicts", "Reuse", "Predicted\ncycles", "Registers", "Predicted\nspeed-up")
    numbers = (Column(title, justify="right", no_wrap=True) for title in headings)
    table = Table(Column("Kernel", overflow="fold"), *numbers, box=None, pad_edge=False)
    lines: list[RenderableType] = []
    titles = titles_of(kernel.name for kernel in kernels)
    for kernel in kernels:
        name = printable(titles[kernel.name])
        if kernel.changed and kernel.before and kernel.after:
            changes = (f"{old} > {new}" for old, new in zip(kernel.before, kernel.after, strict=True))
            table.add_row(Text(name), *changes, f"{kernel.predicted_speedup:.2f}x")
        else:
            style = "bold red" if kernel.findings else ""
            lines.append(Text(f"{name}: left unchanged: {printable(kernel.reason)}", style))
    if table.row_count:
        evidence = (
            "These are predictions, for a trip of the main loop; `subptx run` measures.\n"
            "Static proof: the new code computes the same bits, and has no new hazard."
        )
        lines = [table, Text(evidence), *lines]
    return Group(*lines)


def optimize_fields(kernels: Sequence[KernelOptimization]) -> list[dict[str, object]]:
    """The `kernels` that `subptx optimize --json` prints."""
    return [
        asdict(kernel)
        | {
            "changed": kernel.changed,
            "before": kernel.before and kernel.before._asdict(),
            "after": kernel.after and kernel.after._asdict(),
            "findings": [{"code": f.code, "offset": f.offset, "message": f.message} for f in kernel.findings],
        }
        for kernel in kernels
    ]
