"""The tensor cores' products: what an mma or wgmma instruction multiplies, in compiled code's terms."""

import re
from typing import NamedTuple

from subptx.ir import ZERO, Action, Imm, Reg
from subptx.ir import OperandRole as Role
from subptx.semantics.formats import BF16, E4M3, E5M2, F16, F32, F64, TF32, Rounding
from subptx.semantics.reading import Location, Reading
from subptx.semantics.steps import Steps

UNSIGNED, SIGNED = -1, -2
"""Stand for a format's code where the elements are integers."""
_FLOATS = {"BF16": (BF16.code, 16), "TF32": (TF32.code, 32), "E4M3": (E4M3.code, 8), "E5M2": (E5M2.code, 8)}
_INTEGERS = {"U8": (UNSIGNED, 8), "S8": (SIGNED, 8)}
_USUAL = {"H": (F16.code, 16), "D": (F64.code, 64), "B": (UNSIGNED, 1)}
"""The code and bits of elements that no modifier names, by the opcode's first letter."""
_KEPT_BITS, _KEPT_BITS_OF_FP8 = 25, 13
_ROW_BITS = (128, 256)
"""Of A as it is stored. The hardware traps on an HMMA of another shape."""
_SHAPE = re.compile(r"(16|8)(8)(\d+)|(\d+)x(\d+)x(\d+)")
ABSENT = -1


class Product(NamedTuple):
    """One warp's D = A B + C. Operands are given by their first row, which the others follow."""

    m: int
    n: int
    k: int  # the columns of A as it is stored: half of B's rows if it is sparse
    bits: int  # of an element of A or B
    a_type: int  # a format's code, UNSIGNED or SIGNED
    b_type: int
    sum_type: int
    kept_bits: int  # of each addend, below the largest one's leading bit
    saturates: int
    rounding: int  # of doubles
    negates: int  # the product
    a: int  # ABSENT for one in shared memory
    b: int
    c: int  # ABSENT for zeros
    d: int
    metadata: int  # says where a sparse A's elements lie; ABSENT for a dense one
    selector: int  # of the lanes that hold the metadata


def product_of(reading: Reading, steps: Steps) -> Product:
    """`steps` must have given the registers rows in the order of their numbers."""
    letter, of_warpgroup = reading.operation.opcode[0], reading.effects.traits.action is Action.WGMMA
    shape = _SHAPE.fullmatch(reading.take(*filter(_SHAPE.fullmatch, reading.left))) or reading.refuse()
    m, n, k = (int(each) for each in shape.groups() if each)
    sparse, (a_type, bits) = reading.has("SP"), reading.choose(_FLOATS | _INTEGERS, _USUAL.get(letter))
    b_type, _ = reading.choose(_FLOATS | _INTEGERS, (a_type, bits))
    sums = reading.choose({"F16": F16.code, "F32": F32.code}, F64.code if letter == "D" else SIGNED)
    kept = _KEPT_BITS_OF_FP8 if letter == "Q" else _KEPT_BITS
    saturates, rounding = reading.has("SAT"), reading.rounding() if letter == "D" else Rounding.NEAREST
    reading.take("AND"), reading.take("POPC")
    reading.finish()
    if letter == "H" and (k >> sparse) * bits not in _ROW_BITS:
        reading.refuse()
    operands = dict.fromkeys((Role.A, Role.B, Role.C, Role.RESULT, Role.OTHER), ABSENT)
    negates, selector = reading.suffix(Role.DESCRIPTOR).count(".neg") == 1, 0
    for role, operand in zip(reading.effects.roles, reading.operation.operands, strict=True):
        if isinstance(operand, Imm):
            selector = operand.value
        elif isinstance(operand, Reg) and role in operands:
            if operand.absolute or (operand.negate and role is Role.C):
                reading.refuse("a sign on this operand")
            negates ^= operand.negate
            if operand.number != ZERO:
                operands[role] = steps.row_of(Location(operand.file, operand.number))
    stored = min(m, 16) if of_warpgroup else m, n, k >> sparse, bits
    return Product(
        *stored, a_type, b_type, sums, kept, saturates, rounding, negates, *operands.values(), selector
    )  # type: ignore[call-arg]
