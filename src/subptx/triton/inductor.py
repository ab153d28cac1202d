"""`torch.compile`'s side: its caches, which bypass Triton's, and its worker processes.

Inductor takes seconds to import, so it is joined when someone else imports it.
"""

import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from subptx.triton import hooks, mode
from subptx.triton.hooks import Function

_FROM_PTX = ("emit_multi_arch_kernel", "package_cpp_only")
"""The settings with which AOTInductor passes on a kernel's PTX as well as its cubin."""

understood = True
"""False once Inductor has turned out to be built in another way, so that its caches could leak."""


@cache
def install() -> None:
    imported = {name for name in _JOINS if name in sys.modules}
    sys.meta_path.insert(0, _AfterImport(_JOINS.keys() - imported))
    for name in imported:
        _join(sys.modules[name])


def _join(module: ModuleType) -> None:
    global understood
    try:
        _JOINS[module.__name__](module)
    except AttributeError as error:
        understood = False
        mode.switch(None)
        mode.warn(f"it is disabled, because this release of PyTorch is not supported: {error}")


class _AfterImport:
    """A finder that lets the others find a module, and joins it once it has been executed."""

    def __init__(self, waiting: set[str]) -> None:
        self._waiting = waiting

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        self._waiting.remove(name)
        try:
            spec = find_spec(name)
        finally:
            self._waiting.add(name)

        def execute(plain: Function, module: ModuleType) -> None:
            plain(module)
            if module.__name__ == name:  # a loader may serve other modules too
                _join(module)

        if spec:
            hooks.wrap(spec.loader, "exec_module", execute)
        return spec


def _join_graph_cache(codecache: Any) -> None:  # noqa: ANN401
    """A cached graph carries its cubins along. AOTAutograd's cache takes its keys from the same class.

    This module also keeps the kernels that AOTInductor ships.
    """

    def describe(plain: Function, details: Any, *args: object, **kwargs: object) -> None:  # noqa: ANN401
        plain(details, *args, **kwargs)
        if mode.current:
            details.subptx = mode.current.salt

    def export(plain: Function, *args: object, **kwargs: object) -> object:
        settings = codecache.config.aot_inductor
        if mode.current and (name := next((each for each in _FROM_PTX if getattr(settings, each, 0)), None)):
            mode.warn(
                f"with aot_inductor.{name}, kernels may be built again from their PTX, and so be shipped "
                "without subptx's repairs and optimisations. Run `subptx check` on the library that is built"
            )
        return plain(*args, **kwargs)

    hooks.wrap(codecache.FxGraphHashDetails, "__init__", describe)
    hooks.wrap(codecache.CudaKernelParamCache, "set", export)


def _join_source_cache(utilities: Any) -> None:  # noqa: ANN401
    """Kernels are kept by their generated source, which holds a hash that is worked out only once."""
    mode.listeners.append(utilities.triton_hash_with_backend.cache_clear)


def _join_workers(async_compile: Any) -> None:  # noqa: ANN401
    async_compile._worker_compile_triton = _Job(async_compile._worker_compile_triton)


_JOINS: dict[str, Function] = {
    "torch.utils._triton": _join_source_cache,
    "torch._inductor.codecache": _join_graph_cache,
    "torch._inductor.async_compile": _join_workers,
}


class _Job:
    """What Inductor sends to a worker. It takes the mode along, so workers may have started at any time."""

    def __init__(self, plain: Function) -> None:
        self._plain = plain

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._plain(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_work, mode.current, self._plain)


def _work(own: mode.Mode | None, plain: Function, *args: object, **kwargs: object) -> "_Reply":
    hooks.install()
    messages: list[str] = []
    mode.outbox = messages
    mode.switch(own)
    return _Reply(plain(*args, **kwargs), messages)


class _Reply:
    """Arrives in the parent as the bare result, and gives the worker's warnings there."""

    def __init__(self, result: object, messages: list[str]) -> None:
        self._contents = result, messages

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, self._contents


def _receive(result: object, messages: list[str]) -> object:
    for message in messages:
        mode.warn(message)
    return result
