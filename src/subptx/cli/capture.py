"""`subptx capture`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from subptx.cli.options import Json, Kernels
from subptx.cli.output import show, show_json
from subptx.errors import Error

if TYPE_CHECKING:
    from subptx.captures.folder import Capture

Command = Annotated[
    list[str],
    typer.Argument(metavar="-- COMMAND...", help="The program, and its arguments.", show_default=False),
]
Limit = Annotated[float, typer.Option(metavar="GIB", help="The most GPU memory that a capture may store.")]
LIMIT = 16.0


def command(
    program: Command,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    kernels: Kernels = None,
    limit: Limit = LIMIT,
    as_json: Json = False,
) -> None:
    """Run a program, and save where its GPU time goes, with launches of its hot kernels."""
    from subptx.report.programs import capture_fields, capture_report

    result = captured(program, output, kernels or [], limit, as_json)
    if as_json:
        show_json(capture_fields(result))
    else:
        show(capture_report(result), f"Wrote {output}", stderr=True)
    raise typer.Exit(result.exit_status or (Error.exit_status if result.notes else 0))


def captured(program: list[str], output: Path, kernels: list[str], limit: float, as_json: bool) -> "Capture":
    """With --json, the program's output goes to standard error, so that standard output is one object."""
    from subptx.captures.capturing import capture

    return capture(program, output, kernels=kernels, limit=limit, stdout=sys.stderr if as_json else None)
