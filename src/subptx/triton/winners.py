"""The cubins that `tune` chose for Triton kernels, kept for later runs.

A file holds a line with the format's version and a checksum, and then the cubin.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from subptx.errors import Error
from subptx.files import cache_folder, read_bytes, write_atomically
from subptx.triton import mode
from subptx.tuner.ptx import meaning_of

MAX_BYTES = 256 << 20
_FORMAT = 1
_OPTIONS = ("enable_fp_fusion", "ptx_options")

saved = 0
"""How many this process has saved. Kernels are opened afresh after each."""


def key_of(ptx: str, metadata: Mapping[str, object]) -> str:
    """Names what a kernel computes. Moving its source to another line or folder changes nothing."""
    facts = [meaning_of(ptx), [metadata.get(option) or None for option in _OPTIONS]]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _folder() -> Path:
    """Not Triton's cache, which Inductor moves and which users empty freely."""
    return cache_folder("triton")


def place(key: str, suffix: str) -> Path:
    """Where to write one of a kernel's files."""
    try:
        _folder().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{_folder()}: cannot write: {error.strerror}") from error
    return _folder() / f"{key}{suffix}"


def _heading(cubin: bytes) -> bytes:
    return f"subptx winner {_FORMAT} {hashlib.sha256(cubin).hexdigest()}".encode()


def save(key: str, cubin: bytes) -> None:
    global saved
    write_atomically(place(key, ".winner"), _heading(cubin) + b"\n" + cubin)
    saved += 1


def find(key: str) -> bytes | None:
    """The winner, if there is one. One that cannot be used gets a warning."""
    path = _folder() / f"{key}.winner"
    try:
        if not path.exists():
            return None
        heading, _, cubin = read_bytes(path, MAX_BYTES).partition(b"\n")
        if heading != _heading(cubin):
            raise Error(f"{path}: damaged, or from a later subptx")
    except (Error, OSError) as error:
        mode.warn(f"a tuned kernel is not used: {error}")
        return None
    return cubin
