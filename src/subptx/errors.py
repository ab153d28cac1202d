"""The errors that a user can meet. Each carries the exit status that the command line gives it."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Bad input or environment. The message names the file, the place and the cause."""

    exit_status = 2


class Unsupported(Error):
    """Valid input that subptx does not understand well enough to touch. Never counts as passed."""

    exit_status = 3


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put a place in front of any error's message."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise
