"""Python wheels: zip archives with a RECORD that gives each file's hash and size."""

import base64
import csv
import hashlib
import io
import lzma
import mmap
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy

from subptx.container.fatbin import Data
from subptx.container.reader import Malformed
from subptx.errors import Error

SUFFIX = ".whl"
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_SIGNATURE = re.compile(r"[^/]+\.dist-info/RECORD\.(jws|p7s)")
_HEADER = 64
_LARGEST_IN_MEMORY = 64 << 20
_FREE_BYTES, _MAX_EXPANSION = 256 << 20, 100
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OverflowError)


class _View(io.RawIOBase):
    """Bytes or a mapped file, as a file with a position of its own."""

    def __init__(self, data: Data) -> None:
        self._data, self._at = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, len(self._data))[whence], 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        piece = self._data[self._at : None if size < 0 else self._at + size]
        self._at += len(piece)
        return piece


def members(data: Data, wanted: Callable[[str, bytes], bool]) -> Iterator[tuple[str, Data]]:
    """The name and contents of each file that is wanted for its name and its first bytes."""
    with _opened(data) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as file:
                if not wanted(entry.filename, file.read(_HEADER)):
                    continue
            yield entry.filename, _unpacked(archive, entry)


def names(data: Data) -> list[str]:
    """Those of all its files."""
    with _opened(data) as archive:
        return archive.namelist()


def is_signature(name: str) -> bool:
    """Whether a file signs the RECORD, so that an edit would break it."""
    return bool(_SIGNATURE.fullmatch(name))


def rewritten(data: Data, changed: Mapping[str, bytes]) -> bytes:
    """The wheel with new contents for some files, and a RECORD that says so. Times and modes are kept."""
    output = io.BytesIO()
    with _opened(data) as old, zipfile.ZipFile(output, "w") as new:
        (record,) = filter(_RECORD.fullmatch, old.namelist())
        changed = {**changed, record: _updated(old.read(record), changed)}
        new.comment = old.comment
        for entry in old.infolist():
            if entry.filename in changed:
                new.writestr(copy(entry), changed[entry.filename])
            else:
                with old.open(entry) as source, new.open(copy(entry), "w") as target:
                    shutil.copyfileobj(source, target)
    return output.getvalue()


@contextmanager
def _opened(data: Data) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(_View(data)) as archive:
            _validate(archive, len(data))
            yield archive
    except _DAMAGE as error:
        raise Malformed(f"the wheel is truncated or damaged: {error}") from error
    except OSError as error:
        raise Error(f"the wheel cannot be unpacked: {error.strerror or error}") from error


def _validate(archive: zipfile.ZipFile, size: int) -> None:
    listed = archive.namelist()
    if len(list(filter(_RECORD.fullmatch, listed))) != 1:
        raise Malformed("a zip archive, but not a wheel: it must have one .dist-info/RECORD")
    if len(set(listed)) < len(listed):
        raise Malformed("the wheel holds two files of the same name")
    plain = sum(entry.file_size for entry in archive.infolist())
    if plain > (limit := max(_FREE_BYTES, _MAX_EXPANSION * size)):
        raise Malformed(f"{size:,} bytes would unpack to {plain:,}, which is over the limit of {limit:,}")


def _unpacked(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Data:
    """A large file goes to disk, under no name, and is mapped."""
    with archive.open(entry) as source:
        if entry.file_size <= _LARGEST_IN_MEMORY:
            return source.read(entry.file_size)
        with tempfile.TemporaryFile() as file:
            shutil.copyfileobj(source, file)
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _updated(record: bytes, changed: Mapping[str, bytes]) -> bytes:
    try:
        rows = {row[0]: row for row in csv.reader(io.StringIO(record.decode("utf-8-sig"), "")) if row}
    except csv.Error as error:
        raise Malformed(f"its RECORD is damaged: {error}") from error
    for name, contents in changed.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()
        rows[name] = [name, f"sha256={digest}", str(len(contents))]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows.values())
    return text.getvalue().encode()
