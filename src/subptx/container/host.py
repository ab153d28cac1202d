"""Where a host's files keep their fatbins. Only headers are read, so a file's size hardly matters."""

from collections.abc import Iterator

from subptx.container import elf, fatbin
from subptx.container.fatbin import Data
from subptx.container.reader import Malformed, string_at
from subptx.errors import Unsupported

_ARCHIVE, _THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
_MEMBER_HEADER = 60
_MEMBER_SIZE = slice(48, 58)
_TYPE, _MACHINE = slice(16, 18), slice(18, 20)
_OBJECT, _SHARED = 1, 3
_ESCAPED_INDEX = 0xFFFF
_LOADED, _LINKABLE = ".nv_fatbin", "__nv_relfatbin"


def _field(data: Data | memoryview, place: slice) -> int:
    return int.from_bytes(data[place], "little")


def is_binary(data: Data) -> bool:
    """Whether it is a fatbin, or a kind of file that may hold some."""
    if data[:4] == elf.MAGIC:
        return len(data) >= _MACHINE.stop and _field(data, _MACHINE) != elf.CUDA
    return data[:4] == fatbin.MAGIC or data[:8] in (_ARCHIVE, _THIN_ARCHIVE)


def is_linked(data: Data) -> bool:
    """Whether it is a program or a shared library."""
    return data[:4] == elf.MAGIC and _field(data, _TYPE) in (elf.EXECUTABLE, _SHARED)


def fatbin_spans(data: Data) -> Iterator[tuple[int, int]]:
    """The start and end of each run of fatbins."""
    if data[:4] == fatbin.MAGIC:
        yield 0, len(data)
        return
    if data[:8] == _THIN_ARCHIVE:
        raise Unsupported("a thin archive only names its objects; give those instead")
    for start, end in _members(data) if data[:8] == _ARCHIVE else [(0, len(data))]:
        file = memoryview(data)[start:end]
        if file[:4] == elf.MAGIC:
            # Once linked, the code that was there for the device linker is never loaded.
            wanted = (_LOADED, _LINKABLE) if _field(file, _TYPE) == _OBJECT else (_LOADED,)
            for name, offset, size in sections(file):
                if name in wanted:
                    yield start + offset, start + offset + len(elf.piece(file, offset, size, name))


def _members(data: Data) -> Iterator[tuple[int, int]]:
    offset = len(_ARCHIVE)
    while offset < len(data):
        size, start = data[offset : offset + _MEMBER_HEADER][_MEMBER_SIZE].strip(), offset + _MEMBER_HEADER
        if not size.isdigit() or start + int(size) > len(data):
            raise Malformed(f"truncated or damaged: the archive's member at byte {offset:,}")
        yield start, start + int(size)
        offset = elf.aligned(start + int(size), 2)


def sections(file: memoryview) -> Iterator[tuple[str, int, int]]:
    """The name, offset and size of each section that an ELF file stores."""
    _, word_size, byte_order, *fields = elf.HEADER.unpack(elf.piece(file, 0, elf.HEADER.size, "the header"))
    if (word_size, byte_order) != (2, 1):
        raise Unsupported("only 64-bit little-endian ELF files are read")
    header = elf.Header._make(fields)
    if not header.sections_at:
        raise Unsupported("it has no section table, by which its GPU code could be found")

    def rows(first: int, count: int) -> Iterator[elf.Section]:
        start = header.sections_at + first * elf.SECTION.size
        table = elf.piece(file, start, count * elf.SECTION.size, "the section table")
        return (elf.Section(*row) for row in elf.SECTION.iter_unpack(table))

    overflow = next(rows(0, 1))  # holds the numbers that are too large for the header
    names = next(rows(overflow.link if header.names == _ESCAPED_INDEX else header.names, 1))
    strings = bytes(elf.piece(file, names.offset, names.size, "the table of section names"))
    for section in rows(0, header.section_count or overflow.size):
        if section.stored:
            yield string_at(strings, section.name), section.offset, section.size
