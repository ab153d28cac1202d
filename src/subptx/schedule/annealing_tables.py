"""The flat tables that annealing.py works on, apart from it so that filling them needs no compiler."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
CYCLE = 256  # costs are in these parts of a cycle

# Columns of Annealing.steps.
FIRST, LAST = 0, 1  # the positions of its region; a closing fence lies beyond LAST
SORT = 2  # one of the three below
PIPE, INTERVAL = 3, 4  # its execution unit's number, and the cycles for which it keeps that busy
EXCHANGE = 5  # the slot that slot 0 may trade with, or 0
IDLE_COST = 6  # what a cycle costs in which this warp cannot issue, though others may
WEIGHT = 7
VALUE, WEB = 8, 11  # three columns each, one for each slot; a web of -1 is a pair
RESULT, COLLISION = 14, 15  # the web that it writes, or -1; the cost of that bank twice in a row
COLUMNS = 16
WAIT, FIXED, LATE = 0, 1, 2
PIPES = 7


class Annealing(NamedTuple):
    """What stays the same during a search. Lists of lists are flat, with an array of where each begins."""

    steps: Ints
    edge_starts: Ints  # by step
    edges: Ints  # rows of: a step that must come earlier, the cycles between
    weak_edge_starts: Ints  # by step
    weak_edges: (
        Ints  # rows of: an earlier step, a later one, the positions wanted between, the cost of each less
    )
    web_starts: Ints  # by node that may change banks
    webs: Ints
    use_starts: Ints  # by such node
    uses: Ints  # the steps that read or write it, the heaviest first


class Schedule(NamedTuple):
    """What a search changes."""

    order: Ints  # by position, the step
    position: Ints  # by step
    exchanged: Ints  # by step, 0 or 1
    bank: Ints  # by web
    flipped: Ints  # by node, 0 or 1
