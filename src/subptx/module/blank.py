"""A cubin whose kernels are still empty, with the sections that ptxas 12.8 would give them.

Up to Hopper it has ELF ABI 7, which the drivers of both CUDA 12 and CUDA 13 load.
"""

from collections.abc import Sequence
from dataclasses import replace
from struct import pack

from subptx.container import elf
from subptx.container.elf import (
    ALLOC,
    EXECUTE,
    INFO_LINK,
    NOBITS,
    PROGBITS,
    WRITE,
    Elf,
    Header,
    Section,
    Segment,
)
from subptx.container.info import FLAG, INFO, Attribute, Key, pack_attributes
from subptx.container.symbols import ENTRY, FUNCTION, GLOBAL, SECTION_SYMBOL, SYMBOL, Symbol, pack_symbols
from subptx.errors import Error
from subptx.ir import Action, Kernel
from subptx.module.image import TEXT
from subptx.module.resources import NO_CAP
from subptx.target import target_for
from subptx.target.descriptions import description_of

MAX_KERNELS = 10_000
_TOOLKIT = 128
_USUAL_FLAGS, _ACCELERATED = 0x500, 0x800
"""Header flags: unified texture mode with 64-bit addresses, and an "a" target."""
_USUAL_FLAGS_8, _ACCELERATED_8 = 0x2, 0x8
"""The header flags that ptxas always sets in ELF ABI 8, and that of an "a" target."""
_NOTE, _TOOL_NOTE, _VERSION_NOTE = 7, 2000, 1000
_TOOL_NOTE_FLAG, _VERSION_NOTE_FLAG = 0x2000000, 0x1000000
_CALL_GRAPH = 0x70000001
_NO_CALLS = pack("<8i", 0, -1, 0, -2, 0, -3, 0, -4)
_LOAD, _PROGRAM_TABLE = 1, 6
_READ, _READ_EXECUTE, _READ_WRITE = 4, 5, 6
_STRINGS, _SYMBOLS, _TOOL, _VERSION = 2, 3, 4, 5
"""The indices of some of the sections."""


def blank_file(arch: str, kernels: Sequence[Kernel]) -> Elf:
    """A file with a place for each kernel, to be filled by Cubin.replace."""
    names = [kernel.name for kernel in kernels]
    if len(set(names)) != len(names) or not 0 < len(names) <= MAX_KERNELS:
        raise Error(f"a cubin holds 1 to {MAX_KERNELS:,} kernels, each with a name of its own")
    sections = _sections(arch, kernels)
    index = {name: row for row, name in enumerate(sections)}
    symbols = _symbols(sections, names)
    rows = {name: row for row, name in enumerate(symbols)}
    for name in names:
        for prefix in (".nv.info.", ".nv.shared.", ".nv.constant0."):
            if prefix + name in sections:
                sections[prefix + name] = sections[prefix + name]._replace(info=index[TEXT + name])
        sections[TEXT + name] = sections[TEXT + name]._replace(info=rows[name])
    keys = (Key.REGCOUNT, Key.FRAME_SIZE, Key.MIN_STACK_SIZE)
    sizes = pack_attributes(Attribute.of_words(key, (rows[name], 0)) for name in names for key in keys)
    symbol_names, symbol_offsets = _strings(list(symbols))
    table = pack_symbols(symbol._replace(name=symbol_offsets[name]) for name, symbol in symbols.items())
    section_names, offsets = _strings(list(sections))
    contents = {".shstrtab": section_names, ".strtab": symbol_names, ".symtab": table, ".nv.info": sizes}
    sections |= {name: sections[name].holding(data) for name, data in contents.items()}
    sections[".symtab"] = sections[".symtab"]._replace(info=rows[names[0]])
    named = tuple(section._replace(name=offsets[name]) for name, section in sections.items())
    return _with_segments(Elf(_header(arch, len(named)), named, ()))


def _section(type: int, flags: int = 0, link: int = 0, align: int = 4, entry_size: int = 0) -> Section:
    return Section(0, type, flags, 0, 0, 0, link, 0, align, entry_size)


def _sections(arch: str, kernels: Sequence[Kernel]) -> dict[str, Section]:
    abi = target_for(arch).abi
    # Each text section starts as a stub, so that no two share an offset and a segment can find them.
    text = _section(PROGBITS, ALLOC | EXECUTE, _SYMBOLS, abi.code_alignment).holding(
        bytes(abi.code_alignment)
    )
    shared = _section(NOBITS, WRITE | ALLOC | INFO_LINK, align=16)._replace(size=abi.reserved_shared)
    constants = _section(PROGBITS, ALLOC | INFO_LINK).holding(bytes(abi.parameter_base))
    return {
        "": _section(0, align=0),
        ".shstrtab": _section(elf.STRTAB, align=1),
        ".strtab": _section(elf.STRTAB, align=1),
        ".symtab": _section(elf.SYMTAB, link=_STRINGS, align=8, entry_size=SYMBOL.size),
        **(_notes(arch) if abi.elf_abi == 8 else {}),
        ".nv.info": _section(INFO, link=_SYMBOLS),
        **{f".nv.info.{kernel.name}": _info(kernel) for kernel in kernels},
        ".nv.callgraph": _section(_CALL_GRAPH, link=_SYMBOLS, entry_size=8).holding(_NO_CALLS),
        **{TEXT + kernel.name: text for kernel in kernels},
        **{f".nv.shared.{kernel.name}": shared for kernel in kernels if kernel.shared_bytes},
        **{f".nv.constant0.{kernel.name}": constants for kernel in kernels},
    }


