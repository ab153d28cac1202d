"""The immutable form of machine code that every other layer shares."""

from subptx.ir.effects import CARRY, GUARD, IMPLICIT, Access, Effects, Flow, Kind, Traits
from subptx.ir.instructions import MAX_STALL, RAW, SCOREBOARDS, Control, Instruction, Item, Label, Operation
from subptx.ir.kernels import Kernel, Parameter, SourceLine
from subptx.ir.operands import (
    ZERO,
    Address,
    File,
    Float,
    Imm,
    LabelRef,
    Name,
    Operand,
    Reg,
    Relative,
    registers_of,
    with_registers,
)

__all__ = [
    "CARRY",
    "GUARD",
    "IMPLICIT",
    "MAX_STALL",
    "RAW",
    "SCOREBOARDS",
    "ZERO",
    "Access",
    "Address",
    "Control",
    "Effects",
    "File",
    "Float",
    "Flow",
    "Imm",
    "Instruction",
    "Item",
    "Kernel",
    "Kind",
    "Label",
    "LabelRef",
    "Name",
    "Operand",
    "Operation",
    "Parameter",
    "Reg",
    "Relative",
    "SourceLine",
    "Traits",
    "registers_of",
    "with_registers",
]  # fmt: skip
