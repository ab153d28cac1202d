"""`subptx exec`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from subptx.cli.capture import Command
from subptx.cli.options import Json
from subptx.cli.output import show_json, tell


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A capture that `tune` has worked on.")],
    program: Command,
    as_json: Json = False,
) -> None:
    """Run a program with the winners that `tune` found. Its output and exit status pass through."""
    from subptx.captures.capturing import command_words
    from subptx.captures.folder import Capture
    from subptx.programs.execution import execute
    from subptx.report.programs import exec_fields, exec_lines

    result = execute(Capture.open(folder), command_words(program), sys.stderr if as_json else None)
    if as_json:
        show_json(exec_fields(result))
    for line in () if as_json else exec_lines(result):
        tell(f"subptx: {line}")
    raise typer.Exit(result.exit_status)
