"""The immutable form of machine code that every other layer shares."""

from subptx.ir.description import Action, Description, NumberType, OperandRole, Space, Stage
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
    "CARRY", "GUARD", "IMPLICIT", "MAX_STALL", "RAW", "SCOREBOARDS", "ZERO",
    "Access", "Action", "Address", "Control", "Description", "Effects", "File", "Float", "Flow", "Imm",
    "Instruction", "Item", "Kernel", "Kind", "Label", "LabelRef", "Name", "NumberType", "Operand",
    "OperandRole", "Operation", "Parameter", "Reg", "Relative", "SourceLine", "Space", "Stage", "Traits",
    "registers_of", "with_registers",
]  # fmt: skip
