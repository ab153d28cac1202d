"""Reading a user's files within a size limit, and writing outputs atomically."""

import io
import mmap
import os
import stat
from contextlib import suppress
from pathlib import Path

from subptx.errors import Error

_LARGEST_READ = 64 << 20


def cache_folder(name: str) -> Path:
    """Where files that can be made again are kept. It may not exist yet."""
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "subptx", name)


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


def permissions_of(path: Path) -> int:
    """The permissions that a copy of this file should have: its own, and its owner may write."""
    try:
        return path.stat().st_mode & 0o777 | 0o600
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error


def read_text(path: Path, limit: int, errors: str = "strict") -> str:
    """The contents of a UTF-8 file, without its byte order mark, and with \\n for every line ending."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit)), "utf-8-sig", errors).read()
    except UnicodeDecodeError as error:
        raise Error(f"{path}: byte {error.start} is not UTF-8 text") from error


def write_atomically(path: Path, data: bytes, permissions: int = 0o666) -> None:
    """Replace the file whole or not at all.

    A new file gets `permissions`, less the umask. One that is there keeps its owner, mode and extended
    attributes, and becomes executable if `permissions` are.
    """
    try:
        target, old = Path(os.path.realpath(path)), None
        with suppress(FileNotFoundError):
            old = path.stat()
        if old and not stat.S_ISREG(old.st_mode):
            raise Error(f"{path}: cannot write: not a regular file")
        draft = target.with_name(f".subptx-{os.urandom(8).hex()}.tmp")
        try:
            draft.touch(0o600 if old else permissions, exist_ok=False)
            draft.write_bytes(data)
            if old:
                _take_over(draft, target, old, executable=bool(permissions & 0o111))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"{path}: cannot write: {error.strerror}") from error


def _take_over(draft: Path, target: Path, old: os.stat_result, executable: bool) -> None:
    """Give the draft the target's owner, mode and extended attributes, as far as this user may."""
    for owner in (old.st_uid, -1):  # only root can give a file away, but its group may be one of ours
        with suppress(OSError):
            os.chown(draft, owner, old.st_gid)
            break
    new, mode = draft.stat(), stat.S_IMODE(old.st_mode)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        mode &= ~(stat.S_ISUID | stat.S_ISGID)  # they would now grant someone else's rights
    if executable and not mode & 0o111:
        mode |= (mode & 0o444) >> 2
    with suppress(OSError, AttributeError):  # not every system, nor file system, has extended attributes
        for name in os.listxattr(target):
            with suppress(OSError):  # some need privileges
                os.setxattr(draft, name, os.getxattr(target, name))
    draft.chmod(mode)
