"""The ways into the wrapper: `subptx wrap`, subptx-nvcc, subptx-ptxas, and the stand-ins that nvcc calls."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from subptx.errors import Error
from subptx.wrapper import driver
from subptx.wrapper.messages import say
from subptx.wrapper.settings import Settings, parse

_LAUNCHERS = ("ccache",)


def wrap(arguments: Sequence[str]) -> NoReturn:
    """`subptx wrap`."""
    with _as_a_program():
        settings, command = parse(arguments)
        if not command:
            raise Error("name the compiler, as in `subptx wrap nvcc -c kernel.cu`")
        if "ptxas" in Path(command[0]).name:
            _run_stage(command[0], command[1:], settings)
        start = int(Path(command[0]).name in _LAUNCHERS and len(command) > 1)
        if not driver.is_nvcc(command[start]):
            if shutil.which(command[0]):
                _refuse(command[start], settings)
            driver.become(command, os.environ)
        driver.run_nvcc(command[:start], command[start], command[start + 1 :], settings)


def nvcc() -> NoReturn:
    """subptx-nvcc."""
    with _as_a_program():
        driver.run_nvcc((), _real("nvcc"), sys.argv[1:], parse()[0])


def ptxas() -> NoReturn:
    """subptx-ptxas."""
    with _as_a_program():
        _run_stage(_real("ptxas"), sys.argv[1:], parse()[0])


def stand_in(tool: str, arguments: Sequence[str]) -> NoReturn:
    """What nvcc runs in place of ptxas or nvlink."""
    with _as_a_program():
        folders = [each for each in os.get_exec_path() if each != str(driver.STAND_INS)]
        if not (real := shutil.which(tool, path=os.pathsep.join(folders))):
            raise Error(f"{tool}: no such program")
        # Without link-time optimisation, nvlink only copies code that has been treated already.
        if tool == "nvlink" and not driver.LINK_TIME.intersection(arguments):
            driver.become([real, *arguments], os.environ)
        _run_stage(real, arguments, parse()[0])


def _refuse(compiler: str, settings: Settings) -> None:
    message = f"{compiler} is neither nvcc nor ptxas, so its code is not checked"
    if settings.strict:
        raise Error(message)
    say(f"warning: {message}")


def _run_stage(tool: str, arguments: Sequence[str], settings: Settings) -> NoReturn:
    from subptx.wrapper.stage import run_stage

    sys.exit(run_stage(tool, arguments, settings))


def _real(tool: str) -> str:
    """The program that a build would use without subptx. This one may stand in its place, under its name."""
    variable = f"SUBPTX_{tool.upper()}"
    if named := os.environ.get(variable):
        if not (found := shutil.which(named)) or _is_this_program(found):
            raise Error(f"{variable}: {named} is not NVIDIA's {tool}")
        return found
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    for folder in (*(f"{home}/bin" for home in homes), *os.get_exec_path(), "/usr/local/cuda/bin"):
        if (found := shutil.which(tool, path=folder)) and not _is_this_program(found):
            return found
    from subptx import toolkit

    if (located := toolkit.locate(tool)) and not _is_this_program(str(located)):
        return str(located)
    raise Error(f"{tool} was not found: name it in {variable}, or {toolkit.INSTALL_HINT}")


def _is_this_program(path: str) -> bool:
    return os.path.realpath(path) == os.path.realpath(sys.argv[0])


@contextmanager
def _as_a_program() -> Iterator[None]:
    """An error becomes a message and an exit status. An interrupt ends it at once, as it does a compiler."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    except Error as error:
        say(error)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    stand_in(sys.argv[1], sys.argv[2:])
