"""DWARF line tables, as ptxas writes them: one sequence for each function, with NVIDIA's inlining opcode."""

from bisect import bisect_left
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from subptx.container.reader import Malformed, Reader, leb128

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _NEGATE_STATEMENT = range(1, 7)
_BASIC_BLOCK, _CONSTANT_ADD_PC, _FIXED_ADVANCE_PC, _PROLOGUE_END, _EPILOGUE_BEGIN = range(7, 12)
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL, _SET_FUNCTION, _SET_STATEMENT = 0x01, 0x02, 0x90, 0x91, 0x92

OPENING = bytes((0, 9, _SET_ADDRESS))
"""What comes before the relocated address with which a sequence starts."""
ADDRESS_SIZE = 8


class Unit(NamedTuple):
    """One table's header."""

    start: int
    end: int
    step: int  # bytes for each unit of address
    line_base: int
    line_range: int
    opcode_base: int
    files: tuple[str, ...]  # file n is at index n - 1


class Row(NamedTuple):
    """What holds from one address on."""

    address: int  # in bytes from the sequence's start
    file: int
    line: int
    column: int
    negated: bool  # whether "is a statement" differs from the header's default
    caller: int  # the row, counted from 1, of the call that was inlined here; 0 if none
    function: int  # the inlined function's name, as an offset into .debug_str
    flags: bytes  # the opcodes that mark this row alone, such as the prologue's end


class LineSequence(NamedTuple):
    """The rows of one stretch of code. Its opcodes lie from `start`, just after the address, to `end`."""

    unit: Unit
    start: int
    end: int
    rows: list[Row]
    length: int  # of the code, in bytes


def read_units(data: bytes) -> list[Unit]:
    """The headers of all tables in a section."""
    units, start = [], 0
    while start < len(data):
        reader = Reader(data, start)
        end = reader.integer(4) + reader.at
        version, _ = reader.integer(2), reader.take(4)
        step, _, line_base, line_range, opcode_base = reader.take(5)
        if version not in (2, 3) or not (step and line_range and opcode_base) or end > len(data):
            raise Malformed("a line table has an unknown header")
        reader.take(opcode_base - 1)
        folders, files = ["", *iter(reader.string, "")], []
        for name in iter(reader.string, ""):
            folder, _, _ = reader.unsigned(), reader.unsigned(), reader.unsigned()
            files.append(str(PurePosixPath(*folders[folder : folder + 1], name)))
        units.append(Unit(start, end, step, (line_base ^ 0x80) - 0x80, line_range, opcode_base, tuple(files)))
        start = end
    return units


def read_sequence(data: bytes, units: list[Unit], address_at: int) -> LineSequence:
    """The sequence whose starting address is relocated at this offset."""
    row = bisect_left(units, address_at, key=lambda unit: unit.end)
    if row == len(units) or data[address_at - len(OPENING) : address_at] != OPENING:
        raise Malformed("a line table has a relocation in an unknown place")
    unit, start = units[row], address_at + ADDRESS_SIZE
    reader = Reader(data, start, unit.end)
    rows: list[Row] = []
    address = column = caller = function = 0
    file = line = 1
    negated, flags = False, b""
    while True:
        opcode = reader.byte()
        if opcode >= unit.opcode_base or opcode == _COPY:
            if opcode != _COPY:
                steps, lines = divmod(opcode - unit.opcode_base, unit.line_range)
                address += steps * unit.step
                line += unit.line_base + lines
            rows.append(Row(address, file, line, column, negated, caller, function, flags))
            flags = b""
        elif opcode == _ADVANCE_PC:
            address += reader.unsigned() * unit.step
        elif opcode == _ADVANCE_LINE:
            line += reader.signed()
        elif opcode == _SET_FILE:
            file = reader.unsigned()
        elif opcode == _SET_COLUMN:
            column = reader.unsigned()
        elif opcode == _NEGATE_STATEMENT:
            negated = not negated
        elif opcode in (_BASIC_BLOCK, _PROLOGUE_END, _EPILOGUE_BEGIN):
            flags += bytes((opcode,))
        elif opcode == _CONSTANT_ADD_PC:
            address += (255 - unit.opcode_base) // unit.line_range * unit.step
        elif opcode == _FIXED_ADVANCE_PC:
            address += reader.integer(2)
        elif opcode == 0:
            extended = Reader(reader.take(reader.unsigned()))
            kind = extended.byte()
            if kind == _END_SEQUENCE:
                return LineSequence(unit, start, reader.at, rows, address)
            if kind == _INLINED_CALL:
                caller, function = extended.unsigned(), extended.unsigned()
            elif kind == _SET_FUNCTION:
                function = extended.unsigned()
            elif kind == _SET_STATEMENT:
                negated = not extended.unsigned()
            else:
                raise Malformed(f"a line table has the unknown extended opcode {kind:#x}")
        else:
            raise Malformed(f"a line table has the unknown opcode {opcode:#x}")


def pack_sequence(unit: Unit, rows: Iterable[Row], length: int) -> bytes:
    """The opcodes for rows in rising order of address, to stand in place of a sequence's own."""
    data = bytearray()
    last = Row(0, 1, 1, 0, False, 0, 0, b"")
    for row in rows:
        if row.file != last.file:
            data += bytes((_SET_FILE,)) + leb128(row.file)
        if row.column != last.column:
            data += bytes((_SET_COLUMN,)) + leb128(row.column)
        if row.negated != last.negated:
            data.append(_NEGATE_STATEMENT)
        if (row.caller, row.function) != (last.caller, last.function):
            data += _extended(_INLINED_CALL, leb128(row.caller) + leb128(row.function))
        if row.line != last.line:
            data += bytes((_ADVANCE_LINE,)) + leb128(row.line - last.line, signed=True)
        data += _advance(unit, row.address - last.address) + row.flags + bytes((_COPY,))
        last = row
    return bytes(data + _advance(unit, length - last.address) + _extended(_END_SEQUENCE, b""))


def _advance(unit: Unit, distance: int) -> bytes:
    return bytes((_ADVANCE_PC,)) + leb128(distance // unit.step) if distance > 0 else b""


def _extended(kind: int, operands: bytes) -> bytes:
    return b"\0" + leb128(1 + len(operands)) + bytes((kind,)) + operands
