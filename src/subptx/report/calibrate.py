"""The report of `subptx calibrate`."""

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from subptx.calibration.fitting import TOLERANCE, Calibration


def calibrate_report(result: Calibration) -> Group:
    """A row for each experiment, and a verdict."""
    titles = ("Shipped", "Now", "GPU cycles", "Model cycles")
    table = Table(
        "Experiment", *(Column(title, justify="right") for title in titles), box=None, pad_edge=False
    )
    ran = [outcome for outcome in result.outcomes if not outcome.skipped]
    for each in ran:
        style = "bold red" if each.error > TOLERANCE else "bold" if each.value != each.shipped else ""
        values = ("" if value is None else str(value) for value in (each.shipped, each.value))
        table.add_row(each.name, *values, f"{each.measured:.1f}", f"{each.modelled:.1f}", style=style)
    skipped = (Text(f"{o.name}: not measured: {o.skipped}", "yellow") for o in result.outcomes if o.skipped)
    changed = sum(outcome.value != outcome.shipped for outcome in ran)
    verdict = (
        f"Measured on the {result.profile.device}: {changed} parameters changed, and the model is within "
        f"{TOLERANCE:.0%} in {len(ran) - len(result.misses)} of {len(ran)} experiments."
    )
    return Group(table, *skipped, Text(verdict, "bold red" if result.misses else "bold green"))


def calibrate_fields(result: Calibration) -> dict[str, object]:
    """What `subptx calibrate --json` prints. Each experiment is one entry of `kernels`."""
    outcomes = [outcome._asdict() for outcome in result.outcomes]
    return {"gpu": result.profile.device, "confirmed": not result.misses, "kernels": outcomes}
