"""A kernel: its code, and what its file says about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from subptx.ir.instructions import Instruction, Item


class Parameter(NamedTuple):
    """Where one kernel argument lies, in bytes from the first."""

    offset: int
    size: int


class SourceLine(NamedTuple):
    """Where an instruction came from."""

    file: str
    line: int


@dataclass(frozen=True)
class Kernel:
    """One text section: a kernel with the subroutines that lie inside it. Execution starts at body[0]."""

    name: str
    arch: str  # "sm_90a"
    body: tuple[Item, ...]
    registers: int  # as declared: the highest number in use plus the reserved ones
    parameters: tuple[Parameter, ...] = ()
    shared_bytes: int = 0  # static
    local_bytes: int = 0
    barriers: int = 0
    max_threads: int | None = None  # the largest block that the kernel allows, where it says
    required_threads: int | None = None  # the only block size that it allows, where it says
    max_registers: int | None = None  # the compiler's cap, where there was one
    entry: bool = True  # False for a device function with a section of its own
    destinations: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """By tag, the labels that an indirect branch or call can reach. A call out of the section has none."""
    pinned: frozenset[int] = frozenset()
    """Tags of instructions whose registers must keep their numbers, because metadata names them."""
    lines: Mapping[int, SourceLine] = field(default_factory=dict)  # by tag
    obstacles: tuple[str, ...] = ()
    """Why this code may not be moved or renamed: raw words, metadata that is not understood."""

    @property
    def instructions(self) -> list[Instruction]:
        """The body without its labels."""
        return [item for item in self.body if isinstance(item, Instruction)]
