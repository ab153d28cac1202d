"""What the wrapper does to each cubin: the options of `subptx wrap`, after those in SUBPTX_WRAP."""

import argparse
import os
import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from subptx.errors import Error

if TYPE_CHECKING:
    from subptx.api.baseline import Baseline

VARIABLE = "SUBPTX_WRAP"


class Settings(NamedTuple):
    """Each field is the option of that name."""

    fail: bool = False
    strict: bool = False
    baseline: str | None = None  # an absolute path
    check_only: bool = False
    unverified: bool = False
    kernel: Sequence[str] = ()
    jobs: int | None = None
    verbose: bool = False

    def words(self) -> list[str]:
        """Options that give these settings in another process."""
        words = [f"--kernel={pattern}" for pattern in self.kernel]
        for name, value in self._replace(kernel=())._asdict().items():
            option = f"--{name.replace('_', '-')}"
            words += [option] if value is True else [f"{option}={value}"] if value else []
        return words

    def essentials(self) -> tuple[object, ...]:
        """All that decides what becomes of a cubin."""
        accepted = self.baseline and baseline_at(self.baseline).entries
        return accepted, self.check_only, self.unverified, tuple(self.kernel)


@cache
def baseline_at(path: str) -> "Baseline":
    """Read once, so that a result is stored under the baseline that gave it."""
    from subptx.api.baseline import Baseline

    return Baseline.read(Path(path))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}\nTry `subptx wrap --help`. Its options are also read from {VARIABLE}.")


def parse(arguments: Sequence[str] = ()) -> tuple[Settings, list[str]]:
    """The settings, and the compiler's command that follows them."""
    parser = _parser()
    try:
        chosen = parser.parse_args(shlex.split(os.environ.get(VARIABLE, "")))
    except ValueError as error:
        raise Error(f"{VARIABLE}: {error}") from error
    if chosen.command:
        raise Error(f"{VARIABLE} holds options of `subptx wrap`, and {chosen.command[0]!r} is not one")
    fields = vars(parser.parse_args(arguments, chosen))
    command, settings = fields.pop("command"), Settings(**fields)
    if settings.jobs is not None and settings.jobs < 1:
        parser.error("--jobs must be at least 1")
    baseline = settings.baseline and str(Path(settings.baseline).absolute())
    if baseline:
        baseline_at(baseline)  # a gate with a bad baseline must not quietly let everything through
    return settings._replace(baseline=baseline), command[command[:1] == ["--"] :]


def _parser() -> _Parser:
    parser = _Parser(
        "subptx wrap",
        "%(prog)s [OPTIONS] [ccache] COMPILER ARGS...",
        "Compile as usual with nvcc or ptxas, and check and optimise each cubin on the way.",
        f"{VARIABLE} holds the same options, and also serves subptx-nvcc and subptx-ptxas.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--fail", action="store_true", help="a finding fails the build")
    add("--strict", action="store_true", help="so does a warning, or code that could not be checked")
    add("--baseline", metavar="FILE", help="accept these findings; from `subptx check --write-baseline`")
    add("--check-only", action="store_true", help="change no code")
    add("--unverified", action="store_true", help="also optimise for GPUs whose timing is not confirmed")
    add(
        "-k", "--kernel", metavar="NAME", action="append", default=[], help="only this kernel; a name or glob"
    )
    add("-j", "--jobs", metavar="N", type=int, help="processes for a cubin; one per idle core by default")
    add("-v", "--verbose", action="store_true", help="say what became of each kernel")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser
