"""Fatbins: the cubins of several architectures, each plain or compressed, beside PTX and the like."""

import sys
from collections.abc import Iterator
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
_ENTRY = Struct("<HHIQI8sI8sQ8sQ")
_CUBIN = 2
_LZ4, _ZSTD, _ACCELERATED = 0x2000, 0x8000, 0x100000
_ALIGNMENT = 8
_ABI_AT, _ABI_WITH_ZSTD = 8, 8
_ZSTD_LEVELS = (19, 22, 17)  # none is the smallest on all code


class Entry(NamedTuple):
    """The header of one image. Fields that subptx has no use for are kept as bytes."""

    kind: int
    version: int
    header_size: int
    room: int  # the bytes behind the header, padding included
    packed_size: int
    image_version: bytes
    number: int  # of the architecture
    name: bytes
    flags: int
    reserved: bytes
    plain_size: int

    @classmethod
    def at(cls, data: Data, offset: int) -> "Entry":
        return cls._make(_ENTRY.unpack_from(data, offset))

    @property
    def arch(self) -> str:
        return f"sm_{self.number}{'a' if self.flags & _ACCELERATED else ''}"

    @property
    def size(self) -> int:
        return self.header_size + self.room


def cubin_offsets(data: Data, start: int, end: int) -> Iterator[int]:
    """Where each cubin's entry starts, in the fatbins that a linker laid end to end in data[start:end]."""
    while (start := data.find(MAGIC, start, end)) >= 0:
        if start + _HEADER.size > end:
            raise Malformed(f"truncated or damaged: the fatbin at byte {start:,} is cut short")
        _, _, header_size, size = _HEADER.unpack_from(data, start)
        offset, stop = start + header_size, start + header_size + size
        if header_size < _HEADER.size or stop > end:
            raise Malformed(f"truncated or damaged: the fatbin at byte {start:,} has an impossible size")
        while offset < stop:
            entry = Entry.at(data, offset) if offset + _ENTRY.size <= stop else None
            if entry is None or entry.header_size < _ENTRY.size or offset + entry.size > stop:
                raise Malformed(f"the fatbin's entry at byte {offset:,} has an impossible size")
            if entry.kind == _CUBIN:
                yield offset
            offset += entry.size
        start = stop


def unpack(data: Data, offset: int) -> bytes | memoryview:
    """The cubin of the entry at an offset. A plain one is not copied."""
    entry = Entry.at(data, offset)
    payload = memoryview(data)[offset + entry.header_size : offset + entry.size]
    if not entry.flags & (_LZ4 | _ZSTD):
        return payload
    if entry.plain_size > MAX_BYTES:
        raise Malformed(f"{entry.plain_size:,} bytes is over the limit of {MAX_BYTES:,}")
    plain = (_from_zstd if entry.flags & _ZSTD else _from_lz4)(payload[: entry.packed_size], entry.plain_size)
    if len(plain) != entry.plain_size:
        raise Malformed("its compressed data is damaged")
    return plain


def repack(data: Data, offset: int, cubin: bytes) -> bytes | None:
    """An entry of the same size as that at the offset, with another cubin in it. None if it does not fit."""
    old = Entry.at(data, offset)
    for flag, payload in _packings(cubin.ljust(aligned(len(cubin), _ALIGNMENT), b"\0"), old.flags):
        if len(payload) <= old.room:
            new = old._replace(flags=old.flags & ~_LZ4 | flag)
            if flag:
                new = new._replace(packed_size=len(payload), plain_size=aligned(len(cubin), _ALIGNMENT))
            options = data[offset + _ENTRY.size : offset + old.header_size]
            return _ENTRY.pack(*new) + options + payload.ljust(old.room, b"\0")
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
