"""What the emulator is asked to run, and the ways in which a run can fail."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from numpy.typing import NDArray

Extent = tuple[int, int, int]
LIMIT = 100_000_000
"""Warp instructions for one cluster, unless the user gives another limit."""


class Allocation(NamedTuple):
    name: str
    start: int
    size: int
    contents: Callable[[], Iterable[bytes | NDArray[Any]]]  # in pieces; what they leave out is zeros
    element: str = ""  # the type of its elements, where that is known


@dataclass(frozen=True)
class Problem:
    """A launch, with addresses for its memory."""

    grid: Extent
    block: Extent
    cluster: Extent | None  # None leaves it to the kernel
    shared_bytes: int  # dynamic
    parameters: bytes
    allocations: tuple[Allocation, ...]
    addresses: Mapping[str, int] = field(default_factory=dict)  # of the module's variables that those hold
    values: Mapping[str, bytes] = field(default_factory=dict)  # for others of its variables

    @property
    def threads(self) -> int:
        return math.prod(self.block)


class Trouble(StrEnum):
    """What ends a run early."""

    OUT_OF_BOUNDS = "out-of-bounds"
    MISALIGNED = "misaligned-access"
    DEADLOCK = "deadlock"
    TRAP = "trap"
    LIMIT = "limit"
    NEEDS_OTHERS = "needs-others"  # it waits for blocks that were left out
    UNSUPPORTED = "unsupported"


class Halt(Exception):
    """A run cannot go on."""

    def __init__(self, trouble: Trouble, message: str, pc: int | None = None) -> None:
        super().__init__(trouble, message, pc)
        self.trouble, self.message, self.pc = trouble, message, pc
