"""The integer instructions that compute a sum of multiples, modulo 2**32. Copies are among them."""

from typing import NamedTuple

from subptx.ir import ZERO, Address, File, Imm, Operand, Operation, Reg

MODULUS = 1 << 32
_BITS = 32
_WHOLE_REGISTER = Imm(0xF)
_IMAD_SPELLINGS = {"MOV", "SHL", "IADD", "U32"}
"""The low half of a product is the same whether it is signed or not."""


class Term(NamedTuple):
    """A coefficient times the product of some operands, which are given by position."""

    coefficient: int
    factors: tuple[int, ...]


def terms_of(operation: Operation) -> list[Term] | None:
    """The sum that an operation computes, or None if it does anything else, such as giving a carry."""
    operands = operation.operands
    if operation.hidden or not all(map(_is_plain, operands)):
        return None
    match operation.opcode, operation.modifiers, operands[1:]:
        case "MOV", (), (_, *mask) if mask in ([], [_WHOLE_REGISTER]):
            terms = [Term(1, (1,))]
        case "IMAD", modifiers, (_, _, _) if _IMAD_SPELLINGS.issuperset(modifiers):
            terms = [Term(1, (1, 2)), Term(1, (3,))]
        case _ if negates_both(operands):
            return None
        case ("IADD3", (), (_, _, _)) | ("VIADD", (), (_, _)):
            terms = [Term(1, (position,)) for position in range(1, len(operands))]
        case "LEA", (), (_, _, Imm(shift)):
            terms = [Term(1 << shift, (1,)), Term(1, (2,))]
        case "SHF", ("L", "U32"), (_, Imm(shift), Reg(File.R, number)) if (
            0 <= shift < _BITS and number == ZERO
        ):
            terms = [Term(1 << shift, (1,))]
        case _:
            return None
    return [_folded(term, operands) for term in terms]


def negates_both(operands: tuple[Operand, ...]) -> bool:
    """An adder has one carry-in for the negation of its first two sources, so it cannot negate both."""
    return sum(isinstance(operand, Reg | Address) and operand.negate for operand in operands[1:3]) == 2


def _is_plain(operand: Operand) -> bool:
    if isinstance(operand, Reg | Address):
        data = isinstance(operand, Address) or operand.file in (File.R, File.UR)
        return data and not (operand.absolute or operand.invert or operand.suffix)
    return isinstance(operand, Imm)


def _folded(term: Term, operands: tuple[Operand, ...]) -> Term:
    """The term with immediates, zero registers and signs taken into its coefficient."""
    coefficient, factors = term.coefficient, []
    for position in term.factors:
        match operands[position]:
            case Imm(value):
                coefficient *= value
            case Reg(_, number) if number == ZERO:
                coefficient = 0
            case Reg(negate=negate) | Address(negate=negate):
                coefficient *= -1 if negate else 1
                factors.append(position)
    return Term(coefficient % MODULUS, tuple(factors))
