"""subptx inside Triton's compiler, and so inside `torch.compile`."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from subptx.errors import Error, Unsupported
from subptx.triton import mode

if TYPE_CHECKING:
    from subptx.tuner.results import Tuned

__all__ = ["disable", "enable", "tune"]


def enable(*, repair: bool = False, races: bool = False) -> None:
    """Optimise every kernel that Triton compiles from now on, in this process and in Inductor's workers.

    A kernel with a hazard gets a warning and is left alone, or with `repair` is repaired and then optimised.
    With `races`, each kernel's first launch is emulated before it runs, and each fault gives a warning.
    """
    with _requiring("triton"):
        from subptx.triton import hooks, inductor

        hooks.install()
    inductor.install()
    if inductor.understood:
        mode.switch(mode.Mode(bool(repair), mode.source_digest(), bool(races)))


def disable() -> None:
    """Go back to Triton's own code. What `torch.compile` has built stays until `torch.compiler.reset()`."""
    mode.switch(None)


def tune(
    kernel: object,
    grid: object,
    /,
    *args: object,
    budget: float = 60.0,
    record: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    **kwargs: object,
) -> "Tuned":
    """Tune `kernel[grid](*args, **kwargs)` on those arguments, which are as they were when it returns.

    The winner is kept, and used whenever subptx is enabled. The other keywords are as for `subptx.tune`.
    """
    with _requiring("triton", "torch"):
        from subptx.triton.tuning import tune_kernel

        path = None if record is None else Path(record)
        return tune_kernel(kernel, grid, args, kwargs, budget, path, jobs if executor is None else executor)


@contextmanager
def _requiring(*packages: str) -> Iterator[None]:
    """The packages must be installed, and Triton must have every name that subptx asks it for."""
    if missing := [package for package in packages if not find_spec(package)]:
        raise Error(f"subptx.triton needs {' and '.join(missing)}: `pip install {' '.join(missing)}`")
    try:
        yield
    except (AttributeError, ImportError) as error:
        if _home_of(error).partition(".")[0] != "triton":
            raise
        raise Unsupported(f"this release of Triton is not supported: {error}") from error


def _home_of(error: AttributeError | ImportError) -> str:
    """The module of whatever lacks a name."""
    if isinstance(error, ImportError):
        return error.name or ""
    owner = error.obj if isinstance(error.obj, type) else type(error.obj)
    return error.obj.__name__ if isinstance(error.obj, ModuleType) else owner.__module__
