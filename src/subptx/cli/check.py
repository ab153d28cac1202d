"""`subptx check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from subptx.cli.options import Jobs, Json, Kernels, Load, Output, Unverified, keep_input, with_compiler
from subptx.errors import Error

_FILES = "Files as for the other commands, or directories to search for compiled code."
_AGAINST = "Also prove that FILE computes what this does."


@with_compiler
def command(
    load: Load,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help=_FILES, show_default=False)],
    against: Annotated[Path | None, typer.Option(metavar="ORIGINAL", help=_AGAINST)] = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Add the missing stalls and waits, and write OUT.")
    ] = False,
    output: Output = None,
    unverified: Unverified = False,
    kernels: Kernels = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Find hazards: registers that are used too early or overwritten too soon. Needs no GPU."""
    from rich.console import Console
    from rich.text import Text

    from subptx.api.check import Checker
    from subptx.api.module import SOURCE_SUFFIXES
    from subptx.report.check import check_fields, check_lines

    if fix != (output is not None):
        raise Error("--fix and -o OUT go together")
    if output and files[0].suffix.lower() in SOURCE_SUFFIXES:
        keep_input(files[0], output)
    with Console(stderr=True).status("Checking") as status:
        checker = Checker(
            load, kernels or (), jobs, lambda done, total: status.update(f"Checked {done} of {total}")
        )
        result = checker.run(files, against, fix, unverified)
    written = None
    if output and result.module:
        result.module.save(output)
        written = str(output)
    for error in result.errors:
        typer.echo(f"subptx: {error}", err=True)
    if as_json:
        print(json.dumps({"format": 1, "output": written} | check_fields(result)))
    else:
        console = Console(soft_wrap=True)
        for line in check_lines(result, proof=against is not None):
            console.print(line)
        if fix:
            console.print(
                Text(f"Wrote {written}" if written else "It could not be repaired; nothing was written.")
            )
    raise typer.Exit(result.exit_status)
