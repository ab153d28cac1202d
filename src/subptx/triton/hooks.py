"""The places where subptx joins Triton. With no mode on, each does just what it replaced.

Triton's hook for its stages is left to others: it has one slot, and in 3.6 it is not in the cache's key.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial, wraps
from operator import attrgetter
from typing import Any

import triton
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources

from subptx.errors import Error
from subptx.triton import mode, winners

OLDEST = (3, 6)
_MODE = "_subptx_mode"
_REPLACED = "_subptx_replaced"
_suspended = ContextVar("suspended", default=False)

Function = Callable[..., Any]


def wrap(owner: object, name: str, wrapper: Function) -> None:
    """Replace a function or method by `wrapper`, which takes the old one in front of its arguments."""
    old = getattr(owner, name)
    setattr(owner, name, wraps(old)(lambda *args, **kwargs: wrapper(old, *args, **kwargs)))


@cache
def install() -> None:
    if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST:
        raise Error(f"subptx needs Triton {OLDEST[0]}.{OLDEST[1]} or later, and this is {triton.__version__}")
    wrappers: list[tuple[object, str, Function]] = [
        (CUDABackend, "hash", _disk_key),
        (CUDABackend, "make_cubin", _make_cubin),
        # Of an autotuner's many configurations only one is used, so only that one is worth our time.
        (Autotuner, "_bench", plainly),
        (Autotuner, "check_disk_cache", plainly),
        (CompiledKernel, "__init__", _open_kernel),
        (CompiledKernel, "_init_handles", _load_kernel),
    ]
    # Every name is looked up before any is replaced: some hooks without the others would mix up the caches.
    memory_key = triton.runtime.jit.compute_cache_key
    attrgetter("disable_ptxas_opt")(triton.knobs.nvidia)
    for owner, name, _ in wrappers:
        getattr(owner, name)
    for owner, name, wrapper in wrappers:
        wrap(owner, name, wrapper)
    triton.runtime.jit.compute_cache_key = partial(_memory_key, memory_key)


def plainly(function: Function, /, *args: object, **kwargs: object) -> Any:  # noqa: ANN401
    """Call a function with Triton's own kernels. Other threads keep ours."""
    token = _suspended.set(True)
    try:
        return function(*args, **kwargs)
    finally:
        _suspended.reset(token)


def _mode() -> mode.Mode | None:
    return None if _suspended.get() else mode.current


def _disk_key(plain: Function, backend: object) -> str:
    """Each compilation has a backend of its own, which keeps the mode that its key was made in."""
    own = _mode()
    setattr(backend, _MODE, own)
    key: str = plain(backend)
    return key + own.salt if own else key


def _memory_key(plain: Function, *arguments: object) -> str:
    """Called at each launch. Kernels of other modes stay loaded, since a CUDA graph may hold them."""
    key: str = plain(*arguments)
    return f"{key}{own.salt}{winners.saved}" if (own := _mode()) else key


def _make_cubin(plain: Function, backend: object, ptx: str, metadata: dict[str, Any], *rest: object) -> bytes:
    cubin: bytes = plain(backend, ptx, metadata, *rest)
    if not (own := getattr(backend, _MODE, None)):
        return cubin
    from subptx.triton.postprocess import postprocess

    result = postprocess(cubin, metadata["name"], own.repair)
    key = winners.key_of(ptx, metadata)
    metadata["subptx"] = {"outcome": result.outcome, "warning": result.warning, "key": key}
    return result.cubin


def _open_kernel(plain: Function, kernel: CompiledKernel, *args: object, **kwargs: object) -> None:
    """Runs for a kernel from the cache too. A tuned winner goes in here, and so never into that cache."""
    plain(kernel, *args, **kwargs)
    if not (note := getattr(kernel.metadata, "subptx", None)):
        return
    if not triton.knobs.nvidia.disable_ptxas_opt and (winner := winners.find(note["key"])):
        setattr(kernel, _REPLACED, (kernel.kernel, note["outcome"]))
        kernel.kernel = kernel.asm["cubin"] = winner
        note["outcome"] = "tuned"
    elif note["warning"]:
        mode.warn(note["warning"])


def _load_kernel(plain: Function, kernel: CompiledKernel) -> None:
    launcher = kernel._run
    _load_code(plain, kernel)
    if kernel._run is not launcher and (own := _mode()) and own.races:
        from subptx.triton.races import checking

        kernel._run = checking(kernel, kernel._run)


def _load_code(plain: Function, kernel: CompiledKernel) -> None:
    """If the driver refuses a winner, the code that it replaced is loaded instead."""
    try:
        plain(kernel)
    except (RuntimeError, OutOfResources) as error:
        if _REPLACED not in vars(kernel):
            raise
        note = kernel.metadata.subptx
        kernel.kernel, note["outcome"] = vars(kernel).pop(_REPLACED)
        kernel.asm["cubin"] = kernel.kernel
        kernel.module = kernel.function = kernel._run = None
        plain(kernel)
        mode.warn(f"a tuned kernel is not used: {kernel.name} cannot be loaded: {error}")
        if note["warning"]:
            mode.warn(note["warning"])
