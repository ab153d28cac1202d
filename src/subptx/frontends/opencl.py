"""OpenCL C becomes PTX through NVIDIA's driver, and ptxas renders that as a cubin."""

from pathlib import Path

from subptx import opencl
from subptx.errors import within
from subptx.files import read_text
from subptx.frontends.compilers import MAX_SOURCE_BYTES, Compiler, assemble_ptx

_LINES, _DRIVERS_LINES = "-lineinfo", "-nv-line-info"


def opencl_code(path: Path, compiler: Compiler) -> opencl.Code | None:
    """The driver's PTX for a `.cl` file, or that in a `.ptx` file if the driver wrote it."""
    text = read_text(path, MAX_SOURCE_BYTES, "replace")
    if path.suffix.lower() != ".cl":
        return opencl.Code(text.rstrip("\0")) if opencl.from_driver(text) else None
    options = [_DRIVERS_LINES if option == _LINES else option for option in compiler.options]
    with within(path):
        return opencl.compile_source(text, [*options, f"-I{path.absolute().parent}"])


def render(code: opencl.Code, path: Path, compiler: Compiler) -> bytes:
    """A cubin to read. The driver never shows the one that it runs."""
    if code.source is not None:  # the options were the driver's
        compiler = compiler._replace(options=(_LINES,) if _DRIVERS_LINES in code.options else ())
    return assemble_ptx(code.ptx, path, compiler)
