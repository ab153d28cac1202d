"""The interference graph as flat tables, apart from colouring.py so that building it needs no compiler."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
UNPLACED = -1
NO_HINT = -1


class InterferenceGraph(NamedTuple):
    """Nodes to place. Lists of lists are flat, with an array that says where each begins."""

    member_starts: Ints  # by node
    members: Ints  # webs
    node: Ints  # by web
    offset: Ints  # by web: its register, less its node's place
    neighbour_starts: Ints  # by web
    neighbours: Ints  # the webs that it cannot share a register with
    lowest: Ints  # by node: it may take the places from lowest to highest, in steps of align
    highest: Ints
    align: Ints
    hint: Ints  # by node: the parity that its place should have, or NO_HINT
    worth: Ints  # by node: what that is worth
    spare: int  # places from here on are taken only for a reason


def starts_of(owners: Ints, count: int) -> Ints:
    """Where each owner's part of a flat list begins, and the last ends. `owners` is sorted."""
    return np.searchsorted(owners, np.arange(count + 1))
