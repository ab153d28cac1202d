"""A module's variables, and making another build of the module use those of the original.

Code finds a __device__ variable through a relocation, so writing the original's address there shares it.
A __constant__ variable lies in its module's own bank, so it has to be copied.
"""

from collections.abc import Mapping
from struct import pack
from typing import NamedTuple

from subptx.container.elf import EXECUTE
from subptx.container.symbols import Relocation, with_relocations
from subptx.errors import Unsupported
from subptx.ir import RAW, Address
from subptx.module import Cubin
from subptx.module.image import Image

_GLOBAL, _CONSTANT = ".nv.global", ".nv.constant3"
_OBJECT, _CONSTANT_BANK = (1, 13), 3
"""The types of a variable's symbol; the second is CUDA's own."""
_WHOLE, _LOW, _HIGH = (2, 4), 56, 57
"""Types of relocation: 64 bits of data, and each half of an address as an instruction's immediate."""
_IMMEDIATE = 4
_COMPILERS_OWN = ("$str", "__cudart_", "__unnamed_", "__const_")
"""How the names of literals and tables start. Nothing writes them, so each build can keep its own."""


class Variable(NamedTuple):
    name: str
    offset: int  # in its section
    size: int
    constant: bool


class Copy(NamedTuple):
    """Of __constant__ memory, to where a build's own variable of this name starts."""

    name: str
    source: int
    size: int


class Binding(NamedTuple):
    """A build that uses the original's variables, once the copies are made."""

    image: bytes
    copies: tuple[Copy, ...]


def variables_of(cubin: Cubin) -> list[Variable]:
    """Those that the program can change."""
    image = Image(cubin.elf)
    found = [
        Variable(image.symbol_name(symbol), symbol.value, symbol.size, section == _CONSTANT)
        for index, section in enumerate(image.names)
        if section.startswith(_GLOBAL) or section == _CONSTANT
        for symbol in (image.symbols[row] for row in image.symbols_in[index])
        if symbol.info & 0xF in _OBJECT and symbol.size
    ]
    own = (each for each in found if each.constant or not each.name.startswith(_COMPILERS_OWN))
    return sorted(own, key=lambda each: each.offset)


class Binder:
    """Binds one build. What needs no address is done first, since a program waits for the rest."""

    def __init__(self, build: Cubin, kernel: str) -> None:
        self.variables, self._elf, self._image = variables_of(build), build.elf, Image(build.elf)
        self._constants = [each for each in self.variables if each.constant]
        self._reads_constants = bool(self._constants) and _reads_constants(build, kernel)
        self._unchanged = build.to_bytes()

    def bind(self, addresses: Mapping[str, int]) -> Binding:
        """`addresses` has those of the original's variables. Raises Unsupported if one cannot be shared."""
        image, shared = self._image, {each.name for each in self.variables if not each.constant}
        sections, reads_constants = {}, self._reads_constants
        for table, entries in image.relocations.items() if self.variables else ():
            holder = image.sections[table].info
            if not image.is_loaded(holder) or image.names[holder].startswith(_GLOBAL):
                continue
            data, kept = bytearray(image.sections[holder].data), []
            for entry in entries:
                name = image.symbol_name(image.symbols[entry.symbol])
                reads_constants |= any(
                    name == each.name for each in self._constants
                )  # through a generic pointer
                if name in shared:
                    _patch(
                        data, entry, _address(name, addresses), bool(image.sections[holder].flags & EXECUTE)
                    )
                else:
                    kept.append(entry)
            if len(kept) != len(entries):
                sections[holder] = image.sections[holder].holding(bytes(data))
                sections[table] = with_relocations(image.sections[table], kept)
        copies = _copies(self._constants, addresses) if reads_constants else []
        return Binding(
            self._elf.with_sections(sections).to_bytes() if sections else self._unchanged, tuple(copies)
        )


def _address(name: str, addresses: Mapping[str, int]) -> int:
    if not addresses.get(name):
        raise Unsupported(f"the driver does not tell where the variable {name} is")
    return addresses[name]


def _patch(data: bytearray, entry: Relocation, address: int, in_code: bool) -> None:
    address += entry.addend
    if entry.type in _WHOLE and not in_code:
        at, value = entry.offset, pack("<Q", address)
    elif entry.type in (_LOW, _HIGH) and in_code:
        at, value = entry.offset + _IMMEDIATE, pack("<I", address >> 32 * (entry.type == _HIGH) & 0xFFFFFFFF)
    else:
        raise Unsupported(f"a variable's address is in a relocation of the unknown type {entry.type}")
    if any(data[at : at + len(value)]) or at + len(value) > len(data):
        raise Unsupported("a relocation of a variable keeps its addend in place")
    data[at : at + len(value)] = value


def _reads_constants(build: Cubin, name: str) -> bool:
    """Code that calls other sections, or that cannot be read, is taken to."""
    kernel = build.kernel(name)
    operations = [each.operation for each in kernel.instructions]
    banks = (
        x.selector for each in operations for x in each.operands if isinstance(x, Address) and x.prefix == "c"
    )
    calls_out = not all(kernel.destinations.values()) and not all(
        build.resources(x).entry for x in build.names
    )
    return calls_out or _CONSTANT_BANK in banks or any(each.opcode == RAW for each in operations)


def _copies(constants: list[Variable], addresses: Mapping[str, int]) -> list[Copy]:
    """One for each run of variables that lie alike in both modules."""
    copies: list[Copy] = []
    start = 0
    for each in constants:
        source = _address(each.name, addresses)
        if copies and source - copies[-1].source == each.offset - start:
            copies[-1] = copies[-1]._replace(size=each.offset + each.size - start)
        else:
            copies.append(Copy(each.name, source, each.size))
            start = each.offset
    return copies
