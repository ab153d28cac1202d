"""A kernel laid out for checking: flat lists by instruction index, and its graph."""

from collections.abc import Hashable, Iterator, Mapping
from types import MappingProxyType

from subptx.codec import codec_for
from subptx.errors import Unsupported
from subptx.ir import RAW, ZERO, Control, Effects, Kernel, Operation
from subptx.target.effects import effects_of
from subptx.target.timing import timing_for
from subptx.text.instructions import format_operation
from subptx.verify.findings import Site
from subptx.verify.flow import Block, Graph
from subptx.verify.registers import BASE, mask_of

Patches = Mapping[int, Hashable]
"""By tag, something that stands for what the loader writes into an instruction."""
UNPATCHED: Patches = MappingProxyType({})
ALWAYS = 0
"""The guard of an unguarded instruction. Others are their predicate's bit, negated for @!P."""


class Program:
    """What every rule needs to know of a kernel. Raises Unsupported for code that is not understood."""

    def __init__(self, kernel: Kernel, patches: Patches = UNPATCHED) -> None:
        self.kernel = kernel
        self.patches = patches
        self.timing = timing_for(kernel.arch)
        self.offset_of = codec_for(kernel.arch).offset_of
        self.instructions = kernel.instructions
        self.operations = [instruction.operation for instruction in self.instructions]
        self.controls = [instruction.control for instruction in self.instructions]
        self.effects = [self._effects(index) for index in range(len(self.operations))]
        self.guards = [_guard(operation) for operation in self.operations]
        masks = [_masks(effects) for effects in self.effects]
        self.reads = [reads for reads, _ in masks]
        self.writes = [writes for _, writes in masks]
        self.graph = Graph(kernel, self.instructions, self.effects)
        self.departures = {
            block.stop - 1
            for start, block in self.graph.blocks.items()
            if block.leaves or start in self.graph.outer_returns
        }
        """The calls and returns that lead out of the section, to code that may touch any register."""

    def reachable(self) -> Iterator[tuple[Block, int]]:
        """Each instruction that can run, with its block."""
        for block in self.graph.blocks.values():
            for index in range(block.start, block.stop):
                yield block, index

    def lasting_guard(self, index: int) -> int:
        """An instruction's guard, unless it changes that predicate itself."""
        return ALWAYS if self.writes[index] & abs(self.guards[index]) else self.guards[index]

    def site(self, index: int) -> Site:
        """An instruction as findings show it."""
        source = self.kernel.lines.get(self.instructions[index].tag)
        return Site(self.offset_of(index), format_operation(self.operations[index]), source)

    def _effects(self, index: int) -> Effects:
        operation = self.operations[index]
        if operation.opcode == RAW:
            raise Unsupported(f"the word at {self.offset_of(index):#x} is not a known instruction")
        return effects_of(self.kernel.arch, operation)


def drains(control: Control) -> bool:
    """A stall of 0 with a yield holds the warp until the instruction is done. Debug builds use nothing else."""
    return control.yields and not control.stall


def _guard(operation: Operation) -> int:
    guard = operation.guard
    if guard is None or (guard.number == ZERO and not guard.invert):
        return ALWAYS
    bit = 1 if guard.number == ZERO else 1 << (BASE[guard.file] + guard.number)
    return -bit if guard.invert else bit


def _masks(effects: Effects) -> tuple[int, int]:
    reads = writes = 0
    for access in effects.accesses:
        if access.write:
            writes |= mask_of(access)
        else:
            reads |= mask_of(access)
    return reads, writes
