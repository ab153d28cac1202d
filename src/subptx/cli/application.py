"""The commands as one typer application, and how a run of it ends."""

import gc
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from typing import Annotated

import typer

from subptx.cli import output, wrap
from subptx.cli.failures import INTERRUPTED, as_error, unwinding_on_signals
from subptx.cli.streams import reopen_streams
from subptx.errors import Error

COMMANDS = [
    "capture",
    "tune",
    "exec",
    "optimize",
    "check",
    "explain",
    "diff",
    "dis",
    "asm",
    "run",
    "calibrate",
]
_ALLOCATIONS_BETWEEN_COLLECTIONS = 1_000_000
"""Code is millions of tuples with no cycles, which the collector would otherwise search again and again."""

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for _name in COMMANDS:
    app.command(_name)(import_module(f"{__package__}.{_name}").command)
app.command("wrap", context_settings=wrap.SETTINGS)(wrap.command)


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
    """Run a command. Any failure becomes a message, an exit status and, with --json, an object."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    warnings.formatwarning = lambda message, *_, **__: output.harmless(f"{message}\n")
    reopen_streams()
    with unwinding_on_signals():
        status = _run(sys.argv[1:])
    gc.freeze()  # or Python would search all that the command made once more as it ends
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    try:
        status: int = app(arguments or ["--help"], prog_name="subptx", standalone_mode=False) or 0
        sys.stdout.flush()
    except Exception as failure:
        error = as_error(failure)
        output.tell(f"subptx: {error}")
        return _failed(arguments, str(error), error.exit_status)
    if status == INTERRUPTED:
        return _failed(arguments, "interrupted", status)
    return status if arguments else Error.exit_status


def _failed(arguments: list[str], message: str, status: int) -> int:
    """The arguments are searched for --json here, because they may be what could not be parsed."""
    if "--json" in takewhile("--".__ne__, arguments) and not output.json_printed:
        with suppress(Error):  # the first failure is the one to report
            output.show_json({"passed": False, "exit_status": status, "errors": [message], "kernels": []})
    return status
