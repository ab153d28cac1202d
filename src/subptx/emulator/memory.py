"""Global memory. It starts in a temporary file, of which each run has a private, copy-on-write view."""

import mmap
import tempfile
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.emulator.problem import Allocation
from subptx.emulator.state import PAGE_BITS
from subptx.errors import Error

Bytes = NDArray[np.uint8]
PAGE = 1 << PAGE_BITS
MAX_BYTES = 16 << 30


class Changes(NamedTuple):
    """The pages that a run wrote."""

    numbers: NDArray[np.int64]
    pages: Bytes


class Memory:
    def __init__(self, allocations: Iterable[Allocation]) -> None:
        self.allocations = sorted((each for each in allocations if each.size), key=lambda each: each.start)
        rows, size = [(0, 0, 0)], 0
        for _, start, length, *_ in self.allocations:
            if start < rows[-1][1]:  # a variable within an allocation
                rows[-1] = rows[-1][0], max(rows[-1][1], start + length), rows[-1][2]
            else:
                rows.append((start, start + length, size + -size % PAGE))
            size = rows[-1][2] + rows[-1][1] - rows[-1][0]
        if size > MAX_BYTES:
            raise Error(f"the launch has {size:,} bytes of memory, and the emulator takes {MAX_BYTES:,}")
        self.regions, self.size = np.array(rows, np.int64), size + -size % PAGE + PAGE
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._file.truncate(self.size)
            for each in self.allocations:
                self._file.seek(self.offset(each.start, each.size) or 0)
                for piece in each.contents():
                    self._file.write(piece if isinstance(piece, bytes) else piece.tobytes())
            self._file.flush()
        except OSError as error:
            raise Error(
                f"{tempfile.gettempdir()}: no room for the launch's memory: {error.strerror}"
            ) from error

    def close(self) -> None:
        self._file.close()

    def offset(self, address: int, size: int) -> int | None:
        """Where some bytes lie in a view, if one allocation has them all."""
        start, end, offset = self.regions[
            max(int(self.regions[:, 0].searchsorted(address, "right")) - 1, 0)
        ].tolist()
        return offset + address - start if start <= address <= end - size and start else None

    def describe(self, address: int) -> str:
        """An address, by the nearest allocation."""
        near = min(
            self.allocations, key=lambda x: max(x.start - address, address - x.start - x.size), default=None
        )
        if near is None or not -(1 << 28) < address - near.start < near.size + (1 << 28):
            return f"the address {address & (1 << 64) - 1:#x}"
        return f"byte {address - near.start:,} of {near.name}, which has {near.size:,}"

    def view(self) -> "View":
        return View(self, np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8))


class View:
    def __init__(self, memory: Memory, data: Bytes) -> None:
        self.memory, self.data = memory, data
        self.dirty = np.zeros(memory.size >> PAGE_BITS, np.uint8)

    def at(self, address: int, size: int) -> Bytes | None:
        offset = self.memory.offset(address, size)
        return None if offset is None else self.data[offset : offset + size]

    def of(self, allocation: Allocation) -> Bytes:
        found = self.at(allocation.start, allocation.size)
        return self.data[:0] if found is None else found

    def changes(self) -> Changes:
        numbers = np.flatnonzero(self.dirty)
        return Changes(numbers, self.data.reshape(-1, PAGE)[numbers])

    def apply(self, changes: Changes, initial: "View") -> None:
        """Take in the bytes that another run changed."""
        own, old = self.data.reshape(-1, PAGE), initial.data.reshape(-1, PAGE)[changes.numbers]
        own[changes.numbers] = np.where(changes.pages != old, changes.pages, own[changes.numbers])
        self.dirty[changes.numbers] = 1
