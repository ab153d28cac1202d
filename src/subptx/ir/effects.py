"""What an operation reads, writes and does besides. The target fills these in."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from subptx.ir.description import Description, OperandRole, Space
from subptx.ir.instructions import Operation
from subptx.ir.operands import File, Operand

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Traits(Description):
    """An opcode's description, and how one architecture runs it."""

    unit: str  # the pipeline that runs it: "fma", "alu", "fp64", "xu", "lsu", "uniform", "tensor", ...
    kind: Kind
    flow: Flow = Flow.NEXT
    variable: bool = False  # variable latency: it reads and writes late, at times that only scoreboards tell
    queue: str = ""  # variable operations with the same non-empty queue complete in order


class Effects(NamedTuple):
    """Everything that analyses need to know of an operation."""

    opcode: str
    modifiers: tuple[str, ...]
    traits: Traits
    accesses: tuple[Access, ...]
    roles: tuple[OperandRole, ...]  # one for each of Operation.operands
    reusable: int = 0  # bit n: slot n takes a reuse flag in this form
    merges: bool = False  # only part of its destination is written, so the old value is an input
    speculatable: bool = False  # threads that would have skipped it may run it: it cannot fault or be noticed

    @property
    def is_touch(self) -> bool:
        """Whether it is a weak load of global memory that keeps no result, and so only warms a cache."""
        traits = self.traits
        is_weak = traits.loads(Space.GLOBAL) and not (traits.strong or traits.last_use)
        return is_weak and not any(access.write for access in self.accesses)

    def role_of(self, access: Access) -> OperandRole | None:
        """The role of the operand that an access belongs to; None for a guard or an implicit register."""
        return self.roles[access.operand] if access.operand >= 0 else None

    def operand(self, operation: Operation, role: OperandRole) -> Operand | None:
        """The operand with this role, in the operation that these are the effects of, if it is printed."""
        return operation.operands[self.roles.index(role)] if role in self.roles else None
