"""What an instruction can operate on. Named tuples throughout: they hash and compare at C speed."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

ZERO = -1
"""The number of RZ, URZ, PT and UPT, whose encoded number differs between architectures."""


class File(StrEnum):
    """A register file; the value is its prefix in text."""

    R = "R"
    UR = "UR"
    P = "P"
    UP = "UP"
    B = "B"


class Reg(NamedTuple):
    """A register, or the first of several. Before allocation its number may exceed the file's size."""

    file: File
    number: int
    negate: bool = False  # -R0
    absolute: bool = False  # |R0|
    invert: bool = False  # ~R0 and !P0
    suffix: str = ""  # ".H0_H0", ".64"; never ".reuse", which belongs to the control code


class Imm(NamedTuple):
    """An integer immediate."""

    value: int
    suffix: str = ""  # ".NEG", before Volta


class Float(NamedTuple):
    """A floating-point immediate, as the bits of the double of equal value, so that NaNs stay distinct."""

    bits: int
    kind: str = "float"  # keeps it unequal to an Imm
    suffix: str = ""


class Name(NamedTuple):
    """A fixed word: SR_TID.X, gsb0, SB0, PR, 2D."""

    text: str


class Address(NamedTuple):
    """Anything in brackets: [R2+UR4+0x10], desc[UR4][R2.64], c[0x3][R1+0x8], gdesc[UR4].tnspB."""

    prefix: str  # "", "c", "cx", "desc", "gdesc"
    selector: Reg | int | None  # the first of two brackets: a constant bank or a descriptor
    terms: tuple[Reg, ...]  # the registers that are added up in the last bracket
    offset: int = 0
    negate: bool = False
    absolute: bool = False
    suffix: str = ""
    invert: bool = False


class Relative(NamedTuple):
    """A code address in bytes from the next instruction. Only the codec sees it; kernels use labels."""

    distance: int
    kind: str = "relative"  # keeps it unequal to an Imm


class LabelRef(NamedTuple):
    """The address of a label: a branch target, or a return address that a MOV loads."""

    label: str
    addend: int = 0


Operand = Reg | Imm | Float | Name | Address | Relative | LabelRef


def registers_of(operand: Operand) -> tuple[Reg, ...]:
    """The registers that an operand names, in the order of its text. Access.part indexes this."""
    if isinstance(operand, Reg):
        return (operand,)
    if isinstance(operand, Address):
        return (operand.selector, *operand.terms) if isinstance(operand.selector, Reg) else operand.terms
    return ()


def with_registers(operand: Operand, registers: Sequence[Reg]) -> Operand:
    """The operand with other registers in the places that registers_of lists."""
    if isinstance(operand, Reg):
        return registers[0]
    if isinstance(operand, Address):
        if isinstance(operand.selector, Reg):
            return operand._replace(selector=registers[0], terms=tuple(registers[1:]))
        return operand._replace(terms=tuple(registers))
    return operand
