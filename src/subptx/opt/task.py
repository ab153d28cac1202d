"""What every pass is told beside the kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.dependences import Region, regions_of
from subptx.ir import Kernel
from subptx.model.speed import Speed


@dataclass(frozen=True)
class Task:
    """Which parts of a kernel to work on, and within what limits."""

    speed: Speed
    warps: int  # on a sub-core
    registers: int  # the highest count that the kernel may declare
    original: Kernel | None = None  # the compiler's, if the code comes from one
    block_size: int | None = None  # the most threads in a block, if that is promised
    loops: Sequence[Sequence[int]] = ()  # the blocks of each loop whose instructions may be rewritten
    starts: frozenset[int] = frozenset()  # the first instruction of each region that may be reordered
    patched: frozenset[int] = frozenset()  # the tags of the instructions that the loader changes
    seed: int = 0
    dynamic_shared: int = 0  # bytes for each block
    prefetched_trips: int = 0  # how far ahead loops prefetch
    spends_registers: bool = True  # whether values may live much longer, to save instructions
    thrifty_registers: int | None = None  # preferred where they do: with more, a larger grid would lose warps
    moves_per_instruction: int = policy.MOVES_PER_INSTRUCTION

    def regions(self, program: Program) -> list[Region]:
        """The regions that may be reordered. No pass that reorders moves an instruction out of its region."""
        return [region for region in regions_of(program) if region.start in self.starts]

    def moves(self, regions: Sequence[Region]) -> int:
        """How many annealing moves to spend on some regions."""
        moves = self.moves_per_instruction * sum(region.end - region.start for region in regions)
        return min(moves, max(policy.USUAL_MOVES, moves // 3), policy.MOST_MOVES)
