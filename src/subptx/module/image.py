"""An index over a cubin's ELF file: which sections, symbols and relocations belong to which function."""

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple

from subptx.container import frames, line_table
from subptx.container.elf import ALLOC, EXECUTE, INFO_LINK, REL, RELA, SYMTAB, Elf, Section
from subptx.container.info import INFO, Attribute, find, read_attributes
from subptx.container.reader import Malformed, string_at
from subptx.container.symbols import Relocation, Symbol, read_relocations, read_symbols
from subptx.errors import Unsupported

TEXT = ".text."
_SYMBOL_BITS = 0xFFFFFF
"""A text section's `info` holds its symbol here, and on older GPUs its register count above."""
_ACCELERATED = 9
"""The attribute of .nv.compat that marks an "a" target."""


class Reference(NamedTuple):
    """A relocation that resolves to a place in a function."""

    table: int  # the relocation section
    row: int
    holder: int  # the section that is patched
    at: int  # and where
    place: int  # in bytes from the function's start


class Function(NamedTuple):
    """What the file holds for one text section. Numbers are indices of sections or of symbols."""

    name: str
    text: int
    symbol: int
    info: int | None
    attributes: list[Attribute]


class Image:
    """Each table is parsed once and only when needed, so one kernel among thousands is cheap to reach."""

    def __init__(self, elf: Elf) -> None:
        self.elf = elf
        self.sections = elf.sections
        strings = elf.sections[elf.header.names].data
        self.names = [string_at(strings, section.name) for section in elf.sections]
        self.index = {name: index for index, name in enumerate(self.names)}
        self.texts: dict[str, int] = {}
        for index, (name, section) in enumerate(zip(self.names, elf.sections, strict=True)):
            if name.startswith(TEXT) and section.flags & EXECUTE and section.stored:
                name = name.removeprefix(TEXT)
                while name in self.texts:  # a linked file can hold local functions of one name
                    name += f"#{index}"
                self.texts[name] = index
        self.arch = self._arch()
        self._line_units: dict[int, list[line_table.Unit]] = {}

    def _arch(self) -> str:
        abi, flags = self.elf.header.abi, self.elf.header.flags
        if abi == 7:
            number, accelerated = flags & 0xFF, bool(flags & 0x800)
        elif abi == 8:
            marker = find(read_attributes(self.data(".nv.compat")), _ACCELERATED)
            number, accelerated = flags >> 8 & 0xFF, bool(flags & 0x8 or (marker and marker.number))
        else:
            raise Unsupported(f"CUDA's ELF ABI {abi} is not supported, only 7 and 8")
        return f"sm_{number}{'a' if accelerated else ''}"

    def data(self, name: str) -> bytes:
        """The bytes of a section, which are none if it is missing."""
        return self.sections[self.index[name]].data if name in self.index else b""

    def function(self, name: str) -> Function:
        """Gather a text section's parts."""
        text = self.texts[name]
        symbol = self.sections[text].info & _SYMBOL_BITS
        if symbol not in self.symbols_in[text]:
            raise Malformed(f"section {TEXT}{name} has no symbol")
        info = next((index for index in self.attached[text] if self.sections[index].type == INFO), None)
        attributes = [] if info is None else list(_attributes_in(self.sections[info].data))
        return Function(name, text, symbol, info, attributes)

    def companion(self, function: Function, prefix: str) -> int | None:
        """A function's own section of some kind, such as ".nv.shared"."""
        return next(
            (at for at in self.attached[function.text] if self.names[at].startswith(f"{prefix}.")), None
        )

    def subroutines(self, function: Function) -> dict[int, str]:
        """The names of the functions that lie inside this one, by offset."""
        symbols = (
            self.symbols[index] for index in self.symbols_in[function.text] if index != function.symbol
        )
        return {symbol.value: self.symbol_name(symbol) for symbol in symbols if symbol.is_function}

    def symbol_name(self, symbol: Symbol) -> str:
        """Look a symbol's name up."""
        return string_at(self._section(self.sections[self.symbol_table].link).data, symbol.name)

    def _section(self, index: int) -> Section:
        if index >= len(self.sections):
            raise Malformed(f"there is no section {index}, which another refers to")
        return self.sections[index]

    @cached_property
    def symbol_table(self) -> int:
        """The index of the symbol table."""
        for index, section in enumerate(self.sections):
            if section.type == SYMTAB:
                return index
        raise Malformed("there is no symbol table")

    @cached_property
    def symbols(self) -> list[Symbol]:
        """All symbols."""
        return read_symbols(self.sections[self.symbol_table].data)

    @cached_property
    def symbols_in(self) -> defaultdict[int, list[int]]:
        """By section, the symbols that it defines."""
        groups = defaultdict(list)
        for index, symbol in enumerate(self.symbols):
            groups[symbol.section].append(index)
        return groups

    @cached_property
    def attached(self) -> defaultdict[int, list[int]]:
        """By section, the sections that say that they are about it."""
        groups = defaultdict(list)
        for index, section in enumerate(self.sections):
            about = (
                section.flags & INFO_LINK
                or section.type in (REL, RELA)
                or self.names[index].startswith(".nv.")
            )
            if about and not section.flags & EXECUTE:
                groups[section.info].append(index)
        return groups

    @cached_property
    def relocations(self) -> dict[int, list[Relocation]]:
        """The entries of each relocation section."""
        tables = (index for index, section in enumerate(self.sections) if section.type in (REL, RELA))
        return {index: read_relocations(self.sections[index]) for index in tables}

    def relocation_tables(self, section: int) -> list[int]:
        """The relocation sections that patch a section."""
        return [index for index in self.attached[section] if index in self.relocations]

    def patches(self, section: int) -> dict[int, str]:
        """By offset, the symbols that relocations put into a section."""
        entries = (entry for table in self.relocation_tables(section) for entry in self.relocations[table])
        return {entry.offset: self.symbol_name(self._symbol(entry)) for entry in entries}

    def _symbol(self, relocation: Relocation) -> Symbol:
        if relocation.symbol >= len(self.symbols):
            raise Malformed("a relocation refers to a symbol that does not exist")
        return self.symbols[relocation.symbol]

    @cached_property
    def references(self) -> defaultdict[int, list[Reference]]:
        """By text section, the relocations that resolve into it."""
        groups, texts = defaultdict(list), set(self.texts.values())
        for table, entries in self.relocations.items():
            holder = self.sections[table].info
            self._section(holder)
            for row, entry in enumerate(entries):
                symbol = self._symbol(entry)
                if symbol.section in texts:
                    reference = Reference(table, row, holder, entry.offset, symbol.value + entry.addend)
                    groups[symbol.section].append(reference)
        return groups

    def is_loaded(self, section: int) -> bool:
        """Whether a section goes to the GPU. The others serve tools."""
        return bool(self.sections[section].flags & ALLOC)

    @cached_property
    def shared_attributes(self) -> list[Attribute]:
        """The attributes in .nv.info. Those about one function start with its symbol."""
        return read_attributes(self.data(".nv.info"))

    @cached_property
    def shared_keys(self) -> set[int]:
        """The kinds of attribute in .nv.info."""
        return {attribute.key for attribute in self.shared_attributes}

    @cached_property
    def shared_attribute_rows(self) -> dict[tuple[int, int], int]:
        """By key and symbol, the index in `shared_attributes` of each one that gives a function a number."""
        pairs = enumerate(self.shared_attributes)
        return {(entry.key, entry.number): row for row, entry in pairs if len(entry.value) == 8}

    @cached_property
    def frame_entries(self) -> dict[int, frames.FrameDescription]:
        """The entries of .debug_frame."""
        return frames.read_entries(self.data(".debug_frame"))

    def line_units(self, section: int) -> list[line_table.Unit]:
        """The headers in a line table section."""
        if section not in self._line_units:
            self._line_units[section] = line_table.read_units(self.sections[section].data)
        return self._line_units[section]


_attributes_in = lru_cache(maxsize=16)(read_attributes)
"""Reading one kernel asks for its parts several times."""
