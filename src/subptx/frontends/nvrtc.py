"""NVRTC, the compiler for machines with no host compiler. It is a library, and is called through ctypes."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from subptx.errors import Error
from subptx.toolkit import INSTALL_HINT, line_table_name

_REMEDY = (
    "No host compiler was found, so NVRTC compiled this file. It takes device code only and lacks the "
    "standard headers, even <stdint.h>. Install g++, and nvcc will be used instead."
)
_SHORT_NAMES = {
    "--ptxas-options": "-Xptxas",
    "--maxrregcount": "-maxrregcount",
    "--generate-line-info": "-lineinfo",
    "--device-debug": "-G",
    "--dopt": "-dopt",
    "--device-c": "-dc",
    "--relocatable-device-code": "-rdc",
    "--extensible-whole-program": "-ewp",
    "--fmad": "-fmad",
    "--Ofast-compile": "-Ofc",
    "--device-stack-protector": "-device-stack-protector",
    "--ftz": "-ftz",
    "--prec-div": "-prec-div",
    "--prec-sqrt": "-prec-sqrt",
    "--std": "-std",
}
_WITH_VALUE = {"-I", "-D", "-U", "-include", *_SHORT_NAMES.values()} - {"-lineinfo", "-G", "-dc", "-ewp"}
"""Options that nvcc lets stand apart from their value, and NVRTC does not."""
_FOR_PTXAS_TOO = {
    "-lineinfo": "-lineinfo",
    "-G": "-g --dont-merge-basicblocks --return-at-end",
    "-dc": "-c",
    "-rdc=true": "-c",
    "-ewp": "-ewp",
    "-fmad=false": "--fmad=false",
    "-device-stack-protector=true": "--device-stack-protector=true",
    **{f"-Ofc={level}": f"--Ofast-compile={level}" for level in ("min", "mid", "max")},
}
"""The options that nvcc hands on to ptxas, with ptxas's spelling."""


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
    text, name = source.encode(errors="surrogateescape"), os.fsencode(line_table_name(path))
    if library.nvrtcCreateProgram(ctypes.byref(program), text, name, 0, None, None):
        raise Error(f"{path}: NVRTC could not take the file")
    try:
        if library.nvrtcCompileProgram(program, len(words), arguments):
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
            raise Error(f"{path}: NVRTC failed:\n{log}\n{_REMEDY}")
        return _fetch(program, product)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def divided(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """nvcc's options, divided into those that make PTX and those that nvcc would give ptxas."""
    front: list[str] = []
    back: list[str] = []
    joined = list(_joined(options))
    for option in joined:
        name, _, value = option.partition("=")
        if name == "-Xptxas":
            back += value.replace(",", " ").split()
        elif name == "-maxrregcount":
            back.append(f"--maxrregcount={value}")
        else:
            front.append(option)
            optimised = option == "-G" and "-dopt=on" in joined
            back += _FOR_PTXAS_TOO.get("-lineinfo" if optimised else option, "").split()
    return front, back


def _joined(options: Sequence[str]) -> Iterator[str]:
    """Each option as one word, under its short name."""
    words = iter(options)
    for word in words:
        name, equals, value = word.partition("=")
        option = _SHORT_NAMES.get(name, name) + equals + value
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
