"""The proof's own liveness: which registers a program may still read."""

from collections.abc import Callable, Iterable

from subptx.verify.cfg import Block
from subptx.verify.program import ALWAYS, Program
from subptx.verify.register_sets import UNIFORM


def maybe_live(program: Program, always: int, everything: int) -> dict[int, int]:
    """By block, at least the registers whose values at its start can matter. These include `always`."""

    def before(index: int, live: int) -> int:
        if index in program.departures:
            return everything
        keeps = program.guards[index] != ALWAYS or program.effects[index].merges
        writes = program.writes[index]
        return (live | writes if keeps else live & ~writes) | program.reads[index] | always

    return _solve(program, before, program.graph.following)


def surely_live_uniform(program: Program) -> dict[int, int]:
    """By instruction, uniform registers that some path from there reads, with no write or call between."""
    after: dict[int, int] = {}

    def before(index: int, live: int) -> int:
        after[index] = live
        return (live & ~program.writes[index] | program.reads[index]) & UNIFORM

    _solve(program, before, lambda block: block.jumps)
    return after


def _solve(
    program: Program, before: Callable[[int, int], int], following: Callable[[Block], Iterable[int]]
) -> dict[int, int]:
    blocks = program.graph.blocks
    entries = dict.fromkeys(blocks, 0)
    exits: dict[int, int] = {}
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks.values()):
            live = 0
            for place in following(block):
                live |= entries[place]
            if exits.get(block.start) != live:
                exits[block.start], changed = live, True
                for index in reversed(range(block.start, block.stop)):
                    live = before(index, live)
                entries[block.start] = live
    return entries
