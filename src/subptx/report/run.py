"""The report of `subptx run`."""

from collections.abc import Iterator

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from subptx.module.titles import title_of
from subptx.runtime.comparison import KernelRun, Run


def run_report(run: Run) -> Group:
    """A row for each build, and what the reader must know to trust them."""
    if run.cpu:
        return _emulation_report(run)
    hosted = run.kernels[0].launch_seconds is not None
    titles = ("Device time", "Speed-up", "Host launch") if hosted else ("Time", "Speed-up")
    numbers = (Column(title, justify="right", no_wrap=True) for title in titles)
    table = Table(Column("Build", overflow="fold"), *numbers, "Outputs", box=None, pad_edge=False)
    for index, kernel in enumerate(run.kernels):
        verdict = _verdict(kernel) if index else Text("baseline")
        cells = [_micro(kernel.seconds), f"{kernel.speedup:.3f}x"]
        if kernel.launch_seconds is not None:
            cells.append(_micro(kernel.launch_seconds))
        table.add_row(Text(kernel.source), *cells, verdict)
    heading = Text(f"{title_of(run.kernels[0].name)}, measured on {run.gpu}", "bold")
    return Group(heading, table, *_energy(run), *map(Text, _notes(run)))


def _emulation_report(run: Run) -> Group:
    counts = Column("Warp instructions", justify="right", no_wrap=True)
    table = Table(Column("Build", overflow="fold"), counts, "Outputs", box=None, pad_edge=False)
    for index, kernel in enumerate(run.kernels):
        table.add_row(
            Text(kernel.source), f"{kernel.instructions:,}", _verdict(kernel) if index else "baseline"
        )
    heading = Text(f"{title_of(run.kernels[0].name)}, emulated on the CPU", "bold")
    return Group(heading, table, *map(Text, _notes(run)))


def _energy(run: Run) -> list[Table]:
    numbers = (Column(title, justify="right", no_wrap=True) for title in ("Time", "Power", "Clock", "Energy"))
    table = Table(Column("Sustained", overflow="fold"), *numbers, box=None, pad_edge=False)
    for kernel in run.kernels:
        if kernel.energy:
            watts, megahertz, seconds, joules = kernel.energy
            cells = f"{watts:.0f} W", f"{megahertz:.0f} MHz", f"{joules * 1e3:,.2f} mJ"
            table.add_row(Text(kernel.source), _micro(seconds), *cells)
    return [table] if table.rows else []


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} us"


def _verdict(kernel: KernelRun) -> Text:
    if kernel.identical:
        return Text("bit-identical", "green")
    return Text("DIFFERENT" + ("" if kernel.ulps is None else f" by {kernel.ulps:,} ULP"), "bold red")


def _notes(run: Run) -> Iterator[str]:
    if not run.cpu:
        yield f"Noise of an unchanged control: {run.noise:.2%}"
    for kernel in run.kernels:
        yield from (f"{kernel.source}: a GPU may give other bits: {why}." for why in kernel.inexact)
        for array, elements, first, ulps in kernel.differences:
            size = "" if ulps is None else f" by up to {ulps:,} ULP"
            yield f"{kernel.source}: {array} differs in {elements:,} elements{size}, first at {list(first)}"
    if not run.repeatable:
        yield "The baseline gave different bits on two runs, so a difference between builds says nothing."
    if not run.written:
        yield "The baseline changed no array, so identical outputs say nothing."
    if run.caveats:
        yield "What can make this comparison unfair:"
        yield from (f"- {caveat.message}" for caveat in run.caveats)


def run_fields(run: Run) -> dict[str, object]:
    """What `subptx run --json` prints."""
    kernels = [
        {
            "name": kernel.name,
            "source": kernel.source,
            "api": kernel.api,
            "seconds": None if run.cpu else kernel.seconds,
            "launch_seconds": kernel.launch_seconds,
            "speedup": None if run.cpu else kernel.speedup,
            "instructions": kernel.instructions,
            "printed": kernel.printed,
            "inexact": kernel.inexact,
            "energy": kernel.energy and kernel.energy._asdict(),
            "identical": kernel.identical,
            "ulps": kernel.ulps,
            "differences": [difference._asdict() for difference in kernel.differences],
        }
        for kernel in run.kernels
    ]
    overall = {"identical": run.identical, "repeatable": run.repeatable, "written": run.written}
    caveats = [caveat._asdict() for caveat in run.caveats]
    return {
        "gpu": run.gpu,
        "cpu": run.cpu,
        "noise": run.noise,
        **overall,
        "caveats": caveats,
        "kernels": kernels,
    }
