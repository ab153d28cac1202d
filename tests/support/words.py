"""Running a hand-built kernel in the emulator, on an array of words of which some are out of bounds."""

import numpy as np

from subptx.emulator.grid import Grid
from subptx.emulator.problem import Allocation, Problem
from subptx.verify.races.emulated import find_races

BASE = 0x7F00_FFFF_F000  # small arrays cross a multiple of 2 ** 32
POISON = 0x7FC0DEAD


class Memory:
    """32-bit words from BASE on, with a mask of those that exist, and the byte offset of each."""

    def __init__(self, words):
        self.words, self.present = np.full(words, POISON, np.uint32), np.ones(words, bool)
        self.offsets = 4 * np.arange(words)

    def runs(self):
        """Each stretch of adjacent words, and its allocation."""
        present = np.flatnonzero(self.present)
        for run in np.split(present, np.flatnonzero(np.diff(self.offsets[present]) != 4) + 1):
            start = BASE + int(self.offsets[run[0]])
            yield run, Allocation(f"word {run[0]} on", start, 4 * len(run), lambda run=run: [self.words[run]])


def launch(module, grid, threads, arguments, memory):
    """The module's only kernel. It must have no race and no bad access."""
    (name,), (runs, allocations) = module.cubin.names, zip(*memory.runs(), strict=True)
    with Grid(
        module.cubin, name, Problem((*grid, 1), (threads, 1, 1), None, 0, arguments, allocations)
    ) as run:
        found = find_races(run, 1)
        assert not found.findings and not found.unsupported, found
        outcome, view = run.run(jobs=1)
    assert not outcome.halt, outcome.halt
    for places, allocation in zip(runs, allocations, strict=True):
        memory.words[places] = view.of(allocation).view(np.uint32)
