"""What the threads of one block compute, as far as it decides their branches and addresses.

Integer arithmetic is carried out. What the code cannot tell is made up: a parameter is a round number, and
data is a hash of whatever it came from, so that it differs between exactly those threads for which it can
differ. A value's `doubt` has a flag for each kind of made-up thing that went into it. Nothing here decides
whether code is safe.
"""

import operator
import struct
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
from subptx.semantics.integers import ORDERS, WORD, Sources, Words, combined, evaluate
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
_FLAGS = 7
_EVERY_FLAG = (1 << _FLAGS) - 1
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


def _shift_of(byte: str) -> int:
    """Where the byte that a suffix such as .B1 names begins."""
    return 8 * int(byte[-1:] or 0)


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
        writes = [access for access in effects.accesses if access.write]
        if not writes:
            return
        numbers, flags, new_doubt = self._results(operation, effects)
        if operation.guard:
            holds, guard_doubt = self.holds(operation.guard)
            active, doubt = (
                np.logical_and(self.present if active is None else active, holds),
                doubt | guard_doubt,
            )
        for access in writes:
            is_flag = access.file in _PREDICATES
            for part in range(access.width):
                results = flags if is_flag else numbers
                if effects.traits.action is Action.UNPACK_PREDICATES:
                    which = access.number + part
                else:
                    which = effects.role_of(access) is OperandRole.PREDICATE2 if is_flag else part
                words = results[min(which, len(results) - 1)]
                self._write((access.file, access.number + part), Value(words, new_doubt | doubt), active)

    def _write(self, register: tuple[File, int], value: Value, active: Mask | None) -> None:
        old = self.registers.get(register)
        if active is not None and old is not None and not active.all():
            value = Value(np.where(active, value.words, old.words), value.doubt | old.doubt)
        self.registers[register] = value

    def _results(self, operation: Operation, effects: Effects) -> tuple[list[Words], list[Words], int]:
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
        if traits.action is Action.UNPACK_PREDICATES and not traits.uniform:
            shift = _shift_of(getattr(effects.operand(operation, OperandRole.A), "suffix", ""))
            return [], [sources[OperandRole.A] >> shift + bit & 1 for bit in range(_FLAGS)], doubt
        if traits.action is Action.PACK_PREDICATES and not traits.uniform:
            old = dict(values).get(OperandRole.A, Value(self._zero))
            mask = sources.get(OperandRole.MASK, self._zero + _EVERY_FLAG)
            return self._packed_predicates(old.words, mask, _shift_of("".join(modifiers)), old.doubt)
        if compares_floats:
            return [], self._compare_floats(dict(operands), sources, modifiers), doubt | DATA
        from_memory = any(isinstance(each, Address) and not _is_known(each) for _, each in operands)
        if not from_memory and (results := evaluate(effects, sources)):
            return *results, doubt
        self._salt += 1
        words = [_hash([value.words for _, value in values], self._salt + part) for part in range(2)]
        if traits.unit == "xu" and traits.action is not Action.FLOAT_TO_INT:
            words = [_ordinary(words[0])]
        slow_path = traits.action is Action.CHECK_DIVISION
        return words, [self._zero if slow_path else words[0] >> 9 & 1], doubt | DATA

    def _packed_predicates(
        self, old: Words, mask: Words, shift: int, doubt: int
    ) -> tuple[list[Words], list[Words], int]:
        flags = {bit: self._register(Reg(File.P, bit)) for bit in range(_FLAGS) if mask[0] >> bit & 1}
        packed = sum((flag.words << bit for bit, flag in flags.items()), self._zero)
        doubts = (flag.doubt for flag in flags.values())
        return [old & ~(mask << shift) | packed << shift], [], reduce(operator.or_, doubts, doubt)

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
        self, operands: Mapping[OperandRole, Operand], sources: Sources, modifiers: tuple[str, ...]
    ) -> list[Words]:
        """Ordinary numbers are unequal and far from the format's limits. Other tests go either way."""
        order = modifiers[0].removesuffix("U")
        a, b = operands[OperandRole.A], operands[OperandRole.B]
        limit = _double(b) if isinstance(b, Float) else 1.0
        if order not in ORDERS or order in ("EQ", "NE"):
            holds = self.present & (order in ("NE", "NUM", "T"))
        elif not 1e-15 < abs(limit) < (4 if getattr(a, "absolute", False) else 64):
            holds = self.present & ORDERS[order](1.0, limit)
        else:
            self._salt += 1
            holds = _hash([sources[OperandRole.A], sources[OperandRole.B]], self._salt) >> 9 & 1 != 0
        return combined(holds, sources[OperandRole.CONDITION], modifiers)


def _ordinary(words: Words) -> Words:
    """A float from 1 to 2, which is also the upper half of an ordinary double."""
    return words & 0x7FFFFF | 0x3F800000
