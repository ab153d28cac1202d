"""NVRTC, the compiler for machines with no host compiler. It is a library, and is called through ctypes."""

import ctypes
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from subptx.errors import Error
from subptx.toolkit import INSTALL_HINT

_REMEDY = (
    "No host compiler was found, so NVRTC compiled this file. It takes device code only and lacks the "
    "standard headers, even <stdint.h>. Install g++, and nvcc will be used instead."
)
_WITH_VALUE = ("-I", "-D", "-U", "-std", "-include", "-Xptxas", "-maxrregcount")
"""Options that nvcc lets stand apart from their value, and NVRTC does not."""


@cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (DynamicLibNotFoundError, OSError) as error:
        raise Error(f"CUDA C++ needs nvcc with g++, or else NVRTC: {INSTALL_HINT}") from error


def compile_source(
    source: str, path: Path, arch: str, options: Sequence[str], product: Literal["PTX", "CUBIN"]
) -> bytes:
    """Compile a file's text. Its quoted includes are looked for beside `path`."""
    library, program = _library(), ctypes.c_void_p()
    target = arch if product == "CUBIN" else arch.replace("sm_", "compute_")
    words = [f"-arch={target}", *_joined(options), *(f"-I{folder}" for folder in _includes(path))]
    arguments = (ctypes.c_char_p * len(words))(*(word.encode(errors="surrogateescape") for word in words))
    if library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), bytes(path), 0, None, None):
        raise Error(f"{path}: NVRTC could not take the file")
    try:
        if library.nvrtcCompileProgram(program, len(words), arguments):
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
            raise Error(f"{path}: NVRTC failed:\n{log}\n{_REMEDY}")
        return _fetch(program, product)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def _joined(options: Sequence[str]) -> Iterator[str]:
    words = iter(options)
    for option in words:
        if option in _WITH_VALUE:
            yield option + ("=" if len(option) > 2 else "") + next(words, "")
        elif option not in ("-O0", "-O1", "-O2", "-O3", "--expt-relaxed-constexpr"):  # for nvcc alone
            yield option


def _includes(path: Path) -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    found = (find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    return [str(path.parent), *filter(None, found)]


def _fetch(program: ctypes.c_void_p, what: str) -> bytes:
    library, size = _library(), ctypes.c_size_t()
    library[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    library[f"nvrtcGet{what}"](program, buffer)
    return buffer.raw
