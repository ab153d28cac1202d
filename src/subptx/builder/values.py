"""What a Builder hands out, and how those and plain Python values become operands."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from subptx.errors import Error
from subptx.ir import Address, File, Float, Imm, LabelRef, Operand, Reg, SourceLine, registers_of
from subptx.target.fields import double_bits
from subptx.text.operands import parse_operand

FIRST_VIRTUAL = 256
"""Registers from this number on have yet to be allocated."""
WORD = 4


def caller() -> SourceLine:
    """The line of Python that called the Builder."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno) if frame else SourceLine("?", 0)


def fault(message: str, line: SourceLine | None = None) -> Error:
    """An error at a line of the user's Python, by default the one that is running."""
    line = line or caller()
    return Error(f"{line.file}:{line.line}: {message}")


class Variable(NamedTuple):
    """Consecutive registers under one name. They keep their place for as long as they are in use."""

    name: str
    file: File
    first: int
    width: int
    position: int  # how many instructions and labels came before its declaration


def _span(name: str, index: int | slice, length: int) -> range:
    try:
        chosen = range(length)[index]
    except (IndexError, TypeError):
        chosen = range(0)
    span = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
    if not span or span.step != 1 or (isinstance(index, slice) and (index.stop or 0) > length):
        raise fault(f"{name} has the words 0 to {length - 1}; {index} is not a run of them")
    return span


@dataclass(frozen=True)
class Register:
    """A register, a predicate or a vector. It takes `[i]`, `[i:j]`, `-`, `abs` and `~`."""

    variable: Variable
    operand: Reg
    width: int

    def __repr__(self) -> str:
        start = self.operand.number - self.variable.first
        part = f"[{start}]" if self.width == 1 else f"[{start}:{start + self.width}]"
        return self.variable.name + (part if self.width < self.variable.width else "")

    def __len__(self) -> int:
        return self.width

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(self.width))

    def __getitem__(self, index: int | slice) -> Self:
        span = _span(repr(self), index, self.width)
        operand = self.operand._replace(number=self.operand.number + span.start)
        return replace(self, operand=operand, width=len(span))

    def __neg__(self) -> Self:
        return replace(self, operand=self.operand._replace(negate=not self.operand.negate))

    def __abs__(self) -> Self:
        return replace(self, operand=self.operand._replace(absolute=True, negate=False))

    def __invert__(self) -> Self:
        return replace(self, operand=self.operand._replace(invert=not self.operand.invert))

    def suffixed(self, suffix: str) -> Self:
        """The register with a suffix, such as ".H1_H1"."""
        return replace(self, operand=self.operand._replace(suffix=suffix))


@dataclass(frozen=True)
class Constant:
    """A kernel parameter. `[i]` is its word number i."""

    name: str
    offset: int  # in constant bank 0
    size: int

    def __getitem__(self, index: int | slice) -> Self:
        span = _span(self.name, index, -(-self.size // WORD))
        return replace(self, offset=self.offset + WORD * span.start, size=WORD * len(span))


Term = Register | int | str
Value = Register | Constant | LabelRef | int | float | str | list[Term]
"""What an instruction takes. A list is an address: the sum of its members. Text is read as in `.sass`."""


def operand_of(value: Value, descriptor: Register | None, floating: bool) -> Operand:
    """A value as an operand. A pair of registers, alone in an address, points to global memory."""
    if isinstance(value, Register):
        return value.operand
    if isinstance(value, Constant):
        return Address("c", 0, (), value.offset)
    if isinstance(value, LabelRef):
        return value
    if isinstance(value, str):
        operand = parse_operand(value, floating)
        if any(register.number >= FIRST_VIRTUAL for register in registers_of(operand)):
            raise Error(f"there is no register {value}")
        return operand
    if isinstance(value, list):
        return _address(value, descriptor)
    if isinstance(value, float):
        return Float(double_bits(value))
    if hasattr(value, "__index__"):
        return Imm(int(value))
    raise Error(f"{value!r} is not a register, parameter, label, number, address or operand's text")


def _address(terms: list[Term], descriptor: Register | None) -> Address:
    registers, offset = [], 0
    for term in terms:
        operand = operand_of(term, descriptor, False)
        if isinstance(operand, Reg):
            is_pair = isinstance(term, Register) and term.width == 2 and operand.file is File.R
            registers.append(operand._replace(suffix=operand.suffix or ".64") if is_pair else operand)
        elif isinstance(operand, Imm):
            offset += operand.value
        else:
            raise Error(f"an address is a list of registers and integers, and {term!r} is neither")
    if [register.suffix for register in registers] == [".64"]:
        if descriptor is None:
            return Address("", None, (registers[0]._replace(suffix=""),), offset)
        return Address("desc", descriptor.operand, tuple(registers), offset)
    return Address("", None, tuple(sorted(registers, key=lambda register: register.file)), offset)
