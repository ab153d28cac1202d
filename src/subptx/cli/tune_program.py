"""`subptx tune` on a program or a capture, and `subptx optimize --tuned`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from subptx.cli.capture import captured
from subptx.cli.failures import INTERRUPTED
from subptx.cli.output import show, show_json, tell
from subptx.errors import Error

if TYPE_CHECKING:
    from subptx.api.module import Module


def tune_program(
    arguments: list[str],
    output: Path | None,
    kernels: list[str],
    limit: float,
    html: Path | None,
    as_json: bool,
    **settings: Any,  # noqa: ANN401
) -> None:
    """With an `output`, the arguments are a program to capture first, whose exit status passes through."""
    from rich.console import Console
    from rich.text import Text

    from subptx.captures.folder import Capture
    from subptx.programs.entry import tune
    from subptx.programs.results import TunedProgram
    from subptx.report.programs import tuned_fields, tuned_report, write_tuned_page
    from subptx.tuner.search import check_budget

    check_budget(settings["budget"])
    capture = captured(arguments, output, kernels, limit, as_json) if output else Capture.open(arguments[0])
    for note in capture.notes:
        tell(f"subptx: {note}")
    status = output and capture.exit_status
    if not capture.kernels:
        error = Error(f"{capture.path}: no kernel was seen to run, so there is nothing to tune")
        error.exit_status = status or error.exit_status
        raise error
    try:
        with Console(stderr=True).status("Tuning") as spinner:
            result = tune(
                capture, kernels=kernels, progress=lambda doing: spinner.update(Text(doing)), **settings
            )
    except KeyboardInterrupt:
        tell(f"Interrupted. {capture.path} keeps the winners that were found")
        raise typer.Exit(INTERRUPTED) from None
    assert isinstance(result, TunedProgram)
    if html:
        write_tuned_page(html, result)
    if as_json:
        show_json(tuned_fields(result))
    else:
        show(tuned_report(result), f"Run it with: subptx exec {capture.path} -- COMMAND...")
    raise typer.Exit(status or 0)


def ship_winners(module: "Module", folder: Path, output: Path, ptxas: str | None, as_json: bool) -> None:
    """Nothing is written unless some winner goes in."""
    from subptx.api.module import Module
    from subptx.captures.folder import Capture
    from subptx.errors import Unsupported
    from subptx.programs.shipping import ship
    from subptx.report.programs import shipped_lines

    bundle, reports = ship(module.editable, Capture.open(folder), ptxas)
    written = any(not each.reason for each in reports)
    if written:
        Module(bundle).save(output)
    if as_json:
        kernels = [each._asdict() | {"changed": not each.reason} for each in reports]
        show_json({"output": str(output) if written else None, "kernels": kernels})
    else:
        show(*shipped_lines(reports), *[f"Wrote {output}"] * written)
    if not written:
        raise Unsupported(f"{folder}: none of its winners can go into this file; nothing was written")
