"""A table that fills itself. Most words and operands repeat, and a hit here runs no Python code."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")
_LIMIT = 1 << 18


class Memo(dict[Key, Value]):
    """The results of a function, by argument. It starts afresh when it is full."""

    def __init__(self, function: Callable[[Key], Value]) -> None:
        super().__init__()
        self._function = function

    def __missing__(self, key: Key) -> Value:
        if len(self) >= _LIMIT:
            self.clear()
        self[key] = value = self._function(key)
        return value
