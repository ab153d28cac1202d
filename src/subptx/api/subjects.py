"""A kernel to explain or compare, with whatever is known of its launch.

The emulator takes a while to import, so that waits until there is a launch.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from subptx.analysis.cfg import Program
from subptx.api.triton_metadata import with_triton_metadata
from subptx.captures.folder import Capture
from subptx.errors import Error, Unsupported
from subptx.model.loops import Setting
from subptx.module import Cubin
from subptx.module.bundle import Bundle, Single
from subptx.module.names import matching

if TYPE_CHECKING:
    from subptx.api.problems import LaunchLike
    from subptx.emulator.grid import Grid
    from subptx.emulator.problem import Problem
    from subptx.model.launches.prefetching import Planner
    from subptx.model.launches.timing import LaunchModel


class Subject(NamedTuple):
    """The last three fields are a capture's."""

    cubin: Cubin
    name: str
    problem: "Problem | None" = None
    gpu: str = ""
    share: float | None = None
    measured_seconds: float | None = None

    def setting(self, given: Setting) -> Setting:
        """With the extents of its launch, or else with what Triton left beside it."""
        if not self.problem:
            return with_triton_metadata(given, self.cubin, self.name)
        return given._replace(block=self.problem.block, dynamic_shared=self.problem.shared_bytes)

    def model(self, program: Program, setting: Setting) -> "LaunchModel | None":
        """None without a launch."""
        if not self.problem:
            return None
        with self._emulated(program, setting) as (model, _):
            return model

    @contextmanager
    def planner(self, setting: Setting) -> Iterator["Planner"]:
        """For a subject that has a launch."""
        from subptx.model.launches.prefetching import Planner

        with self._emulated(Program(self.cubin.kernel(self.name)), setting) as emulated:
            yield Planner(*emulated)

    @contextmanager
    def _emulated(self, program: Program, setting: Setting) -> Iterator[tuple["LaunchModel", "Grid"]]:
        """A captured launch ran on a GPU, so it is never bad input."""
        from subptx.emulator.grid import Grid
        from subptx.model.launches.gpus import gpu_named
        from subptx.model.launches.timing import LaunchModel

        assert self.problem
        try:
            with Grid(self.cubin, self.name, self.problem) as grid:
                yield LaunchModel(program, grid, setting, gpu_named(self.gpu)), grid
        except Error as error:
            raise error if self.share is None else Unsupported(str(error)) from None


def refuse_guesses(setting: Setting) -> None:
    """For when there is a launch."""
    if setting.describes_launch:
        raise Error("a launch tells the block size, the shared memory and the grid; leave those options out")


def subjects_of(launch: "LaunchLike", bundle: Bundle, patterns: Sequence[str]) -> list[Subject]:
    """The kernel of a launch file, or the selected kernels of a capture."""
    from subptx.api.problems import opened, problems_for

    opening = opened(launch, patterns[0] if patterns else None)
    if not isinstance(opening, Capture):
        if len(patterns) > 1:
            raise Error("a launch file is for one kernel; give -k at most once")
        return [Subject(*posed[:3]) for posed in problems_for(opening, bundle, patterns)]
    shares = {kernel.name: kernel.share for kernel in opening.kernels}
    return [
        Subject(cubin, name, problem, opening.gpu, shares[name], (saved.seconds if saved else 0) or None)
        for cubin, name, problem, saved in problems_for(opening, bundle, patterns)
    ]


def paired_subjects(launch: "LaunchLike", a: tuple[Cubin, str], b: tuple[Cubin, str]) -> list[Subject]:
    """Two builds with the launch that is meant for the first. None of them, if it is for another kernel."""
    from subptx.api.problems import opened, problems_for, saved_problem

    opening = opened(launch)
    if not isinstance(opening, Capture):
        if opening.kernel and not matching([a[1]], opening.kernel):
            return []
        builds = ((Single(cubin), opened(opening, name)) for cubin, name in (a, b))
        return [Subject(*posed[:3]) for bundle, own in builds for posed in problems_for(own, bundle, ())]
    kernel = next((each for each in opening.kernels if each.name == a[1] and each.saved), None)
    if kernel is None:
        return []
    if a[0].resources(a[1]).parameters != b[0].resources(b[1]).parameters:
        raise Error(f"{b[0].source}: {b[1]} takes other parameters than the captured kernel")
    problem = saved_problem(opening, kernel, kernel.by_cost()[0], a[0])
    return [Subject(*build, problem, opening.gpu, kernel.share) for build in (a, b)]
