"""What a command that does not finish prints, and its exit status. That is never 1, which means a finding."""

import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import typer

from subptx.errors import Error

INTERRUPTED = 130
TRACEBACK_VARIABLE = "SUBPTX_TRACEBACK"
_UsageError: Any = typer.BadParameter.__base__  # click's class or typer's copy of it, by typer's release


def as_error(failure: Exception) -> Error:
    """Any exception as a message for the user and an exit status."""
    if os.environ.get(TRACEBACK_VARIABLE):
        traceback.print_exception(failure)
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, _UsageError):
        command = failure.ctx.command_path if failure.ctx else "subptx"
        return Error(f"{failure.format_message()}\nTry `{command} --help`.")
    if isinstance(failure, MemoryError):
        return Error("out of memory; try fewer kernels with -k, or fewer processes with --jobs")
    if isinstance(failure, OSError) and failure.strerror:
        return Error(f"{failure.filename}: {failure.strerror}" if failure.filename else failure.strerror)
    frame = traceback.extract_tb(failure.__traceback__)[-1]
    return Error(
        f"internal error at {Path(frame.filename).name}:{frame.lineno}: {type(failure).__name__}: {failure}\n"
        f"Please report it, with the traceback that {TRACEBACK_VARIABLE}=1 prints."
    )


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Let SIGTERM and SIGHUP end the process only after its workers and temporary files are gone."""
    received: list[int] = []

    def unwind(number: int, _: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        received.append(number)
        raise SystemExit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, unwind)
    try:
        yield
    finally:
        if received:
            signal.raise_signal(received[0])
