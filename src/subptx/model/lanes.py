"""What the threads of one block compute, as far as it decides their branches and addresses.

Integer arithmetic is carried out. What the code cannot tell is made up, and marked so: a parameter is a
round number, and data is a hash of whatever it came from, so that it differs between exactly those threads
for which it can differ. Nothing here decides whether code is safe.
"""

import operator
import struct
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.ir import GUARD, ZERO, Address, Effects, File, Float, Imm, Name, Operand, Operation, Reg
from subptx.model.occupancy import WARP, warps_of
from subptx.target.abi import Abi

Words = NDArray[np.int64]  # one for each thread, from 0 to WORD
Mask = NDArray[np.bool_]
Shape = tuple[int, int, int]
WORD = 0xFFFFFFFF
SIGN = 0x80000000

# What a value depends on, beside the thread's index.
GUESS, DATA, COLUMN, ROW = 1, 2, 4, 8
BLOCK = COLUMN | ROW  # the block's index: x, and y or z
PARAMETER = 1 << 14
_FLOAT_UNITS = ("fma", "fp64", "half", "tensor", "wgmma")
_FLAGS = 7
_PREDICATES = (File.P, File.UP)


class Value(NamedTuple):
    """A register in every thread."""

    words: Words
    doubt: int = 0


def _signed(words: Words) -> Words:
    return (words ^ SIGN) - SIGN


def _hash(sources: Sequence[Words], salt: int) -> Words:
    mixed = reduce(lambda a, b: a * 31 + b, sources) + salt
    mixed = mixed * 0x2545F4914F6CDD1D
    return (mixed ^ mixed >> 29) * 0x5851F42D4C957F2D >> 32 & WORD


def _lookup(a: Words, b: Words, c: Words, table: int) -> Words:
    result = a & 0
    for row in range(8):
        if table >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _multiply(s: list[Words], modifiers: tuple[str, ...]) -> list[Words]:
    product = s[0] * s[1] if "U32" in modifiers else _signed(s[0]) * _signed(s[1])
    return [product >> 32] if "HI" in modifiers else [product + s[2], product >> 32]


def _shift(s: list[Words], modifiers: tuple[str, ...]) -> list[Words]:
    low, count, high = s[:3]
    wide = "U64" in modifiers or "S64" in modifiers
    count = count & (63 if wide else 31) if "W" in modifiers else np.minimum(count, 63 if wide else 32)
    both = high << 32 | low
    if "L" in modifiers:
        both = both << count
    elif "S32" in modifiers or "S64" in modifiers:
        both = both >> count
    else:
        both = (both.astype(np.uint64) >> count.astype(np.uint64)).astype(np.int64)
    return [both >> 32 if "HI" in modifiers else both]


def _scale(s: list[Words], modifiers: tuple[str, ...]) -> list[Words]:
    if "HI" not in modifiers:
        return [(s[0] << s[2]) + s[1]]
    both, count = (_signed(s[0]), s[2]) if "SX32" in modifiers else (s[2] << 32 | s[0], s[3])
    return [(both << count >> 32) + s[1]]


def _permute(s: list[Words], _: tuple[str, ...]) -> list[Words]:
    both = s[2] << 32 | s[0]
    return [reduce(operator.or_, ((both >> (s[1] >> 4 * k & 7) * 8 & 255) << 8 * k for k in range(4)))]


def _extreme(a: Words, b: Words, least: Words, modifiers: tuple[str, ...]) -> list[Words]:
    less = a < b if "U32" in modifiers else _signed(a) < _signed(b)
    return [np.where(less == (least != 0), a, b)]


def _extend(s: list[Words], modifiers: tuple[str, ...]) -> list[Words]:
    top = 1 << np.clip(s[1], 1, 32) - 1
    kept = s[0] & 2 * top - 1
    return [kept if "U32" in modifiers else (kept ^ top) - top]


_ORDERS = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}


def _combine(holds: Mask, other: Words, modifiers: tuple[str, ...]) -> list[Words]:
    join = operator.or_ if "OR" in modifiers else operator.xor if "XOR" in modifiers else operator.and_
    return [join(holds, other), join(~holds, other)]


def _compare(s: list[Words], modifiers: tuple[str, ...]) -> list[Words]:
    a, b = s[:2] if "U32" in modifiers else map(_signed, s[:2])
    if modifiers[0] not in _ORDERS:  # F is never true, and T always
        return _combine(np.full(len(a), modifiers[0] == "T"), s[2], modifiers)
    holds = _ORDERS[modifiers[0]](a, b)
    return _combine(np.where(a == b, s[3] != 0, holds) if "EX" in modifiers else holds, s[2], modifiers)


