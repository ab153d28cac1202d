"""Capturing a program: run it once, keep its hot launches, and check each by replaying it."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from subptx.captures.folder import Capture, make_folder
from subptx.captures.recorder import Recorder
from subptx.captures.replayer import verify
from subptx.errors import Error
from subptx.inject.supervisor import injected_environment, supervise

DEFAULT_LIMIT = 16.0
"""GiB of memory in one capture."""


def capture(
    command: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    kernels: Sequence[str] = (),
    limit: float = DEFAULT_LIMIT,
    stdout: IO[str] | None = None,
) -> Capture:
    """Run a program, and save in the folder `output` where its GPU time goes, with its hot launches.

    `kernels` saves only those that a name or glob matches, hot or not. `limit` is in GiB. The program has
    this process's streams, unless `stdout` gives it another. Its exit status is in the result, and raises
    nothing.
    """
    words = command_words(command)
    if not 0 < limit < math.inf:
        raise Error(f"the size limit is a number of GiB above 0, not {limit}")
    injected_environment()  # whatever is missing shows before an earlier capture is replaced
    make_folder(Path(output))
    recorder = Recorder(
        Path(output), words, [kernels] if isinstance(kernels, str) else kernels, int(limit * 2**30)
    )
    status, _ = supervise(words, recorder.serve, stdout)
    return verify(recorder.finish(status))


def command_words(command: Sequence[str | os.PathLike[str]]) -> list[str]:
    """Raises Error unless it names a program that can be run."""
    if isinstance(command, str) or not command:
        raise Error('the command is a list of words, such as ["./app", "input.dat"]')
    words = [os.fspath(word) for word in command]
    if not shutil.which(words[0]):
        raise Error(f"{words[0]}: no such program, or it may not be run")
    return words
