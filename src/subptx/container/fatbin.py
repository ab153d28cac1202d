"""Fatbins: the cubins of several architectures, each plain or compressed, beside PTX and the like."""

import re
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from mmap import mmap
from struct import Struct
from types import ModuleType
from typing import NamedTuple

from subptx.container.elf import MAX_BYTES, aligned
from subptx.container.reader import Malformed

Data = bytes | mmap

MAGIC = b"\x50\xed\x55\xba"
_HEADER = Struct("<4sHHQ")
ENTRY = Struct("<HHIQI8sI8sQ8sQ")
_LZ4, _ZSTD, _ACCELERATED = 0x2000, 0x8000, 0x100000
ALIGNMENT = 8
_NOT_PADDING = re.compile(rb"[^\0]")
_FREE_BYTES, _MAX_EXPANSION = 64 << 20, 256
_ABI_AT, _ABI_WITH_ZSTD = 8, 8
_ZSTD_LEVELS = (19, 22, 17)  # none is the smallest on all code


class ImageHeader(NamedTuple):
    """The header of one image. Fields that subptx has no use for are kept as bytes."""

    kind: int
    version: int
    header_size: int
    room: int  # the bytes behind the header, padding included
    packed_size: int
    image_version: bytes  # behind the offset of its options, if it has any
    number: int  # of the architecture
    name: bytes  # the offset and length of its source's name
    flags: int
    reserved: bytes
    plain_size: int

    @classmethod
    def at(cls, data: Data, offset: int) -> "ImageHeader":
        return cls._make(ENTRY.unpack_from(data, offset))

    @property
    def arch(self) -> str:
        return f"sm_{self.number}{'a' if self.flags & _ACCELERATED else ''}"

    @property
    def size(self) -> int:
        return self.header_size + self.room

    @property
    def compressed(self) -> bool:
        return bool(self.flags & (_LZ4 | _ZSTD))

    @property
    def unpacked_size(self) -> int:
        return self.plain_size if self.compressed else self.room


class Fatbin(NamedTuple):
    """One fatbin, or with `entries` None some bytes that are neither that nor padding."""

    start: int
    entries: list[int] | None  # where each starts


def fatbins(data: Data, start: int, end: int) -> Iterator[Fatbin]:
    """The fatbins that a linker laid end to end in data[start:end]."""
    while found := _NOT_PADDING.search(data, start, end):
        start = found.start()
        if data[start : start + len(MAGIC)] != MAGIC:
            yield Fatbin(start, None)
            if (start := data.find(MAGIC, start, end)) < 0:
                return
        if start + _HEADER.size > end:
            raise Malformed(f"truncated or damaged: the fatbin at byte {start:,} is cut short")
        _, _, header_size, size = _HEADER.unpack_from(data, start)
        offset, stop, entries = start + header_size, start + header_size + size, []
        if header_size < _HEADER.size or stop > end:
            raise Malformed(f"truncated or damaged: the fatbin at byte {start:,} has an impossible size")
        while offset < stop:
            entry = ImageHeader.at(data, offset) if offset + ENTRY.size <= stop else None
            if entry is None or entry.header_size < ENTRY.size or offset + entry.size > stop:
                raise Malformed(f"the fatbin's entry at byte {offset:,} has an impossible size")
            entries.append(offset)
            offset += entry.size
        yield Fatbin(start, entries)
        start = stop


def check_expansion(entries: Sequence[ImageHeader]) -> None:
    """Refuse a small file that would fill the memory."""
    stored, plain = sum(entry.room for entry in entries), sum(entry.unpacked_size for entry in entries)
    if plain > (limit := max(_FREE_BYTES, _MAX_EXPANSION * stored)):
        raise Malformed(f"{stored:,} bytes would unpack to {plain:,}, which is over the limit of {limit:,}")


def unpack(data: Data, offset: int) -> bytes | memoryview:
    """The contents of the entry at an offset. Plain ones are not copied."""
    entry = ImageHeader.at(data, offset)
    payload = memoryview(data)[offset + entry.header_size : offset + entry.size]
    if not entry.compressed:
        return payload
    if entry.plain_size > MAX_BYTES:
        raise Malformed(f"{entry.plain_size:,} bytes is over the limit of {MAX_BYTES:,}")
    plain = (_from_zstd if entry.flags & _ZSTD else _from_lz4)(payload[: entry.packed_size], entry.plain_size)
    if len(plain) != entry.plain_size:
        raise Malformed("its compressed data is damaged")
    return plain


def repack(data: Data, offset: int, cubin: bytes) -> bytes | None:
    """An entry of the same size as that at the offset, with another cubin in it. None if it does not fit."""
    old = ImageHeader.at(data, offset)
    for flag, payload in _packings(cubin.ljust(aligned(len(cubin), ALIGNMENT), b"\0"), old.flags):
        if len(payload) <= old.room:
            new = old._replace(flags=old.flags & ~_LZ4 | flag)
            if flag:
                new = new._replace(packed_size=len(payload), plain_size=aligned(len(cubin), ALIGNMENT))
            options = data[offset + ENTRY.size : offset + old.header_size]
            return ENTRY.pack(*new) + options + payload.ljust(old.room, b"\0")
    return None


def _packings(cubin: bytes, flags: int) -> Iterator[tuple[int, bytes]]:
    """Ways to store it that need no newer driver than before. All read LZ4, and those for ABI 8 zstd too."""
    if not flags & (_LZ4 | _ZSTD):
        yield 0, cubin
    if not flags & _ZSTD:
        from lz4 import block

        yield _LZ4, block.compress(cubin, mode="high_compression", compression=12, store_size=False)
    if flags & _ZSTD or cubin[_ABI_AT] >= _ABI_WITH_ZSTD:
        yield from ((_ZSTD, _to_zstd(cubin, level)) for level in _ZSTD_LEVELS)


def _from_lz4(packed: memoryview, size: int) -> bytes:
    from lz4 import block

    try:
        return bytes(block.decompress(packed, uncompressed_size=size))
    except block.LZ4BlockError as error:
        raise Malformed("its compressed data is damaged") from error


def _from_zstd(packed: memoryview, size: int) -> bytes:
    zstd = _zstd()
    try:
        return bytes(zstd.ZstdDecompressor().decompress(packed, size + 1))
    except zstd.ZstdError as error:
        raise Malformed("its compressed data is damaged") from error


def _to_zstd(plain: bytes, level: int) -> bytes:
    return bytes(_zstd().compress(plain, level))


def _zstd() -> ModuleType:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
