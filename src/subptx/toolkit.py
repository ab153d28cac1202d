"""Finding and calling NVIDIA's tools: from their wheels, from a toolkit, or by the user's own name."""

import ctypes
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from subptx.errors import Error

INSTALL_HINT = "install NVIDIA's compilers with `pip install 'subptx[compile]'`"
_OLDEST_DRIVERS = {12: "driver 525", 13: "driver 580"}
_BUILT_BY = re.compile(rb"Cuda compilation tools, release (\d{1,3})\.")


def locate(tool: str) -> Path | None:
    """Where NVIDIA's wheels or the CUDA toolkit keep a tool, or else where PATH has it."""
    from cuda.pathfinder import find_nvidia_binary_utility

    found = find_nvidia_binary_utility(tool) or shutil.which(tool)
    return Path(found) if found else None


def find(tool: str, named: str | Path | None = None) -> Path:
    """The program that the user named, or else the one that `locate` finds."""
    if named is not None:
        if found := shutil.which(named):
            return Path(found).absolute()
        raise Error(f"{named}: no such program (given as {tool})")
    if located := locate(tool):
        return located
    raise Error(f"{tool} was not found: {INSTALL_HINT}, or set CUDA_HOME to a CUDA toolkit")


def call(
    program: Path, arguments: Sequence[str | Path], subject: str, scratch: str | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a tool to its end, with its temporary files in `scratch`. An Error names `subject`."""
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=os.environ | {"TMPDIR": scratch} if scratch else None,
        )
    except OSError as error:
        raise Error(f"{program}: cannot run: {error.strerror}") from error
    if done.returncode:
        raise Error(f"{subject}: {program.name} failed:\n{(done.stderr + done.stdout).strip()}")
    return done


def line_table_name(path: Path) -> str:
    """The name by which a compiler should know a source. ptxas cannot read a quote in one."""
    return re.sub(r'["\\\n\r]', "?", str(path.absolute()))


@cache
def release(program: Path) -> str:
    """The CUDA release of a tool, as "12.8"."""
    found = re.search(r"release (\d+\.\d+)", call(program, ["--version"], str(program)).stdout)
    if not found:
        raise Error(f"{program}: not one of NVIDIA's tools: `--version` names no release")
    return found[1]


def cuda_of(cubin: bytes) -> int:
    """The major release of the ptxas that built a cubin, or 0 if it has no note of that."""
    found = _BUILT_BY.search(cubin)
    return int(found[1]) if found else 0


@cache
def driver_cuda() -> int | None:
    """The newest major release of CUDA that this machine's driver runs. Asking does not initialise CUDA."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if failed else version.value // 1000


def check_driver(cuda: int) -> None:
    """Refuse code from a major release of CUDA that is too new for this machine's driver."""
    if cuda > (newest := driver_cuda() or cuda):
        needed = _OLDEST_DRIVERS.get(cuda, f"a CUDA {cuda} driver")
        raise Error(
            f"code from CUDA {cuda} needs {needed} or later, and this one runs CUDA {newest}; "
            f"update it, or build with a ptxas from CUDA {newest}"
        )
