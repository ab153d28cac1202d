"""Dominators: the blocks that every path from the entry to a block passes through."""

from subptx.analysis.cfg import Program


class Dominators:
    """Those of the blocks that can be reached, with calls and returns as edges like any other."""

    def __init__(self, program: Program) -> None:
        self.order = _reverse_postorder(program)
        """The blocks, each after all that dominate it."""
        self._sets = dict.fromkeys(self.order, -1) | {0: 1}
        changed = True
        while changed:
            changed = False
            for block in self.order[1:]:
                common = -1
                for before in program.predecessors[block]:
                    common &= self._sets[before]
                changed |= self._sets[block] != common | 1 << block
                self._sets[block] = common | 1 << block

    def dominates(self, first: int, second: int) -> bool:
        """A block dominates itself, and -1, which stands for the time before the entry, dominates all."""
        return first < 0 or bool(self._sets[second] >> first & 1)


def _reverse_postorder(program: Program) -> list[int]:
    order, seen, stack = [], {0}, [(0, iter(program.successors[0]))]
    while stack:
        block = next((each for each in stack[-1][1] if each not in seen), None)
        if block is None:
            order.append(stack.pop()[0])
        else:
            seen.add(block)
            stack.append((block, iter(program.successors[block])))
    return order[::-1]
