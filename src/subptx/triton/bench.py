"""Builds of a Triton kernel, run by Triton's own launcher on the caller's own tensors."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from triton.compiler import CompiledKernel
from triton.runtime.errors import OutOfResources

from subptx import toolkit
from subptx.errors import Error, within
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.builds import Build
from subptx.runtime.driver import POLL_SECONDS, Hang
from subptx.runtime.timer import Timer, graph_timer, interleaved
from subptx.triton.graphs import TorchGraph

PATIENCE = 20
"""A launch has hung once it has taken TIMEOUT, and this many times as long as the first one."""
_never_unloaded: list[object] = []
"""After a hang, unloading a kernel would wait for ever."""


class _Loaded(NamedTuple):
    label: str
    launch: Any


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
    """Runs and times builds in the caller's process, where pointers that tensors hold stay valid."""

    def __init__(
        self, kernel: CompiledKernel, grid: Sequence[int], arguments: Sequence[object], initial: Snapshot
    ) -> None:
        self._kernel, self._grid, self._arguments, self._initial = kernel, grid, arguments, initial
        self._reference: list[Any] = []
        self._loaded: list[_Loaded] = []
        self._timeout = math.inf
        self.hung: str | None = None
        """The label of the build that did not finish. Only the end of the process frees the GPU of it."""

    def load(self, build: Build) -> _Loaded:
        self._check_alive()
        with within(build.place):
            toolkit.check_driver(toolkit.cuda_of(build.image))
        clone = copy.copy(self._kernel)
        clone.kernel, clone.module, clone.function, clone._run = build.image, None, None, None
        with _as_error(build.place):
            self._loaded.append(_Loaded(build.label, clone[self._grid]))
        return self._loaded[-1]

    def unload(self, function: _Loaded) -> None:
        """Triton unloads a kernel, if at all, when it is no longer referred to."""
        self._loaded.remove(function)

    def run(self, function: _Loaded) -> None:
        with _as_error(self._kernel.name):
            self._initial.restore()
            function.launch(*self._arguments)
            self._wait(function)

    def _wait(self, function: _Loaded) -> None:
        began, stream = time.monotonic(), torch.cuda.current_stream()
        while not stream.query():
            if time.monotonic() - began > self._timeout:
                self.hung = function.label
                _never_unloaded.extend(self._loaded)
                self._check_alive()
            time.sleep(POLL_SECONDS)
        if self._timeout == math.inf:
            self._timeout = max(TIMEOUT, PATIENCE * (time.monotonic() - began))

    def _check_alive(self) -> None:
        if self.hung is not None:
            raise Hang(
                f"{self._kernel.name}: the candidate ({self.hung}) hung for {self._timeout:g} s. "
                "The arguments are not restored, and this process cannot use the GPU again. "
                "The next run leaves that candidate out"
            )

    def written(self) -> list[int]:
        return self._initial.differing(self._initial.kept)

    def keep_reference(self) -> None:
        """An argument that the kernel leaves alone needs no second copy."""
        self._reference, written = list(self._initial.kept), self.written()
        for index in written:
            self._reference[index] = self._initial.live[index].clone()

    def matches_reference(self) -> bool:
        return not self._initial.differing(self._reference)

    def time(self, functions: Sequence[_Loaded], seconds: float) -> NDArray[np.float64]:
        self.run(functions[0])
        written = self.written()
        with _as_error(self._kernel.name):
            return interleaved([self._timer(function, written) for function in functions], seconds)

    def _timer(self, function: _Loaded, written: list[int]) -> Timer:
        return graph_timer(
            TorchGraph(torch.cuda.Stream()),
            prepare=partial(self._initial.restore, written),
            work=partial(function.launch, *self._arguments),
            wait=partial(self._wait, function),
        )


@contextmanager
def _as_error(place: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OutOfResources) as error:
        raise Error(f"{place}: {str(error).strip().splitlines()[0]}") from error
