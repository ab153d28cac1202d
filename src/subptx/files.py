"""Reading a user's files within a size limit, and writing outputs atomically."""

import mmap
import os
from pathlib import Path

from subptx.errors import Error

_LARGEST_READ = 64 << 20


def cache_folder(name: str) -> Path:
    """Where files that can be made again are kept. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "subptx" / name


def read_bytes(path: Path, limit: int) -> bytes:
    """The contents of a regular file of at most `limit` bytes."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise Error(f"{path}: not a regular file")
        if size > limit:
            raise Error(f"{path}: {size:,} bytes is over the limit of {limit:,}")
        return path.read_bytes()
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error


def read_or_map(path: Path) -> bytes | mmap.mmap:
    """The contents of a regular file. A large one is mapped, so that only the parts in use take memory."""
    try:
        if not path.is_file() or path.stat().st_size <= _LARGEST_READ:
            return read_bytes(path, _LARGEST_READ)
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error


def read_text(path: Path, limit: int) -> str:
    """The contents of a UTF-8 file, without its byte order mark."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path}: byte {error.start} is not UTF-8 text") from error


def write_atomically(path: Path, data: bytes, executable: bool = False) -> None:
    """Replace the file whole or not at all. A file that is there keeps its permissions."""
    if path.exists() and not path.is_file():
        raise Error(f"{path}: cannot write: not a regular file")
    target = path.resolve()
    draft = target.with_name(f".subptx-{os.urandom(8).hex()}.tmp")
    try:
        try:
            draft.write_bytes(data)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            if executable:
                mode = draft.stat().st_mode
                draft.chmod(mode | (mode & 0o444) >> 2)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"{path}: cannot write: {error.strerror}") from error
