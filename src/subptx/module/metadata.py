"""Everything outside a text section that points into it. It is read without looking at the code."""

from collections.abc import Iterator
from typing import NamedTuple

from subptx.codec import codec_for
from subptx.container.elf import EXECUTE, REL
from subptx.container.reader import Malformed
from subptx.module.debug import Debug, move_debug, names_registers, read_debug
from subptx.module.draft import Draft
from subptx.module.image import Function, Image
from subptx.module.marks import Marks, read_marks, unknown_keys
from subptx.module.placement import Placement, label_at
from subptx.module.tables import Tables, move_tables, read_tables

_KNOWN_COMPANIONS = (".nv.info.", ".nv.shared.", ".nv.local.", ".nv.constant", ".rel.text.", ".rela.text.")


class Metadata(NamedTuple):
    """A function's metadata. What could not be read is left empty, and named in `obstacles`."""

    marks: Marks
    tables: Tables
    debug: Debug
    relocated: set[int]  # the offsets of instructions that a relocation patches
    places: set[int]  # the offsets that need a label
    obstacles: tuple[str, ...]


def read_metadata(image: Image, function: Function) -> Metadata:
    """Read all that refers to a function's code."""
    obstacles = list(_unknown_parts(image, function))
    marks, tables, debug = Marks(set(), [], {}, set(), []), Tables({}, ()), Debug([], [])
    references = image.references[function.text]
    try:
        marks = read_marks(function.attributes)
        tables = read_tables(image, function, marks.jumps)
        debug = read_debug(image, function)
    except Malformed as error:
        obstacles.append(str(error))
    relocated = set(image.patches(function.text))
    places = {*tables.slots.values(), *(target for targets in marks.jumps.values() for target in targets)}
    places |= {reference.place for reference in references if image.is_loaded(reference.holder)} - {0}
    places |= set(image.subroutines(function))
    size, codec = image.sections[function.text].size, codec_for(image.arch)
    strays = {
        offset
        for offsets, address_of in ((marks.offsets | relocated, codec.offset_of), (places, codec.place_of))
        for offset in offsets
        if not 0 <= offset < size or address_of(codec.index_of(offset)) != offset
    }
    if strays:
        obstacles.append(f"metadata points at {min(strays):#x}, where no instruction starts")
    return Metadata(marks, tables, debug, relocated - strays, places - strays, tuple(obstacles))


def _unknown_parts(image: Image, function: Function) -> Iterator[str]:
    for key in unknown_keys({attribute.key for attribute in function.attributes} | image.shared_keys):
        yield f"the attribute {key:#04x} in .nv.info is not understood"
    for index in image.attached[function.text]:
        if not image.names[index].startswith(_KNOWN_COMPANIONS):
            yield f"the section {image.names[index]} is not understood"
    if names_registers(image):
        yield "its debugging information names registers; build it without -G"
    for reference in image.references[function.text]:
        holder = image.sections[reference.holder]
        implicit = image.sections[reference.table].type == REL and not holder.flags & EXECUTE
        if implicit and image.is_loaded(reference.holder) and any(holder.data[reference.at :][:4]):
            yield f"a relocation in {image.names[reference.holder]} keeps its addend in place"
            return


def move_metadata(draft: Draft, function: Function, metadata: Metadata, placement: Placement) -> None:
    """Make symbols, relocations, tables and debugging information describe the new code."""
    move_tables(draft, function, metadata.tables, metadata.marks.jumps, placement)
    _move_symbols(draft, function, placement)
    _move_references(draft, function, placement)
    if placement.moved:
        move_debug(draft, metadata.debug, placement)
        for table in draft.image.relocation_tables(function.text):
            for row in draft.relocations(table):
                row[:] = [old._replace(offset=new) for old in row for new in placement.copies(old.offset)]


def _move_symbols(draft: Draft, function: Function, placement: Placement) -> None:
    for index in draft.image.symbols_in[function.text]:
        symbol = draft.image.symbols[index]
        start = placement.place(symbol.value)
        end = placement.place(symbol.value + symbol.size)
        draft.symbols[index] = symbol._replace(value=start, size=max(end - start, 0) % 2**64)


def _move_references(draft: Draft, function: Function, placement: Placement) -> None:
    """An address that the GPU uses, such as a return address, needs its label; a debugger's does not."""
    image = draft.image
    for reference in image.references[function.text]:
        old = image.relocations[reference.table][reference.row]
        place = placement.place(reference.place)
        deleted = reference.holder == function.text and not placement.copies(reference.at)
        if old.addend and reference.place and image.is_loaded(reference.holder) and not deleted:
            place = placement.label(label_at(reference.place), "a relocation")
        addend = place - draft.symbols[old.symbol].value
        if addend != old.addend:
            row = draft.relocations(reference.table)[reference.row]
            row[:] = [entry._replace(addend=addend) for entry in row]
