"""Instructions: an operation, which says what to compute, and a control code, which says when."""

from typing import NamedTuple

from subptx.ir.operands import Operand, Reg

SCOREBOARDS = 6
MAX_STALL = 15
RAW = ".raw"
"""The opcode of a word that could not be decoded. Operation.hidden holds its bits."""


class Operation(NamedTuple):
    """An instruction without its control code. Equal operations encode to equal bits."""

    opcode: str  # "LDG"
    modifiers: tuple[str, ...] = ()  # ("E", "128")
    operands: tuple[Operand, ...] = ()  # as nvdisasm prints them
    guard: Reg | None = None
    hidden: int = 0  # the bits that the text omits, XOR their usual values


class Control(NamedTuple):
    """The scheduling fields of one instruction."""

    stall: int = 1
    yields: bool = False  # the request to switch warps, not the raw (inverted) bit
    write: int | None = None  # the scoreboard that is held until the results are written
    read: int | None = None  # the scoreboard that is held until the sources are read
    wait: int = 0  # bit n: scoreboard n must be zero before issue
    reuse: int = 0  # bit n: the source in Access.slot n stays in the reuse cache
    other: int = 0  # the bits of the reuse field, where they do not mean reuse


class Instruction(NamedTuple):
    """One instruction of a kernel."""

    operation: Operation
    control: Control = Control()
    tag: int = -1
    """Its identity, which survives moving and renaming: metadata and source lines attach to it. -1 if new."""


class Label(NamedTuple):
    """A place between instructions. It stays put when the instructions after it are reordered."""

    name: str


Item = Instruction | Label
