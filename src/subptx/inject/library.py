"""Building the injected library with the system's C compiler, once, and finding CUPTI for it."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from subptx.errors import Error
from subptx.files import cache_folder, write_atomically

_OPTIONS = ("-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-Wl,-z,nodelete")
_LIBRARIES = ("-ldl", "-lpthread")


@cache
def library_path() -> Path:
    """The built library. It is kept in the user's cache under a digest of its source."""
    sources = sorted(Path(__file__).parent.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources) + os.uname().machine.encode())
    path = cache_folder("inject") / f"libsubptx-{digest.hexdigest()[:16]}.so"
    if not os.path.exists(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError:  # without a writable cache, it is built for each command
            path = Path(_scratch().name, path.name)
        write_atomically(path, _compile([each for each in sources if each.suffix == ".c"]), 0o755)
    return path


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="subptx-")


def _compile(sources: list[Path]) -> bytes:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "library.so")
        try:
            command = [*compiler, *_OPTIONS, *map(str, sources), "-o", str(output), *_LIBRARIES]
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise Error(
                f"{compiler[0]}: {error.strerror}; watching a program needs a C compiler, or CC"
            ) from error
        if done.returncode:
            raise Error(f"{compiler[0]} could not build the injected library:\n{done.stderr.strip()}")
        return output.read_bytes()


@cache
def cupti_path() -> str:
    """NVIDIA's profiling library: the one that SUBPTX_CUPTI names, or else that of a wheel or a toolkit."""
    if named := os.environ.get("SUBPTX_CUPTI"):
        return named
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return str(load_nvidia_dynamic_lib("cupti").abs_path)
    except DynamicLibNotFoundError as error:
        raise Error(
            "CUPTI was not found: install subptx with its `gpu` extra, or set SUBPTX_CUPTI"
        ) from error


def digest_of(data: bytes | bytearray | memoryview) -> str:
    """The name that the library gives a chunk of memory with these contents."""
    words, buffer = (ctypes.c_uint64 * 2)(), (ctypes.c_char * len(data)).from_buffer_copy(data)
    _loaded().subptx_digest(buffer, ctypes.c_size_t(len(data)), words)
    return f"{words[0]:016x}{words[1]:016x}"


@cache
def _loaded() -> ctypes.CDLL:
    return ctypes.CDLL(str(library_path()))
