"""The command line. Each command is the function `command` in the file of its name.

Those files import the rest of subptx inside that function, so that no command pays for another's imports.
"""

import sys
from importlib import import_module


def main() -> None:
    """A build runs `wrap` for every file, so that one command does not wait for typer and the others."""
    if sys.argv[1:2] == ["wrap"]:
        from subptx.wrapper.programs import wrap

        wrap(sys.argv[2:])
    from subptx.cli import application

    application.main()


def __getattr__(name: str) -> object:
    """The typer application and its list of commands, imported on first use."""
    if name not in ("app", "COMMANDS"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.application"), name)
