"""How many cycles each warp's access takes on the data path of shared memory and the L1 cache."""

import numpy as np

from subptx.ir import Address, Effects, Operation
from subptx.model.lanes import Mask, Words
from subptx.model.occupancy import WARP

SHARED = ("LDS", "STS", "ATOMS", "LDSM", "STSM", "LDGSTS")
LOCAL = ("LDL", "STL")
GLOBAL = ("LDG", "STG", "LD", "ST", "ATOM", "ATOMG", "REDG", "RED")
BANKS = 32
LINE = 128


def address_of(operation: Operation) -> Address | None:
    """The address of a load, store or atomic; of a copy from global to shared memory, the shared one."""
    if operation.opcode not in (*SHARED, *LOCAL, *GLOBAL, "LDC"):
        return None
    return next(operand for operand in operation.operands if isinstance(operand, Address))


def words_of(effects: Effects) -> int:
    """How many 32-bit words a thread moves."""
    if effects.opcode in ("LDSM", "STSM"):
        return 4 if "4" in effects.modifiers else 2 if "2" in effects.modifiers else 1
    return 4 if "128" in effects.modifiers else 2 if "64" in effects.modifiers else 1


def passes_of(effects: Effects, addresses: Words, active: Mask) -> Words:
    """For each warp, the cycles that its access takes."""
    words = words_of(effects)
    addresses, active = addresses.reshape(-1, WARP), active.reshape(-1, WARP)
    if effects.opcode in ("LDSM", "STSM"):  # eight threads give the 16-byte rows of each matrix
        rows = addresses[:, : 8 * words] // 16
        return np.asarray(_conflicts(rows.reshape(-1, 8), 8).reshape(-1, words).sum(axis=1))
    if effects.opcode == "LDC":
        return _conflicts(np.where(active, addresses, -1), 1)
    if effects.opcode in LOCAL:  # a warp's words at one address lie side by side
        return words * _conflicts(np.where(active, addresses, -1), 1)
    units = np.where(active, addresses // (4 * words), -1)
    if (
        effects.opcode == "ATOMS" and "POPC" not in effects.modifiers
    ):  # threads take turns at one address, too
        units = np.where(active, units % BANKS + BANKS * np.arange(WARP), -1)
    shared_by_pairs = _paired(units) if effects.opcode == "LDS" else np.False_
    passes = np.where(
        shared_by_pairs, _grouped(units, words, max(words // 2, 1)), _grouped(units, words, words)
    )
    if effects.opcode in GLOBAL:  # four tags are looked up at a time, and a store takes a further pass
        lookups = -(-_conflicts(np.where(active, addresses // LINE, -1), 1) // 4)
        passes = np.maximum(passes + (effects.opcode not in ("LDG", "LD")), lookups)
    return passes


def _paired(units: Words) -> Mask:
    """The warps in which neighbours share their addresses, so that twice as many are served at once."""
    lanes = np.arange(WARP)
    agree = [
        ((units == units[:, lanes ^ k]) | (units < 0) | (units[:, lanes ^ k] < 0)).all(axis=1) for k in (1, 2)
    ]
    return np.asarray(agree[0] | agree[1])


def _grouped(units: Words, words: int, groups: int) -> Words:
    """The cycles for a warp that is served in so many groups of lanes."""
    each = _conflicts(units.reshape(-1, WARP // groups), BANKS // words)
    return np.asarray(each.reshape(-1, groups).sum(axis=1).clip(groups))


def _conflicts(units: Words, banks: int) -> Words:
    """For each row, the most different units that lie in one bank. Negative ones are absent."""
    units = np.sort(units, axis=1)
    fresh = units >= 0
    fresh[:, 1:] &= units[:, 1:] != units[:, :-1]
    cells = units % banks + banks * np.arange(len(units))[:, None]
    counts: Words = np.bincount(cells[fresh], minlength=banks * len(units)).reshape(-1, banks).max(axis=1)
    return counts
