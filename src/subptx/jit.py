"""Compiling hot loops with numba, behind a disk cache that can only save time.

numba's own cache raises if it finds no writable folder, if the disk is full, or if one of its files is
damaged. Here each of these means only that the function is compiled again.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import config, njit, types
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])
_Cache: Any = FunctionCache  # its methods have no annotations
_BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
"""No counting of references to arrays, and no checks for division by zero."""
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class _OptionalCache(_Cache):  # type: ignore[misc]
    def load_overload(self, signature: object, context: object) -> object:
        try:
            # numba's own method first imports all that it could compile, and SciPy. Loading needs only this.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()  # so that the next save starts from a sound index
            return None

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def compiled(function: F) -> F:
    """A decorator for a function that only compiled code calls. It may allocate nothing."""
    dispatcher: Any = njit(**_BARE, **_NO_WRAPPERS)(function)
    if not config.DISABLE_JIT:  # type: ignore[attr-defined]
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda given, named: template(tuple(map(_general, given)), named)
    return cast("F", dispatcher)


def _general(kind: Any) -> object:  # noqa: ANN401
    """numba would compile a function anew for each constant, and each width of integer, that it is given."""
    return types.int64 if isinstance(kind, types.Integer) else types.unliteral(kind)  # type: ignore[no-untyped-call]


def inlined(function: F) -> F:
    """Like `compiled`, for a function that returns part of an array."""
    return cast("F", njit(**_BARE, inline="always")(function))


def primitive(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for a function that writes LLVM code, as numba's `intrinsic` is."""
    return cast("Callable[..., Any]", intrinsic(function))


def entry_point(*sources: str) -> Callable[[F], F]:
    """A decorator for a function through which Python calls `compiled` ones.

    numba compiles again only when the function's own file changes, so `sources` names, as globs within this
    package, the files of all that it calls.
    """

    def decorate(function: F) -> F:
        dispatcher: Any = cached_njit(**_BARE)(function)
        if isinstance(getattr(dispatcher, "_cache", None), _OptionalCache):
            dispatcher._cache._cache_file._source_stamp = _digest(sources)
        return cast("F", dispatcher)

    return decorate


@cache
def _digest(sources: tuple[str, ...]) -> bytes:
    paths = sorted(path for pattern in sources for path in Path(__file__).parent.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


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