def _notes(arch: str) -> dict[str, Section]:
    """Which tool wrote the file, and for which architecture."""

    def note(kind: int, text: bytes) -> bytes:
        return pack("<3I12s", 12, len(text), kind, b"NVIDIA Corp") + text

    tool = pack("<6I8s", _TOOLKIT, 0, 1, 0, 0, 0, b"\0subptx")
    version = pack("<2H2I", 1, _number(arch), 1, 1)
    return {
        ".note.nv.tkinfo": _section(_NOTE, _TOOL_NOTE_FLAG).holding(note(_TOOL_NOTE, tool)),
        ".note.nv.cuver": _section(_NOTE, _VERSION_NOTE_FLAG, _TOOL).holding(note(_VERSION_NOTE, version)),
    }


def _number(arch: str) -> int:
    return int(arch.removeprefix("sm_").rstrip("af"))


def _info(kernel: Kernel) -> Section:
    abi = target_for(kernel.arch).abi
    attributes = [
        Attribute.of_words(Key.CUDA_API_VERSION, (_TOOLKIT,)),
        *(Attribute.of_number(key, 0, FLAG) for key in abi.flags),
        *([] if abi.flags else [Attribute.of_number(Key.SPARSE_MMA_MASK, 0)]),
        Attribute.of_number(Key.MAXREG_COUNT, NO_CAP),
        *([] if abi.flags else [Attribute.of_words(Key.SW_WAR, (abi.workarounds,))]),
    ]
    if any(description_of(each.operation).action is Action.RESIZE_REGISTERS for each in kernel.instructions):
        attributes.append(Attribute.of_number(Key.REG_RECONFIG, 0, FLAG))
    return _section(INFO, INFO_LINK, _SYMBOLS).holding(pack_attributes(attributes))


def _symbols(sections: dict[str, Section], kernels: list[str]) -> dict[str, Symbol]:
    symbols = {"": Symbol()}
    index = {name: row for row, name in enumerate(sections)}
    for name, section in sections.items():
        if section.flags & ALLOC or section.type == _CALL_GRAPH:
            symbols[name] = Symbol(info=SECTION_SYMBOL, section=index[name])
    for name in kernels:
        size = sections[TEXT + name].size
        symbols[name] = Symbol(info=GLOBAL | FUNCTION, other=ENTRY, section=index[TEXT + name], size=size)
    return symbols


def _strings(names: list[str]) -> tuple[bytes, dict[str, int]]:
    table, offsets = bytearray(), {}
    for name in names:
        offsets[name] = len(table)
        table += name.encode() + b"\0"
    return bytes(table), offsets


def _header(arch: str, sections: int) -> Header:
    number, accelerated = _number(arch), arch.endswith("a")
    header = Header(
        format_version=1, os_abi=0x33, abi=7, padding=0, type=elf.EXECUTABLE, machine=elf.CUDA,
        version=_TOOLKIT, entry=0, segments_at=0, sections_at=0,
        flags=number << 16 | _USUAL_FLAGS | _ACCELERATED * accelerated | number,
        header_size=elf.HEADER.size, segment_size=elf.SEGMENT.size, segment_count=1,
        section_size=elf.SECTION.size, section_count=sections, names=1,
    )  # fmt: skip
    if target_for(arch).abi.elf_abi == header.abi:
        return header
    flags = _VERSION << 24 | number << 8 | _USUAL_FLAGS_8 | _ACCELERATED_8 * accelerated
    return header._replace(os_abi=0x41, abi=8, version=1, flags=flags)


def _with_segments(file: Elf) -> Elf:
    file = file.packed()
    loads = []
    for flags, access in ((ALLOC | EXECUTE, _READ_EXECUTE), (ALLOC | WRITE, _READ_WRITE), (ALLOC, _READ)):
        if group := [section for section in file.sections if section.flags & ~INFO_LINK == flags]:
            start, stored = group[0].offset, group[-1].offset + len(group[-1].data) - group[0].offset
            reserved = sum(section.size for section in group if not section.stored)
            loads.append(Segment(_LOAD, access, start, 0, 0, stored, stored + reserved, 8))
    size = (2 + len(loads)) * elf.SEGMENT.size
    table = Segment(_PROGRAM_TABLE, _READ, file.header.segments_at, 0, 0, size, size, 8)
    segments = (table, table._replace(type=_LOAD), *loads)
    return replace(file, header=file.header._replace(segment_count=len(segments)), segments=segments)
