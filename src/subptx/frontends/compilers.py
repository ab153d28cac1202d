"""CUDA C++ or HIP becomes PTX through nvcc or NVRTC, and PTX a cubin through ptxas."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from subptx import toolkit
from subptx.errors import Error
from subptx.files import read_text
from subptx.frontends import hip, nvcc, nvrtc, remarks
from subptx.frontends.renaming import renamed

MAX_SOURCE_BYTES = 256 << 20
_HOST_OPTIONS = ("-ccbin", "--compiler-bindir")


class Compiler(NamedTuple):
    """How to compile. A tool that is not named is looked for in NVIDIA's wheels, then in a toolkit."""

    arch: str
    options: tuple[str, ...] = ()  # nvcc's for CUDA C++, and ptxas's for PTX
    nvcc: str | Path | None = None
    ptxas: str | Path | None = None
    rename: str | None = None  # as `renamed` takes it


def read_source(path: Path) -> str:
    """A source's text. Bytes that are not UTF-8, which compilers allow in comments and strings, are kept."""
    return read_text(path, MAX_SOURCE_BYTES, "surrogateescape")


def compile_ptx(path: Path, compiler: Compiler) -> bytes:
    """The cubin of a PTX file."""
    return assemble_ptx(read_source(path), path, compiler, remarks.warn)


def compile_cuda(path: Path, compiler: Compiler) -> bytes:
    """The cubin of a CUDA C++ file's device code."""
    source = read_source(path)
    if compiler.ptxas is None and compiler.rename is None:
        if program := _usable_nvcc(compiler, path):
            with hip.explaining_headers(path):
                options = (*compiler.options, *hip.options_for(path))
                return nvcc.compile_source(
                    program, source, path, compiler.arch, options, "-cubin", remarks.warn
                )
        if not toolkit.locate("ptxas"):
            return nvrtc.compile_source(source, path, compiler.arch, compiler.options, "CUBIN")
    ptx, back = cuda_to_ptx(path, compiler)
    return assemble_ptx(ptx, path, back, remarks.warn)


def cuda_to_ptx(path: Path, compiler: Compiler) -> tuple[str, Compiler]:
    """The PTX of a CUDA C++ file, and the compiler with those options that are left for ptxas."""
    source, arch = read_source(path), compiler.arch
    if program := _usable_nvcc(compiler, path):
        with hip.explaining_headers(path):
            options = (*compiler.options, *hip.options_for(path))
            ptx = nvcc.compile_source(program, source, path, arch, options, "-ptx")
        back = nvcc.ptxas_options(program, arch, compiler.options, str(path))
    else:
        front, back = nvrtc.divided(compiler.options)
        ptx = nvrtc.compile_source(source, path, arch, front, "PTX")
    return ptx.decode(errors="surrogateescape"), compiler._replace(options=tuple(back))


def _usable_nvcc(compiler: Compiler, path: Path) -> Path | None:
    """nvcc runs a host compiler even for device code, so without one it is of no use. HIP needs it."""
    if compiler.nvcc is not None or path.suffix.lower() == hip.SUFFIX:
        return toolkit.find("nvcc", compiler.nvcc)
    host = shutil.which("g++") or any(option.startswith(_HOST_OPTIONS) for option in compiler.options)
    return toolkit.locate("nvcc") if host else None


def assemble_ptx(ptx: str, path: Path, compiler: Compiler, listener: remarks.Listener | None = None) -> bytes:
    """Run ptxas. One that is older than the PTX gets it with the version lowered, and checks each feature."""
    ptxas = toolkit.find("ptxas", compiler.ptxas)
    ptx = ptx if compiler.rename is None else renamed(ptx, compiler.rename)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"{path.stem[:50]}.ptx")

        def attempt(text: str) -> bytes:
            copy.write_text(text, "utf-8", "surrogateescape")
            try:
                return remarks.build(
                    ptxas, [f"-arch={compiler.arch}", *compiler.options], copy, str(path), listener
                )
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
