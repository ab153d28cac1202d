"""The part of `check` that emulates a launch: races, bad accesses, and the compiler's wrong values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from subptx.api.line_info import with_lines
from subptx.api.module import CUDA_SUFFIXES, DEFAULT_ARCH
from subptx.api.problems import Posed
from subptx.api.references import unoptimized
from subptx.emulator.grid import Grid
from subptx.errors import Unsupported
from subptx.frontends import Compiler
from subptx.verify.findings import Emulated
from subptx.verify.miscompiles import compare_builds
from subptx.verify.races.emulated import find_races
from subptx.workers import Workers

_LONGER_AT_O0 = 20


class Origin(NamedTuple):
    """The source that a kernel is built from."""

    path: Path
    compiler: Compiler

    @property
    def options(self) -> tuple[str, ...]:
        return self.compiler.options


def origin_of(path: Path, settings: Mapping[str, Any]) -> Origin | None:
    """From the keywords of `load`, with line information asked for. None for a compiled file."""
    if path.suffix.lower() not in (*CUDA_SUFFIXES, ".ptx") or isinstance(settings["options"], str):
        return None
    options = tuple(with_lines(path, settings["options"]))
    return Origin(
        path, Compiler(settings["arch"] or DEFAULT_ARCH, options, settings["nvcc"], settings["ptxas"])
    )


def check_launch(posed: Posed, limit: int, workers: Workers, source: Origin | None) -> Emulated:
    """With the source that the kernel was built from, a kernel with no finding is held against -O0."""
    try:
        with Grid(posed.cubin, posed.name, posed.problem, limit) as grid:
            found = find_races(grid, workers)
            if source is None or found.findings or found.unsupported:
                return found
            cubin, rounds_alike = unoptimized(*source, posed.name)
            with Grid(cubin, posed.name, posed.problem, _LONGER_AT_O0 * limit) as reference:
                return compare_builds(grid, reference, rounds_alike, found)
    except Unsupported as error:
        return Emulated(unsupported=str(error).removeprefix(f"{posed.cubin.source}: "))
