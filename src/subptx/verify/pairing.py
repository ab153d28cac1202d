"""Which block and which anchor of OLD each one of NEW stands for."""

from itertools import zip_longest

from subptx.ir import Kind
from subptx.verify.findings import Code, Finding
from subptx.verify.flow import Block
from subptx.verify.program import Program


class Difference(Exception):
    """The first point at which the proof fails. Whatever follows from it would only repeat it."""

    def __init__(self, code: Code, message: str, program: Program, index: int) -> None:
        super().__init__(message)
        self.finding = Finding(code, message, "rebuild it from the original", program.site(index))


class Pairing:
    """Two programs with the same graph and the same opcodes as anchors. Raises Difference otherwise."""

    def __init__(self, new: Program, old: Program) -> None:
        self.new, self.old = new, old
        self.blocks: dict[int, Block] = {}
        """By the start of a block of NEW, the block of OLD."""
        self.twins: dict[int, int] = {}
        """By the index of an anchor of NEW, its index in OLD."""
        ours, theirs = _outline(new), _outline(old)
        for block, twin in zip(new.graph.blocks.values(), old.graph.blocks.values(), strict=False):
            self._pair_anchors(block, twin)
            if ours[block.start] != theirs[twin.start]:
                message = (
                    f"execution does not go on from here as it does from {old.offset_of(twin.stop - 1):#x}"
                )
                raise Difference(Code.DIFFERENT_FLOW, f"{message} in the original", new, block.stop - 1)
            self.blocks[block.start] = twin

    def describe(self, index: int) -> str:
        """An instruction of OLD, for messages."""
        site = self.old.site(index)
        return f"{site.text} at {site.offset:#x} in the original"

    def _pair_anchors(self, block: Block, twin: Block) -> None:
        for ours, theirs in zip_longest(anchors(self.new, block), anchors(self.old, twin)):
            if theirs is None:
                raise Difference(
                    Code.DIFFERENT_ORDER, "the original has nothing here to match it", self.new, ours
                )
            if ours is None or self.new.operations[ours].opcode != self.old.operations[theirs].opcode:
                message = f"{self.describe(theirs)} should come here"
                raise Difference(
                    Code.DIFFERENT_ORDER, message, self.new, block.stop - 1 if ours is None else ours
                )
            self.twins[ours] = theirs


def anchors(program: Program, block: Block) -> list[int]:
    """The instructions of a block that must keep their order."""
    return [i for i in range(block.start, block.stop) if program.effects[i].traits.kind is not Kind.PURE]


def block_numbers(program: Program) -> dict[int, int]:
    """By its start, each block's position: a name for it that survives moving code."""
    return {start: number for number, start in enumerate(program.graph.blocks)}


def _outline(program: Program) -> dict[int, object]:
    numbers = block_numbers(program)
    return {
        start: (
            [numbers[s] for s in block.jumps],
            [numbers[s] for s in block.callees],
            block.returns,
            block.leaves,
        )
        for start, block in program.graph.blocks.items()
    }
