"""The end of a `.sass` file: all of the cubin but the code that is listed above it.

Each line is a header's fields, or bytes in hexadecimal that belong to the section or stray above them.
"""

import struct
from collections.abc import Iterator, Sequence, Set

from subptx.container.elf import MAX_BYTES, Elf, Header, Section, Segment
from subptx.container.reader import string_at
from subptx.errors import Error
from subptx.text.listing import Place, Problems, parse_number, printable

OPENING = ".container"
_LINE_BYTES = 48
_MAX_UNLISTED = 64 << 20
"""The most bytes of padding, and of code that has been deleted, that a container may claim."""
_INSTRUCTION_BYTES = 16
_FIELDS = {
    ".header": Header._fields,
    ".segment": Segment._fields,
    ".section": Section._fields[:-1],
    ".stray": ("offset", "size"),
}


def format_container(elf: Elf, omitted: Set[int]) -> Iterator[str]:
    """The lines for a file, without the bytes of the omitted sections."""
    yield f"{OPENING}  // The rest of the cubin. `subptx asm` keeps it true to the code above."
    yield _format_fields(".header", elf.header)
    yield from (_format_fields(".segment", segment) for segment in elf.segments)
    for index, section in enumerate(elf.sections):
        name = printable(string_at(elf.sections[elf.header.names].data, section.name))
        yield f"{_format_fields('.section', section[:-1])}  // {name}".rstrip(" /")
        yield from ["    code"] if index in omitted else _format_bytes(section.data)
    for offset, data in elf.strays:
        yield _format_fields(".stray", (offset, len(data)))
        yield from _format_bytes(data)
    yield ".end"


def _format_fields(directive: str, values: Sequence[object]) -> str:
    pairs = zip(_FIELDS[directive], values, strict=True)
    return " ".join((directive, *(f"{name}={value:#x}" for name, value in pairs if value)))


def _format_bytes(data: bytes) -> Iterator[str]:
    zeros = 0
    for start in range(0, len(data), _LINE_BYTES):
        chunk = data[start : start + _LINE_BYTES]
        if not any(chunk):
            zeros += len(chunk)
            continue
        if zeros:
            yield f"    zeros {zeros}"
        zeros = 0
        yield f"    {chunk.hex()}"
    if zeros:
        yield f"    zeros {zeros}"


class _Entry:
    """A directive with the bytes that follow it."""

    def __init__(self, directive: str, words: list[str], place: Place) -> None:
        self.directive, self.place = directive, place
        self.fields = dict.fromkeys(_FIELDS[directive], 0)
        self.data = bytearray()
        self.omitted = False
        for word in words:
            name, _, value = word.partition("=")
            if name not in self.fields:
                raise Error(f"{directive} has no field {name[:40]!r}")
            self.fields[name] = parse_number(value)

    def extend(self, words: list[str], room: int) -> None:
        """Add one line of bytes, of which there may be `room` more in the file."""
        if words == ["code"] or (words[0] == "zeros" and len(words) == 2):
            self.omitted |= words == ["code"]
            count = self.fields.get("size", 0) if words == ["code"] else parse_number(words[1])
            if count > room:
                raise Error(f"the cubin would be over the limit of {MAX_BYTES:,} bytes")
            if len(self.data) + count > self.fields.get("size", 0):
                raise Error(f"more bytes follow the {self.directive} than its size says")
            self.data += bytes(count)
            return
        try:
            self.data += bytes.fromhex("".join(words))
        except ValueError:
            raise Error("expected bytes in hexadecimal, or a directive of the container") from None

    def check_size(self) -> None:
        """Make sure that no line has been lost or added."""
        stored = self.directive == ".stray" or (self.directive == ".section" and self.section().stored)
        if len(self.data) != (expected := self.fields["size"] if stored else 0):
            raise Error(f"{len(self.data):,} bytes follow this line instead of {expected:,}")

    def section(self) -> Section:
        """The entry of a `.section`."""
        return Section._make((*self.fields.values(), bytes(self.data)))


def parse_container(
    lines: Sequence[str], first: int, problems: Problems
) -> tuple[Elf | None, frozenset[int]]:
    """The file that the lines from index `first` on describe, and its omitted sections."""
    entries = _parse_entries(lines, first, problems)
    if entries is None:
        return None, frozenset()
    groups = {name: [entry for entry in entries if entry.directive == name] for name in _FIELDS}
    try:
        (header,) = (Header(**entry.fields) for entry in groups[".header"])
        segments = tuple(Segment(**entry.fields) for entry in groups[".segment"])
        strays = tuple((entry.fields["offset"], bytes(entry.data)) for entry in groups[".stray"])
        elf = Elf(header, tuple(entry.section() for entry in groups[".section"]), segments, strays)
        if (header.section_count, header.segment_count) != (len(elf.sections), len(segments)):
            raise Error("its header counts other sections or segments than it lists")
        pieces = elf.pieces()
        padding = max(at + len(data) for at, data in pieces) - sum(len(data) for _, data in pieces)
        if padding > _MAX_UNLISTED:
            raise Error(f"its offsets leave {padding:,} bytes unused, and the limit is {_MAX_UNLISTED:,}")
        elf = Elf.from_bytes(elf.to_bytes())
    except (Error, ValueError, OverflowError, struct.error) as error:
        cause = (
            error if isinstance(error, Error) else "it needs one .header, and numbers that fit their fields"
        )
        problems.add(Place(first), f"the container is damaged: {cause}")
        return None, frozenset()
    return elf, frozenset(index for index, entry in enumerate(groups[".section"]) if entry.omitted)


def _parse_entries(lines: Sequence[str], first: int, problems: Problems) -> list[_Entry] | None:
    entries: list[_Entry] = []
    room, ended, place = MAX_BYTES, False, Place(first)
    code_room = _MAX_UNLISTED + first * _INSTRUCTION_BYTES
    try:
        for number, line in enumerate(lines[first:], first + 1):
            words = line.partition("//")[0].lower().split()
            if not words:
                continue
            place = Place(number)
            if ended:
                raise Error("nothing can follow .end; kernels come before the container")
            if words[0] in _FIELDS:
                room -= len(entries[-1].data) if entries else 0
                entries.append(_Entry(words[0], words[1:], place))
            elif words == [".end"]:
                ended = True
            elif entries:
                if words == ["code"] and (code_room := code_room - entries[-1].fields.get("size", 0)) < 0:
                    raise Error(f"the sections have over {_MAX_UNLISTED:,} bytes more code than is listed")
                entries[-1].extend(words, room - len(entries[-1].data))
            else:
                raise Error("the container starts with .header")
        if not ended:
            raise Error("the file is cut short: the container has no .end")
        for entry in entries:
            place = entry.place
            entry.check_size()
    except Error as error:
        problems.add(place, str(error))
        return None
    return entries
