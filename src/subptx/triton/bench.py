"""Builds of a Triton kernel, run by Triton's own launcher on the caller's own tensors."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from triton.compiler import CompiledKernel
from triton.runtime.errors import OutOfResources

from subptx.errors import Error
from subptx.runtime.bench import Timer, interleaved
from subptx.runtime.builds import Build


def tensors_in(value: object) -> Iterator[Any]:
    """The tensors among arguments, in tuples, tensor descriptors and `triton.reinterpret`'s wrappers too."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from tensors_in(each)
    elif isinstance(base := getattr(value, "base", None), torch.Tensor):
        yield base


class Snapshot:
    """Whole storages, as bytes, so that strided and overlapping views need no care."""

    def __init__(self, arguments: object) -> None:
        storages = {each.untyped_storage().data_ptr(): each for each in tensors_in(arguments)}
        self.live = [
            torch.empty(0, dtype=torch.uint8, device=each.device).set_(each.untyped_storage())
            for each in storages.values()
        ]
        self.kept = [each.clone() for each in self.live]

    def restore(self, indices: Sequence[int] | None = None) -> None:
        for index in range(len(self.live)) if indices is None else indices:
            self.live[index].copy_(self.kept[index], non_blocking=True)

    def differing(self, copies: Sequence[Any]) -> list[int]:
        return [index for index, each in enumerate(self.live) if not torch.equal(each, copies[index])]


class TritonBench:
    """As `runtime.bench.Bench`, but in this process, where pointers that tensors hold stay valid."""

    def __init__(
        self, kernel: CompiledKernel, grid: Sequence[int], arguments: Sequence[object], initial: Snapshot
    ) -> None:
        self._kernel, self._grid, self._arguments, self._initial = kernel, grid, arguments, initial
        self._reference: list[Any] = []

    def load(self, build: Build) -> Any:  # noqa: ANN401
        twin = copy.copy(self._kernel)
        twin.kernel, twin.module, twin.function, twin._run = build.image, None, None, None
        with _as_error(build.place):
            return twin[self._grid]

    def unload(self, function: object) -> None:
        """Triton unloads a kernel, if at all, when it is no longer referred to."""

    def run(self, function: Any) -> None:  # noqa: ANN401
        with _as_error(self._kernel.name):
            self._initial.restore()
            function(*self._arguments)
            torch.cuda.synchronize()

    def written(self) -> list[int]:
        return self._initial.differing(self._initial.kept)

    def keep_reference(self) -> None:
        """An argument that the kernel leaves alone needs no second copy."""
        self._reference, written = list(self._initial.kept), self.written()
        for index in written:
            self._reference[index] = self._initial.live[index].clone()

    def matches_reference(self) -> bool:
        return not self._initial.differing(self._reference)

    def time(self, functions: Sequence[Any], seconds: float) -> NDArray[np.float64]:
        self.run(functions[0])
        written = self.written()
        with _as_error(self._kernel.name):
            return interleaved([self._timer(function, written) for function in functions], seconds)

    def _timer(self, function: Any, written: list[int]) -> Timer:  # noqa: ANN401
        start, end = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):  # `torch.cuda.graph` would empty the allocator each time
            graph.capture_begin(capture_error_mode="relaxed")
            try:
                self._initial.restore(written)
                start.record()
                function(*self._arguments)
                end.record()
            finally:
                graph.capture_end()

        def launch() -> float:
            graph.replay()
            torch.cuda.synchronize()
            return float(start.elapsed_time(end)) / 1e3

        return launch


@contextmanager
def _as_error(place: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OutOfResources) as error:
        raise Error(f"{place}: {str(error).strip().splitlines()[0]}") from error
