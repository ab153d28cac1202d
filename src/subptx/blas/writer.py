"""Macros that the SGEMM kernels share."""

import struct

from subptx.blas.tiles import FLOAT, PARAMETERS
from subptx.builder.kernel import Builder
from subptx.builder.values import Register

_RECIPROCAL_BITS = 20


class Writer(Builder):
    """A Builder for a kernel that takes PARAMETERS, with the arithmetic that addresses need."""

    def __init__(self, name: str, threads: int) -> None:
        super().__init__(name, threads=threads)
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

    def tile_of_block(self, rows: int, columns: int) -> tuple[Register, Register, Register]:
        """The block's matrix, first row and first column. Along the grid's x, columns change fastest."""
        block = self.uniform("block")
        self.S2UR(block, "SR_CTAID.X")
        rest, column = self._divided(block, "tiles_n")
        batch, row = self._divided(rest, "tiles_m")
        self.UIMAD(column, column, columns, "URZ")
        self.UIMAD(row, row, rows, "URZ")
        return batch, row, column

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
