"""The code addresses in .debug_frame, which tells a debugger how to unwind each function's stack."""

from typing import NamedTuple

from subptx.container.reader import Malformed, Reader

_LONG_FORM = 0xFFFFFFFF
_COMMON_ENTRY = 2**64 - 1
_ADVANCE_LOC4 = 0x04
_OPERANDS = {
    0x00: "", 0x05: "nn", 0x06: "n", 0x07: "n", 0x08: "n", 0x09: "nn", 0x0A: "", 0x0B: "", 0x0C: "nn",
    0x0D: "n", 0x0E: "n", 0x0F: "b", 0x10: "nb", 0x11: "nn", 0x12: "nn", 0x13: "n", 0x14: "nn", 0x15: "nn",
    0x16: "nb", **dict.fromkeys(range(0x80, 0xC0), "n"), **dict.fromkeys(range(0xC0, 0x100), ""),
}  # fmt: skip
"""The opcodes that hold no address, with their operands: n for a number, b for a block."""


class FrameDescription(NamedTuple):
    """A frame description entry. Its function's address, then its length, lie at `start`."""

    start: int
    end: int
    step: int  # bytes of code for each unit of an advance


class Frame(NamedTuple):
    """The distances that an entry holds."""

    entry: FrameDescription
    length: int
    advances: list[tuple[int, int]]  # where each lies in the section, and the distance reached by it


def read_entries(data: bytes) -> dict[int, FrameDescription]:
    """The frame description entries of a section, by their `start`."""
    reader, entries, step = Reader(data), {}, 0
    while reader.more():
        if reader.integer(4) != _LONG_FORM:
            raise Malformed("a frame entry has an unknown header")
        length = reader.integer(8)
        body = Reader(data, reader.at, reader.at + length)
        reader.take(length)
        if body.integer(8) == _COMMON_ENTRY:
            _, _, step = body.byte(), body.string(), body.unsigned()
        elif step in (1, 2, 4):
            entries[body.at] = FrameDescription(body.at, body.end, step)
        else:
            raise Malformed("a frame entry has an unknown code alignment")
    return entries


def read_frame(data: bytes, entry: FrameDescription) -> Frame:
    """Find the distances among an entry's opcodes."""
    reader = Reader(data, entry.start + 8, entry.end)
    frame, distance = Frame(entry, reader.integer(8), []), 0
    while reader.more():
        opcode = reader.byte()
        if opcode == _ADVANCE_LOC4:
            distance += reader.integer(4) * entry.step
            frame.advances.append((reader.at - 4, distance))
        elif opcode not in _OPERANDS:
            raise Malformed(f"a frame entry has the unknown opcode {opcode:#x}")
        for kind in _OPERANDS.get(opcode, ""):
            number = reader.unsigned()
            reader.take(number if kind == "b" else 0)
    return frame


def write_frame(data: bytearray, frame: Frame) -> None:
    """Put a frame's distances into its entry, whose size does not change."""
    start, last = frame.entry.start, 0
    data[start + 8 : start + 16] = frame.length.to_bytes(8, "little")
    for at, distance in frame.advances:
        data[at : at + 4] = ((distance - last) % 2**32 // frame.entry.step).to_bytes(4, "little")
        last = distance
