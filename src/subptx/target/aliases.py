"""IMAD.MOV, IMAD.SHL and IMAD.IADD: names for an IMAD with particular operands, and no part of its bits."""

from subptx.ir import ZERO, File, Imm, Operand, Operation, Reg, registers_of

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
    if (
        operation.opcode != ALIASED
        or operation.modifiers not in ((), ("U32",))
        or len(operation.operands) != 4
    ):
        return operation
    alias = _alias(*operation.operands[1:])
    return Operation(ALIASED, (alias, *operation.modifiers), *operation[2:]) if alias else operation


def _alias(a: Operand, b: Operand, c: Operand) -> str | None:
    if any(register.file is File.UR for source in (b, c) for register in registers_of(source)):
        return None
    factor = b.value if isinstance(b, Imm) else None
    if _is_zero(a) or _is_zero(b) or factor == 0 or (factor == 1 and _is_zero(c)):
        return "MOV"
    if factor == 1:
        return "IADD"
    if factor and factor > 0 and factor.bit_count() == 1 and factor not in _UNNAMED_SHIFTS and _is_zero(c):
        return "SHL"
    return None


def _is_zero(operand: Operand) -> bool:
    return isinstance(operand, Reg) and operand.number == ZERO
