"""Reading binary records with bounds checks, and writing DWARF's variable-length integers."""

from collections.abc import Iterator
from struct import Struct

from subptx.errors import Error


class Malformed(Error):
    """Bytes that do not follow their format. Whoever knows the file's name adds it to the message."""


def records(layout: Struct, data: bytes, what: str) -> Iterator[tuple[int, ...]]:
    """The fixed-size records that fill `data`."""
    if len(data) % layout.size:
        raise Malformed(f"{what} ends in the middle of an entry")
    return layout.iter_unpack(data)


def string_at(table: bytes, offset: int) -> str:
    """The zero-terminated string at an offset."""
    end = table.find(0, offset)
    if end < 0:
        raise Malformed("a name lies outside its string table")
    return table[offset:end].decode(errors="replace")


class Reader:
    """A cursor over data[at:end]."""

    def __init__(self, data: bytes, at: int = 0, end: int | None = None) -> None:
        self.data = data
        self.at = at
        self.end = len(data) if end is None else min(end, len(data))

    def more(self) -> bool:
        """Whether any bytes are left."""
        return self.at < self.end

    def take(self, count: int) -> bytes:
        """The next bytes."""
        self.at += count
        if self.at > self.end:
            raise Malformed("a record is cut short")
        return self.data[self.at - count : self.at]

    def byte(self) -> int:
        """The next byte."""
        at = self.at
        if at >= self.end:
            raise Malformed("a record is cut short")
        self.at = at + 1
        return self.data[at]

    def integer(self, size: int) -> int:
        """A little-endian unsigned integer."""
        return int.from_bytes(self.take(size), "little")

    def unsigned(self) -> int:
        """An unsigned LEB128 number."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Malformed("a number is too long")

    def signed(self) -> int:
        """A signed LEB128 number."""
        start = self.at
        value = self.unsigned()
        bits = 7 * (self.at - start)
        return value - (1 << bits) if value >> (bits - 1) else value

    def string(self) -> str:
        """A zero-terminated string."""
        text = string_at(self.data, self.at)
        self.at = self.data.index(0, self.at) + 1
        return text


def leb128(value: int, signed: bool = False) -> bytes:
    """A number in DWARF's variable-length form."""
    low, high = (-0x40, 0x40) if signed else (0, 0x80)
    digits = bytearray()
    while not low <= value < high:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value & 0x7F)
    return bytes(digits)
