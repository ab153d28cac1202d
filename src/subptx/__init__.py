"""Optimise, check and assemble NVIDIA GPU machine code.

The names in `__all__` are the public interface. Each is imported on first use, so that commands start fast.
"""

import time
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from subptx.api.check import CheckResult as CheckResult
    from subptx.api.check import KernelCheck as KernelCheck
    from subptx.api.check import check as check
    from subptx.api.diff import diff as diff
    from subptx.api.explain import Explanation as Explanation
    from subptx.api.explain import KernelExplanation as KernelExplanation
    from subptx.api.explain import LoopExplanation as LoopExplanation
    from subptx.api.explain import explain as explain
    from subptx.api.module import Module as Module
    from subptx.api.module import load as load
    from subptx.api.optimize import KernelOptimization as KernelOptimization
    from subptx.api.optimize import Optimized as Optimized
    from subptx.api.optimize import optimize as optimize
    from subptx.api.run import run as run
    from subptx.api.views import BlockView as BlockView
    from subptx.api.views import InstructionView as InstructionView
    from subptx.api.views import KernelView as KernelView
    from subptx.builder.kernel import Builder as Builder
    from subptx.captures.capturing import capture as capture
    from subptx.captures.folder import Capture as Capture
    from subptx.compare.results import Diff as Diff
    from subptx.compare.results import KernelDiff as KernelDiff
    from subptx.errors import Error as Error
    from subptx.errors import Unsupported as Unsupported
    from subptx.programs.entry import tune as tune
    from subptx.programs.results import TunedKernel as TunedKernel
    from subptx.programs.results import TunedProgram as TunedProgram
    from subptx.runtime.comparison import KernelRun as KernelRun
    from subptx.runtime.comparison import Run as Run
    from subptx.runtime.launch import Launch as Launch
    from subptx.tuner.results import Candidate as Candidate
    from subptx.tuner.results import Tuned as Tuned
    from subptx.verify.findings import Finding as Finding

_IMPORTED_AT = time.time_ns()
"""The cache stores nothing from a process during whose life subptx's source has changed."""
_HOMES = {
    "BlockView": "subptx.api.views",
    "Builder": "subptx.builder.kernel",
    "Candidate": "subptx.tuner.results",
    "Capture": "subptx.captures.folder",
    "CheckResult": "subptx.api.check",
    "Diff": "subptx.compare.results",
    "Error": "subptx.errors",
    "Explanation": "subptx.api.explain",
    "Finding": "subptx.verify.findings",
    "InstructionView": "subptx.api.views",
    "KernelCheck": "subptx.api.check",
    "KernelDiff": "subptx.compare.results",
    "KernelExplanation": "subptx.api.explain",
    "KernelOptimization": "subptx.api.optimize",
    "KernelRun": "subptx.runtime.comparison",
    "KernelView": "subptx.api.views",
    "Launch": "subptx.runtime.launch",
    "LoopExplanation": "subptx.api.explain",
    "Module": "subptx.api.module",
    "Optimized": "subptx.api.optimize",
    "Run": "subptx.runtime.comparison",
    "Tuned": "subptx.tuner.results",
    "Unsupported": "subptx.errors",
    "TunedKernel": "subptx.programs.results",
    "TunedProgram": "subptx.programs.results",
    "capture": "subptx.captures.capturing",
    "check": "subptx.api.check",
    "diff": "subptx.api.diff",
    "explain": "subptx.api.explain",
    "load": "subptx.api.module",
    "optimize": "subptx.api.optimize",
    "run": "subptx.api.run",
    "tune": "subptx.programs.entry",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return sorted(_HOMES)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("blas", "triton"):
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'subptx' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
