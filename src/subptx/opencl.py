"""NVIDIA's OpenCL driver, through pyopencl. Its compiled programs are PTX."""

import os
import re
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from subptx.errors import Error

CORRECT_ROUNDING = "-cl-fp32-correctly-rounded-divide-sqrt"
RENDERING = "the SASS is ptxas's rendering of the OpenCL driver's PTX; the driver's own may differ"
_LIBRARY = "libnvidia-opencl.so.1"
_VENDORS = Path("/etc/OpenCL/vendors")
_WITHOUT = "PTX that was saved from the driver can be read without it"
_TARGET = re.compile(r"^\s*\.target\b[^\n]*\btexmode_independent\b", re.MULTILINE)

_LOOSE_ARRAY = re.compile(r"^\s*\.shared\s+\.align\s+[1248]\s+\.b8\s[^;\[]*\[", re.MULTILINE)


class Code(NamedTuple):
    """What the driver made of a program, and unless it was read back from a file, what from."""

    ptx: str
    source: str | None = None
    options: tuple[str, ...] = ()


def from_driver(ptx: str) -> bool:
    """Whether PTX is OpenCL's. CUDA never keeps samplers apart from textures."""
    return bool(_TARGET.search(ptx))


def misalignment(ptx: str) -> str | None:
    """A warning for a program whose `local` arrays the driver will not align as ptxas does."""
    if not _LOOSE_ARRAY.search(ptx):
        return None
    return (
        "the OpenCL driver keeps the first byte of local memory for itself, so accesses to `local` arrays "
        "may be narrower than CUDA's and than the rendering shows; try __attribute__((aligned(16)))"
    )


@cache
def api() -> Any:  # noqa: ANN401
    """The pyopencl module."""
    if not any(_VENDORS.glob("nvidia*.icd")):  # containers are given the library, but not this file
        os.environ.setdefault("OCL_ICD_VENDORS", _LIBRARY)
    try:
        import pyopencl
    except ImportError as error:
        raise Error(
            f"OpenCL needs pyopencl, from `pip install 'subptx[opencl]'`, and NVIDIA's driver; {_WITHOUT}"
        ) from error
    return pyopencl


@cache
def context() -> Any:  # noqa: ANN401
    """A context on the first NVIDIA GPU."""
    cl = api()
    try:
        platforms = [platform for platform in cl.get_platforms() if "NVIDIA" in platform.vendor]
        devices = [device for platform in platforms for device in platform.get_devices()]
    except cl.Error:
        devices = []
    if not devices:
        raise Error(
            f"OpenCL needs an NVIDIA GPU and its driver's {_LIBRARY}, and none was found. Install "
            "nvidia-opencl-icd on Debian or libnvidia-compute on Ubuntu, or give a container "
            f"NVIDIA_DRIVER_CAPABILITIES=compute,utility; {_WITHOUT}"
        )
    return cl.Context(devices[:1])


def binary_of(source: str, options: Sequence[str]) -> bytes:
    """Build OpenCL C."""
    cl = api()
    program = cl.Program(context(), source)
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return bytes(program.build(list(map(_quoted, options)), cache_dir=False).binaries[0])
    except cl.Error as error:
        raise Error(f"the OpenCL driver could not build it:\n{error}") from error


def _quoted(option: str) -> str:
    """The driver takes one string, and splits it at spaces."""
    return f'{option[:2]} "{option[2:]}"' if option.startswith("-I") and " " in option else option


def compile_source(source: str, options: Sequence[str]) -> Code:
    """The PTX of OpenCL C."""
    return Code(binary_of(source, options).decode(errors="replace").rstrip("\0"), source, tuple(options))
