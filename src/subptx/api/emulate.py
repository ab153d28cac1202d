"""Running builds side by side in the emulator."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subptx.api.module import Module
from subptx.api.problems import Posed, problems_for
from subptx.captures.folder import Capture
from subptx.emulator.grid import Grid, Outcome, Progress
from subptx.emulator.memory import View
from subptx.emulator.problem import Trouble
from subptx.errors import Error, Unsupported
from subptx.runtime.arguments import Array
from subptx.runtime.comparison import KernelRun, Run
from subptx.runtime.differences import difference
from subptx.runtime.launch import Launch, arrays_of

Arrays = dict[Array, NDArray[Any]]


def emulate(
    launch: Launch | Capture,
    modules: Sequence[Module],
    kernel: str | None,
    outputs: bool,
    limit: int,
    jobs: int | None,
    progress: Progress | None,
) -> Run:
    """Every build is matched with the launch before any is run."""
    builds = [_only(launch, module, kernel) for module in modules]
    arrays = arrays_of(launch) if isinstance(launch, Launch) else _as_bytes(builds[0])
    runs: list[KernelRun] = []
    for build in builds:
        with Grid(build.cubin, build.name, build.problem, limit) as grid:
            outcome, view = grid.run(jobs, progress)
            _require_ended(grid, outcome)
            left = _contents(arrays, build, view)
            if not runs:
                baseline, initial = left, _contents(arrays, build, grid.memory.view())
                written = tuple(x.name for x in arrays if difference(x, left[x], initial[x]))
        differences = tuple(filter(None, (difference(x, left[x], baseline[x]) for x in arrays)))
        kept = {array.name: values.copy() for array, values in left.items()} if outputs else {}
        runs.append(
            KernelRun(
                build.cubin.source,
                build.name,
                math.nan,
                math.nan,
                differences,
                kept,
                instructions=outcome.executed,
                printed="".join(outcome.printed),
                inexact=tuple(sorted(outcome.inexact)),
            )
        )
    return Run("CPU", tuple(runs), 0.0, True, written, cpu=True)


def _only(launch: Launch | Capture, module: Module, kernel: str | None) -> Posed:
    first, *others = problems_for(launch, module.editable, [kernel] if kernel else [])
    if others and isinstance(launch, Capture):
        raise Error(f"{launch.path}: {len(others) + 1} kernels with a saved launch match; name one with -k")
    return first


def _as_bytes(build: Posed) -> list[Array]:
    """A capture does not know the types of its allocations."""
    nothing = np.zeros(0, np.uint8)
    return [Array(x.name, "uint8", nothing.dtype, (x.size,), nothing) for x in build.problem.allocations]


def _contents(arrays: list[Array], build: Posed, view: View) -> Arrays:
    pairs = zip(arrays, build.problem.allocations, strict=True)
    return {array: view.of(place).view(array.dtype).reshape(array.shape) for array, place in pairs}


def _require_ended(grid: Grid, outcome: Outcome) -> None:
    if not (halt := outcome.halt):
        return
    place = f"{grid.program.linked.cubin.source}: {grid.program.linked.name}"
    if halt.pc is not None and halt.trouble is not Trouble.DEADLOCK:
        place += f", at {grid.program.described(halt.pc)}"
    if halt.trouble is Trouble.UNSUPPORTED:
        raise Unsupported(f"{place}: the emulator lacks {halt.message}")
    advice = "; --limit allows more" * (halt.trouble is Trouble.LIMIT)
    printed = "".join(["\nIt had printed:\n", *outcome.printed]).rstrip() * bool(outcome.printed)
    raise Error(f"{place}: {halt.message}{advice}{printed}")
