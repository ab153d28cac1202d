"""Compiling hot loops with numba, behind a disk cache that can only save time.

numba's own cache raises if it finds no writable folder, if the disk is full, or if one of its files is
damaged. Here each of these means only that the function is compiled again.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import config, njit
from numba.core.caching import FunctionCache

F = TypeVar("F", bound=Callable[..., Any])
_Cache: Any = FunctionCache  # its methods have no annotations


class _OptionalCache(_Cache):  # type: ignore[misc]
    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()  # so that the next save starts from a sound index
            return None

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def cached_njit(signature: object = None, **options: Any) -> Callable[[F], F]:  # noqa: ANN401
    """A decorator like `numba.njit(signature, cache=True, **options)`."""

    def decorate(function: F) -> F:
        if config.DISABLE_JIT:  # type: ignore[attr-defined]
            return function
        dispatcher: Any = njit(**options)(function)
        with suppress(RuntimeError, OSError):  # there is no folder to write to
            dispatcher._cache = _OptionalCache(function)
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return cast("F", dispatcher)

    return decorate
