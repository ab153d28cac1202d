"""Tuning a Triton kernel on its real arguments."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

from subptx.api.check import check
from subptx.errors import Error
from subptx.triton import hooks, winners
from subptx.triton.bench import Snapshot, TritonBench, tensors_in
from subptx.triton.subjects import subject_of
from subptx.tuner.building import ORIGINAL
from subptx.tuner.candidates import CandidatePool
from subptx.tuner.record import Record
from subptx.tuner.results import Rejection, Tuned
from subptx.tuner.search import Search, SearchSetup, check_budget
from subptx.tuner.trials import run_plan
from subptx.workers import Workers


def tune_kernel(
    kernel: object,
    grid: object,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    budget: float,
    record: Path | None,
    workers: Workers,
) -> Tuned:
    check_budget(budget)
    deadline = time.monotonic() + budget
    function = _function_in(kernel)
    if not torch.cuda.is_available():
        raise Error("tuning needs an NVIDIA GPU, and PyTorch finds none")
    torch.cuda.synchronize()
    initial = Snapshot([*args, *kwargs.values()])
    bench = None
    try:
        compiled, bound = _launch_plainly(kernel, function, grid, args, kwargs)
        blocks = (*(grid(bound) if callable(grid) else grid), 1, 1)[:3]  # type: ignore[misc]
        subject, key = (
            replace(subject_of(compiled), grid=(blocks[0], blocks[1], blocks[2])),
            winners.key_of(compiled.asm["ptx"], compiled.metadata._asdict()),
        )
        history = Record(record or winners.place(key, ".record"), subject.digest())
        bench = TritonBench(compiled, blocks, list(bound.values()), initial)
        setup = SearchSetup(partial(run_plan, bench, torch.cuda.get_device_name()), _digest(blocks, bound))
        result = Search(CandidatePool(subject, history, workers), setup).run(deadline)
    finally:
        if bench is None or bench.hung is None:
            initial.restore()
            torch.cuda.synchronize()
        elif entry := history.entries.get(bench.hung):
            history.add_entry(entry.reject(Rejection.FAILS_TO_RUN, "fails to run: it hung"))
    # A kept original overrules `enable`, which might have optimised it or warned of its hazard.
    if result.winner != ORIGINAL or (result.complete and check(result.module, jobs=1).passed):
        winners.save(key, result.module.to_bytes())
    return result


def _function_in(kernel: object) -> JITFunction:
    """The function under any `triton.autotune` and `triton.heuristics`."""
    inner = kernel
    while inner is not None and not isinstance(inner, JITFunction):
        inner = getattr(inner, "fn", None)
    if inner is None:
        raise Error(f"expected a kernel made by @triton.jit, not {kernel!r}")
    return inner


def _launch_plainly(
    kernel: Any,  # noqa: ANN401
    function: JITFunction,
    grid: object,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> tuple[CompiledKernel, dict[str, object]]:
    """Triton's own build, and all its arguments, with those that an autotuner chose."""
    bound: dict[str, object] = {}

    def watch(*args: object, **kwargs: object) -> None:
        own = function.signature.bind(
            *args, **{key: kwargs[key] for key in function.arg_names if key in kwargs}
        )
        own.apply_defaults()
        bound.update(own.arguments)

    function.pre_run_hooks.append(watch)
    try:
        return hooks.plainly(kernel[grid], *args, **kwargs), bound
    finally:
        function.pre_run_hooks.remove(watch)


def _digest(blocks: Sequence[int], bound: Mapping[str, object]) -> str:
    """A digest of the problem's shape. Tensors' contents are left out: in most programs they vary."""
    shapes = [(tuple(each.shape), each.stride()) for each in tensors_in(list(bound.values()))]
    numbers = [each for each in bound.values() if isinstance(each, int | float)]
    return hashlib.sha256(repr((blocks, shapes, numbers)).encode()).hexdigest()[:16]
