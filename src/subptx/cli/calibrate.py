"""`subptx calibrate`."""

from pathlib import Path

import typer

from subptx.cli.options import Json, Output
from subptx.cli.output import show, show_json


def command(output: Output = None, as_json: Json = False) -> None:
    """Measure this GPU's core, and write a profile for `explain --profile`. OUT defaults to profile.json."""
    from rich.console import Console

    from subptx.api.calibrate import calibrate
    from subptx.files import write_atomically
    from subptx.report.calibrate import calibrate_fields, calibrate_report

    output = output or Path("profile.json")
    with Console(stderr=True).status("Starting") as status:
        result = calibrate(status.update)
    write_atomically(output, result.profile.to_json().encode())
    if as_json:
        show_json({"output": str(output)} | calibrate_fields(result))
    else:
        show(calibrate_report(result), f"Wrote {output}")
    raise typer.Exit(1 if result.misses else 0)
