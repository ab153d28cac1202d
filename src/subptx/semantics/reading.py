"""An instruction as its rule sees it: modifiers to take, and operands as terms."""

import math
import struct
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np

from subptx.errors import Unsupported
from subptx.ir import ZERO, Address, Effects, File, Float, Imm, Name, Operand, OperandRole, Operation, Reg
from subptx.semantics.formats import BF16, F16, F32, F64, Format, Rounding, magnitude
from subptx.semantics.terms import WORD, Op, Term, term

T = TypeVar("T")
PREDICATE_FILES = (File.P, File.UP)
_ROUNDINGS = {"RM": Rounding.DOWN, "RP": Rounding.UP, "RZ": Rounding.TO_ZERO, "RN": Rounding.NEAREST}
_HALVES = {"": (0, 1), ".H0_H0": (0, 0), ".H1_H1": (1, 1), ".H0_NH1": (1, 0)}
"""The half that each result takes, the lower result first. A suffix names the upper first."""


class Location(NamedTuple):
    """One register of any file."""

    file: File
    number: int


class Special(NamedTuple):
    """A special register, such as SR_TID.X."""

    name: str


class ConstantWord(NamedTuple):
    """The four bytes at a fixed place in a constant bank."""

    bank: int
    offset: int
    kind: str = "constant"  # keeps it unequal to a Location


Input = Location | Special | ConstantWord
Results = Mapping[OperandRole | Location, Term]
"""What a rule gives: a term for each destination operand, or for a register that no operand names."""


def read(what: Input) -> Term:
    flag = isinstance(what, Location) and what.file in PREDICATE_FILES
    if isinstance(what, Location) and what.number == ZERO:
        return term(int(flag))
    return Term(Op.INPUT, detail=what, possible=1 if flag else WORD)


class Reading:
    """Whatever a rule does not take, a modifier or an operand's suffix, makes the instruction unsupported."""

    def __init__(self, operation: Operation, effects: Effects) -> None:
        self.operation, self.effects = operation, effects
        self.left = list(operation.modifiers)
        self.inexact = ""  # why the result may differ from the hardware's

    def refuse(self, why: str = "") -> NoReturn:
        name = ".".join((self.operation.opcode, *self.operation.modifiers))
        raise Unsupported(f"{name}{why and ' with '}{why}")

    def finish(self) -> None:
        if self.left:
            self.refuse()

    def take(self, *names: str) -> str:
        """The first modifier that is left and among these, or ""."""
        found = next((each for each in self.left if each in names), "")
        if found:
            self.left.remove(found)
        return found

    def has(self, name: str) -> bool:
        return bool(self.take(name))

    def choose(self, options: Mapping[str, T], default: T | None = None) -> T:
        """What a modifier stands for. With no default, one must be there."""
        chosen = options.get(self.take(*options), default)
        return self.refuse() if chosen is None else chosen

    def rounding(self) -> Rounding:
        return self.choose(_ROUNDINGS, Rounding.NEAREST)

    def operand(self, role: OperandRole) -> Operand | None:
        return self.effects.operand(self.operation, role)

    def number(self, role: OperandRole) -> int:
        """An operand that must be an immediate."""
        operand = self.operand(role)
        return operand.value if isinstance(operand, Imm) else self.refuse(f"a {role} that is not a number")

    def special(self, name: str) -> Term:
        return read(Special(name))

    def suffix(self, role: OperandRole) -> str:
        return getattr(self.operand(role), "suffix", "")

    def flag(self, role: OperandRole, absent: int = 0) -> Term:
        """A predicate."""
        operand = self.operand(role)
        if operand is None:
            return term(absent)
        if not isinstance(operand, Reg) or operand.file not in PREDICATE_FILES or operand.suffix:
            self.refuse(f"a {role} that is not a predicate")
        return read(Location(operand.file, operand.number)) ^ operand.invert

    def bits(self, role: OperandRole, words: int = 1, first: int = 0) -> Term:
        """An operand's bits, with no sign or suffix applied."""
        parts = [self._word(self.operand(role), first + index) for index in range(words)]
        return parts[0] | parts[1] << 32 if words == 2 else parts[0]

    def _word(self, operand: Operand | None, index: int) -> Term:
        match operand:
            case None | Name("SRZ"):
                return term(0)
            case Reg(file, number):
                return read(Location(file, number if number == ZERO else number + index))
            case Imm(value):
                return term(value >> 32 * index & WORD)
            case Name(text):
                return read(Special(text)) if index == 0 else term(0)
            case Address("c", int(bank), terms, offset) if all(each.number == ZERO for each in terms):
                return read(ConstantWord(bank, offset + 4 * index))
        return self.refuse("an operand of this kind")

    def integer(self, role: OperandRole, words: int = 1) -> Term:
        """With ~ applied, or a sign. As in an adder, -0 is 2**32."""
        if self.suffix(role):
            self.refuse(self.suffix(role))
        return self.signs(role, self.bits(role, words), words)

    def signs(self, role: OperandRole, value: Term, words: int = 1) -> Term:
        negate, invert = (getattr(self.operand(role), name, False) for name in ("negate", "invert"))
        return (value ^ (1 << 32 * words) - 1) + negate if negate or invert else value

    def part(self, role: OperandRole, bits: int, signed: bool = False) -> Term:
        """The byte or half that a suffix such as .B1 or .H1 names, or the whole."""
        suffix = self.suffix(role)
        if suffix not in ("", *{8: (".B1", ".B2", ".B3"), 16: (".H1",)}.get(bits, ())):
            self.refuse(suffix)
        whole = self.bits(role, 1 + (bits == 64))
        return whole if bits == 64 else whole.field(bits * int(suffix[-1:] or 0), bits, signed)

    def real(self, role: OperandRole, form: Format) -> Term:
        """A floating-point number's bits, with |x| and -x applied."""
        operand = self.operand(role)
        if isinstance(operand, Float):
            return term(_immediate(operand, form))
        return self._signed(role, self.part(role, form.bits), form)

    def halves(self, role: OperandRole, form: Format) -> list[Term]:
        """The two numbers of a packed operand, the lower first."""
        roles, suffix = self.effects.roles, self.suffix(role)
        if isinstance(self.operand(role), Float):
            high = roles.index(role)
            pair = [each for each in self.operation.operands[high : high + 2] if isinstance(each, Float)]
            return [term(_immediate(each, form)) for each in (pair[-1], pair[0])]
        if suffix not in _HALVES:
            self.refuse(suffix)
        low, high_half = (
            self._signed(role, self.bits(role).field(16 * x, 16), form) for x in _HALVES[suffix]
        )
        return [low ^ form.sign * (suffix == ".H0_NH1"), high_half]

    def _signed(self, role: OperandRole, value: Term, form: Format) -> Term:
        absolute, negate = (getattr(self.operand(role), name, False) for name in ("absolute", "negate"))
        return (magnitude(value, form) if absolute else value) ^ form.sign * negate


Rule = Callable[[Reading], Results]


def _immediate(operand: Float, form: Format) -> int:
    """An immediate is held as the double of the same value, or with the same leading bits if it is a NaN."""
    (value,) = struct.unpack("<d", operand.bits.to_bytes(8, "little"))
    if form == F64:
        return operand.bits
    if math.isnan(value):
        fraction = operand.bits >> F64.fraction - form.fraction & (1 << form.fraction) - 1
        return form.sign * (operand.bits >> 63) | form.limit | fraction
    if form == F16:
        return int(np.float16(value).view(np.uint16))
    return int(np.float32(value).view(np.uint32)) >> (F32.bits - BF16.bits) * (form == BF16)
