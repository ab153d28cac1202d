"""What the wrapper adds to a compiler's standard error."""

import os
from contextlib import suppress

_STANDARD_ERROR = 2


def say(message: object) -> None:
    """One write, so that the lines of a parallel build do not mix. No name in it may steer a terminal."""
    text = "".join(char if char.isprintable() or char == "\n" else "?" for char in f"subptx: {message}\n")
    with suppress(OSError):
        os.write(_STANDARD_ERROR, text.encode())
