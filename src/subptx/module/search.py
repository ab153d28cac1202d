"""Finding the compiled GPU code under a directory."""

import os
from pathlib import Path

from subptx.container import host
from subptx.errors import Error
from subptx.files import read_or_map

_SUFFIXES = (".cubin", ".fatbin")
_HEADER = 64


def compiled_files(directory: str | os.PathLike[str]) -> list[Path | Error]:
    """Its cubins, and its other files that hold fatbins, each once; and an Error for each closed folder."""
    failures: list[OSError] = []
    found: dict[str, Path] = {}
    for folder, folders, names in os.walk(directory, onerror=failures.append):
        folders.sort()
        for path in (Path(folder, name) for name in sorted(names)):
            if path.suffix.lower() in _SUFFIXES or _holds_fatbin(path):
                found.setdefault(os.path.realpath(path), path)
    return [*found.values(), *(Error(f"{failure.filename}: {failure.strerror}") for failure in failures)]


def _holds_fatbin(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            header = file.read(_HEADER)
        return host.is_binary(header) and any(host.fatbin_spans(read_or_map(path)))
    except (OSError, Error):
        return False
