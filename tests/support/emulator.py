"""Runs the few opcodes that the Builder's examples and SGEMM use, a block at a time, with NumPy.

A block's threads move in step, so branches must be uniform and races between warps go unseen. An asynchronous
copy poisons its target until it is waited for. Any access outside the given memory is an AssertionError.
"""

import itertools
import operator

import numpy as np

from subptx.ir import ZERO, Address, File, Float, Imm, Label, Reg
from subptx.target import target_for
from subptx.target.fields import double_value

BASE = 0x7F00_FFFF_F000  # small arrays cross a multiple of 2 ** 32
LOW = np.uint64(0xFFFFFFFF)
POISON = 0x7FC0DEAD
RELATIONS = {
    name: getattr(operator, name[:2].lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE", "NEU")
}


class Memory:
    """32-bit words from BASE on, with masks of those that may be read and written."""

    def __init__(self, words):
        self.words = np.full(words, POISON, np.uint32)
        self.readable, self.writable = np.ones((2, words), bool)

    def indices(self, addresses, width, allowed):
        assert not (addresses % np.uint64(4 * width)).any(), "misaligned"
        indices = ((addresses - np.uint64(BASE)) // np.uint64(4)).astype(np.int64)[:, None] + np.arange(width)
        assert ((indices >= 0) & (indices < len(self.words))).all() and allowed[indices].all(), (
            "out of bounds"
        )
        return indices


def launch(kernel, grid, threads, arguments, memory):
    constants = np.frombuffer(bytes(target_for(kernel.arch).abi.parameter_base) + arguments, np.uint32).copy()
    constants[:5] = threads, 1, 1, *grid
    with np.errstate(all="ignore"):
        for block in itertools.product(*map(range, grid)):
            Block(kernel, block, threads, constants, memory).run()


class Block:
    def __init__(self, kernel, block, threads, constants, memory):
        self.kernel, self.constants, self.memory, self.threads = kernel, constants, memory, threads
        self.files = {file: np.full((256, threads), POISON, np.uint64) for file in File}
        self.shared = np.full((0x400 + kernel.shared_bytes) // 4, POISON, np.uint32)
        self.special = {
            "SR_TID.X": np.arange(threads),
            "SR_CTAID.X": block[0],
            "SR_CTAID.Y": block[1],
            "SRZ": 0,
        }
        self.groups, self.alive = [[]], np.ones(threads, bool)

    def run(self):
        body, at = self.kernel.body, 0
        while self.alive.any():
            item, at = body[at], at + 1
            if isinstance(item, Label):
                continue
            opcode, self.modifiers, operands, guard, _ = item.operation
            self.active = self.alive & self.truth(guard) if guard else self.alive
            if opcode != "BRA":
                getattr(self, opcode.removeprefix("U"))(*operands)
            elif self.active.any():
                assert (self.active == self.alive).all(), "divergent"
                at = body.index(Label(operands[0].label))

    def get(self, x, words=1):
        if words == 2 and not isinstance(x, Imm):
            upper = x._replace(offset=x.offset + 4) if isinstance(x, Address) else self.next(x, 1)
            return self.get(x) | self.get(upper) << np.uint64(32)
        if isinstance(x, Reg):
            value = self.files[x.file][x.number] * np.uint64(x.number != ZERO)
            return (-value if x.negate else ~value if x.invert else value) & LOW
        value = (
            x.value if isinstance(x, Imm) else self.constants[x.offset // 4] if isinstance(x, Address) else 0
        )
        return np.full(self.threads, int(value) % (1 << 32 * words), np.uint64)

    def next(self, register, count):
        return register if register.number == ZERO else register._replace(number=register.number + count)

    def put(self, register, value, words=1):
        for word in range(words if register.number != ZERO else 0):
            bits = np.asarray(value).astype(np.uint64) >> np.uint64(32 * word) & LOW
            np.copyto(self.files[register.file][register.number + word], bits, where=self.active)

    def truth(self, x):
        return ((self.files[x.file][x.number] == 1) | (x.number == ZERO)) ^ x.invert

    def integer(self, x):
        return self.get(x).astype(np.uint32 if "U32" in self.modifiers else np.int32).astype(np.int64)

    def real(self, x):
        if isinstance(x, Float):
            return double_value(x.bits)
        return self.get(x).astype(np.uint32).view(np.float32).astype(np.float64)

    def width(self):
        return 4 if "128" in self.modifiers else 2 if "64" in self.modifiers else 1

    def in_global(self, x, allowed):
        total = sum(self.get(term, 1 if term.suffix == ".U32" else 2) for term in x.terms) + self.get(
            Imm(x.offset), 2
        )
        return self.memory.indices(total[self.active], self.width(), allowed)

    def in_shared(self, x):
        total = ((sum(map(self.get, x.terms)) + self.get(Imm(x.offset))) & LOW).astype(np.int64)[self.active]
        assert not (total % (4 * self.width())).any() and (total >= 0x400).all()
        return total[:, None] // 4 + np.arange(self.width())

    def vector(self, register):
        return self.files[File.R][register.number : register.number + self.width()].T

    def LDG(self, to, source):
        self.vector(to)[self.active] = self.memory.words[self.in_global(source, self.memory.readable)]

    def STG(self, to, source):
        self.memory.words[self.in_global(to, self.memory.writable)] = self.vector(source)[self.active]

    def LDS(self, to, source):
        self.vector(to)[self.active] = self.shared[self.in_shared(source)]

    def STS(self, to, source):
        self.shared[self.in_shared(to)] = self.vector(source)[self.active]

    def LDGSTS(self, to, source, valid=None):
        places, issued = self.in_shared(to), self.active
        self.active = issued & self.truth(valid) if valid else issued
        values = np.zeros_like(places)
        values[self.active[issued]] = self.memory.words[self.in_global(source, self.memory.readable)]
        self.shared[places] = POISON
        self.groups[-1].append((places, values))

    def LDGDEPBAR(self):
        self.groups.append([])

    def DEPBAR(self, _, pending):
        while len(self.groups) - 1 > pending.value:
            for places, values in self.groups.pop(0):
                self.shared[places] = values

    def NOP(self, *_):
        pass

    BAR = NOP

    def EXIT(self):
        self.alive = self.alive & ~self.active

    def S2R(self, to, name):
        self.put(to, self.special[name.text])

    S2UR = S2R

    def CS2R(self, to, name):
        self.put(to, self.special[name.text], 2)

    def MOV(self, to, source):
        self.put(to, self.get(source, self.width()), self.width())

    LDC = MOV

    def SEL(self, to, a, b, choice):
        self.put(to, np.where(self.truth(choice), self.get(a), self.get(b)))

    def IADD3(self, to, *sources):
        assert len(sources) == 3
        self.put(to, sum(self.get(x, self.width()) for x in sources), self.width())

    def IMAD(self, to, a, b, c):
        words = 1 + ("WIDE" in self.modifiers)
        self.put(to, (self.integer(a) * self.integer(b)).astype(np.uint64) + self.get(c, words), words)

    def VIMNMX(self, to, a, b, lower):
        a, b = self.integer(a), self.integer(b)
        self.put(to, np.where((a < b) == self.truth(lower), a, b))

    def LOP3(self, to, a, b, c, table, _):
        result = np.uint64(0)
        for row in (row for row in range(8) if table.value >> row & 1):
            x, y, z = (self.get(v) if row & bit else ~self.get(v) for v, bit in ((a, 4), (b, 2), (c, 1)))
            result = result | x & y & z
        self.put(to, result)

    def SHF(self, to, low, count, high):
        both = self.get(low) | self.get(high) << np.uint64(32)
        both = both << self.get(count) if "L" in self.modifiers else both >> self.get(count)
        self.put(to, both >> np.uint64(32) if "HI" in self.modifiers else both)

    def LEA(self, to, low, addend, high, count):
        assert self.modifiers == ("HI",)
        both = self.get(low) | self.get(high) << np.uint64(32)
        self.put(to, (both << self.get(count) >> np.uint64(32)) + self.get(addend))

    def SHFL(self, _, to, source, mask, __):
        assert self.modifiers == ("BFLY",)
        self.put(to, self.get(source)[np.arange(self.threads) ^ mask.value])

    def ISETP(self, to, _, a, b, also):
        self.put(to, RELATIONS[self.modifiers[0]](self.integer(a), self.integer(b)) & self.truth(also))

    def FSETP(self, to, _, a, b, also):
        self.put(to, RELATIONS[self.modifiers[0]](self.real(a), self.real(b)) & self.truth(also))

    def rounded(self, to, value):
        self.put(to, value.astype(np.float32).view(np.uint32))

    def FADD(self, to, a, b):
        self.rounded(to, self.real(a) + self.real(b))

    def FMUL(self, to, a, b):
        self.rounded(to, self.real(a) * self.real(b))

    def FFMA(self, to, a, b, c):
        self.rounded(to, self.real(a) * self.real(b) + self.real(c))
