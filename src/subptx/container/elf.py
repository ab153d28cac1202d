"""CUDA's ELF files. Reading keeps every offset and every stray byte, so that writing gives the same file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from struct import Struct
from typing import NamedTuple, TypeVar

from subptx.container.reader import Malformed, records
from subptx.errors import Unsupported

Bytes = TypeVar("Bytes", bytes, memoryview)

MAX_BYTES = 1 << 30
MAGIC = b"\x7fELF"
EXECUTABLE = 2
"""Header.type of a linked file."""
CUDA = 190
"""Header.machine of a cubin."""

PROGBITS, SYMTAB, STRTAB, RELA, NOBITS, REL = 1, 2, 3, 4, 8, 9
_WITHOUT_DATA = {0, NOBITS, 0x70000007, 0x70000009, 0x7000000A, 0x70000015}
"""Section types with no bytes in the file. Relocatable cubins have their own, one for each kind of memory."""
WRITE, ALLOC, EXECUTE, INFO_LINK = 0x1, 0x2, 0x4, 0x40
"""Section flags."""
WRITABLE_SEGMENT = 0x2

HEADER = Struct("<IBBBBB7sHHIQQQIHHHHHH")
SECTION = Struct("<IIQQQQIIQQ")
SEGMENT = Struct("<IIQQQQQQ")


class Header(NamedTuple):
    """The file header, after its magic number, word size and byte order."""

    format_version: int
    os_abi: int
    abi: int
    padding: int
    type: int
    machine: int
    version: int
    entry: int
    segments_at: int
    sections_at: int
    flags: int
    header_size: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    names: int  # the index of the section that holds section names


class Section(NamedTuple):
    """A section header and the section's bytes."""

    name: int  # an offset into the names section
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int
    data: bytes = b""

    @property
    def stored(self) -> bool:
        """Whether its size counts bytes in the file, and not only in memory."""
        return self.type not in _WITHOUT_DATA

    def holding(self, data: bytes) -> "Section":
        """This section with other contents."""
        return self._replace(data=data, size=len(data))


class Segment(NamedTuple):
    """A program header."""

    type: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    align: int


def aligned(value: int, alignment: int) -> int:
    """The next multiple of `alignment`, where 0 means none."""
    return value + -value % max(alignment, 1)


@dataclass(frozen=True)
class Elf:
    """A 64-bit little-endian ELF file."""

    header: Header
    sections: tuple[Section, ...]
    segments: tuple[Segment, ...]
    strays: tuple[tuple[int, bytes], ...] = ()
    """Bytes outside every header and section, by offset, unless they are zero padding between two."""

    @classmethod
    def from_bytes(cls, data: bytes) -> "Elf":
        """Parse a cubin, or raise Malformed."""
        header = _read_header(data)
        table = piece(data, header.sections_at, header.section_count * SECTION.size, "the section table")
        bare = (Section._make((*fields, b"")) for fields in SECTION.iter_unpack(table))
        sections, total = [], 0
        for index, section in enumerate(bare):
            if section.stored:
                section = section.holding(piece(data, section.offset, section.size, f"section {index}"))
            total += len(section.data)
            if total > 2 * len(data) or section.align > 1 << 16:
                raise Malformed(f"section {index} has an impossible size or alignment")
            sections.append(section)
        table = piece(data, header.segments_at, header.segment_count * SEGMENT.size, "the program table")
        segments = tuple(map(Segment._make, records(SEGMENT, table, "the program table")))
        elf = cls(header, tuple(sections), segments)
        return replace(elf, strays=tuple(_strays(data, elf)))

    def pieces(self) -> list[tuple[int, bytes]]:
        """Every part of the file with its offset."""
        fields = self.header._replace(padding=0)
        padding = self.header.padding.to_bytes(7, "little")
        parts = [
            (0, HEADER.pack(int.from_bytes(MAGIC, "little"), 2, 1, *fields[:3], padding, *fields[4:])),
            (self.header.sections_at, b"".join(SECTION.pack(*section[:-1]) for section in self.sections)),
            (self.header.segments_at, b"".join(SEGMENT.pack(*segment) for segment in self.segments)),
            *((section.offset, section.data) for section in self.sections),
            *self.strays,
        ]
        return [(offset, data) for offset, data in parts if data]

    def to_bytes(self) -> bytes:
        """The file."""
        pieces = self.pieces()
        size = max(offset + len(data) for offset, data in pieces)
        if size > MAX_BYTES:
            raise Malformed(f"{size:,} bytes is over the limit of {MAX_BYTES:,}")
        image = bytearray(size)
        for offset, data in reversed(pieces):
            image[offset : offset + len(data)] = data
        return bytes(image)

    def with_sections(self, changed: Mapping[int, Section]) -> "Elf":
        """The file with some sections replaced. It is laid out afresh only if a size changes."""
        sections = tuple(changed.get(index, section) for index, section in enumerate(self.sections))
        edited = replace(self, sections=sections)
        if all(section.size == self.sections[index].size for index, section in changed.items()):
            return edited
        edited = edited.packed()
        return replace(edited, segments=tuple(_follow(segment, self, edited) for segment in self.segments))

    def packed(self) -> "Elf":
        """The sections back to back in their present order, then the two tables, as ptxas places them."""
        sections, end = list(self.sections), HEADER.size
        for index in sorted(range(1, len(sections)), key=lambda index: sections[index].offset):
            section = sections[index] = sections[index]._replace(offset=aligned(end, sections[index].align))
            end = section.offset + len(section.data)
        sections_at = aligned(end, 8)
        segments_at = sections_at + len(sections) * SECTION.size if self.header.segment_count else 0
        header = self.header._replace(sections_at=sections_at, segments_at=segments_at)
        return Elf(header, tuple(sections), self.segments)


