"""Making a module's kernels faster, with a proof that they compute the same bits."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from subptx.api.module import Module, Source, load
from subptx.errors import Error, Unsupported
from subptx.ir import Kernel
from subptx.model.estimate import Estimate
from subptx.module import Cubin
from subptx.passes.improve import improve
from subptx.target.machine import machine_for
from subptx.verify.cubins import Comparison
from subptx.verify.findings import Finding
from subptx.verify.hazards import find_hazards


class Prediction(NamedTuple):
    """What the model says of one trip through a kernel's main loop. None of it is measured."""

    conflicts: int  # cycles lost to the register banks
    reuse: int  # reads served by the reuse cache
    cycles: int
    registers: int  # declared by the kernel


@dataclass(frozen=True)
class KernelOptimization:
    """What became of one kernel."""

    name: str
    reason: str = ""  # why it was left alone; empty if it was changed
    supported: bool = True
    before: Prediction | None = None
    after: Prediction | None = None
    predicted_speedup: float = 1.0
    findings: tuple[Finding, ...] = ()  # hazards that it already had

    @property
    def changed(self) -> bool:
        """Whether it has new code, which is then proved to compute the same bits."""
        return not self.reason


@dataclass(frozen=True)
class Optimized:
    """The new module, and what became of each selected kernel."""

    module: Module
    kernels: tuple[KernelOptimization, ...]


def optimize(
    source: Source,
    *,
    kernels: Sequence[str] = (),
    block_size: int | None = None,
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Optimized:
    """Faster code that computes the same bits. A kernel that cannot be improved stays byte for byte.

    `kernels` selects by name or glob. `block_size` promises how many threads a block will have, which may
    free more registers. `progress` is called with the kernels done and in all. The rest is as for `load`.
    """
    cubin = load(source, arch=arch, options=options, nvcc=nvcc, ptxas=ptxas).cubin
    names = cubin.select([kernels] if isinstance(kernels, str) else kernels)
    reports: dict[str, KernelOptimization] = {}
    improved: dict[str, Kernel] = {}
    for name in names:
        if progress:
            progress(len(reports), len(names))
        reports[name], kernel = _attempt(cubin, name, block_size)
        if kernel:
            improved[name] = kernel
    while improved:
        written = Cubin.from_bytes(cubin.replace(*improved.values()).to_bytes(), cubin.source)
        comparison = Comparison(written, cubin)
        objections = {name: reason for name in improved if (reason := _objection(comparison, name))}
        if not objections:
            return Optimized(Module(written), tuple(reports.values()))
        for name, reason in objections.items():
            del improved[name]
            reason = f"the proof refused the new code, which is a fault in subptx: {reason}"
            reports[name] = replace(
                reports[name], reason=reason, after=reports[name].before, predicted_speedup=1.0
            )
    return Optimized(Module(cubin), tuple(reports.values()))


def _attempt(cubin: Cubin, name: str, block_size: int | None) -> tuple[KernelOptimization, Kernel | None]:
    try:
        kernel = cubin.kernel(name)
        _check_block_size(cubin, kernel, block_size)
        if findings := tuple(find_hazards(kernel)):
            reason = f"it has a hazard already ({findings[0].code}); see `subptx check`"
            return KernelOptimization(name, reason, findings=findings), None
        result = improve(kernel, block_size)
    except Unsupported as error:
        reason = str(error).removeprefix(f"{cubin.source}: ").removeprefix(f"{name}: ")
        return KernelOptimization(name, f"not supported: {reason}", supported=False), None

    def predicted(estimate: Estimate, registers: int) -> Prediction:
        return Prediction(
            round(estimate.conflicts), estimate.reuse, round(estimate.cycles(result.warps)), registers
        )

    before = predicted(result.before, kernel.registers)
    after = predicted(result.after, (result.kernel or kernel).registers)
    return KernelOptimization(name, result.reason, True, before, after, result.speedup), result.kernel


def _check_block_size(cubin: Cubin, kernel: Kernel, block_size: int | None) -> None:
    most = kernel.required_threads or kernel.max_threads or machine_for(kernel.arch).max_threads
    if block_size is not None and not (kernel.required_threads or 1) <= block_size <= most:
        allowed = f"exactly {most}" if kernel.required_threads else f"1 to {most}"
        raise Error(f"{cubin.source}: {kernel.name} takes {allowed} threads in a block, not {block_size}")


def _objection(comparison: Comparison, name: str) -> str:
    try:
        return next((f"{each.message} (at {each.offset:#x})" for each in comparison.kernel(name)), "")
    except Unsupported as error:
        return str(error)