def _vote(s: list[Words], modifiers: tuple[str, ...]) -> list[Words]:
    ballot = np.repeat((s[0].reshape(-1, WARP) << np.arange(WARP)).sum(axis=1), WARP)
    return [ballot, (ballot == WORD if "ALL" in modifiers else ballot != 0).astype(np.int64)]


def _from_lane(words: Words, lanes: Words | int) -> Words:
    return words.take(np.arange(len(words)) & -WARP | lanes & WARP - 1)


def _shuffle(s: list[Words], modifiers: tuple[str, ...]) -> list[Words]:
    lane = np.arange(len(s[0]))
    source = {"IDX": s[1], "BFLY": lane ^ s[1], "UP": lane - s[1], "DOWN": lane + s[1]}[modifiers[0]]
    return [_from_lane(s[0], source)]


_Rule = Callable[[list[Words], tuple[str, ...]], list[Words]]
_RULES: dict[str, _Rule] = {
    "MOV": lambda s, _: s[:1],
    "LDC": lambda s, _: [s[0], s[0]],
    "LDCU": lambda s, _: [s[0], s[0]],
    "S2R": lambda s, _: s[:1],
    "S2UR": lambda s, _: s[:1],
    "CS2R": lambda s, _: [s[0], s[0]],
    "R2UR": lambda s, _: [_from_lane(s[0], 0)],
    "IADD3": lambda s, _: [s[0] + s[1] + s[2]],
    "IADD": lambda s, _: [s[0] + s[1]],
    "VIADD": lambda s, _: [s[0] + s[1]],
    "IMAD": _multiply,
    "LEA": _scale,
    "SHF": _shift,
    "PRMT": _permute,
    "SGXT": _extend,
    "IABS": lambda s, _: [np.abs(_signed(s[0]))],
    "LOP3": lambda s, _: [_lookup(s[0], s[1], s[2], int(s[3][0]))],
    "PLOP3": lambda s, _: [_lookup(s[0], s[1], s[2], int(table[0])) & 1 for table in s[3:5]],
    "SEL": lambda s, _: [np.where(s[2], s[0], s[1])],
    "IMNMX": lambda s, m: _extreme(s[0], s[1], s[2], m),
    "VIMNMX": lambda s, m: _extreme(s[0], s[1], s[2], m),
    "VIADDMNMX": lambda s, m: _extreme(s[0] + s[1] & WORD, s[2], s[3], m),
    "ISETP": _compare,
    "VOTE": _vote,
    "VOTEU": _vote,
    "SHFL": _shuffle,
    "ELECT": lambda s, _: [(np.arange(len(s[0])) % WARP == 0).astype(np.int64)],
}