def _read_header(data: bytes) -> Header:
    if not data.startswith(MAGIC):
        raise Malformed("not a cubin: it does not start as an ELF file does" if data else "the file is empty")
    _, word_size, byte_order, *fields = HEADER.unpack(piece(data, 0, HEADER.size, "the ELF header"))
    fields[3] = int.from_bytes(fields[3], "little")
    header = Header._make(fields)
    if header.machine != CUDA or (word_size, byte_order) != (2, 1):
        raise Malformed("not a cubin: an ELF file, but not 64-bit code for an NVIDIA GPU")
    if header.section_count == 0 and header.sections_at:
        raise Unsupported("more than 65,279 sections are not supported")
    if header.section_size != SECTION.size or (header.segment_count and header.segment_size != SEGMENT.size):
        raise Malformed("the ELF header gives a wrong size for its table entries")
    if header.names >= header.section_count:
        raise Malformed("the ELF header points to no section names")
    return header


def piece(data: Bytes, offset: int, size: int, what: str) -> Bytes:
    """A slice that must lie within the data."""
    if size and offset + size > len(data):
        raise Malformed(f"truncated or damaged: {what} ends at byte {offset + size:,} of {len(data):,}")
    return data[offset : offset + size]


def _strays(data: bytes, elf: Elf) -> Iterator[tuple[int, bytes]]:
    end = 0
    for offset, size in sorted((offset, len(piece)) for offset, piece in elf.pieces()):
        if data[end:offset].strip(b"\0"):
            yield end, data[end:offset]
        end = max(end, offset + size)
    if data[end:]:
        yield end, data[end:]


def _follow(segment: Segment, old: Elf, new: Elf) -> Segment:
    """The segment over the same sections, or over the program table, after they have moved."""
    if segment.offset == old.header.segments_at:
        return segment._replace(offset=new.header.segments_at)
    start, end = segment.offset, segment.offset + segment.file_size
    writable = bool(segment.flags & WRITABLE_SEGMENT)
    stored, reserved = [], []
    for before, after in zip(old.sections, new.sections, strict=True):
        if before.flags & ALLOC and before.data and start <= before.offset < end:
            stored.append(after)
        elif before.flags & ALLOC and not before.stored and writable:
            reserved.append((before, after))
    if not stored and not reserved:
        return segment
    offset = min(section.offset for section in stored or [after for _, after in reserved])
    size = max((section.offset + section.size - offset for section in stored), default=0)
    growth = size - segment.file_size + sum(after.size - before.size for before, after in reserved)
    return segment._replace(offset=offset, file_size=size, memory_size=(segment.memory_size + growth) % 2**64)
