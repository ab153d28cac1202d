"""Which block and which anchor of the original (OLD) each one of the new kernel (NEW) stands for.

An anchor is any instruction but pure arithmetic. The one that it stands for is its counterpart.
"""

from itertools import zip_longest
from typing import NamedTuple

from subptx.verify.cfg import Block
from subptx.verify.equivalence.memory_order import LOOSE, Ordering, is_shared_store, ordering_of
from subptx.verify.findings import Code, Finding
from subptx.verify.program import Program


class Mismatch(Exception):
    """The first point at which the proof fails. Whatever follows from it would only repeat it."""

    def __init__(self, code: Code, message: str, program: Program, index: int) -> None:
        super().__init__(message)
        self.finding = Finding(code, message, "rebuild it from the original", program.site(index))


class Epoch(NamedTuple):
    """Where a loose load stands in its block."""

    others: int  # the stores, atomics and fences before it that it may not cross
    flags: int  # the ordered loads before it, which a weak load may not overtake


class Anchors:
    """One program's anchors: the instructions that are not pure arithmetic."""

    def __init__(self, program: Program) -> None:
        self.orderings = [ordering_of(effects) for effects in program.effects]
        self.epochs: dict[int, Epoch] = {}
        """By the index of each loose load."""
        self.anchors: dict[int, list[int]] = {}
        """By block, the other anchors, which keep their order."""
        for start, block in program.graph.blocks.items():
            self.anchors[start] = []
            others = flags = shared_stores = 0
            for index, ordering in enumerate(self.orderings[start : block.stop], start):
                if ordering in LOOSE:
                    crossed = shared_stores * program.effects[index].traits.read_only
                    self.epochs[index] = Epoch(others - crossed, flags * (ordering is Ordering.WEAK_LOAD))
                elif ordering is not Ordering.PURE:
                    self.anchors[start].append(index)
                    others += ordering is Ordering.OTHER
                    flags += ordering is Ordering.ORDERED_LOAD
                    shared_stores += is_shared_store(program.effects[index])


class Correspondence:
    """Two programs with the same graph and the same opcodes as anchors. Raises Mismatch otherwise."""

    def __init__(self, new: Program, old: Program) -> None:
        self.new, self.old = new, old
        self.ours, self.theirs = Anchors(new), Anchors(old)
        self.blocks: dict[int, Block] = {}
        """By the start of a block of NEW, the block of OLD."""
        self.counterparts: dict[int, int] = {}
        """By the index of an anchor of NEW, its index in OLD. Loose loads are added once values are known."""
        ours, theirs = _outline(new), _outline(old)
        for block, counterpart in zip(new.graph.blocks.values(), old.graph.blocks.values(), strict=False):
            self._pair_anchors(block, counterpart)
            if ours[block.start] != theirs[counterpart.start]:
                place = old.offset_of(counterpart.stop - 1)
                message = f"execution does not go on from here as it does from {place:#x} in the original"
                raise Mismatch(Code.DIFFERENT_FLOW, message, new, block.stop - 1)
            self.blocks[block.start] = counterpart

    def describe(self, index: int) -> str:
        """An instruction of OLD, for messages."""
        site = self.old.site(index)
        return f"{site.text} at {site.offset:#x} in the original"

    def _pair_anchors(self, block: Block, counterpart: Block) -> None:
        for ours, theirs in zip_longest(
            self.ours.anchors[block.start], self.theirs.anchors[counterpart.start]
        ):
            if theirs is None:
                message = "the original has nothing here to match it"
                raise Mismatch(Code.DIFFERENT_ORDER, message, self.new, ours)
            if ours is None or self.new.operations[ours].opcode != self.old.operations[theirs].opcode:
                message, place = f"{self.describe(theirs)} should come here", block.stop - 1
                raise Mismatch(Code.DIFFERENT_ORDER, message, self.new, place if ours is None else ours)
            self.counterparts[ours] = theirs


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
