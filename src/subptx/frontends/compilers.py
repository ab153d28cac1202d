"""CUDA C++ becomes PTX through nvcc or NVRTC, and PTX a cubin through ptxas."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from subptx import toolkit
from subptx.errors import Error
from subptx.files import read_text
from subptx.frontends import nvrtc
from subptx.frontends.renaming import renamed

MAX_SOURCE_BYTES = 256 << 20
_HOST_OPTIONS = ("-ccbin", "--compiler-bindir")
_PTXAS_OPTIONS = ("-Xptxas", "--ptxas-options")
_FOR_PTXAS_TOO = {
    "-lineinfo": "-lineinfo",
    "--generate-line-info": "-lineinfo",
    "-G": "-g",
    "--device-debug": "-g",
    "-rdc=true": "-c",
    "--relocatable-device-code=true": "-c",
    "-fmad=false": "--fmad=false",
    "--fmad=false": "--fmad=false",
}
"""nvcc's options that it hands on to ptxas, with ptxas's spelling."""
_REGISTER_CAP = re.compile(r"--?maxrregcount(=\d+)?")


class Compiler(NamedTuple):
    """How to compile. A tool that is not named is looked for in NVIDIA's wheels, then in a toolkit."""

    arch: str
    options: tuple[str, ...] = ()  # nvcc's for CUDA C++, and ptxas's for PTX
    nvcc: str | Path | None = None
    ptxas: str | Path | None = None
    rename: str | None = None  # as `renamed` takes it


def compile_ptx(path: Path, compiler: Compiler) -> bytes:
    """The cubin of a PTX file."""
    return assemble_ptx(read_text(path, MAX_SOURCE_BYTES), path, compiler)


def compile_cuda(path: Path, compiler: Compiler) -> bytes:
    """The cubin of a CUDA C++ file's device code."""
    source = read_text(path, MAX_SOURCE_BYTES)
    if compiler.ptxas is None and compiler.rename is None:
        if nvcc := _usable_nvcc(compiler):
            return _run(nvcc, ["-cubin", *compiler.options], path, compiler.arch, str(path))
        if not toolkit.locate("ptxas"):
            return nvrtc.compile_source(source, path, compiler.arch, compiler.options, "CUBIN")
    ptx, back = cuda_to_ptx(path, compiler)
    return assemble_ptx(ptx, path, back)


def cuda_to_ptx(path: Path, compiler: Compiler) -> tuple[str, Compiler]:
    """The PTX of a CUDA C++ file, and the compiler with those options that are left for ptxas."""
    front, back = _split(compiler.options)
    if nvcc := _usable_nvcc(compiler):
        ptx = _run(nvcc, ["-ptx", *front], path, compiler.arch, str(path))
    else:
        ptx = nvrtc.compile_source(read_text(path, MAX_SOURCE_BYTES), path, compiler.arch, front, "PTX")
    return ptx.decode(errors="replace"), compiler._replace(options=tuple(back))


def _usable_nvcc(compiler: Compiler) -> Path | None:
    """nvcc runs a host compiler even for device code, so without one it is of no use."""
    if compiler.nvcc is not None:
        return toolkit.find("nvcc", compiler.nvcc)
    host = shutil.which("g++") or any(option.startswith(_HOST_OPTIONS) for option in compiler.options)
    return toolkit.locate("nvcc") if host else None


def _split(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """nvcc's options, divided into those that make PTX and those that ptxas must get."""
    front: list[str] = []
    back: list[str] = []
    words = iter(options)
    for option in words:
        name, _, value = option.partition("=")
        if name in _PTXAS_OPTIONS:
            back += (value or next(words, "")).split(",")
        elif _REGISTER_CAP.fullmatch(option):
            back.append(f"--maxrregcount={value or next(words, '')}")
        else:
            front.append(option)
            back += [_FOR_PTXAS_TOO[option]] if option in _FOR_PTXAS_TOO else []
    return front, back


def assemble_ptx(ptx: str, path: Path, compiler: Compiler) -> bytes:
    """Run ptxas. One that is older than the PTX gets it with the version lowered, and checks each feature."""
    ptxas = toolkit.find("ptxas", compiler.ptxas)
    ptx = ptx if compiler.rename is None else renamed(ptx, compiler.rename)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"{path.stem[:100]}.ptx")

        def attempt(text: str) -> bytes:
            copy.write_text(text)
            try:
                return _run(ptxas, compiler.options, copy, compiler.arch, str(path))
            except Error as error:
                shown = str(path) if path.suffix.lower() == ".ptx" else "its PTX"
                raise Error(str(error).replace(str(copy), shown)) from None

        try:
            return attempt(ptx.rstrip("\0"))
        except Error as error:
            newest = re.search(r"Unsupported \.version .*current version is '([\d.]+)'", str(error))
            if not newest:
                raise
        return attempt(re.sub(r"(?m)^[ \t]*\.version\s+[\d.]+", f".version {newest[1]}", ptx.rstrip("\0")))


def _run(tool: Path, options: Sequence[str], source: Path, arch: str, subject: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        toolkit.call(tool, [f"-arch={arch}", *options, source.absolute(), "-o", output], subject)
        if not output.is_file():
            raise Error(f"{subject}: {tool.name} wrote nothing; check the options {' '.join(options)}")
        return output.read_bytes()