def _is_indexed(address: Address) -> bool:
    return address.prefix != "c" or any(term.number != ZERO for term in address.terms)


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
            case Address(prefix="c", selector=0, offset=offset) if not _is_indexed(operand):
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
        first = 1 + max(access.operand for access in writes)
        operands = operation.operands[max(first, 1) :]
        if operation.opcode.endswith(("SETP", "PLOP3")) or operation.opcode.startswith("VOTE"):
            operands = operation.operands[-1:] if "VOTE" in operation.opcode else operation.operands[2:]
        elif operation.opcode.endswith(("IADD3", "LEA", "LOP3", "IMAD")):
            while isinstance(operands[0], Reg) and operands[0].file in _PREDICATES:  # a carry that is dropped
                operands = operands[1:]
            if isinstance(operands[0], Reg) and operation.opcode.endswith("LOP3") and len(operands) > 5:
                operands = operands[1:]  # only its predicate is wanted
        numbers, flags, new_doubt = self._results(operation, effects, operands)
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
                which = (
                    access.number + part if operation.opcode == "R2P" else access.operand if is_flag else part
                )
                words = results[min(max(which, 0), len(results) - 1)]
                self._write((access.file, access.number + part), Value(words, new_doubt | doubt), active)

    def _write(self, register: tuple[File, int], value: Value, active: Mask | None) -> None:
        old = self.registers.get(register)
        if active is not None and old is not None and not active.all():
            value = Value(np.where(active, value.words, old.words), value.doubt | old.doubt)
        self.registers[register] = value

    def _results(
        self, operation: Operation, effects: Effects, operands: Sequence[Operand]
    ) -> tuple[list[Words], list[Words], int]:
        """The words for its registers, those for its predicates, and the doubt about them."""
        opcode, modifiers = operation.opcode, operation.modifiers
        if opcode == "SYNCS":  # whatever is awaited has arrived
            return [self._zero], [self._zero + 1], 0
        if effects.traits.unit in _FLOAT_UNITS and not opcode.endswith("SETP"):
            return self._arithmetic(effects, operands)
        values = [self.read(operand) for operand in operands] or [Value(self._zero)]
        sources, doubt = [v.words for v in values], reduce(operator.or_, (v.doubt for v in values))
        if opcode == "R2P":
            return (
                [],
                [
                    sources[0] >> _shift_of(getattr(operands[0], "suffix", "")) + bit & 1
                    for bit in range(_FLAGS)
                ],
                doubt,
            )
        if opcode == "P2R":
            return self._packed_predicates(
                sources[1], sources[2], _shift_of("".join(modifiers)), values[1].doubt
            )
        if opcode in ("FSETP", "DSETP"):
            return [], self._compare_floats(operands, sources, modifiers), doubt | DATA
        rule = _RULES.get(opcode) or (_RULES.get(opcode[1:]) if effects.traits.unit == "uniform" else None)
        if rule is None or any(isinstance(o, Address) and (o.selector or _is_indexed(o)) for o in operands):
            self._salt += 1
            words = [_hash(sources, self._salt + part) for part in range(2)]
            if effects.traits.unit == "xu" and opcode != "F2I":
                words = [_ordinary(words[0])]
            return words, [self._zero if opcode == "FCHK" else words[0] >> 9 & 1], doubt | DATA
        results = [words & WORD for words in rule(sources, modifiers)]
        if opcode.endswith(("SETP", "PLOP3", "ELECT")):
            return results, results, doubt
        if opcode.startswith("VOTE"):
            return results[:1], results[1:], doubt
        carries = opcode.endswith(("IADD3", "LEA", "IMAD"))
        return results, [self._zero if carries else (results[0] != 0).astype(np.int64)], doubt

    def _packed_predicates(
        self, old: Words, mask: Words, shift: int, doubt: int
    ) -> tuple[list[Words], list[Words], int]:
        flags = {bit: self._register(Reg(File.P, bit)) for bit in range(_FLAGS) if mask[0] >> bit & 1}
        packed = sum((flag.words << bit for bit, flag in flags.items()), self._zero)
        doubts = (flag.doubt for flag in flags.values())
        return [old & ~(mask << shift) | packed << shift], [], reduce(operator.or_, doubts, doubt)

    def _arithmetic(
        self, effects: Effects, operands: Sequence[Operand]
    ) -> tuple[list[Words], list[Words], int]:
        """Floating-point results are ordinary positive numbers, so that no slow path is taken for them."""
        reads = [a for a in effects.accesses if not a.write and a.operand != GUARD]
        if (
            not reads and effects.opcode == "HFMA2" and isinstance(operands[-1], Float)
        ):  # a way to load a constant
            halves = np.array([_double(o) for o in operands if isinstance(o, Float)][::-1], np.float16)
            return [self._zero + int.from_bytes(halves.tobytes(), "little")], [self._zero], 0
        values = [self.registers.get((a.file, a.number), self._unset) for a in reads] or [Value(self._zero)]
        self._salt += 1
        words = _ordinary(sum((value.words for value in values), self._zero + self._salt) * 0x9E3779B1 >> 7)
        return [words], [self._zero], reduce(operator.or_, (value.doubt for value in values), DATA)

    def _compare_floats(
        self, operands: Sequence[Operand], sources: list[Words], modifiers: tuple[str, ...]
    ) -> list[Words]:
        """Ordinary numbers are unequal and far from the format's limits. Other tests go either way."""
        order = modifiers[0].removesuffix("U")
        limit = _double(operands[1]) if isinstance(operands[1], Float) else 1.0
        if order not in _ORDERS or order in ("EQ", "NE"):
            holds = self.present & (order in ("NE", "NUM", "T"))
        elif not 1e-15 < abs(limit) < (4 if getattr(operands[0], "absolute", False) else 64):
            holds = self.present & _ORDERS[order](1.0, limit)
        else:
            self._salt += 1
            holds = _hash(sources[:2], self._salt) >> 9 & 1 != 0
        return _combine(holds, sources[2], modifiers)


def _ordinary(words: Words) -> Words:
    """A float from 1 to 2, which is also the upper half of an ordinary double."""
    return words & 0x7FFFFF | 0x3F800000
