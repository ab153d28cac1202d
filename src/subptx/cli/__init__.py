"""The command line. Each command is the function `command` in the file of its name.

Those files import the rest of subptx inside that function, so that no command pays for another's imports.
"""

import gc
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from subptx.errors import Error

COMMANDS = [
    "optimize",
    "check",
    "explain",
    "diff",
    "dis",
    "asm",
    "run",
    "calibrate",
    "tune",
]
_ALLOCATIONS_BETWEEN_COLLECTIONS = 1_000_000
"""Code is millions of tuples with no cycles, which the collector would otherwise search again and again."""

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _name in COMMANDS:
    app.command(_name)(import_module(f"{__name__}.{_name}").command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"subptx {version('subptx')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _subptx(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Optimise, check and assemble NVIDIA GPU machine code (SASS).

    Exit status: 0 done or passed, 1 a finding, 2 bad input or environment, 3 not supported.
    """


def main() -> None:
    """Run a command. An Error becomes a message and its exit status."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    try:
        app(prog_name="subptx")
    except Error as error:
        print(f"subptx: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
