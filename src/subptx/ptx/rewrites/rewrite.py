"""What every rewrite is: a small value that says how to change a kernel, and what it then assumes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import ClassVar, NamedTuple

from subptx.ptx.geometry import Geometry
from subptx.ptx.guard import Guard
from subptx.ptx.syntax import Function, Instruction, Module


class Context(NamedTuple):
    """What a rewrite may need to know besides the kernel."""

    module: Module
    offsets: dict[str, int]  # where each of the kernel's parameters starts
    pointers: frozenset[int] = (
        frozenset()
    )  # the offsets, among the parameters, of what launches show to be pointers


class Rewritten(NamedTuple):
    function: Function
    guard: Guard = Guard()
    geometry: Geometry = Geometry()


@dataclass(frozen=True)
class Rewrite(ABC):
    """`sites` has the origins of the loads or stores to work on, or on whose loops to work. None is all."""

    kind: ClassVar[str]
    """Its name in reports."""
    sites: frozenset[int] | None = field(default=None, kw_only=True)

    @abstractmethod
    def apply(self, function: Function, context: Context) -> Rewritten | None:
        """None if there is nothing that it can change."""

    @abstractmethod
    def advice(self, function: Function, context: Context) -> str:
        """The change in the source that would do the same."""

    def selects(self, instruction: Instruction) -> bool:
        return self.sites is None or instruction.origin in self.sites

    def where(self, function: Function) -> str:
        """The chosen sites in words, by source line where the PTX has those. Empty for the whole kernel."""
        if self.sites is None:
            return ""
        lines = dict.fromkeys(
            PurePath(function.lines[x]).name for x in sorted(self.sites) if x in function.lines
        )
        return f" (at {listed(lines)})" if lines else f" (for {len(self.sites)} of its accesses only)"


def unguarded(function: Function | None) -> Rewritten | None:
    """The result of a rewrite that holds for every launch."""
    return Rewritten(function) if function else None


def listed(words: Iterable[str]) -> str:
    """ "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
