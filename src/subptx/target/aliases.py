"""IMAD.MOV, IMAD.SHL and IMAD.IADD: names for an IMAD with particular operands, and no part of its bits."""

from subptx.ir import ZERO, Address, File, Imm, Operand, Operation, Reg, registers_of

ALIASED = "IMAD"
_ALIASES = ("MOV", "SHL", "IADD")
_UNNAMED_SHIFTS = (1 << 16,)


def without_alias(operation: Operation) -> Operation:
    """The operation as the tables know it."""
    if operation.opcode == ALIASED and operation.modifiers and operation.modifiers[0] in _ALIASES:
        return Operation(ALIASED, operation.modifiers[1:], *operation[2:])
    return operation


def with_alias(operation: Operation) -> Operation:
    """The operation as nvdisasm names it."""
    if not takes_alias(operation.opcode, operation.modifiers, len(operation.operands)):
        return operation
    alias = alias_of(*operation.operands[1:])
    return Operation(ALIASED, (alias, *operation.modifiers), *operation[2:]) if alias else operation


def takes_alias(opcode: str, modifiers: tuple[str, ...], operands: int) -> bool:
    """Whether some operands would give such an operation an alias."""
    return opcode == ALIASED and modifiers in ((), ("U32",)) and operands == 4


def alias_of(a: Operand, b: Operand, c: Operand) -> str | None:
    """The alias that these sources give."""
    if _is_uniform(b) or _is_uniform(c):
        return None
    factor = b.value if isinstance(b, Imm) else None
    if _is_zero(a) or _is_zero(b) or factor == 0 or (factor == 1 and _is_zero(c)):
        return "MOV"
    if factor == 1:
        return "IADD"
    if factor and factor > 0 and factor.bit_count() == 1 and factor not in _UNNAMED_SHIFTS and _is_zero(c):
        return "SHL"
    return None


def _is_uniform(operand: Operand) -> bool:
    if isinstance(operand, Address):
        return any(register.file is File.UR for register in registers_of(operand))
    return isinstance(operand, Reg) and operand.file is File.UR


def _is_zero(operand: Operand) -> bool:
    return isinstance(operand, Reg) and operand.number == ZERO
