"""A folder of entries by key, within a size limit.

Any number of processes may share it, with no lock: an entry is renamed into place once it is whole.
"""

import hashlib
import os
import re
import stat
import zlib
from contextlib import suppress
from pathlib import Path

from subptx.errors import Error
from subptx.files import cache_folder, read_bytes, write_atomically

FOLDER_VARIABLE, SIZE_VARIABLE = "SUBPTX_CACHE_DIR", "SUBPTX_CACHE_SIZE"
_LAYOUT = "results-1"
"""The folder's name, which ends in the version of its format."""
_DEFAULT_SIZE = "1G"
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_BLOCK = 4096
"""Files take whole blocks on a disk."""
_LARGEST_ENTRY = 1 << 30
_TALLY = "tally"
"""A file with one byte for each block in use. Unlike a counter, it can be added to without a lock."""
_KEPT_BY_A_TRIM = 0.8
_SEAL_BYTES = 32


class Store:
    """Reading and writing never fail. The entries that were used longest ago make room for new ones."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._most_blocks = folder, limit // _BLOCK

    def get(self, key: str) -> bytes | None:
        """The entry, unless it is missing or damaged."""
        path = self._folder / key
        try:
            stored = read_bytes(path, _LARGEST_ENTRY)
            if stored[:_SEAL_BYTES] != _seal(key, packed := stored[_SEAL_BYTES:]):
                return None
            with suppress(OSError):
                os.utime(path)
            return zlib.decompressobj().decompress(packed, _LARGEST_ENTRY)
        except (Error, zlib.error):
            return None

    def put(self, key: str, data: bytes) -> None:
        """Keep an entry, if there is room for it and the folder can be written."""
        packed = zlib.compress(data, 1)
        packed = _seal(key, packed) + packed
        if len(data) > _LARGEST_ENTRY or _blocks(len(packed)) > self._most_blocks * _KEPT_BY_A_TRIM:
            return
        with suppress(Error, OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._folder / key, packed)
            if self._count(_blocks(len(packed))) > self._most_blocks:
                self._trim()

    def _count(self, blocks: int) -> int:
        """Add to the tally, and give its total."""
        with (self._folder / _TALLY).open("ab", buffering=0) as tally:
            tally.write(bytes(blocks))
            return tally.tell()

    def _trim(self) -> None:
        write_atomically(self._folder / _TALLY, b"")  # first, so that what others add meanwhile is counted
        entries = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                entries += [(status.st_mtime_ns, _blocks(status.st_size), path)] * (path.name != _TALLY)
        used = sum(blocks for _, blocks, _ in entries)
        for _, blocks, path in sorted(entries):
            if used > self._most_blocks * _KEPT_BY_A_TRIM:
                path.unlink(missing_ok=True)
                used -= blocks
        self._count(used)


def open_store() -> Store | None:
    """The store that the environment chooses, or None if it is switched off or has nowhere to go."""
    size = os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMG]?)(?:I?B)?", size.strip().upper())):
        raise Error(f"{SIZE_VARIABLE}: {size!r} is not a size such as 500M or 2G, or 0 for no cache")
    limit = int(float(match[1]) * _UNITS[match[2]])
    folder = _folder() if limit else None
    return Store(folder, limit) if folder else None


def _folder() -> Path | None:
    """A folder that the user names may be read-only. The usual one gives way to a temporary one if it is."""
    if named := os.environ.get(FOLDER_VARIABLE):
        return Path(named, _LAYOUT)
    with suppress(OSError):
        if (usual := cache_folder(_LAYOUT)).is_absolute():
            usual.mkdir(parents=True, exist_ok=True)
            if os.access(usual, os.W_OK):
                return usual
    with suppress(OSError):
        import tempfile

        private = Path(tempfile.gettempdir(), f"subptx-{os.getuid()}")
        private.mkdir(0o700, exist_ok=True)
        status = private.lstat()  # entries become machine code, so nobody else may have put them there
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return private / _LAYOUT
    return None


def _seal(key: str, packed: bytes) -> bytes:
    """The start of an entry's file. It shows a file that is cut short, altered, or under another's name."""
    return hashlib.sha256(key.encode() + packed).digest()


def _blocks(size: int) -> int:
    return size // _BLOCK + 1
