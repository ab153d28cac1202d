"""Whether subptx is on in this process, and how. The hooks stay in place, and ask here."""

import hashlib
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

_SOURCES = (".py", ".json", ".toml")


class Mode(NamedTuple):
    """All that decides what becomes of a cubin."""

    repair: bool
    source: str  # the digest of subptx itself
    races: bool = False  # whether its first launch is emulated

    @property
    def salt(self) -> str:
        """It goes into every cache key, so that no other run finds these kernels, nor this run theirs."""
        return f"-subptx-{self.source}{'-repair' * self.repair}{'-races' * self.races}"


current: Mode | None = None
listeners: list[Callable[[], None]] = []
"""Called after each switch."""
outbox: list[str] | None = None
"""Where a worker process collects warnings for its parent."""
_given: set[str] = set()


@cache
def source_digest() -> str:
    """Changes with subptx's code and tables, which a version number does not in a checkout."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in _SOURCES:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def switch(mode: Mode | None) -> None:
    global current
    current = mode
    for listener in listeners:
        listener()


def warn(message: str) -> None:
    """Warn once, however many configurations and processes compile the kernel."""
    if outbox is not None:
        outbox.append(message)
    elif message not in _given:
        _given.add(message)
        warnings.warn(f"subptx: {message}", RuntimeWarning, stacklevel=2)
