"""Liveness: which registers hold a value that is still needed. Sets of registers are bit sets."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from subptx.analysis.cfg import Program


class Uses(NamedTuple):
    """What one instruction does to liveness.

    For plain liveness all that it reads is `needed`. For a backward slice only the slice's roots are, and the
    rest are `inputs`.
    """

    needed: int  # live before it in any case
    written: int
    killed: int  # those of `written` whose old values are sure to be gone
    inputs: int = 0  # live before it if anything that it writes is live after it


class Liveness:
    """The solution for one program, given the Uses of each instruction."""

    def __init__(self, program: Program, uses: Sequence[Uses]) -> None:
        self._program, self._uses = program, uses
        self.live_in = [0] * len(program.blocks)
        """The registers that are live at the start of each block."""
        work = [-block for block in reversed(program.reachable)]  # a heap, which gives the last block first
        waiting = set(program.reachable)
        while work:
            waiting.remove(block := -heappop(work))
            *_, live = self._walk(block)
            if live != self.live_in[block]:
                self.live_in[block] = live
                for before in set(program.predecessors[block]) - waiting:
                    waiting.add(before)
                    heappush(work, -before)

    def useful(self) -> set[int]:
        """The instructions that write a register which is live after them."""
        return {
            index
            for block in self._program.reachable
            for index, live in zip(
                reversed(range(*self._program.blocks[block])), self._walk(block), strict=False
            )
            if live & self._uses[index].written
        }

    def _walk(self, block: int) -> Iterator[int]:
        """What is live after each instruction, from the last to the first, and then before the first."""
        live = 0
        for after in self._program.successors[block]:
            live |= self.live_in[after]
        for index in reversed(range(*self._program.blocks[block])):
            yield live
            needed, written, killed, inputs = self._uses[index]
            live = (live & ~killed | inputs if live & written else live) | needed
        yield live
