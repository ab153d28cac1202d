"""What an operation reads, writes and does besides. The target fills these in."""

from enum import StrEnum
from typing import NamedTuple

from subptx.ir.operands import File

GUARD = -1
"""Access.operand of the guard predicate."""
IMPLICIT = -2
"""Access.operand of a register that the text does not name, so that it cannot be renamed."""
CARRY = 7
"""Access.number, in file P, of the condition code CC that GPUs before Volta have."""


class Access(NamedTuple):
    """A read or a write of consecutive registers. RZ, URZ, PT and UPT are never listed."""

    file: File
    number: int
    width: int
    write: bool
    operand: int  # an index into Operation.operands, GUARD or IMPLICIT
    part: int = 0  # an index into registers_of(that operand)
    slot: int = -1  # for a read of file R: its operand slot (0, 1, 2 for A, B, C), which is its reuse bit
    align: int = 1  # the number must be a multiple of this


class Flow(StrEnum):
    """Where execution goes next. A guard or a predicate operand adds the next instruction to these."""

    NEXT = "next"
    BRANCH = "branch"  # to its LabelRef
    INDIRECT = "indirect"  # to one of Kernel.destinations
    CALL = "call"  # to its LabelRef, one of Kernel.destinations, or out of the section
    RETURN = "return"
    EXIT = "exit"


class Kind(StrEnum):
    """How freely an operation may move."""

    PURE = "pure"  # its results depend on its operands and constant memory alone
    MEMORY = "memory"  # a load, store or atomic, or a warp-wide exchange: these keep their order
    FENCE = "fence"  # nothing crosses it: barriers, flow, clocks, wgmma, TMA and the rest


class Traits(NamedTuple):
    """What holds for an opcode, whatever its registers."""

    unit: str  # the pipeline that runs it: "fma", "alu", "fp64", "xu", "lsu", "uniform", "tensor", ...
    kind: Kind
    flow: Flow = Flow.NEXT
    variable: bool = False  # it reads and writes late, at times that only scoreboards tell
    queue: str = ""  # variable operations with the same non-empty queue complete in order


class Effects(NamedTuple):
    """Everything that analyses need to know of an operation."""

    opcode: str
    modifiers: tuple[str, ...]
    traits: Traits
    accesses: tuple[Access, ...]
    reusable: int = 0  # bit n: slot n takes a reuse flag in this form
    merges: bool = False  # only part of its destination is written, so the old value is an input
