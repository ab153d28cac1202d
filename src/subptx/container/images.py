"""The images in a fatbin's entries: cubins, PTX and the like.

An entry usually holds one. An entry from `nvcc --concat` holds several, compressed as one stream. Its header
ends in a table: a count, the table's size, and for each image a header like an entry's, in which
`header_size` is where the image starts in the stream.
"""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from subptx.container import fatbin
from subptx.container.elf import aligned
from subptx.container.fatbin import ALIGNMENT, ENTRY, Data, ImageHeader

PTX, CUBIN, LTO_IR = 1, 2, 8
"""Values of ImageHeader.kind."""
_CONCATENATED = 0x100
_MAX_MEMBERS = 64  # there is one for each architecture, and reading any of them unpacks them all
_PAIR = Struct("<II")


class Image(NamedTuple):
    """One image of an entry."""

    offset: int  # of the entry in the file
    member: int | None  # its place in a concatenated entry
    header: ImageHeader  # as it was read; only its kind and architecture outlast an edit


def images_at(data: Data, offset: int) -> list[Image]:
    """The images of one entry. A concatenated entry that is not understood stands for itself."""
    entry = ImageHeader.at(data, offset)
    members = _members(data, offset) if entry.kind == _CONCATENATED else []
    images = [Image(offset, number, header) for number, (_, header) in enumerate(members)]
    return images or [Image(offset, None, entry)]


def read_image(data: Data, offset: int, member: int | None) -> bytes | memoryview:
    """The bytes of an image, unpacked."""
    stream = fatbin.unpack(data, offset)
    if member is None:
        return stream
    _, header = _members(data, offset)[member]
    return stream[header.header_size : header.size]


def replace_image(data: Data, offset: int, member: int | None, image: bytes) -> bytes | None:
    """An entry of the same size as that at the offset, with another image in it. None if it does not fit."""
    if member is None:
        return fatbin.repack(data, offset, image)
    members, stream = _members(data, offset), bytes(fatbin.unpack(data, offset))
    old, image = members[member][1], image.ljust(aligned(len(image), ALIGNMENT), b"\0")
    packed = fatbin.repack(data, offset, stream[: old.header_size] + image + stream[old.size :])
    if packed is None:
        return None
    entry = bytearray(packed)
    ENTRY.pack_into(entry, members[member][0], *old._replace(room=len(image)))
    for at, later in members[member + 1 :]:
        ENTRY.pack_into(entry, at, *later._replace(header_size=later.header_size + len(image) - old.room))
    return bytes(entry)


def _members(data: Data, offset: int) -> list[tuple[int, ImageHeader]]:
    """Each image's header, and where that is in the entry. Empty unless they account for all of it."""
    entry = ImageHeader.at(data, offset)
    table, at, end = bytes(data[offset : offset + entry.header_size]), ENTRY.size + _PAIR.size, 0
    members: list[tuple[int, ImageHeader]] = []
    while at + ENTRY.size <= len(table) and len(members) < _MAX_MEMBERS:
        header = ImageHeader.at(table, at)
        if header.header_size != end or header.compressed:
            return []
        members.append((at, header))
        at, end = at + aligned(max(_ends(table[at:], header)), ALIGNMENT), header.size
    counts = _PAIR.pack(len(members), len(table) - ENTRY.size)
    return members if table.startswith(counts, ENTRY.size) and end == entry.unpacked_size else []


def _ends(table: bytes, header: ImageHeader) -> Iterator[int]:
    """Where the parts of the table's first header end. Its name and its options each end in a zero."""
    yield ENTRY.size
    name, length = _PAIR.unpack(header.name)
    yield name + length + 1
    if 0 < (pointer := _PAIR.unpack(header.image_version)[0]) <= len(table) - _PAIR.size:
        options, length = _PAIR.unpack_from(table, pointer)
        yield options + length + 1
