"""The cubins that `tune` chose for Triton kernels, kept for later runs.

A file holds a line with the format's version and a checksum, and then the cubin. Its name holds the
CUDA release of the driver that it was tuned under, so machines that share a home folder keep their own.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from subptx import toolkit
from subptx.errors import Error, within
from subptx.files import cache_folder, read_bytes, write_atomically
from subptx.triton import mode
from subptx.tuner.ptx import meaning_of

MAX_BYTES = 256 << 20
_FORMAT = 1
_OLDEST_CUDA = 12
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


def _suffixes() -> list[str]:
    """The suffixes of files that may hold a winner for this driver, best first. The last names no driver."""
    releases = range(toolkit.driver_cuda() or 0, _OLDEST_CUDA - 1, -1)
    return [*(f".cuda{release}.winner" for release in releases), ".winner"]


def save(key: str, cubin: bytes) -> Path:
    global saved
    path = place(key, _suffixes()[0])
    write_atomically(path, _heading(cubin) + b"\n" + cubin)
    saved += 1
    return path


def find(key: str) -> bytes | None:
    """The winner, if there is one. One that cannot be used gets a warning."""
    for path in filter(os.path.exists, (_folder() / f"{key}{suffix}" for suffix in _suffixes())):
        try:
            heading, _, cubin = read_bytes(path, MAX_BYTES).partition(b"\n")
            with within(path):
                if heading != _heading(cubin):
                    raise Error("damaged, or from a later subptx")
                toolkit.check_driver(toolkit.cuda_of(cubin))
        except Error as error:
            mode.warn(f"a tuned kernel is not used: {error}")
        else:
            return cubin
    return None
