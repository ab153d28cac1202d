"""Running ptxas or nvlink, and then treating the cubin that it wrote."""

import re
import shlex
import signal
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from subptx.cache import remembered
from subptx.errors import Error, Unsupported
from subptx.files import read_bytes, read_text, write_atomically
from subptx.wrapper.messages import say
from subptx.wrapper.settings import Settings
from subptx.wrapper.treated import Treated

_FOUND = 1
_LARGEST_CUBIN = 1 << 30
_LARGEST_OPTIONS_FILE = 1 << 24
_DEFAULT_OUTPUT = "elf.o"
_FOR_DEBUGGING = {"-g", "--device-debug", "--debug"}
_NVCC_PREFIX = re.compile(r"^tmpxft_[0-9a-f]+_[0-9a-f]+-\d+_")


def run_stage(tool: str, arguments: Sequence[str], settings: Settings) -> int:
    """The exit status is the tool's, unless the settings turn a finding into a failure."""
    words = list(_expanded(arguments))
    output = Path(_value(words, "-o", "--output-file") or _DEFAULT_OUTPUT)
    before = _stamp(output)
    if status := _call(tool, arguments):
        return status
    if _stamp(output) in (before, None):  # it only printed something, or checked the PTX
        return 0
    # A debugger's tables say where each variable lives, and the optimiser would not keep them true.
    settings = settings._replace(check_only=settings.check_only or not _FOR_DEBUGGING.isdisjoint(words))
    status = _treat(output, _NVCC_PREFIX.sub("", output.name), settings)
    if status:
        output.unlink(missing_ok=True)  # or make would take it for up to date
    return status


def _call(tool: str, arguments: Sequence[str]) -> int:
    try:
        status = subprocess.run([tool, *arguments], close_fds=False).returncode
    except OSError as error:
        raise Error(f"{tool}: cannot run: {error.strerror}") from error
    if status < 0:  # end by the same signal
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status


def _treat(path: Path, label: str, settings: Settings) -> int:
    try:
        cubin = read_bytes(path, _LARGEST_CUBIN)
        inputs = "wrap", cubin, settings.essentials()
        treated = remembered(inputs, lambda: _treated_apart(cubin, settings))
        if treated.cubin:
            write_atomically(path, treated.cubin)
    except Exception as error:  # whatever goes wrong in subptx, the compiler's code is still good
        cause = error if isinstance(error, Error) else f"a fault in subptx: {error!r}"
        if settings.strict:
            say(f"error: {label}: {cause}")
            return Error.exit_status
        say(f"warning: {label}: {cause}; the compiler's code is used unchecked")
        return 0
    fatal = settings.fail or settings.strict
    for messages, fails in (
        (treated.findings, fatal),
        (treated.warnings + treated.unchecked, settings.strict),
        (treated.cautions, False),
    ):
        for message in messages:
            say(f"{'error' if fails else 'warning'}: {label}: {message}")
    for message in treated.outcomes * settings.verbose:
        say(f"{label}: {message}")
    if (treated.findings and fatal) or (treated.warnings and settings.strict):
        return _FOUND
    return Unsupported.exit_status if treated.unchecked and settings.strict else 0


def _treated_apart(cubin: bytes, settings: Settings) -> Treated:
    """In a process of its own, so that the build goes on even if that is killed for its memory."""
    from concurrent.futures import BrokenExecutor

    from subptx.processes import forked_pool

    def work(_: int) -> Treated:
        from subptx.wrapper.treatment import treat

        return treat(cubin, settings)

    try:
        with forked_pool(work, 1) as submit:
            return submit(0).result()
    except BrokenExecutor as error:
        raise Error("subptx's process died, perhaps for want of memory") from error


def _expanded(arguments: Sequence[str]) -> Iterator[str]:
    """The arguments, and the words of any options files. The tool itself reports one that is bad."""
    yield from arguments
    for name in filter(None, (_value(arguments, "-optf", "--options-file") or "").split(",")):
        with suppress(Error, ValueError):
            yield from shlex.split(read_text(Path(name), _LARGEST_OPTIONS_FILE))


def _value(words: Sequence[str], *names: str) -> str | None:
    """The value of an option, given as `-o FILE` or `-o=FILE`."""
    found = None
    for word, following in pairwise([*words, ""]):
        name, equals, attached = word.partition("=")
        if name in names:
            found = attached if equals else following
    return found


def _stamp(path: Path) -> tuple[int, ...] | None:
    """What changes when a regular file is written. Anything else has none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_ino, status.st_ctime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None
