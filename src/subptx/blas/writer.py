"""Macros that the SGEMM kernels share."""

import struct
from collections.abc import Callable
from functools import partial, reduce
from operator import getitem

import numpy as np

from subptx.blas.elements import Element
from subptx.blas.tiles import FLOAT, PARAMETERS
from subptx.builder.kernel import Builder
from subptx.builder.values import Register, Term

AND, AND_XOR = 0xC0, 0x6A  # LOP3's truth tables for a & b, and for (a & b) ^ c
_RECIPROCAL_BITS = 20

Action = Callable[[], None]


class Writer(Builder):
    """A Builder for a kernel that takes PARAMETERS, with the arithmetic that addresses need."""

    def __init__(self, name: str, threads: int | None, registers: int | None = None) -> None:
        super().__init__(name, threads=threads, registers=registers)
        self._parameters = {
            key: self.parameter(key, struct.calcsize(code)) for key, code in PARAMETERS.items()
        }
        self.thread = self.register("thread")
        self.S2R(self.thread, "SR_TID.X")

    def argument(self, name: str) -> Register:
        """A parameter, in uniform registers."""
        parameter = self._parameters[name]
        value = self.uniform(name, parameter.size // FLOAT)
        (self.ULDC[64] if len(value) == 2 else self.ULDC)(value, parameter)
        return value

    def await_earlier_kernels(self) -> None:
        """A kernel may start before the last one in its stream has ended. No access may come before this."""
        self.ACQBULK()

    def admit_next_kernel(self) -> None:
        self.PREEXIT()

    def load(self, value: Register, element: Element, address: list[Term], when: Register | None) -> None:
        reduce(getitem, element.load, self.LDG.E)(value, address, when=when)

    def conversion(self, value: Register, element: Element) -> list[Action]:
        """The instructions that turn what `load` gave into a float, in place."""
        if element.name == "float16":
            return [partial(self.HADD2.F32, value, "-RZ", value.suffixed(".H0_H0"))]
        if element.name == "bfloat16":
            return [partial(self.IMAD.U32, value, value, 1 << 16, "RZ")]
        steps: list[Action] = [partial(self.I2FP.F32.S32, value, value)] * element.is_integer
        if element.largest:  # for every such integer, these two terms give the correctly rounded quotient
            high, rest = float(np.float32(1 / element.largest)), self.register("rest")
            low = float(np.float32(1 / element.largest - high))
            steps += [partial(self.FMUL, rest, value, low), partial(self.FFMA, value, value, high, rest)]
            steps += [partial(self.FMNMX, value, value, -1.0, "!PT")] * element.is_signed
        return steps

    def tile_of_block(self, rows: int, columns: int) -> tuple[Register, Register, Register]:
        """The block's matrix, first row and first column. Along the grid's x, columns change fastest."""
        block = self.uniform("block")
        self.S2UR(block, "SR_CTAID.X")
        rest, column = self._divided(block, "tiles_n")
        batch, row = self._divided(rest, "tiles_m")
        self.UIMAD(column, column, columns, "URZ")
        self.UIMAD(row, row, rows, "URZ")
        return batch, row, column

    def slice_of_k(self, number: Register) -> tuple[Register, Register]:
        """Its start, and its length."""
        start, length, short = (
            self.uniform("start"),
            self.uniform("length"),
            self.predicate("short", uniform=True),
        )
        k_slice = self.argument("k_slice")
        self.UIMAD(start, number, k_slice, "URZ")
        self.UIADD3(length, self.argument("k"), -start, "URZ")
        self.UISETP.LT.AND(short, "UPT", length, k_slice, "UPT")
        self.USEL(length, length, k_slice, short)
        return start, length

    def _divided(self, value: Register, name: str) -> tuple[Register, Register]:
        divisor, magic, shift = (self.argument(name + part) for part in ("", "_magic", "_shift"))
        product, quotient, rest = self.uniform("product", 2), self.uniform("quotient"), self.uniform("rest")
        self.UIADD3(rest, value, value, "URZ")
        self.UIMAD.WIDE.U32(product, rest, magic, "URZ")
        self.USHF.R.U32.HI(quotient, "URZ", shift, product[1])
        self.UIMAD(rest, quotient, divisor, "URZ")
        self.UIADD3(rest, value, -rest, "URZ")
        return quotient, rest

    def split(self, value: Register, divisor: int) -> tuple[Register, Register]:
        """The quotient and remainder of a thread's or a warp's number."""
        quotient, rest = self.register("quotient"), self.register("rest")
        self.IMAD(quotient, value, -(-(1 << _RECIPROCAL_BITS) // divisor), "RZ")
        self.SHF.R.U32.HI(quotient, "RZ", _RECIPROCAL_BITS, quotient)
        self.IMAD(rest, quotient, -divisor, value)
        return quotient, rest

    def uniform_address(self, start: Register | str, index: Register | int, stride: Register) -> Register:
        """start + index * stride, in 64 bits."""
        result = self.uniform("address", 2)
        self.UIMAD.WIDE.U32(result, stride[0], index, start)
        self.UIMAD(result[1], stride[1], index, result[1])
        return result

    def addresses(self, start: Register | str, indices: list[Register], stride: Register) -> list[Register]:
        """start + index * stride, in 64 bits, for each of a thread's own indices."""
        results = [self.register("address", 2) for _ in indices]
        for result, index in zip(results, indices, strict=True):
            self.IMAD.WIDE.U32(result, index, stride[0], start)
        for result, index in zip(results, indices, strict=True):
            self.IMAD(result[1], index, stride[1], result[1])
        return results

    def element(self, start: Register, index: Register) -> Register:
        """The address of a float, from a uniform start."""
        size, result = self.register("size"), self.register("address", 2)
        self.MOV(size, FLOAT)
        self.IMAD.WIDE.U32(result, index, size, start)
        return result

    def plus(self, value: Register, addend: Register | int) -> Register:
        result = self.register("sum")
        self.IADD3(result, value, addend, "RZ")
        return result

    def holds(
        self, first: Register | str, relation: str, second: Register | int, also: Register | str = "PT"
    ) -> Register:
        """A predicate: whether two signed integers are so related, and another predicate is true."""
        result = self.predicate(relation.lower())
        self.ISETP[relation].AND(result, "PT", first, second, also)
        return result

    def batch_start(self, name: str, batch: Register) -> Register:
        """The address of one matrix of A, B, C or D."""
        return self.uniform_address(self.argument(name), batch, self.argument(f"{name}_batch"))

    def _place(self, name: str, start: Register, row: Register, column: Register) -> Register:
        address = self.register("address", 2)
        for own, uniform in zip(address, start, strict=True):
            self.MOV(own, uniform)
        (address,) = self.addresses(address, [row], self.argument(f"{name}_row"))
        return self.addresses(address, [column], self.argument(f"{name}_column"))[0]

    def finish(
        self, total: Register, starts: list[Register], row: Register, column: Register, when: Register
    ) -> None:
        """Store one element of C, from its sum and from D's. `starts` has C's matrix and D's."""
        target, addend = (self._place(x, start, row, column) for x, start in zip("cd", starts, strict=True))
        beta, reads, old = self.argument("beta"), self.predicate("reads"), self.register("old")
        self.FSETP.NEU.AND(reads, "PT", "RZ", beta, when)
        self.FMUL(total, total, self.argument("alpha"))
        self.LDG.E(old, [addend], when=reads)
        self.FFMA(total, old, beta, total, when=reads)
        self.STG.E([target], total, when=when)
