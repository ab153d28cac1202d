"""How many cycles each warp's access takes on the data path of shared memory and the L1 cache."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from subptx.ir import Action, Address, Effects, OperandRole, Operation, Space
from subptx.model.lanes import Mask
from subptx.semantics.arrays import Words
from subptx.target.machine import WARP

BANKS = 32
LINE = 128
SECTOR = 32


class Pattern(NamedTuple):
    """What a warp's access takes, on average."""

    passes: float  # cycles on the data path
    sectors: float = 0.0  # of global memory
    fewest_sectors: float = 0.0  # that could hold its bytes


def is_global(effects: Effects) -> bool:
    """Whether it is a load, store or atomic that the model takes to reach global memory."""
    return effects.traits.accesses(Space.GLOBAL, Space.GENERIC)


def is_shared(effects: Effects) -> bool:
    """Whether a thread reads or writes its block's shared memory, at an address of its own."""
    return effects.traits.accesses(Space.SHARED) or effects.traits.action is Action.ASYNC_COPY


def moves_global_data(effects: Effects) -> bool:
    """Whether a thread accesses global memory, or copies from there to shared memory."""
    return is_global(effects) or effects.traits.action is Action.ASYNC_COPY


def loads_shared_words(effects: Effects) -> bool:
    """Whether each thread loads its own words from shared memory, and not its share of a matrix."""
    return effects.traits.loads(Space.SHARED) and not effects.traits.matrix


def address_of(operation: Operation, effects: Effects) -> Address | None:
    """Each thread's address in a load, store or atomic; in a copy to shared memory, the shared one."""
    own = effects.traits.accesses(Space.LOCAL, Space.CONSTANT) and not effects.traits.uniform
    if not (own or is_shared(effects) or is_global(effects)):
        return None
    address = effects.operand(operation, OperandRole.ADDRESS)
    return address if isinstance(address, Address) else None


def passes_of(effects: Effects, addresses: Words, active: Mask) -> Words:
    """For each warp, the cycles that its access takes."""
    traits, words = effects.traits, effects.traits.words
    addresses, active = addresses.reshape(-1, WARP), active.reshape(-1, WARP)
    if traits.matrix:  # eight threads give the 16-byte rows of each matrix
        rows = addresses[:, : 8 * words] // 16
        return np.asarray(_conflicts(rows.reshape(-1, 8), 8).reshape(-1, words).sum(axis=1))
    if traits.loads(Space.CONSTANT):
        return _conflicts(np.where(active, addresses, -1), 1)
    if traits.accesses(Space.LOCAL):  # a warp's words at one address lie side by side
        return words * _conflicts(np.where(active, addresses, -1), 1)
    units = np.where(active, addresses // (4 * words), -1)
    if traits.action is Action.ATOMIC and traits.accesses(Space.SHARED) and not traits.counts_threads:
        # Threads take turns at one address, too.
        units = np.where(active, units % BANKS + BANKS * np.arange(WARP), -1)
    shared_by_pairs = _paired(units) if traits.loads(Space.SHARED) else np.False_
    passes = np.where(
        shared_by_pairs, _grouped(units, words, max(words // 2, 1)), _grouped(units, words, words)
    )
    if is_global(effects) or traits.is_plain_prefetch:
        # Four tags are looked up at a time, and a store takes a further pass.
        lookups = -(-_conflicts(np.where(active, addresses // LINE, -1), 1) // 4)
        passes = np.maximum(passes + bool(traits.writes), lookups)
    return passes


def sectors_of(effects: Effects, addresses: Words, active: Mask) -> tuple[float, float]:
    """For the warps that take part, the mean of the sectors that each touches, and of the fewest it could."""
    size, active = effects.traits.access_bytes, active.reshape(-1, WARP)
    places = np.where(active, addresses.reshape(-1, WARP), -1)[active.any(axis=1)]
    fewest = -(-_conflicts(places, 1) * size // SECTOR)
    return float(_conflicts(places // SECTOR, 1).mean()), float(fewest.mean())


def most_bytes(
    patterns: Mapping[int, Pattern], runs: Mapping[int, float], coalesced: Collection[int]
) -> float:
    """What a warp can move in global memory, even with no cache, once some of its accesses are coalesced."""
    sectors = (
        runs.get(i, 0) * (x.fewest_sectors if i in coalesced else x.sectors) for i, x in patterns.items()
    )
    return SECTOR * sum(sectors) if coalesced else math.inf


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
