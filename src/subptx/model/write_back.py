"""What it costs when a load needs both register banks at once for its results.

A load's results wait for a cycle in which no arithmetic result goes to their bank, which for one register at
a time soon comes. But a wide load from shared memory whose threads share their addresses delivers two
registers at a time, and each such *double write* needs a *gap*: a cycle with no arithmetic result at all.
When none comes for 16 cycles, issue stops for three, in which two double writes are made.

`settle` is plain integer arithmetic, so that the search can compile it.
"""

from subptx.analysis.flow import Program
from subptx.model.accesses import words_of
from subptx.model.loops import shape_of
from subptx.model.trace import Tracer

EARLIEST, LATEST = 16, 34  # the cycles after a load's issue in which a gap serves it


def settle(owed: int, cycles: int, lost: int, gap: bool, doubles: int) -> tuple[int, int]:
    """Issue one instruction. Returns how many double writes found no gap in time, and those still owed.

    Bit n of `owed` is a write whose load issued n cycles ago. The instruction takes `cycles`, and `lost` more
    in which the banks hold it up; those are gaps. It is a `gap` itself if it has no arithmetic result.
    """
    owed <<= min(cycles + lost, 16)
    forced, overdue, owed = 0, owed >> LATEST + 1, owed & (2 << LATEST) - 1
    while overdue:
        forced, overdue = forced + 1, overdue & overdue - 1
    for _ in range(lost + gap if owed else 0):
        for age in range(LATEST, EARLIEST - 1, -1):
            if owed >> age:
                owed ^= 1 << age
                break
    for _ in range(doubles):
        owed |= owed + 1
    return forced, owed


def double_writes(program: Program, block_size: int | None) -> dict[int, int]:
    """By tag, the double writes of each load that lies in a loop and makes any."""
    wide = {
        program.nests[block][-1]
        for block in program.reachable
        for effects in program.effects[slice(*program.blocks[block])]
        if program.nests[block] and effects.opcode == "LDS" and words_of(effects) > 1
    }
    if not wide:
        return {}
    tracer, found = Tracer(program, shape_of(program.kernel, block_size)), {}
    for visit in (visit for loop in sorted(wide) for visit in tracer.trace(loop).visits):
        words = words_of(program.effects[visit.index])
        if program.effects[visit.index].opcode == "LDS" and 0 < visit.passes.max() < words:
            found[program.instructions[visit.index].tag] = words // 2
    return found
