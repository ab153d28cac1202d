"""ELF symbols and relocations."""

from collections.abc import Iterable
from struct import Struct
from typing import NamedTuple

from subptx.container.elf import RELA, Section
from subptx.container.reader import records

FUNCTION, SECTION_SYMBOL = 2, 3
GLOBAL = 0x10
"""Parts of Symbol.info."""
ENTRY = 0x10
"""The bit of Symbol.other that marks a kernel."""

SYMBOL = Struct("<IBBHQQ")
_WITH_ADDEND = Struct("<QIIq")
_WITHOUT_ADDEND = Struct("<QII")


class Symbol(NamedTuple):
    """One entry of the symbol table."""

    name: int = 0
    info: int = 0
    other: int = 0
    section: int = 0
    value: int = 0
    size: int = 0

    @property
    def is_function(self) -> bool:
        """Whether it names a kernel or a subroutine."""
        return self.info & 0xF == FUNCTION


class Relocation(NamedTuple):
    """A place that the loader or linker fills with a symbol's address plus the addend."""

    offset: int
    type: int
    symbol: int
    addend: int = 0


def read_symbols(data: bytes) -> list[Symbol]:
    """The entries of a symbol table."""
    return list(map(Symbol._make, records(SYMBOL, data, "the symbol table")))


def pack_symbols(symbols: Iterable[Symbol]) -> bytes:
    """A symbol table."""
    return b"".join(SYMBOL.pack(*symbol) for symbol in symbols)


def read_relocations(section: Section) -> list[Relocation]:
    """The entries of a REL or RELA section."""
    layout = _WITH_ADDEND if section.type == RELA else _WITHOUT_ADDEND
    return [Relocation(*fields) for fields in records(layout, section.data, "a relocation table")]


def with_relocations(section: Section, relocations: Iterable[Relocation]) -> Section:
    """A REL or RELA section with other entries."""
    if section.type == RELA:
        return section.holding(b"".join(_WITH_ADDEND.pack(*entry) for entry in relocations))
    return section.holding(b"".join(_WITHOUT_ADDEND.pack(*entry[:3]) for entry in relocations))
