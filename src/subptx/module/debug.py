"""A function's debugging information: source lines follow their instructions, frames follow the code."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from subptx.codec import codec_for
from subptx.container.frames import Frame, read_frame, write_frame
from subptx.container.line_table import LineSequence, Row, pack_sequence, read_sequence
from subptx.container.reader import Malformed
from subptx.ir import SourceLine
from subptx.module.draft import Draft
from subptx.module.image import Function, Image, Reference
from subptx.module.inlining import Chain, own_line
from subptx.module.placement import Placement

_FRAMES = ".debug_frame"
_SOURCE_LINES = ".debug_line"
_PTX_LINES = ".nv_debug_line_sass"
_REGISTER_MAPS = (".nv_debug_info_reg_sass", ".debug_loc")
_DEEPEST_INLINING = 200


class Debug(NamedTuple):
    """A function's frames and line sequences, each with the relocation that gives its start."""

    frames: list[tuple[Reference, Frame]]
    sequences: list[tuple[Reference, LineSequence]]


def names_registers(image: Image) -> bool:
    """Whether the file says which register holds which variable, as a -G build does."""
    return any(map(image.data, _REGISTER_MAPS))


def read_debug(image: Image, function: Function) -> Debug:
    """Parse what refers to the function, or raise Malformed."""
    debug = Debug([], [])
    for reference in image.references[function.text]:
        name, data = image.names[reference.holder], image.sections[reference.holder].data
        if name == _FRAMES and reference.at in image.frame_entries:
            debug.frames.append((reference, read_frame(data, image.frame_entries[reference.at])))
        elif name in (_SOURCE_LINES, _PTX_LINES):
            units = image.line_units(reference.holder)
            if len(units) > 1 and image.data(".debug_info"):
                raise Malformed(".debug_info holds the offsets of several line tables")
            debug.sequences.append((reference, read_sequence(data, units, reference.at)))
    return debug


def source_lines(image: Image, debug: Debug, count: int) -> dict[int, SourceLine]:
    """By index, the line of each of `count` instructions. For inlined code, `own_line` chooses it."""
    chains = source_chains(image, debug, count)
    own = {chain: own_line(chain) for chain in set(chains.values())}
    return {index: own[chain] for index, chain in chains.items()}


def source_chains(image: Image, debug: Debug, count: int) -> dict[int, Chain]:
    """By index, each instruction's line and the calls that it was inlined through."""
    found: dict[int, Chain] = {}
    for sequence, spans in _spans(image, debug, count, _SOURCE_LINES):
        files, chains = sequence.unit.files, list[Chain]()
        for row, span in zip(sequence.rows, spans, strict=True):
            known = 0 < row.file <= len(files) and row.line > 0
            callers = chains[row.caller - 1][:_DEEPEST_INLINING] if 0 < row.caller <= len(chains) else ()
            chains.append((SourceLine(files[row.file - 1], row.line), *callers) if known else callers)
            if chains[-1]:
                found.update(dict.fromkeys(span, chains[-1]))
    return found


def ptx_lines(image: Image, debug: Debug, count: int) -> dict[int, int]:
    """By index, the line of the PTX that each instruction came from."""
    return {
        index: row.line
        for sequence, spans in _spans(image, debug, count, _PTX_LINES)
        for row, span in zip(sequence.rows, spans, strict=True)
        for index in span
    }


def _spans(image: Image, debug: Debug, count: int, table: str) -> Iterator[tuple[LineSequence, list[range]]]:
    """Each sequence of a table, with the indices of the instructions that each of its rows covers."""
    index_of = codec_for(image.arch).index_of
    for reference, sequence in debug.sequences:
        if image.names[reference.holder] == table:
            addresses = [*(row.address for row in sequence.rows), sequence.length]
            bounds = [max(0, min(count, index_of(reference.place + address))) for address in addresses]
            yield sequence, [range(start, end) for start, end in pairwise(bounds)]


def move_debug(draft: Draft, debug: Debug, placement: Placement) -> None:
    """Rewrite the frames and sequences for the new code. Their relocations are moved with all others."""
    for reference, frame in debug.frames:
        start, end = _span(reference, frame.length, placement)
        advances, reached = [], 0
        for at, distance in frame.advances:
            reached = max(reached, min(placement.place(reference.place + distance), end) - start)
            advances.append((at, reached))
        write_frame(draft.buffer(reference.holder), Frame(frame.entry, end - start, advances))
    for reference, sequence in debug.sequences:
        start, end = _span(reference, sequence.length, placement)
        rows = _moved_rows(sequence, list(_row_changes(reference, sequence, placement, start, end)))
        data = pack_sequence(sequence.unit, rows, end - start)
        draft.splice(reference.holder, sequence.start, sequence.end, data)
        table, at = draft.buffer(reference.holder), sequence.unit.start
        length = int.from_bytes(table[at : at + 4], "little") + len(data) - (sequence.end - sequence.start)
        table[at : at + 4] = (length % 2**32).to_bytes(4, "little")


def _span(reference: Reference, length: int, placement: Placement) -> tuple[int, int]:
    start = placement.place(reference.place)
    return start, max(start, min(placement.place(reference.place + length), start + placement.size))


def _row_changes(
    reference: Reference, sequence: LineSequence, placement: Placement, start: int, end: int
) -> Iterator[tuple[int, int]]:
    """Each new address at which another old row takes over, with its index. New code extends a row."""
    addresses, current = [reference.place + row.address for row in sequence.rows], -1
    for index, origin in enumerate(placement.origins):
        if origin is None or not start <= placement.offset_of(index) < end:
            continue
        row = bisect_right(addresses, origin) - 1
        if row >= 0 and row != current:
            yield placement.place_of(index) - start if current >= 0 else 0, row
            current = row


def _moved_rows(sequence: LineSequence, changes: list[tuple[int, int]]) -> list[Row]:
    """An inlined row names its caller's row by number, so a caller is written before its first use."""
    rows: list[Row] = []
    numbers: dict[int, int] = {}
    for address, index in changes:
        chain = [index]
        while 0 <= (caller := sequence.rows[chain[-1]].caller - 1) < chain[-1] and caller not in numbers:
            chain.append(caller)
        for old in reversed(chain):
            row = sequence.rows[old]
            flags = b"" if old in numbers else row.flags
            rows.append(row._replace(address=address, caller=numbers.get(row.caller - 1, 0), flags=flags))
            numbers[old] = len(rows)
    return rows
