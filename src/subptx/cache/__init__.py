"""Results that were computed before, found again by their inputs and by subptx's own code.

The cache can only save time: an entry that is damaged or cannot be written is just computed again.
"""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar, cast

from subptx.cache import records, release
from subptx.cache.store import open_store

T = TypeVar("T")

_PRINTING = "SUBPTX_PRINT_AFTER"
"""It asks to see the optimiser at work, so the work must be done."""
_SECONDS_BETWEEN_FLUSHES = 2.0


class Results(Generic[T]):
    """The cache, for the length of one piece of work. Use it in a `with` statement.

    Before results are stored, subptx's source must be seen not to have changed. That takes milliseconds, so
    they are stored in groups.
    """

    def __init__(self) -> None:
        self._store = None if os.environ.get(_PRINTING) else open_store()
        self._waiting: dict[str, bytes] = {}
        self._flushed = time.monotonic()

    def __enter__(self) -> "Results[T]":
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()

    def key(self, inputs: object) -> str | None:
        """The name of the result of these inputs, or None if it is not to be kept."""
        if self._store:
            with suppress(records.NotPlain, OSError):
                return hashlib.sha256(release.digest().encode() + records.dumps(inputs)).hexdigest()
        return None

    def get(self, key: str | None) -> T | None:
        """The result that was stored under a key, if any."""
        if key and self._store and (entry := self._store.get(key)) is not None:
            with suppress(records.NotPlain):
                return cast("T", records.loads(entry))
        return None

    def put(self, key: str | None, result: T) -> None:
        """Store a result, by the end of the `with` statement."""
        if key:
            with suppress(records.NotPlain):
                self._waiting[key] = records.dumps(result)
        if time.monotonic() > self._flushed + _SECONDS_BETWEEN_FLUSHES:
            self._flush()

    def _flush(self) -> None:
        if self._store and self._waiting and release.is_unchanged():
            for key, entry in self._waiting.items():
                self._store.put(key, entry)
        self._waiting, self._flushed = {}, time.monotonic()


def remembered(inputs: object, compute: Callable[[], T]) -> T:
    """What `compute` gives, which must depend on nothing but `inputs`. An exception is not remembered.

    `inputs` should start with a word that names the work. Both are values that `records` can write.
    """
    with Results[T]() as results:
        key = results.key(inputs)
        if (result := results.get(key)) is None:
            results.put(key, result := compute())
        return result
