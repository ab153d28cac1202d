"""Finding the compiled GPU code under a directory."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from subptx.container import elf, fatbin, host
from subptx.errors import Error, Unsupported
from subptx.files import read_or_map

_SUFFIXES = (".cubin", ".fatbin")
_HEADER = 64


def compiled_files(directory: str | os.PathLike[str]) -> list[Path | Error]:
    """The files that may hold GPU code, each once, and an Error for each folder that cannot be read."""
    found: dict[object, Path | Error] = {}
    for each in walk(directory):
        if isinstance(each, Error):
            found[each] = each
        elif may_hold_code(each):
            found.setdefault(os.path.realpath(each), each)
    return list(found.values())


def walk(directory: str | os.PathLike[str], hidden: bool = True) -> Iterator[Path | Error]:
    """Every file, and an Error for each folder that cannot be read. Unless `hidden`, not in `.folders`.

    A link to a folder is followed if it leads to one that is not searched anyway.
    """
    failures: list[OSError] = []
    seen: set[str] = set()
    roots = [os.fspath(directory)]
    for root in roots:
        for parent, folders, names in os.walk(root, onerror=failures.append):
            if (real := os.path.realpath(parent)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if hidden or not name.startswith("."))
            roots += filter(os.path.islink, (str(Path(parent, name)) for name in folders))
            yield from (Path(parent, name) for name in sorted(names))
    yield from (Error(f"{failure.filename}: {failure.strerror}") for failure in failures)


def may_hold_code(path: Path) -> bool:
    """False only where that is certain. A file that is unreadable or damaged is left for loading to name."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return False
        with path.open("rb") as file:
            header = file.read(_HEADER)
        return _holds_fatbin(read_or_map(path)) if host.is_binary(header) else header.startswith(elf.MAGIC)
    except FileNotFoundError:  # a link to nothing
        return False
    except (OSError, Error):
        return True


def _holds_fatbin(data: fatbin.Data) -> bool:
    try:
        return any(host.fatbin_spans(data))
    except Unsupported:  # such as a 32-bit library or a thin archive
        return data.find(fatbin.MAGIC) >= 0
