"""The control-flow graph of a PTX function, its dominators and its loops."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from subptx.ptx.syntax import (
    Directive,
    Editor,
    Function,
    Instruction,
    Label,
    Statement,
    instruction,
    names_in,
)

_ENDINGS = ("bra", "brx", "ret", "exit", "trap")
EdgeCode = dict[tuple[int, int], list[Statement]]
"""By the blocks at the ends of an edge, the code that is to run on it."""


class Loop(NamedTuple):
    """A natural loop. Blocks are numbered in the order of the code."""

    header: int
    blocks: frozenset[int]
    latches: tuple[int, ...]  # the blocks that go back to the header
    exits: tuple[tuple[int, int], ...]  # the edges that leave it


class Graph:
    """Statements are known by their positions in the body."""

    def __init__(self, function: Function) -> None:
        self.function, body = function, function.body
        self.instructions = {at: each for at, each in enumerate(body) if isinstance(each, Instruction)}
        cuts = {0, len(body), *(at + 1 for at, each in self.instructions.items() if each.opcode in _ENDINGS)}
        cuts |= {at for at, each in enumerate(body) if isinstance(each, Label)}
        self.blocks = [range(start, stop) for start, stop in pairwise(sorted(cuts))]
        self.block_of = {at: number for number, block in enumerate(self.blocks) for at in block}
        self.labels = {
            each.name: self.block_of[at] for at, each in enumerate(body) if isinstance(each, Label)
        }
        self._lists = {each.label: names_in(each.text) for each in body if isinstance(each, Directive)}
        self.successors = [self._successors(number) for number in range(len(self.blocks))]
        self.predecessors: dict[int, list[int]] = defaultdict(list)
        for number, successors in enumerate(self.successors):
            for successor in successors:
                self.predecessors[successor].append(number)
        self.writers: dict[str, list[int]] = defaultdict(list)
        """By register, the positions of the instructions that write it."""
        for at, each in self.instructions.items():
            for name in each.results:
                self.writers[name].append(at)

    def last(self, block: int) -> Instruction | None:
        """The branch or the like that ends a block."""
        last = self.instructions.get(self.blocks[block][-1])
        return last if last and last.opcode in _ENDINGS else None

    def falls_through(self, block: int) -> bool:
        last = self.last(block)
        return (last is None or bool(last.guard)) and block + 1 < len(self.blocks)

    def _successors(self, block: int) -> list[int]:
        last, names = self.last(block), tuple[str, ...]()
        if last and last.opcode in ("bra", "brx"):
            names = self._lists.get(last.operands[-1], last.operands[-1:])
        return [
            *(self.labels[name] for name in names if name in self.labels),
            *[block + 1] * self.falls_through(block),
        ]

    @cached_property
    def dominators(self) -> dict[int, int]:
        """By each block that can be reached, the blocks that lie on every path to it, as a bit set."""
        found, work = {0: 1}, {0} if self.blocks else set()
        while work:
            work.remove(block := min(work))
            for successor in self.successors[block]:
                known = found.get(successor, -1)
                found[successor] = known & (found[block] | 1 << successor)
                work |= {successor} if found[successor] != known else set()
        return found

    def dominates(self, first: int, second: int) -> bool:
        return bool(self.dominators.get(second, 0) >> first & 1)

    @cached_property
    def loops(self) -> list[Loop]:
        """Outer loops come before those inside them."""
        loops = []
        for header in self.dominators.keys() - {0}:
            if latches := tuple(each for each in self.predecessors[header] if self.dominates(header, each)):
                blocks, work = {header}, list(latches)
                while work:
                    if (block := work.pop()) not in blocks and block in self.dominators:
                        blocks.add(block)
                        work += self.predecessors[block]
                exits = tuple((a, b) for a in sorted(blocks) for b in self.successors[a] if b not in blocks)
                loops.append(Loop(header, frozenset(blocks), latches, exits))
        return sorted(loops, key=lambda loop: (-len(loop.blocks), loop.header))

    @cached_property
    def innermost(self) -> dict[int, Loop]:
        """By each block in a loop, the smallest one around it."""
        return {block: loop for loop in self.loops for block in loop.blocks}

    def inside(self, loop: Loop) -> dict[int, Instruction]:
        """A loop's instructions by position, with those of the loops in it."""
        positions = (at for block in sorted(loop.blocks) for at in self.blocks[block])
        return {at: self.instructions[at] for at in positions if at in self.instructions}

    def runs_every_trip(self, position: int, loop: Loop) -> bool:
        """Whether an instruction is reached exactly once in every trip that goes round."""
        block = self.block_of[position]
        return self.innermost.get(block) == loop and all(self.dominates(block, each) for each in loop.latches)

    def top(self, loop: Loop) -> int:
        """The position of a loop's first instruction."""
        return next(
            at
            for at in range(self.blocks[loop.header][0], len(self.function.body))
            if at in self.instructions
        )

    def has_jump_table(self) -> bool:
        return any(each.opcode == "brx" for each in self.instructions.values())

    def put_on_edges(self, editor: Editor, code: EdgeCode) -> None:
        """Run code on some edges, none of them a jump table's. It stands just before the edge's target."""
        by_target: dict[int, dict[tuple[Statement, ...], list[int]]] = defaultdict(dict)
        for (source, target), statements in sorted(code.items(), key=lambda item: item[0]):
            by_target[target].setdefault(tuple(statements), []).append(source)
        for target, groups in by_target.items():
            start, onward = self.blocks[target][0], editor.label()
            entries = {statements: editor.label() for statements in groups}
            entry_of = {
                source: entries[statements] for statements, sources in groups.items() for source in sources
            }
            if target and self.falls_through(target - 1):
                editor.insert(start, [instruction("bra", entry_of.get(target - 1, onward))])
            for group, entry in entries.items():
                editor.insert(start, [Label(entry), *group, instruction("bra", onward)])
            editor.insert(start, [Label(onward)])
            for source, entry in entry_of.items():
                at = self.blocks[source][-1]
                names = {name: entry for name, place in self.labels.items() if place == target}
                editor.replace(
                    at, [x.renamed(names) if isinstance(x, Instruction) else x for x in editor.current(at)]
                )

    def entries(self, loop: Loop) -> list[tuple[int, int]]:
        """The edges into a loop. The kernel's first block is no loop's header."""
        return [(block, loop.header) for block in self.predecessors[loop.header] if block not in loop.blocks]
