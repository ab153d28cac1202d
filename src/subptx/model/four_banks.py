"""Maxwell and Pascal: a count of issue slots and register bank conflicts, where there is no cycle model.

A register's bank is its number modulo four, and an instruction loses a cycle for each further register that
it reads from one bank. A reuse flag keeps a source in its slot's cache, which has room for two.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.webs import span
from subptx.ir import File
from subptx.model.loops import Simulation
from subptx.model.records import CycleCause

BANKS = 4
ASSUMPTIONS = (
    "only issue slots and register bank conflicts are counted, not latencies or busy units",
    "each instruction of a loop runs once in a trip, and no other warp empties the reuse cache",
)
_CACHED = 2


def conflicts_of(program: Program) -> list[int]:
    """The cycles that each instruction loses to the banks."""
    return [lost for block in program.blocks for lost in _conflicts(program, range(*block))]


def _conflicts(program: Program, indices: range) -> Iterator[int]:
    cache: list[tuple[int, int]] = []  # a slot and a register, the oldest first
    for index in indices:
        effects, control = program.effects[index], program.instructions[index].control
        named = [(x, n) for x in effects.accesses if x.file is File.R for n in span(x)]
        fetched = set()
        for slot, number in ((access.slot, number) for access, number in named if not access.write):
            if (slot, number) in cache:
                cache.remove((slot, number))
            elif not effects.traits.variable:
                fetched.add(number)
            if slot >= 0 and control.reuse >> slot & 1:
                evicted = [entry for entry in cache if entry[0] == slot][: 1 - _CACHED]
                cache = [*(entry for entry in cache if entry not in evicted), (slot, number)]
        written = {number for access, number in named if access.write}
        cache = [entry for entry in cache if entry[1] not in written]
        yield max(Counter(number % BANKS for number in fetched).values(), default=1) - 1


def counted_loops(program: Program) -> list[Simulation]:
    """Every loop in the order of the code or, if there is none, the whole kernel."""
    conflicts = conflicts_of(program)
    loops = [_counted(program, conflicts, loop) for loop in range(len(program.loops))]
    return sorted(loops, key=lambda each: (each.head, -each.tail)) or [_counted(program, conflicts, None)]


def _counted(program: Program, conflicts: list[int], loop: int | None) -> Simulation:
    blocks = program.reachable if loop is None else sorted(program.loops[loop])
    indices = [index for block in blocks for index in range(*program.blocks[block])]
    causes, timeline = list(CycleCause), []
    blame: dict[int, dict[CycleCause, float]] = {}
    for index in indices:
        before = program.instructions[index - 1].control
        paired = index > 0 and not before.stall and not before.yields
        row = {CycleCause.READ_PORTS: conflicts[index], CycleCause.ISSUE: int(not paired)}
        blame[index] = {cause: float(cycles) for cause, cycles in row.items() if cycles}
        for cause, cycles in row.items():
            timeline += [(0 if cause is CycleCause.ISSUE else -1, index, causes.index(cause))] * cycles
    return Simulation(
        loop,
        indices[0],
        indices[-1],
        indices,
        depth=0 if loop is None else min(len(program.nests[block]) for block in blocks),
        warps=1,
        seated=1,
        cycles=len(timeline),
        blame=blame,
        loads={"issue": sum(row.get(CycleCause.ISSUE, 0) for row in blame.values())},
        doubts={},
        passes={},
        runs=dict.fromkeys(indices, 1.0),
        timeline=np.array(timeline, np.int32),
    )


def main_loop(program: Program, loops: Sequence[Simulation]) -> Simulation:
    """The loop that is likeliest to take most of the time."""
    sizes = [end - start for start, end in program.blocks]

    def weight(loop: Simulation) -> float:
        size = sum(sizes[block] for block, nest in enumerate(program.nests) if nest[-1:] == (loop.loop,))
        return float(min(size, loop.loads["issue"]) * policy.ASSUMED_TRIPS ** min(loop.depth, 2))

    return max(loops, key=weight)
