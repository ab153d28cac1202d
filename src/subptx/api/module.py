"""Loading whatever file a user has, as a Module."""

import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from subptx.container.fatbin import Data
from subptx.errors import Error, Unsupported, within
from subptx.files import permissions_of, read_or_map, write_atomically
from subptx.module import Cubin
from subptx.module.binary import open_bundle
from subptx.module.bundle import Bundle, Single

if TYPE_CHECKING:
    from subptx.api.views import KernelView
    from subptx.opencl import Code

DEFAULT_ARCH = "sm_90a"
TEXT_SUFFIX = ".sass"
CUDA_SUFFIXES = (".cu", ".hip")
SOURCE_SUFFIXES = (*CUDA_SUFFIXES, ".cl", ".ptx")
_ZIP = b"PK\x03\x04"


class Module:
    """Compiled GPU code: a cubin, or a file that holds some, such as a fatbin, a library or a program.

    It is immutable; `optimize` and the like return a new one.
    """

    def __init__(self, code: Cubin | Bundle, opencl: "Code | None" = None) -> None:
        self.bundle = Single(code) if isinstance(code, Cubin) else code
        self.opencl = opencl  # where the cubin is only a rendering of this

    def __repr__(self) -> str:
        return f"<subptx.Module {self.bundle.source}: {self.arch}, {len(self.kernels)} kernels>"

    @cached_property
    def cubin(self) -> Cubin:
        """Its only cubin. Where there may be several, ask `bundle`. This is not public."""
        return self.bundle.one().cubin

    @property
    def arch(self) -> str:
        """The architecture, such as "sm_90a". If there are several, they are joined by commas."""
        return ",".join(dict.fromkeys(self.bundle.arches.values()))

    @cached_property
    def kernels(self) -> tuple[str, ...]:
        """The names of its kernels, and of device functions that were compiled apart, as mangled."""
        return tuple(dict.fromkeys(self.bundle.all_names()))

    @property
    def editable(self) -> Bundle:
        """Its bundle, for work whose result is to be run. This is not public."""
        if self.opencl:
            reason = (
                "OpenCL is not supported here: its driver loads only PTX, so no other machine code can run"
            )
            raise Unsupported(f"{self.bundle.source}: {reason}")
        return self.bundle

    def kernel(self, name: str) -> "KernelView":
        """The instructions and basic blocks of the one kernel that a name or glob selects."""
        from subptx.api.views import view_of

        _, cubin, names = self.bundle.one([name])
        if len(names) != 1:
            raise Error(f"{cubin.source}: {name} matches {len(names)} kernels; name one")
        with within(f"{cubin.source}: {names[0]}"):
            return view_of(cubin.kernel(names[0]))

    def to_bytes(self) -> bytes:
        """The whole file. A cubin or fatbin is ready for cuModuleLoadData."""
        return self.bundle.to_bytes()

    def to_text(self) -> str:
        """What `subptx dis` writes."""
        from subptx.api.disassembler import disassemble_parts

        return disassemble_parts(self.bundle.distinct())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file, or to a `.sass` file its text. A file is replaced whole or not at all."""
        if Path(path).suffix.lower() == TEXT_SUFFIX:
            write_atomically(Path(path), self.to_text().encode())
        else:
            write_atomically(Path(path), self.to_bytes(), self.bundle.permissions)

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
        launch_here(self._cubin_of(kernel), settings, stream)

    @cached_property
    def _cubin_of(self) -> Callable[[str], Cubin]:
        """Remembered, so that a kernel is loaded onto the GPU only once."""
        return cache(lambda kernel: self.editable.one([kernel]).cubin)

    def __reduce__(self) -> tuple[type["Module"], tuple[Bundle, "Code | None"]]:
        return Module, (self.bundle, self.opencl)


Source = str | os.PathLike[str] | bytes | Module
"""A path, the bytes of a compiled file, or a Module."""


def load(
    source: Source,
    *,
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    rename: str | None = None,
    allow_hazards: bool = False,
) -> Module:
    """Read a cubin, fatbin, library, program, wheel or capture, or build a `.sass`, `.ptx`, `.cu` or `.cl`.

    Source is compiled for `arch`, sm_90a by default; in other input, `arch` selects the cubins to work on.
    `options` go to nvcc or NVRTC for CUDA C++, to the driver for OpenCL C, and to ptxas for PTX. `nvcc` and
    `ptxas` name the programs, and `rename` the kernels, with {} for the old name. A hazard in text that has
    been edited is an Error unless `allow_hazards`.
    """
    if arch is not None and not re.fullmatch(r"sm_\d{2,3}[af]?", arch):
        raise Error(f"{arch!r} is not an architecture; they are written as {DEFAULT_ARCH} is")
    if isinstance(options, str):
        raise Error(f"options must be a list of words, such as {options.split()}")
    compiled = not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() not in SOURCE_SUFFIXES
    if rename is not None and compiled:
        raise Error("only source can be built under another name: give a .cu, .cl or .ptx file")
    if isinstance(source, Module):
        module = source
    elif isinstance(source, bytes | bytearray | memoryview):
        module = Module(_opened(bytes(source), "cubin"))
    elif Path(source).suffix.lower() == TEXT_SUFFIX:
        module = Module(_assemble(Path(source), allow_hazards))
    else:
        tools = (None if tool is None else os.fspath(tool) for tool in (nvcc, ptxas))
        module = _read(Path(source), arch or DEFAULT_ARCH, tuple(options), rename, *tools)
    return module if arch is None else Module(module.bundle.for_arch(arch), module.opencl)


def _opened(data: Data, source: str) -> Bundle:
    if data[: len(_ZIP)] == _ZIP:
        from subptx.module.wheel import Wheel

        return Wheel(data, source)
    return open_bundle(data, source)


def _assemble(path: Path, allow_hazards: bool) -> Cubin:
    from subptx.api.assembler import assemble_file

    cubin, remarks = assemble_file(path, allow_hazards)
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)
    return cubin


def _read(
    path: Path, arch: str, options: tuple[str, ...], rename: str | None, nvcc: str | None, ptxas: str | None
) -> Module:
    suffix = path.suffix.lower()
    if os.path.isfile(path / "capture.json"):
        from subptx.captures.bundle import Captured
        from subptx.captures.folder import Capture

        return Module(Captured(Capture.open(path)))
    if suffix not in SOURCE_SUFFIXES:
        bundle = _opened(read_or_map(path), str(path))
        bundle.permissions = permissions_of(path)
        return Module(bundle)
    from subptx import frontends
    from subptx.opencl import RENDERING

    compiler = frontends.Compiler(arch, options, nvcc, ptxas, rename)
    if suffix not in CUDA_SUFFIXES and (code := frontends.opencl_code(path, compiler)):
        warnings.warn(f"{path}: {RENDERING}", stacklevel=3)
        return Module(open_bundle(frontends.render(code, path, compiler), str(path)), code)
    build = frontends.compile_cuda if suffix in CUDA_SUFFIXES else frontends.compile_ptx
    return Module(open_bundle(build(path, compiler), str(path)))
