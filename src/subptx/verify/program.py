"""A kernel laid out for checking: flat lists by instruction index, and its graph."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from itertools import count
from types import MappingProxyType

from subptx.codec import codec_for
from subptx.errors import Unsupported
from subptx.ir import RAW, ZERO, Action, Control, File, Imm, Kernel, Label, OperandRole, Reg
from subptx.target import target_for
from subptx.target.idioms import NOP
from subptx.text.instructions import format_operation
from subptx.verify.cfg import Block, Graph
from subptx.verify.findings import Site
from subptx.verify.footprints import footprints_for
from subptx.verify.register_sets import BASE

Patches = Mapping[int, Hashable]
"""By tag, something that stands for what the loader writes into an instruction."""
UNPATCHED: Patches = MappingProxyType({})
ALWAYS = 0
"""The guard of an unguarded instruction. Others are their predicate's bit, negated for @!P."""
_NEVER = 1 << (BASE[File.P] + 7)
"""The bit of PT, which nothing writes."""


class Program:
    """What every rule needs to know of a kernel. Raises Unsupported for code that is not understood."""

    def __init__(self, kernel: Kernel, patches: Patches = UNPATCHED) -> None:
        self.kernel = kernel
        self.patches = patches
        self.target = target_for(kernel.arch)
        self.timing = self.target.timing
        self.offset_of: Callable[[int], int] = codec_for(kernel.arch).offset_of
        self.instructions = kernel.instructions
        self.operations = [instruction.operation for instruction in self.instructions]
        self.controls = [instruction.control for instruction in self.instructions]
        for index, operation in enumerate(self.operations):
            if operation.opcode == RAW:
                raise Unsupported(f"the word at {self.offset_of(index):#x} is not a known instruction")
        self.effects = self.target.effects_in(kernel)
        self.guards = [
            _guard(operation.guard) if operation.guard else ALWAYS for operation in self.operations
        ]
        self.footprints = footprints_for(self.timing).of(self.effects)
        self.reads = [footprint.reads for footprint in self.footprints]
        self.writes = [footprint.writes for footprint in self.footprints]
        self.resizes = {
            index: count.value
            for index, effects in enumerate(self.effects)
            if effects.traits.action is Action.RESIZE_REGISTERS
            and isinstance(count := effects.operand(self.operations[index], OperandRole.COUNT), Imm)
            and count.value
        }
        """By the index of each setmaxnreg, the register count that it switches to."""
        self.graph = Graph(kernel, self.instructions, self.effects)
        blocks = self.graph.blocks.values()
        self._reachable = [(block, index) for block in blocks for index in range(block.start, block.stop)]
        self.departures = {
            block.stop - 1
            for start, block in self.graph.blocks.items()
            if block.leaves or start in self.graph.outer_returns
        }
        """The calls and returns that lead out of the section, to code that may touch any register."""

    def without_idle_blocks(self) -> "Program":
        """The program without the blocks that only pass time. What is left keeps its offsets."""
        idle: set[int] = set()
        for start, block in self.graph.blocks.items():
            code = (self.instructions[index] for index in range(start, block.stop))
            if all(operation.opcode == NOP.opcode and not control.wait for operation, control, _ in code):
                idle.update(range(start, block.stop))
        if not idle:
            return self
        indices = count()
        body = (item for item in self.kernel.body if isinstance(item, Label) or next(indices) not in idle)
        rest = Program(replace(self.kernel, body=tuple(body)), self.patches)
        kept = [index for index in range(len(self.instructions)) if index not in idle]
        rest.offset_of = lambda index: self.offset_of(kept[index])
        return rest

    def reachable(self) -> list[tuple[Block, int]]:
        """Each instruction that can run, with its block."""
        return self._reachable

    def lasting_guard(self, index: int) -> int:
        """An instruction's guard, unless it changes that predicate itself."""
        return ALWAYS if self.writes[index] & abs(self.guards[index]) else self.guards[index]

    def site(self, index: int) -> Site:
        """An instruction as findings show it."""
        source = self.kernel.lines.get(self.instructions[index].tag)
        return Site(self.offset_of(index), format_operation(self.operations[index]), source)


def drains(control: Control) -> bool:
    """A stall of 0 with a yield, as in debug builds, holds the warp until the instruction is done."""
    return control.yields and not control.stall


def _guard(guard: Reg) -> int:
    if guard.number == ZERO and not guard.invert:
        return ALWAYS
    bit = _NEVER if guard.number == ZERO else 1 << (BASE[guard.file] + guard.number)
    return -bit if guard.invert else bit
