"""What the threads of one block compute, as far as it decides their branches and addresses.

`semantics` carries out integer arithmetic. What the code cannot tell is made up: a parameter is a round
number, and data is a hash of whatever it came from, so that it differs between exactly those threads for
which it can differ. A value's `doubt` has a flag for each kind of made-up thing that went into it. Nothing
here decides whether code is safe.
"""

import operator
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.errors import Unsupported
from subptx.ir import (
    GUARD,
    ZERO,
    Action,
    Address,
    Effects,
    File,
    Float,
    Imm,
    Name,
    NumberType,
    Operand,
    OperandRole,
    Operation,
    Reg,
)
from subptx.model.occupancy import warps_of
from subptx.semantics.arrays import Formula, Words
from subptx.semantics.reading import ConstantWord, Input, Location
from subptx.semantics.rules import meaning_of
from subptx.semantics.terms import WORD
from subptx.target.abi import Abi
from subptx.target.effects import is_indexed
from subptx.target.machine import WARP

Mask = NDArray[np.bool_]
Shape = tuple[int, int, int]

# What a value depends on, beside the thread's index.
GUESS, DATA, COLUMN, ROW = 1, 2, 4, 8
BLOCK = COLUMN | ROW  # the block's index: x, and y or z
PARAMETER = 1 << 14
_FLOAT_UNITS = ("fma", "fp64", "half", "tensor", "wgmma")
_ORDERS = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE")}
_PREDICATES = (File.P, File.UP)


class Value(NamedTuple):
    """A register in every thread."""

    words: Words
    doubt: int = 0


def _hash(sources: Sequence[Words], salt: int) -> Words:
    mixed = reduce(lambda a, b: a * 31 + b, sources) + salt
    mixed = mixed * 0x2545F4914F6CDD1D
    return (mixed ^ mixed >> 29) * 0x5851F42D4C957F2D >> 32 & WORD


def _is_known(address: Address) -> bool:
    """Whether it names a fixed place in constant bank 0, where the launch and its parameters are."""
    return address.prefix == "c" and address.selector == 0 and not is_indexed(address)


@lru_cache(1 << 12)
def _integer_writes(operation: Operation, effects: Effects) -> tuple[list[Location], Formula] | None:
    """None for an instruction that needs memory, or floating point."""
    if effects.traits.unit in _FLOAT_UNITS:
        return None
    try:
        writes = meaning_of(operation, effects).writes
    except Unsupported:
        return None
    formula = Formula([value for _, value in writes])
    in_other_bank = any(isinstance(each, ConstantWord) and each.bank for each in formula.inputs)
    return ([place for place, _ in writes], formula) if formula.is_integer and not in_other_bank else None


def _double(operand: Float) -> float:
    return float(struct.unpack("<d", struct.pack("<Q", operand.bits))[0])


