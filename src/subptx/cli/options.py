"""The arguments and options that commands share."""

import contextlib
import functools
import inspect
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from subptx.errors import Error

if TYPE_CHECKING:
    from subptx.api.module import Module

_HAVE_LINES = frozenset({"-lineinfo", "--generate-line-info", "-G", "--device-debug"})
_INPUTS = "A .cubin, .sass, .ptx, .cu or .cl file, or a fatbin, object, library, program or wheel."
File = Annotated[Path, typer.Argument(metavar="FILE", help=_INPUTS, show_default=False)]
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help=_INPUTS, show_default=False)]
Output = Annotated[Path | None, typer.Option("-o", "--output", metavar="OUT", help="The file to write.")]
Kernels = Annotated[
    list[str] | None,
    typer.Option("-k", "--kernel", metavar="NAME", help="Only this kernel: a name or glob, mangled or not."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
Unverified = Annotated[
    bool, typer.Option("--unverified", help="Write code for a GPU whose timing is not confirmed on hardware.")
]
Jobs = Annotated[
    int | None, typer.Option("-j", "--jobs", min=1, metavar="N", help="Processes; one per core by default.")
]

Load = Callable[..., "Module"]
"""The type of the parameter `load`, which `with_compiler` gives a command. It can be pickled."""
BlockSize = Annotated[
    str | None, typer.Option(metavar="THREADS", help="The block you launch with: 256, or 16x16.")
]
Profile = Annotated[Path | None, typer.Option(metavar="FILE", help="From `subptx calibrate`.")]


def extents_of(text: str | None) -> int | list[int] | None:
    """The value of --block-size."""
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}([x,][0-9]{1,9}){0,2}", text):
        raise Error(f"--block-size takes a number of threads, or extents such as 16x16, not {text!r}")
    extents = [int(extent) for extent in re.split("[x,]", text)]
    return extents if len(extents) > 1 else extents[0]


def keep_input(file: Path, output: Path) -> None:
    """Refuse an output that would destroy the file that it was made from."""
    with contextlib.suppress(OSError):
        if output.samefile(file):
            raise Error(f"{output}: the output would replace the input")


def keep_source(file: Path, output: Path) -> None:
    """Let an output replace its input only where both are compiled files: text would lose its comments."""
    from subptx.api.module import SOURCE_SUFFIXES, TEXT_SUFFIX

    if not {file.suffix.lower(), output.suffix.lower()}.isdisjoint((*SOURCE_SUFFIXES, TEXT_SUFFIX)):
        keep_input(file, output)


def _option(*names: str, metavar: str, help: str) -> object:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Compiling source")


def _loader(
    arch: Annotated[
        str | None, _option("--arch", metavar="ARCH", help="The target; sm_90a by default for source.")
    ] = None,
    include: Annotated[list[str] | None, _option("-I", metavar="DIR", help="Look for headers here.")] = None,
    define: Annotated[list[str] | None, _option("-D", metavar="NAME=VALUE", help="Define a macro.")] = None,
    passed: Annotated[
        list[str] | None,
        _option("-X", "--compiler-option", metavar="OPTIONS", help="Pass on to nvcc, or for PTX to ptxas."),
    ] = None,
    nvcc: Annotated[str | None, _option("--nvcc", metavar="PATH", help="The nvcc to use.")] = None,
    ptxas: Annotated[str | None, _option("--ptxas", metavar="PATH", help="The ptxas to use.")] = None,
) -> "Loader":
    try:
        words = [word for text in passed or () for word in shlex.split(text)]
    except ValueError as error:
        raise Error(f"--compiler-option: {error}") from error
    macros = [*(f"-I{folder}" for folder in include or ()), *(f"-D{macro}" for macro in define or ())]

    return Loader(macros, words, {"arch": arch, "nvcc": nvcc, "ptxas": ptxas})


class Loader(NamedTuple):
    """`subptx.load` with the command line's options."""

    macros: list[str]
    words: list[str]
    tools: dict[str, Any]
    lines: bool = False  # whether source is built with its line numbers

    def settings(self, path: Path) -> dict[str, Any]:
        """The keywords that `subptx.load` needs for this file."""
        from subptx.api.module import CUDA_SUFFIXES

        suffix = path.suffix.lower()
        lines = self.lines and suffix in (*CUDA_SUFFIXES, ".ptx") and _HAVE_LINES.isdisjoint(self.words)
        options = self.macros * (suffix in (*CUDA_SUFFIXES, ".cl")) + self.words + ["-lineinfo"] * lines
        return self.tools | {"options": options}

    def __call__(self, path: Path, **more: Any) -> "Module":  # noqa: ANN401
        from subptx.api.module import load

        return load(path, **{**self.settings(path), **more})


def with_compiler(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --arch and the compiler's options. It gets them as `load`, which reads a FILE."""
    own = [entry for entry in inspect.signature(command).parameters.values() if entry.name != "load"]
    added = inspect.signature(_loader).parameters

    @functools.wraps(command)
    def wrapper(**arguments: object) -> None:
        chosen = {name: arguments.pop(name) for name in added}
        command(load=_loader(**chosen), **arguments)  # type: ignore[arg-type]

    parameters = [entry.replace(kind=entry.KEYWORD_ONLY) for entry in (*own, *added.values())]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {entry.name: entry.annotation for entry in parameters}
    return wrapper
