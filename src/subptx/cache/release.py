"""A digest of subptx's own code and tables. In a checkout they change while the version number does not."""

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_SOURCES = (".py", ".json", ".toml")

_Stamps = dict[str, tuple[int, int]]
"""By path, when each file was changed, and its size."""


def digest() -> str:
    """It is the same wherever, and whenever, this release was installed."""
    return _first_look()[0]


def is_unchanged() -> bool:
    """Whether this process can have run only the code that `digest` stands for. Modules load at any time."""
    try:
        return _first_look()[1] == _stamps()
    except OSError:
        return False


@cache
def _first_look() -> tuple[str, _Stamps | None]:
    """The digest, and the files' stamps, unless one has changed since subptx was imported."""
    stamps, hashed, start = _stamps(), hashlib.sha256(), len(str(_PACKAGE))
    for path in sorted(stamps):
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (Path would double the time)
            hashed.update(f"{path[start:]} {stamps[path][1]}\n".encode() + file.read())
    running = range(sys.modules["subptx"]._IMPORTED_AT, time.time_ns())
    return hashed.hexdigest(), None if any(changed in running for changed, _ in stamps.values()) else stamps


def _stamps() -> _Stamps:
    return {each.path: (each.stat().st_ctime_ns, each.stat().st_size) for each in _sources(str(_PACKAGE))}


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(_SOURCES):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)
