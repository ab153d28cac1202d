"""Finding and calling NVIDIA's tools: from their wheels, from a toolkit, or by the user's own name."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from subptx.errors import Error

INSTALL_HINT = "install NVIDIA's compilers with `pip install 'subptx[compile]'`"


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


def call(program: Path, arguments: Sequence[str | Path], subject: str) -> subprocess.CompletedProcess[str]:
    """Run a tool to its end. If it fails, the Error names `subject` and quotes the tool."""
    try:
        done = subprocess.run(
            [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise Error(f"{program}: cannot run: {error.strerror}") from error
    if done.returncode:
        raise Error(f"{subject}: {program.name} failed:\n{(done.stderr + done.stdout).strip()}")
    return done


@cache
def release(program: Path) -> str:
    """The CUDA release of a tool, as "12.8"."""
    found = re.search(r"release (\d+\.\d+)", call(program, ["--version"], str(program)).stdout)
    if not found:
        raise Error(f"{program}: not one of NVIDIA's tools: `--version` names no release")
    return found[1]
