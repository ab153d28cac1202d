"""A table that fills itself. Most words and operands repeat, and a hit here runs no Python code."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")
_LIMIT = 1 << 18


class Memo(dict[Key, Value]):
    """The results of a function, by argument. It starts afresh when it is full."""

    def __init__(self, function: Callable[[Key], Value], limit: int | None = _LIMIT) -> None:
        super().__init__()
        self._function, self._limit = function, limit

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__
    """A table stands for its function, whatever it holds so far."""

    def __missing__(self, key: Key) -> Value:
        if len(self) == self._limit:
            self.clear()
        self[key] = value = self._function(key)
        return value
