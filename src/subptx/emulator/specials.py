"""The values of special registers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from subptx.emulator.linking import PROCESSORS
from subptx.emulator.problem import Extent
from subptx.semantics.commands import LOCAL_WINDOW, SHARED_WINDOW
from subptx.semantics.steps import LANES, Rows
from subptx.semantics.terms import WORD

_MOST_WARPS = 64


class Place(NamedTuple):
    """Where a cluster's threads are. Arrays have a row for each warp."""

    thread: Rows  # within its block
    rank: Rows  # of its block, within the cluster
    block: Extent
    block_index: tuple[Rows, Rows, Rows]
    shared_bytes: int

    @property
    def lane(self) -> Rows:
        return self.thread % LANES


SPECIALS: dict[str, Callable[[Place], Rows | int]] = {
    "SR_TID.X": lambda at: at.thread % at.block[0],
    "SR_TID.Y": lambda at: at.thread // at.block[0] % at.block[1],
    "SR_TID.Z": lambda at: at.thread // (at.block[0] * at.block[1]),
    "SR_CTAID.X": lambda at: at.block_index[0],
    "SR_CTAID.Y": lambda at: at.block_index[1],
    "SR_CTAID.Z": lambda at: at.block_index[2],
    "SR_CgaCtaId": lambda at: at.rank,
    "SR_LANEID": lambda at: at.lane,
    "SR_EQMASK": lambda at: np.left_shift(1, at.lane),
    "SR_LTMASK": lambda at: np.left_shift(1, at.lane) - 1,
    "SR_LEMASK": lambda at: np.left_shift(2, at.lane) - 1,
    "SR_GTMASK": lambda at: np.left_shift(-2, at.lane) & WORD,
    "SR_GEMASK": lambda at: np.left_shift(-1, at.lane) & WORD,
    "SR_SWINHI": lambda at: SHARED_WINDOW,
    "SR_LWINHI": lambda at: LOCAL_WINDOW,
    "SR_LMEMHIOFF": lambda at: 0,
    "SR_SMEMSZ": lambda at: at.shared_bytes + -at.shared_bytes % 128,
    "SR_VIRTCFG": lambda at: _MOST_WARPS << 8 | LANES,
    "SR_VIRTID": lambda at: at.thread // LANES << 8 | at.lane,
    "SR_VIRTUALSMID": lambda at: at.block_index[0] % PROCESSORS,
}
OF_THE_BLOCK = frozenset(name for name in SPECIALS if "CTAID" in name or "SMID" in name)
"""Those that differ from one cluster to the next."""
STAND_INS = ("SR_VIRTID", "SR_VIRTUALSMID")
"""A GPU may give any value for these."""
