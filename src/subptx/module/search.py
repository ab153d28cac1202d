"""Finding the compiled GPU code under a directory, or in a wheel."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from subptx.container import elf, fatbin, host, wheel
from subptx.errors import Error, Unsupported
from subptx.files import read_or_map

_SUFFIXES = (".cubin", ".fatbin")
_HEADER = 64
_NVIDIAS = re.compile(
    r"(?:^|/)lib(?:cublas(?:Lt)?|cudnn(?:_[a-z_]+)?|cudss|cufftw?|curand|cusolver(?:Mg)?|cusparse(?:Lt)?"
    r"|cutensor(?:Mg)?|npp(?:c|s|i[a-z]{0,4})|nvcomp|nvinfer|nvjpeg(?:2k)?)"
    r"(?:[-.][0-9a-f]{8})?\.so(?:\.\d+)*$"
)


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
        if path.suffix.lower() == wheel.SUFFIX:
            return any(compiled_members(read_or_map(path)))
        with path.open("rb") as file:
            header = file.read(_HEADER)
        return _is_compiled(header) and _holds_code(read_or_map(path))
    except FileNotFoundError:  # a link to nothing
        return False
    except (OSError, Error):
        return True


def compiled_members(data: fatbin.Data) -> Iterator[tuple[str, fatbin.Data]]:
    """The name and contents of each file in a wheel that may hold GPU code, except NVIDIA's libraries."""

    def is_wanted(name: str, header: bytes) -> bool:
        return not is_nvidias(name) and (name.lower().endswith(_SUFFIXES) or _is_compiled(header))

    return ((name, contents) for name, contents in wheel.members(data, is_wanted) if _holds_code(contents))


def is_nvidias(name: str) -> bool:
    """Whether a file in a wheel is a copy of one of NVIDIA's closed libraries of kernels.

    Their licence forbids disassembling or changing them, and the wheel's maker could not mend a finding.
    """
    return bool(_NVIDIAS.search(name))


def _is_compiled(header: bytes) -> bool:
    return host.is_binary(header) or header.startswith(elf.MAGIC)


def _holds_code(data: fatbin.Data) -> bool:
    """Of a file for the host, whether it has a fatbin. Anything else is a cubin, or damaged."""
    try:
        return not host.is_binary(data) or any(host.fatbin_spans(data))
    except Unsupported:  # such as a 32-bit library or a thin archive
        return data.find(fatbin.MAGIC) >= 0
    except Error:
        return True
