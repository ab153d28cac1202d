"""A sample's accesses: the passes that each takes on the SM, and the sectors that it asks for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.emulator.state import EXECUTED
from subptx.ir import Action, Effects
from subptx.model.accesses import LINE, SECTOR, Pattern, passes_of, sectors_of
from subptx.model.launches.sampling import Sample
from subptx.model.records import Records
from subptx.semantics.commands import LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW, Space
from subptx.target.machine import WARP

LOCAL = 1 << 56
"""Sectors of local memory get numbers from this one on. A warp's words at one offset lie side by side."""
_MOST_REQUESTS = 512  # of one instruction, for its pattern
_WORD = 4

Numbers = NDArray[np.int64]


class Sectors(NamedTuple):
    """A row for each sector of each access to global or local memory, in the order of time."""

    sector: Numbers
    pc: Numbers
    request: Numbers  # the same for the sectors of one access
    time: Numbers  # how many instructions its warp had issued
    weight: NDArray[np.float64]  # for how many accesses it stands, where not all were logged


def active_lanes(log: Records) -> NDArray[np.bool_]:
    return np.asarray(log["lanes"][:, None] >> np.arange(WARP) & 1 > 0)


def spaces_of(log: Records) -> Numbers:
    """A generic access goes where its highest address leads."""
    window = np.where(active_lanes(log), log["addresses"], 0).max(axis=1, initial=0) >> 32
    found = np.select(
        [window == SHARED_WINDOW, window == LOCAL_WINDOW], [Space.SHARED, Space.LOCAL], Space.GLOBAL
    )
    return np.asarray(np.where(log["space"] == Space.GENERIC, found, log["space"]))


def patterns_of(effects: Sequence[Effects], samples: Sequence[Sample]) -> dict[int, Pattern]:
    """By instruction, from accesses that are spread over all the samples."""
    log = np.concatenate([each.log for each in samples])
    order, patterns = np.argsort(log["pc"], kind="stable"), {}
    pcs, starts = np.unique(log["pc"][order], return_index=True)
    for pc, rows in zip(pcs.tolist(), np.split(order, starts[1:]), strict=False):
        if pc >= len(effects) or effects[pc].traits.action is Action.MBARRIER or effects[pc].traits.uniform:
            continue
        own = log[np.random.default_rng(0).permutation(rows)[:_MOST_REQUESTS]]
        is_global = spaces_of(own) == Space.GLOBAL
        on_sm = own[~is_global] if effects[pc].traits.action is Action.ASYNC_COPY else own
        passes = passes_of(effects[pc], on_sm["addresses"], active_lanes(on_sm)).mean() if len(on_sm) else 1
        far = own[is_global & (not effects[pc].traits.is_plain_prefetch)]
        patterns[pc] = Pattern(
            float(passes), *(sectors_of(effects[pc], far["addresses"], active_lanes(far)) if len(far) else ())
        )
    return patterns


def sectors_in(effects: Sequence[Effects], sample: Sample, prefetches: bool = False) -> Sectors:
    """Of its prefetches, or else of its accesses. Warps are taken to keep in step, though the emulator runs
    them in long turns."""
    spaces = spaces_of(sample.log)
    pcs = [pc for pc, each in enumerate(effects) if each.traits.is_plain_prefetch == prefetches]
    kept = np.flatnonzero(np.isin(spaces, (Space.GLOBAL, Space.LOCAL)) & np.isin(sample.log["pc"], pcs))
    kept = kept[np.argsort(sample.log["time"][kept], kind="stable")]
    log, is_local = sample.log[kept], spaces[kept] == Space.LOCAL
    places, size = (
        log["addresses"].copy(),
        np.array([max(each.traits.access_bytes, _WORD) for each in effects]),
    )
    offsets = places[is_local] % (1 << RANK_SHIFT) // _WORD * _WORD + (
        log["warp"][is_local, None] << RANK_SHIFT
    )
    places[is_local] = LOCAL * SECTOR + offsets * WARP + np.arange(WARP) * size[log["pc"][is_local], None]
    sectors = np.sort(np.where(active_lanes(log), places // SECTOR, -1), axis=1)
    fresh = sectors >= 0
    fresh[:, 1:] &= sectors[:, 1:] != sectors[:, :-1]
    request = fresh.nonzero()[0]
    ran = sample.counts[EXECUTED].sum(axis=0)
    own = sample.log[(sample.log["space"] != Space.GLOBAL) | ~_is_copy(effects, sample.log["pc"])]
    weights = np.maximum(ran / np.bincount(own["pc"], minlength=len(ran)).clip(1), 1)
    return Sectors(
        sectors[fresh], log["pc"][request], request, log["time"][request], _late(log["pc"], weights)[request]
    )


def _late(pcs: Numbers, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each access's weight. The later half of an instruction's stand for the rest, as the caches are warm."""
    order, counts, ranks = np.argsort(pcs, kind="stable"), np.bincount(pcs)[pcs], np.empty(len(pcs))
    ranks[order] = np.arange(len(pcs)) - pcs[order].searchsorted(pcs[order])
    early = counts // 2
    return np.where(ranks < early, 1, (weights[pcs] * counts - early) / (counts - early))


def _is_copy(effects: Sequence[Effects], pcs: Numbers) -> NDArray[np.bool_]:
    return np.isin(pcs, [pc for pc, each in enumerate(effects) if each.traits.action is Action.ASYNC_COPY])


def atomic_turns(effects: Sequence[Effects], samples: Sequence[Sample], clusters: int) -> float:
    """The turns that a launch's atomics take at its busiest cache line. Distinct words can share one."""
    atomics = [
        pc for pc, each in enumerate(effects) if each.traits.action in (Action.ATOMIC, Action.REDUCTION)
    ]
    tables = []
    for sample in samples:
        log = sample.log[np.isin(sample.log["pc"], atomics)]
        log = log[spaces_of(log) == Space.GLOBAL]
        ran = sample.counts[EXECUTED].sum(axis=0)
        weights = (ran / np.bincount(sample.log["pc"], minlength=len(ran)).clip(1))[log["pc"]]
        places = np.sort(np.where(active_lanes(log), log["addresses"], -1), axis=1)
        is_turn = places >= 0
        is_turn[:, 1:] &= (places[:, 1:] == places[:, :-1]) | (
            places[:, 1:] // LINE != places[:, :-1] // LINE
        )
        lines, owners = np.unique(places[is_turn] // LINE, return_inverse=True)
        tables.append((lines, np.bincount(owners, weights[is_turn.nonzero()[0]])))
    addresses, places, seen = np.unique(
        np.concatenate([x for x, _ in tables]), return_inverse=True, return_counts=True
    )
    totals = np.bincount(places, np.concatenate([x for _, x in tables]), len(addresses))
    is_common = 2 * seen > max(len(samples), 2)
    return float(np.where(is_common, totals / len(samples) * clusters, totals / seen).max(initial=0))
