"""The report of `subptx run`."""

from collections.abc import Iterator

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from subptx.runtime.comparison import KernelRun, Run


def run_report(run: Run) -> Group:
    """A row for each build, and what the reader must know to trust them."""
    numbers = (Column(title, justify="right", no_wrap=True) for title in ("Time", "Speed-up"))
    table = Table(Column("Build", overflow="fold"), *numbers, "Outputs", box=None, pad_edge=False)
    for index, kernel in enumerate(run.kernels):
        verdict = _verdict(kernel) if index else Text("baseline")
        table.add_row(
            Text(kernel.source), f"{kernel.seconds * 1e6:,.1f} us", f"{kernel.speedup:.3f}x", verdict
        )
    heading = Text(f"{run.kernels[0].name}, measured on {run.gpu}", "bold")
    return Group(heading, table, *map(Text, _notes(run)))


def _verdict(kernel: KernelRun) -> Text:
    return Text("bit-identical", "green") if kernel.identical else Text("DIFFERENT", "bold red")


def _notes(run: Run) -> Iterator[str]:
    yield f"Noise of an unchanged control: {run.noise:.2%}"
    for kernel in run.kernels:
        for array, elements, first in kernel.differences:
            yield f"{kernel.source}: {array} differs in {elements:,} elements, first at {list(first)}"
    if not run.repeatable:
        yield "The baseline gave different bits on two runs, so a difference between builds says nothing."
    if not run.written:
        yield "The baseline changed no array, so identical outputs say nothing."


def run_fields(run: Run) -> dict[str, object]:
    """The same, for JSON."""
    kernels = [
        {
            "name": kernel.name,
            "source": kernel.source,
            "seconds": kernel.seconds,
            "speedup": kernel.speedup,
            "identical": kernel.identical,
            "differences": [difference._asdict() for difference in kernel.differences],
        }
        for kernel in run.kernels
    ]
    overall = {"identical": run.identical, "repeatable": run.repeatable, "written": run.written}
    return {"gpu": run.gpu, "noise": run.noise, **overall, "kernels": kernels}
