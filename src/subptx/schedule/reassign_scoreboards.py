"""Assigning all scoreboards and waits anew, in compiled code whose loads have moved.

Beside the waits that registers need, it keeps those by which the compiler may have ordered memory.
"""

from functools import reduce
from operator import or_

from subptx.analysis.cfg import Program
from subptx.analysis.collectives import frozen_instructions, frozen_tags
from subptx.analysis.dependences import MemoryOrder, memory_order_of
from subptx.analysis.liveness import Liveness, Uses
from subptx.analysis.pending import Pending, after_waits, bits
from subptx.ir import Action, Effects, File, Flow, Kernel, Kind
from subptx.model.speed import Speed
from subptx.schedule.scoreboards import assign_scoreboards, counted_scoreboard


def can_reassign_scoreboards(program: Program) -> bool:
    """Whether every scoreboard that the compiler used is one that we would know to assign."""
    pairs = list(zip(program.instructions, program.effects, strict=True))
    counters = {
        each.control.read if each.control.write is None else each.control.write
        for each, effects in pairs
        if effects.traits.action is Action.COMMIT
    }
    return counters <= {counted_scoreboard(program)} and all(
        effects.traits.variable
        for (_, control, _), effects in pairs
        if (control.read, control.write) != (None, None)
    )


def _observed(effects: Effects, results: int, acquiring: int, sources: int, uniform: int) -> int:
    """The bits of `Pending`, among these, whose being unfinished this instruction could notice."""
    if effects.traits.kind is Kind.FENCE:
        return uniform if effects.traits.flow in (Flow.BRANCH, Flow.INDIRECT) else results | sources
    return {MemoryOrder.STORE: results, MemoryOrder.LOAD: acquiring}.get(memory_order_of(effects), 0)


def _over_before_joins(pending: Pending, unfinished: list[int], noticed: list[int]) -> dict[int, int]:
    """By block, the bits that are over at its end, but may be unfinished on another path to an instruction
    that notices them. No wait is due at that instruction, so the one on this path must be kept."""
    program = pending.program
    backwards = (Uses(seen & left, 0, ~left) for seen, left in zip(noticed, unfinished, strict=True))
    ahead = Liveness(program, list(backwards)).live_in
    over = {}
    for block in program.reachable:
        last = program.blocks[block].end - 1
        left = unfinished[last] | (3 << pending.first_bit[last] if last in pending.first_bit else 0)
        over[block] = reduce(or_, (ahead[x] for x in program.successors[block]), 0) & ~left
    return over


def reassign_scoreboards(kernel: Kernel, original: Program, speed: Speed) -> Kernel:
    """Assign all scoreboards of a kernel that has the original's blocks. Its late operations are the
    original's, or some of them, by their tags."""
    old, program = Pending(original), Program(kernel)
    new = Pending(program)
    indices = {instruction.tag: index for index, instruction in enumerate(program.instructions)}
    moved: dict[int, int] = {}  # each bit of the original, as a bit set of the new kernel
    results = acquiring = sources = 0
    uniform = 0  # late uses of uniform registers, which other lanes may take over at a branch
    unusual = 0  # the results of all but plain loads, which are never awaited later than they were
    for index, bit in old.first_bit.items():
        (_, control, tag), order = original.instructions[index], memory_order_of(original.effects[index])
        if order is not MemoryOrder.PURE and tag in indices:
            moved[bit], moved[bit + 1] = (1 << new.first_bit[indices[tag]] + stage for stage in (0, 1))
            sources |= bool(old.accesses[bit] or old.read_queues[index] or control.read is not None) << bit
            result = bool(old.accesses[bit + 1] or control.write is not None) << bit + 1
            results, acquiring = results | result, acquiring | result * (order is not MemoryOrder.READ_ONLY)
            for stage in (bit, bit + 1):
                uniform |= any(a.file in (File.UR, File.UP) for a in old.accesses[stage]) << stage
            unusual |= (order is MemoryOrder.STORE and bool(old.accesses[bit + 1])) << bit + 1
    needs = [0] * len(program.instructions)
    states = old.solve()
    unfinished = [
        after_waits(x, y.control.wait)[-1] for x, y in zip(states, original.instructions, strict=True)
    ]
    noticed = [0] * len(states)
    for index, ((_, _, tag), effects) in enumerate(zip(original.instructions, original.effects, strict=True)):
        over = _observed(
            effects, results & ~old.queue_of(index), acquiring & ~old.queue_of(index), sources, uniform
        )
        if effects.traits.kind is not Kind.PURE:
            over |= unusual
        if tag in indices:
            noticed[index] = over & ~old.grouped
            needs[indices[tag]] = sum(moved[bit] for bit in bits(noticed[index] & ~unfinished[index]))
    for block, over in _over_before_joins(old, unfinished, noticed).items():
        needs[program.blocks[block].end - 1] |= sum(moved[bit] for bit in bits(over))
    for index, opening in frozen_instructions(program).items():
        needs[opening] |= needs[index]
    frozen = frozen_tags(program)
    blank = [
        each if each.tag in frozen else each._replace(control=each.control._replace(wait=0))
        for each in program.instructions
    ]
    return assign_scoreboards(program.rebuilt(blank), frozen, needs, speed)
