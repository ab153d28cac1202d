"""Standard output and standard error, set up so that no output is lost without notice.

Python's own streams drop the rest of a partial write when they are unbuffered, and typer and rich turn a
closed pipe into exit status 1, which here means a finding.
"""

import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

from subptx.errors import Error

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_BROKEN_PIPE = 141
"""The status of a program that SIGPIPE has ended, as shells give it."""


class _Descriptor(io.RawIOBase):
    """A file descriptor that discards everything after its first failed write."""

    def __init__(self, number: int, essential: bool) -> None:
        self._number, self._essential, self._failed = number, essential, False

    def fileno(self) -> int:
        return self._number

    def isatty(self) -> bool:
        return os.isatty(self._number)

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        try:
            if not self._failed:
                return os.write(self._number, data)
        except OSError as error:
            self._failed = True
            if self._essential and isinstance(error, BrokenPipeError):
                sys.exit(_BROKEN_PIPE)
            if self._essential:
                raise Error(f"standard output: cannot write: {error.strerror}") from error
        return memoryview(data).nbytes


def _reopened(stream: TextIO | None, essential: bool) -> TextIO:
    """Python gives None for a stream that was closed when the process started."""
    raw = _Descriptor(stream.fileno() if stream else -1, essential)
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


def reopen_streams() -> None:
    """From now on a failed write to standard output raises Error, and one to standard error is ignored."""
    sys.stdout = _reopened(sys.stdout, essential=True)
    sys.stderr = _reopened(sys.stderr, essential=False)