class Lanes:
    """The registers of a block's threads."""

    def __init__(self, shape: Shape, abi: Abi) -> None:
        self.shape, self._abi = shape, abi
        threads = shape[0] * shape[1] * shape[2]
        self._thread = np.arange(warps_of(threads) * WARP)
        self.present: Mask = self._thread < threads
        self._zero = self._thread * 0
        self._unset = Value(_hash([self._thread], 1), DATA)
        self.registers: dict[tuple[File, int], Value] = {}
        self._salt = 0

    def read(self, operand: Operand) -> Value:
        """An operand's value; for an address in memory, the low word of the address."""
        match operand:
            case Reg():
                return self._register(operand)
            case Imm(value):
                return Value(self._zero + (value & WORD))
            case Name(text):
                return self._special(text)
            case Address(offset=offset) if _is_known(operand):
                return self._constant(offset)
            case Address():
                terms = [self._register(term) for term in operand.terms]
                words = sum((term.words for term in terms), self._zero + operand.offset) & WORD
                return Value(words, reduce(operator.or_, (term.doubt for term in terms), 0))
        return Value(self._zero, DATA)

    def holds(self, predicate: Reg | None) -> tuple[Mask | bool, int]:
        """The threads for which a guard is true, and the doubt about that."""
        if predicate is None:
            return True, 0
        words, doubt = self._register(predicate)
        return words != 0, doubt

    def _register(self, register: Reg) -> Value:
        flag = register.file in _PREDICATES
        if register.number == ZERO:
            words, doubt = self._zero + flag, 0
        else:
            words, doubt = self.registers.get((register.file, register.number), self._unset)
        if flag:
            return Value((words ^ register.invert) & 1, doubt)
        return Value(-words & WORD if register.negate else words ^ WORD if register.invert else words, doubt)

    def _special(self, name: str) -> Value:
        x, y, _ = self.shape
        thread = self._thread
        known = {"SR_TID.X": thread % x, "SR_TID.Y": thread // x % y, "SR_TID.Z": thread // (x * y)}
        known |= {"SR_LANEID": thread % WARP, "SRZ": self._zero, "SR_CgaCtaId": self._zero}
        if name in known:
            return Value(known[name])
        if "CTAID" in name:
            return Value(self._zero + 1, GUESS | (COLUMN if name.endswith("X") else ROW))
        return Value(self._zero, GUESS)

    def _constant(self, offset: int) -> Value:
        if 0 <= (axis := (offset - self._abi.block_extents) // 4) < len(self.shape):
            return Value(self._zero + self.shape[axis])
        return Value(self._zero + (PARAMETER if offset >= self._abi.parameter_base else WARP), GUESS)

    def execute(self, operation: Operation, effects: Effects, active: Mask | None, doubt: int = 0) -> None:
        """Run an instruction in these threads, or with None in all."""
        if not any(access.write for access in effects.accesses):
            return
        results, new_doubt = self._computed(operation, effects) or self._made_up(operation, effects)
        if operation.guard:
            holds, guard_doubt = self.holds(operation.guard)
            active, doubt = (
                np.logical_and(self.present if active is None else active, holds),
                doubt | guard_doubt,
            )
        for place, words in results.items():
            self._write(place, Value(words, new_doubt | doubt), active)

    def _input(self, what: Input) -> Value:
        if isinstance(what, Location):
            return self._register(Reg(*what))
        return self._constant(what.offset) if isinstance(what, ConstantWord) else self._special(what.name)

    def _computed(self, operation: Operation, effects: Effects) -> tuple[dict[Location, Words], int] | None:
        if not (found := _integer_writes(operation, effects)):
            return None
        places, formula = found
        values = {each: self._input(each) for each in formula.inputs}
        results = formula({each: value.words for each, value in values.items()}, len(self._zero))
        doubt = reduce(operator.or_, (value.doubt for value in values.values()), 0)
        return {place: words & WORD for place, words in zip(places, results, strict=True)}, doubt

    def _made_up(self, operation: Operation, effects: Effects) -> tuple[dict[Location, Words], int]:
        numbers, flags, doubt = self._stand_ins(operation, effects)
        results = {}
        for access in (each for each in effects.accesses if each.write):
            is_flag = access.file in _PREDICATES
            for part in range(access.width):
                choices = flags if is_flag else numbers
                which = effects.role_of(access) is OperandRole.PREDICATE2 if is_flag else part
                results[Location(access.file, access.number + part)] = choices[min(which, len(choices) - 1)]
        return results, doubt

    def _write(self, register: tuple[File, int], value: Value, active: Mask | None) -> None:
        old = self.registers.get(register)
        if active is not None and old is not None and not active.all():
            value = Value(np.where(active, value.words, old.words), value.doubt | old.doubt)
        self.registers[register] = value

    def _stand_ins(self, operation: Operation, effects: Effects) -> tuple[list[Words], list[Words], int]:
        """The words for its registers, those for its predicates, and the doubt about them."""
        traits, modifiers = effects.traits, operation.modifiers
        if traits.action is Action.MBARRIER:  # whatever is awaited has arrived
            return [self._zero], [self._zero + 1], 0
        compares_floats = traits.action is Action.COMPARE and traits.type in (NumberType.F32, NumberType.F64)
        if traits.unit in _FLOAT_UNITS and not compares_floats:
            return self._arithmetic(operation, effects)
        roles = zip(effects.roles, operation.operands, strict=True)
        operands = [(role, operand) for role, operand in roles if not role.is_destination]
        values = [(role, self.read(operand)) for role, operand in operands]
        values = values or [(OperandRole.OTHER, Value(self._zero))]
        sources = {role: value.words for role, value in values}
        doubt = reduce(operator.or_, (value.doubt for _, value in values))
        if compares_floats:
            return [], self._compare_floats(dict(operands), sources, modifiers), doubt | DATA
        self._salt += 1
        words = [_hash([value.words for _, value in values], self._salt + part) for part in range(2)]
        if traits.unit == "xu" and traits.action is not Action.FLOAT_TO_INT:
            words = [_ordinary(words[0])]
        slow_path = traits.action is Action.CHECK_DIVISION
        return words, [self._zero if slow_path else words[0] >> 9 & 1], doubt | DATA

    def _arithmetic(self, operation: Operation, effects: Effects) -> tuple[list[Words], list[Words], int]:
        """Floating-point results are ordinary positive numbers, so that no slow path is taken for them."""
        reads = [a for a in effects.accesses if not a.write and a.operand != GUARD]
        traits, operands = effects.traits, operation.operands
        halves_only = traits.action is Action.MULTIPLY_ADD and traits.type is NumberType.F16 and not reads
        if halves_only and isinstance(operands[-1], Float):  # a way to load a constant
            halves = np.array([_double(o) for o in operands if isinstance(o, Float)][::-1], np.float16)
            return [self._zero + int.from_bytes(halves.tobytes(), "little")], [self._zero], 0
        values = [self.registers.get((a.file, a.number), self._unset) for a in reads] or [Value(self._zero)]
        self._salt += 1
        words = _ordinary(sum((value.words for value in values), self._zero + self._salt) * 0x9E3779B1 >> 7)
        return [words], [self._zero], reduce(operator.or_, (value.doubt for value in values), DATA)

    def _compare_floats(
        self,
        operands: Mapping[OperandRole, Operand],
        sources: Mapping[OperandRole, Words],
        modifiers: tuple[str, ...],
    ) -> list[Words]:
        """Ordinary numbers are unequal and far from the format's limits. Other tests go either way."""
        order = modifiers[0].removesuffix("U")
        a, b = operands[OperandRole.A], operands[OperandRole.B]
        limit = _double(b) if isinstance(b, Float) else 1.0
        if order not in _ORDERS:
            holds = self.present & (order in ("NE", "NUM", "T"))
        elif not 1e-15 < abs(limit) < (4 if getattr(a, "absolute", False) else 64):
            holds = self.present & _ORDERS[order](1.0, limit)
        else:
            self._salt += 1
            holds = _hash([sources[OperandRole.A], sources[OperandRole.B]], self._salt) >> 9 & 1 != 0
        join = operator.or_ if "OR" in modifiers else operator.xor if "XOR" in modifiers else operator.and_
        return [join(each, sources[OperandRole.CONDITION]) for each in (holds, ~holds)]


def _ordinary(words: Words) -> Words:
    """A float from 1 to 2, which is also the upper half of an ordinary double."""
    return words & 0x7FFFFF | 0x3F800000
