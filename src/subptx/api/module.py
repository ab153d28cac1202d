"""Loading whatever file a user has, as a Module."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from subptx.container.elf import MAX_BYTES
from subptx.errors import Error
from subptx.files import read_bytes, write_atomically
from subptx.module import Cubin

DEFAULT_ARCH = "sm_90a"
TEXT_SUFFIX = ".sass"


class Module:
    """Compiled GPU code: one cubin. It is immutable; `optimize` and the like return a new one."""

    def __init__(self, cubin: Cubin) -> None:
        self.cubin = cubin

    def __repr__(self) -> str:
        return f"<subptx.Module {self.cubin.source}: {self.arch}, {len(self.kernels)} kernels>"

    @property
    def arch(self) -> str:
        """The architecture, such as "sm_90a"."""
        return self.cubin.arch

    @property
    def kernels(self) -> tuple[str, ...]:
        """The names of its kernels, and of device functions that were compiled apart, as mangled."""
        return self.cubin.names

    def to_bytes(self) -> bytes:
        """The cubin, ready for cuModuleLoadData."""
        return self.cubin.to_bytes()

    def to_text(self) -> str:
        """What `subptx dis` writes."""
        from subptx.api.disassembler import disassemble

        return disassemble(self.cubin)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the cubin, or to a `.sass` file its text. A file is replaced whole or not at all."""
        as_text = Path(path).suffix.lower() == TEXT_SUFFIX
        write_atomically(Path(path), self.to_text().encode() if as_text else self.to_bytes())

    def launch(
        self,
        kernel: str,
        *arguments: object,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared_bytes: int = 0,
        cluster: int | Sequence[int] | None = None,
        constants: Mapping[str, object] | None = None,
        stream: object = None,
    ) -> None:
        """Queue a kernel in this process, on arrays that are on a GPU. Arguments are as for `Launch`.

        Unless `stream` is given, it runs on the current stream of PyTorch or CuPy, whichever owns the arrays.
        """
        from subptx.runtime.direct import launch_here
        from subptx.runtime.launch import Launch

        settings = Launch(
            kernel,
            grid=grid,
            block=block,
            arguments=arguments,
            shared_bytes=shared_bytes,
            cluster=cluster,
            constants=constants,
        )
        launch_here(self.cubin, settings, stream)


Source = str | os.PathLike[str] | bytes | Module
"""A path, the bytes of a cubin, or a Module."""


def load(
    source: Source,
    *,
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    allow_hazards: bool = False,
) -> Module:
    """Read a cubin, or build one from a `.sass`, `.ptx` or `.cu` file.

    Source is compiled for `arch`, sm_90a by default; other input must be for `arch` if that is given.
    `options` go to nvcc or NVRTC for CUDA C++, and to ptxas for PTX. `nvcc` and `ptxas` name the programs.
    A hazard in text that has been edited is an Error unless `allow_hazards`.
    """
    if arch is not None and not re.fullmatch(r"sm_\d{2,3}[af]?", arch):
        raise Error(f"{arch!r} is not an architecture; they are written as {DEFAULT_ARCH} is")
    if isinstance(options, str):
        raise Error(f"options must be a list of words, such as {options.split()}")
    if isinstance(source, Module):
        module = source
    elif isinstance(source, bytes | bytearray | memoryview):
        module = Module(Cubin.from_bytes(bytes(source)))
    elif Path(source).suffix.lower() == TEXT_SUFFIX:
        module = Module(_assemble(Path(source), allow_hazards))
    else:
        tools = (None if tool is None else os.fspath(tool) for tool in (nvcc, ptxas))
        module = Module(_read(Path(source), arch or DEFAULT_ARCH, tuple(options), *tools))
    if arch is not None and arch.rstrip("af") != module.arch.rstrip("af"):
        raise Error(f"{module.cubin.source}: it holds code for {module.arch}, not for {arch}")
    return module


def _assemble(path: Path, allow_hazards: bool) -> Cubin:
    from subptx.api.assembler import assemble_file

    cubin, remarks = assemble_file(path, allow_hazards)
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)
    return cubin


def _read(path: Path, arch: str, options: tuple[str, ...], nvcc: str | None, ptxas: str | None) -> Cubin:
    suffix = path.suffix.lower()
    if suffix in (".cu", ".ptx"):
        from subptx import frontends

        build = frontends.compile_cuda if suffix == ".cu" else frontends.compile_ptx
        return Cubin.from_bytes(build(path, frontends.Compiler(arch, options, nvcc, ptxas)), str(path))
    return Cubin.from_bytes(read_bytes(path, MAX_BYTES), str(path))
