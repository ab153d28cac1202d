"""What a rewritten kernel assumes of its launch. A launch that fails the guard runs the original code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from struct import pack, unpack
from typing import NamedTuple

Extent = tuple[int, int, int]
GRID, BLOCK, SHARED_BYTES, CLUSTER, COOPERATIVE, PARAMETERS = 0, 12, 24, 28, 40, 48
"""Where each part of a launch starts in `Configuration.to_bytes`, as in the injected library."""
MAX_THREADS = 1024


class Configuration(NamedTuple):
    """A launch without its memory: the extents, and the bytes of the kernel's parameters."""

    grid: Extent
    block: Extent
    shared_bytes: int = 0
    cluster: Extent = (0, 0, 0)  # zeros if the launch names none
    cooperative: bool = False
    parameters: bytes = b""

    def to_bytes(self) -> bytes:
        return (
            pack("<12I", *self.grid, *self.block, self.shared_bytes, *self.cluster, self.cooperative, 0)
            + self.parameters
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Configuration":
        w = unpack("<11I", data[:44].ljust(44, b"\0"))
        return cls(w[0:3], w[3:6], w[6], w[7:10], bool(w[10]), data[PARAMETERS:])

    def word(self, offset: int) -> int:
        """The eight bytes at an offset among the parameters, as a number."""
        return int.from_bytes(self.parameters[offset : offset + 8], "little")


@dataclass(frozen=True)
class Guard:
    """All of its conditions must hold."""

    bits: dict[int, tuple[int, int]] = field(default_factory=dict)
    """By the place of a byte in the launch: a mask, and the value that those bits must have."""
    max_threads: int = MAX_THREADS
    pointers: dict[int, bool] = field(default_factory=dict)
    """By offset among the parameters, whether it is written through, and so must have its own allocation."""

    @classmethod
    def equal(cls, place: int, data: bytes) -> "Guard":
        """These bytes of the launch must have these values."""
        return cls({place + offset: (0xFF, byte) for offset, byte in enumerate(data)})

    def __bool__(self) -> bool:
        return self != Guard()

    def __and__(self, other: "Guard") -> "Guard":
        bits = dict(self.bits)
        for place, (mask, value) in other.bits.items():
            own_mask, own_value = bits.get(place, (0, 0))
            bits[place] = own_mask | mask, own_value | value
        return Guard(bits, min(self.max_threads, other.max_threads), self.pointers | other.pointers)

    def admits(self, launch: Configuration, allocation: Callable[[int], int | None]) -> bool:
        """`allocation` gives the start of the one that an address lies in, or None if that is not known."""
        data = launch.to_bytes()
        if prod(launch.block) > self.max_threads:
            return False
        if any(
            place >= len(data) or data[place] & mask != value for place, (mask, value) in self.bits.items()
        ):
            return False
        starts = [
            (allocation(launch.word(at)), written) for at, written in self.pointers.items() if launch.word(at)
        ]
        shared = (written and sum(other == start for other, _ in starts) > 1 for start, written in starts)
        return all(start is not None for start, _ in starts) and not any(shared)
