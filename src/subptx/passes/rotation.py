"""Scoreboards taken in turn, so that loads can move up.

A load cannot pass the last wait on its scoreboard without making that wait longer, and ptxas takes a
scoreboard again as soon as it is free. Here each *use* of one, from the first operation that holds it to the
wait, gets the scoreboard that has been idle longest. Every wait still covers the same operations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from subptx.analysis.dependences import Region
from subptx.analysis.flow import Program
from subptx.analysis.pending import bits, named_scoreboard
from subptx.ir import SCOREBOARDS, Control, Kernel


@dataclass
class _Use:
    scoreboard: int
    start: int  # before the region if it is held on entry
    end: int  # the instruction that waits, which may hold it again; beyond the region if none does
    holders: list[int] = field(default_factory=list)


def _held_by(control: Control) -> set[int]:
    return {control.read, control.write} - {None}  # type: ignore[return-value]


def _held_on_entry(program: Program) -> list[int]:
    """For each instruction, the scoreboards that may be held when it is reached, as a bit set."""
    held = [0] * len(program.instructions)

    def through(block: int, state: int) -> int:
        for index in range(*program.blocks[block]):
            control = program.instructions[index].control
            held[index] = state
            state = state & ~control.wait | sum(1 << scoreboard for scoreboard in _held_by(control))
        return state

    program.propagate(0, through, int.__or__)
    return held


def _uses(controls: Sequence[Control], region: Region, held: int) -> list[_Use]:
    current = {scoreboard: _Use(scoreboard, region.start - 1, region.end) for scoreboard in bits(held)}
    uses = list(current.values())
    for index in range(region.start, region.end):
        for scoreboard in current.keys() & bits(controls[index].wait):
            current.pop(scoreboard).end = index
        for scoreboard in sorted(_held_by(controls[index])):
            if scoreboard not in current:
                uses.append(current.setdefault(scoreboard, _Use(scoreboard, index, region.end)))
            current[scoreboard].holders.append(index)
    return uses


def _rotated(controls: Sequence[Control], region: Region, held: int, counted: set[int]) -> dict[int, Control]:
    """The region's new control codes, or none if its uses do not fit that way."""
    idle_from = [region.start - 1] * SCOREBOARDS
    idle_until = [region.end] * SCOREBOARDS
    new = {index: controls[index] for index in range(region.start, region.end)}
    movable = []
    for use in _uses(controls, region, held):
        if use.scoreboard in counted:
            continue
        if use.start < region.start:
            idle_from[use.scoreboard] = use.end
        elif use.end == region.end:
            idle_until[use.scoreboard] = use.start
        else:
            movable.append(use)
            new[use.end] = new[use.end]._replace(wait=new[use.end].wait & ~(1 << use.scoreboard))
    for use in movable:
        free = [s for s in range(SCOREBOARDS) if idle_from[s] <= use.start and use.end <= idle_until[s]]
        chosen = min((s for s in free if s not in counted), key=idle_from.__getitem__, default=None)
        if chosen is None:
            return {}
        idle_from[chosen] = use.end
        new[use.end] = new[use.end]._replace(wait=new[use.end].wait | 1 << chosen)
        for index in use.holders:
            old, control = controls[index], new[index]
            new[index] = control._replace(
                read=chosen if old.read == use.scoreboard else control.read,
                write=chosen if old.write == use.scoreboard else control.write,
            )
    return new


def rotate_scoreboards(program: Program, regions: Sequence[Region]) -> Kernel:
    """Renumber the uses that lie within these regions. A scoreboard that a DEPBAR counts on is left alone."""
    controls, held = [instruction.control for instruction in program.instructions], _held_on_entry(program)
    counted = {named_scoreboard(instruction.operation) for instruction in program.instructions} - {None}
    changes: dict[int, Control] = {}
    for region in regions:
        changes |= _rotated(controls, region, held[region.start], counted)  # type: ignore[arg-type]
    return program.rebuilt(
        [each._replace(control=changes.get(i, each.control)) for i, each in enumerate(program.instructions)]
    )
