"""Running nvcc so that it calls the stand-ins in bin/ for ptxas and nvlink.

nvcc finds its tools on PATH, but its profile puts the toolkit's own folder first. So a dry run tells the
variables that the profile sets, and nvcc then runs with those variables and without the profile.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from subptx.errors import Error
from subptx.wrapper import settings as wrapper_settings
from subptx.wrapper.messages import say
from subptx.wrapper.settings import Settings

STAND_INS = Path(__file__).with_name("bin")
PYTHON_VARIABLE = "_SUBPTX_PYTHON"
"""The interpreter for the stand-ins. Where it is set, a wrapper further out is at work already."""
PROBE_VARIABLE = "_SUBPTX_PROBE"
LINK_TIME = {"-dlto", "--dlto", "-lto", "--link-time-opt"}
_VARIABLE = re.compile(r"^#\$ (\w+)=(.*)$", re.M)
_STAGE = re.compile(rf"^#\$ (ptxas |nvlink .*(?:{'|'.join(sorted(LINK_TIME))}) )", re.M)
_STAGE_BY_PATH = re.compile(r'^#\$ (?:"[^"]*|\S*)/ptxas"? ', re.M)
_NVCC = re.compile(r"[^-].*nvcc[^/]*|nvcc[^/]*")
_SHORT_OF_MACHINE_CODE = {"--dryrun", "-dryrun", "--version", "-V", "--help", "-h"}


def is_nvcc(word: str) -> bool:
    """Whether a word of a command names a program such as nvcc, nvcc-12.8 or nvcc_wrapper."""
    return bool(_NVCC.fullmatch(word) and shutil.which(word))


def run_nvcc(launchers: Sequence[str], nvcc: str, arguments: Sequence[str], settings: Settings) -> NoReturn:
    """Become nvcc, behind any launchers such as ccache, so that its messages and its end are this
    process's."""
    plain = [*launchers, nvcc, *arguments]
    if {PYTHON_VARIABLE, PROBE_VARIABLE} & os.environ.keys() or _SHORT_OF_MACHINE_CODE.intersection(
        arguments
    ):
        become(plain, os.environ)
    try:
        plan = _dry_run(nvcc, arguments)
        environment = _environment(plan, settings, bool(launchers)) if plan else None
    except (Error, OSError) as error:
        if settings.strict:
            raise Error(f"{nvcc}: {error}") from error
        say(f"warning: {nvcc}: {error}; the compiler's code is used unchecked")
        environment = None
    if environment is None:
        become(plain, os.environ)
    if {"-v", "--verbose"}.intersection(arguments):  # CMake learns the toolkit's folders from these lines
        lines = (each[0] for each in _VARIABLE.finditer(plan) if not each[1].startswith("NVCC_"))
        sys.stderr.buffer.write(os.fsencode("\n".join([*lines, ""])))
        sys.stderr.flush()
    become([*launchers, nvcc, "--dont-use-profile", *arguments], environment)


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process by a command."""
    program = shutil.which(command[0])  # on the caller's PATH
    if program is None:
        raise Error(f"{command[0]}: no such program")
    for number in (
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, list(command), environment)
    except OSError as error:
        raise Error(f"{command[0]}: cannot run: {error.strerror}") from error


def _dry_run(nvcc: str, arguments: Sequence[str]) -> str:
    """What nvcc would do. It is empty if that builds no machine code, or fails, as the real run will."""
    done = subprocess.run(
        [nvcc, "--dryrun", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {PROBE_VARIABLE: "1"},
    )
    plan = os.fsdecode(done.stderr)
    if _STAGE_BY_PATH.search(plan):
        raise Error("it calls ptxas by its full path, so the wrapper cannot step in")
    return plan if not done.returncode and _STAGE.search(plan) else ""


def _environment(plan: str, settings: Settings, salted: bool) -> dict[str, str]:
    if os.pathsep in str(STAND_INS) or not os.access(STAND_INS / "ptxas", os.X_OK):
        raise Error(f"{STAND_INS}/ptxas cannot be run from PATH")
    set_by_profile = {name: value for name, value in _VARIABLE.findall(plan) if not name.startswith("NVCC_")}
    environment = os.environ | set_by_profile
    environment["PATH"] = f"{STAND_INS}{os.pathsep}{environment.get('PATH', os.defpath)}"
    environment[PYTHON_VARIABLE] = sys.executable
    environment[wrapper_settings.VARIABLE] = shlex.join(settings.words())
    if salted:
        environment["CCACHE_NAMESPACE"] = environment.get("CCACHE_NAMESPACE", "") + _salt(settings)
    return environment


def _salt(settings: Settings) -> str:
    """It keeps ccache from mixing up objects that were built without subptx, or with other settings."""
    import hashlib

    from subptx.cache import records, release

    inputs = release.digest(), settings.essentials(), settings.fail, settings.strict, settings.verbose
    return f"subptx-{hashlib.sha256(records.dumps(inputs)).hexdigest()[:16]}"
