"""Which accesses of a launch leave the SM, and how many bytes come from DRAM, as a few samples suggest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.ir import Action, Effects
from subptx.model.accesses import LINE, SECTOR
from subptx.model.launches.gpus import Gpu
from subptx.model.launches.requests import LOCAL, Numbers, Sectors, sectors_in
from subptx.model.launches.sampling import Sample

Shares = NDArray[np.float64]
_IN_FLIGHT = 12  # instructions; a sector that was first asked for so lately has not come yet
_EARLY_WAIT = 0.5  # of a miss, for a load that was started a trip early: two are under way at a time
_BURST = 2  # sectors that DRAM moves together
_LINE_SECTORS = LINE // SECTOR
_LAST = 1 << 40


class Filling(NamedTuple):
    """How a launch's clusters share the GPU."""

    clusters: int
    together: float  # whose accesses one L1 cache holds at a time
    in_turn: float  # that pass through one L1 cache in all
    waves: float
    l1_bytes: int


class Traffic(NamedTuple):
    """Of the whole launch."""

    l2_bytes: float
    l2_requests: float  # each for up to a line
    crossing_bytes: float  # that go from one half of L2 to the other, or to DRAM: stores, and first reads
    dram_bytes: float
    footprint: float  # the distinct bytes that it touches
    misses: Shares  # by instruction, the share of its accesses that wait for more than the L1 cache
    from_dram: Shares  # by instruction, the share of those that wait for DRAM
    prefetched: float  # the share of its reads from DRAM that a prefetch has asked for before
    common: Numbers  # the sectors that most blocks touch


def _gaps(keys: Numbers) -> Numbers:
    """For each place, how far back the same key was, or _LAST."""
    order, gaps = np.argsort(keys, kind="stable"), np.full(len(keys), _LAST)
    repeats = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    gaps[order[repeats + 1]] = order[repeats + 1] - order[repeats]
    return gaps


def _window(lines: Numbers, room: float) -> float:
    """For how many touches a line stays in a cache that evicts the oldest: until `room` others have come."""
    gaps = np.sort(_gaps(lines))
    if (gaps == _LAST).sum() <= room:
        return _LAST - 1
    distinct = (np.cumsum(gaps) + gaps * np.arange(len(gaps))[::-1]) / len(gaps)  # in a window of each length
    return float(np.interp(room, np.append(0, distinct), np.append(0, gaps)))


def _common(touches: Sequence[Sectors]) -> Numbers:
    """The sectors of global memory that most samples touch, and so most blocks."""
    sectors, seen = np.unique(
        np.concatenate([np.unique(each.sector) for each in touches]), return_counts=True
    )
    return np.asarray(sectors[(2 * seen > max(len(touches), 2)) & (sectors < LOCAL)])


def _leaving(
    effects: Sequence[Effects], own: Sectors, common: Numbers, filling: Filling
) -> tuple[Shares, Shares]:
    """For each touch, the share of it that goes to L2, and the share that has to wait for that."""
    traits = [each.traits for each in effects]
    writes = np.array([each.action is not Action.ASYNC_COPY and bool(each.writes) for each in traits])[own.pc]
    bypasses = np.array(
        [(x.traits.strong and not x.traits.block_scope) or "BYPASS" in x.modifiers for x in effects]
    )
    is_common, gaps, lines = np.isin(own.sector, common), _gaps(own.sector), own.sector // _LINE_SECTORS
    sharers = 1 + (filling.together - 1) * (
        1 - len(np.unique(lines[is_common])) / max(len(np.unique(lines)), 1)
    )
    missed = gaps > _window(lines, filling.l1_bytes / LINE / sharers)
    earlier = np.arange(len(gaps)) - np.where(missed, 0, gaps)
    waits = (missed | (missed[earlier] & (own.time - own.time[earlier] < _IN_FLIGHT))).astype(float)
    is_early = np.array([each.is_touch for each in effects])[own.pc]
    waits[~missed & ~is_early & (missed & is_early)[earlier]] = _EARLY_WAIT
    goes = missed.astype(float)
    stays = own.weight[is_common & (gaps == _LAST)].sum() * SECTOR < filling.l1_bytes / 2
    goes[is_common] /= filling.in_turn if stays else filling.together**0.5
    waits[is_common] *= filling.together / filling.in_turn if stays else 1
    returns = np.array([each.action not in (Action.STORE, Action.REDUCTION) for each in traits])
    through = writes | bypasses[own.pc]
    return np.where(through, 1, goes), np.where(through, returns[own.pc], waits)


def traffic_of(
    effects: Sequence[Effects], samples: Sequence[Sample], regions: Numbers, filling: Filling, gpu: Gpu
) -> Traffic:
    """`regions` has the start and end of each allocation, in order."""
    touches = [sectors_in(effects, each) for each in samples]
    common, each_stands_for = _common(touches), filling.clusters / len(samples)
    waiting, accesses = np.zeros(len(effects)), np.zeros(len(effects))
    streams, requests = [], 0.0
    for sample, own in zip(samples, touches, strict=True):
        goes, waits = _leaving(effects, own, common, filling)
        if len(firsts := _changes(own.request)):
            waiting += np.bincount(
                own.pc[firsts], np.maximum.reduceat(waits * own.weight, firsts), len(effects)
            )
            accesses += np.bincount(own.pc[firsts], own.weight[firsts], len(effects))
            lines = np.union1d(firsts, _changes(own.sector // _LINE_SECTORS))
            requests += np.maximum.reduceat(goes * own.weight, lines).sum()
        bulk = [(pc, sectors) for pc, sectors in sample.bulk if pc < len(effects)]
        requests += sum(len(_changes(sectors // _LINE_SECTORS)) for _, sectors in bulk)
        parts = [(own.sector, own.pc, own.weight, goes * own.weight)]
        parts += [(x, np.full(len(x), pc), np.ones(len(x)), np.ones(len(x))) for pc, x in bulk]
        streams.append(_Stream(*map(np.concatenate, zip(*parts, strict=True))))
    uses = list(_uses(effects, streams, regions, common, filling))
    footprint = sum(max(x.distinct for x in uses if x.place == place) for place in {x.place for x in uses})
    cold = float(np.clip(2 * footprint / gpu.l2_bytes - 1, 0, 1))  # an SM is near only half of the L2 cache
    dram_bytes, from_dram, read, early = 0.0, np.zeros(len(effects)), 0.0, 0.0
    ahead = _prefetched(effects, samples, regions, common, filling)
    for use in uses:
        moved = cold * use.distinct + _moved_again(use, footprint, filling, gpu)
        dram_bytes += moved
        if not use.is_write:
            covered = min(ahead.get(use.place, 0) / use.distinct, 1)
            late = min(moved / max(use.asked, 1), 1) * (1 - covered)
            from_dram[use.pcs] = np.maximum(from_dram[use.pcs], late)
            read, early = read + moved, early + moved * covered
    l2_bytes = SECTOR * each_stands_for * sum(float(each.leaving.sum()) for each in streams)
    crossing = sum(min(use.by_cluster if use.is_write else use.distinct, use.asked) for use in uses)
    misses, dram_bytes = waiting / accesses.clip(1), min(dram_bytes, _BURST * l2_bytes)
    requests *= each_stands_for
    return Traffic(
        l2_bytes,
        float(requests),
        crossing,
        dram_bytes,
        footprint,
        misses,
        from_dram,
        early / max(read, 1),
        common,
    )


def _prefetched(
    effects: Sequence[Effects], samples: Sequence[Sample], regions: Numbers, common: Numbers, filling: Filling
) -> dict[int, float]:
    """By allocation, the distinct bytes that prefetches ask for. They are taken to come in time."""
    if not any(each.traits.is_plain_prefetch for each in effects):
        return {}
    asked = (sectors_in(effects, each, prefetches=True) for each in samples)
    streams = [_Stream(each.sector, each.pc, each.weight, each.weight) for each in asked]
    return {use.place: use.distinct for use in _uses(effects, streams, regions, common, filling)}


def _changes(values: Numbers) -> Numbers:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.diff(values, prepend=-1))


class _Stream(NamedTuple):
    """A sample's touches."""

    sector: Numbers
    pc: Numbers
    weight: Shares
    leaving: Shares  # how many sectors go between the SM and L2 for each

    def where(self, chosen: NDArray[np.bool_]) -> "_Stream":
        return _Stream(self.sector[chosen], self.pc[chosen], self.weight[chosen], self.leaving[chosen])


class _Use(NamedTuple):
    """The whole launch's reads, or its writes, of one allocation. Sizes are in bytes."""

    place: int
    is_write: bool
    pcs: Numbers
    distinct: float
    asked: float  # of L2
    by_cluster: float  # the distinct bytes of each cluster, added up; of local memory, all that are asked
    common: float  # what every block touches
    reach: float  # from the lowest to the highest address of one instruction in one cluster
    run: float  # the mean length of a stretch that one cluster touches


def _uses(
    effects: Sequence[Effects], streams: list[_Stream], regions: Numbers, common: Numbers, filling: Filling
) -> Iterator[_Use]:
    """Local memory counts as one more allocation. An atomic both reads and writes."""
    stores = np.array([x.traits.action is Action.STORE or x.traits.from_shared for x in effects])
    updates = np.array([x.traits.action in (Action.ATOMIC, Action.REDUCTION) for x in effects])
    starts, ends = (
        np.append(regions[:, 0] // SECTOR, LOCAL),
        np.append(-(-regions[:, 1] // SECTOR), 2 * LOCAL),
    )
    places = [starts.searchsorted(each.sector, "right") - 1 for each in streams]
    for place in np.unique(np.concatenate(places)).tolist():
        inside = [stream.where(own == place) for stream, own in zip(streams, places, strict=True)]
        for is_write, chosen in (False, ~stores), (True, stores | updates):
            kept = [each.where(chosen[each.pc]) for each in inside]
            if any(len(each.sector) for each in kept):
                yield _use(kept, place, is_write, ends[place] - starts[place], common, filling)


def _use(
    streams: list[_Stream], place: int, is_write: bool, size: int, common: Numbers, filling: Filling
) -> _Use:
    """Clusters are taken to touch different sectors, as far as there is room between those seen."""
    count, pcs = len(streams), np.concatenate([each.pc for each in streams])
    asked = SECTOR * filling.clusters / count * sum(float(each.leaving.sum()) for each in streams)
    own = shared = reach = sectors = stretches = 0.0
    for stream in (each for each in streams if len(each.sector)):
        distinct, firsts = np.unique(stream.sector, return_index=True)
        weights, is_common = stream.weight[firsts], np.isin(distinct, common)
        own, shared = own + weights[~is_common].sum() / count, shared + weights[is_common].sum() / count
        reach += max(high - low for low, high in _ranges(stream.pc, stream.sector)) / count
        sectors, stretches = sectors + len(distinct), stretches + 1 + (np.diff(distinct) > 1).sum()
    if size == LOCAL:
        touched = own * filling.clusters / max(filling.waves, 1)  # later blocks get the same local memory
    else:
        is_partial = any(each.weight.max(initial=1) > 1.5 for each in streams) or count < min(
            3, filling.clusters
        )
        spans = _covered(
            _ranges(pcs, np.concatenate([each.sector for each in streams])), count, filling.clusters
        )
        burst = _BURST if sectors < 1.5 * stretches else 1
        touched = min(shared + own * burst * filling.clusters, size, size if is_partial else spans)
    by_cluster = asked / SECTOR if size == LOCAL else (own + shared) * filling.clusters
    sizes = (SECTOR * float(each) for each in (by_cluster, min(shared, size), reach, sectors / stretches))
    return _Use(place, is_write, np.unique(pcs), SECTOR * float(touched), asked, *sizes)


def _ranges(pcs: Numbers, sectors: Numbers) -> list[tuple[int, int]]:
    """For each instruction, its lowest sector and the one after its highest."""
    order = np.argsort(pcs, kind="stable")
    firsts = _changes(pcs[order])
    lows, highs = (each.reduceat(sectors[order], firsts) for each in (np.minimum, np.maximum))
    return list(zip(lows.tolist(), (highs + 1).tolist(), strict=True))


def _covered(ranges: list[tuple[int, int]], samples: int, clusters: int) -> float:
    """The length of the ranges' union, widened by what so few samples are likely to have missed."""
    total = end = 0
    for low, high in sorted(ranges):
        total, end = total + max(high - max(low, end), 0), max(end, high)
    return total * (1 if samples >= clusters else (samples + 2) / (samples - 1 or 1))


def _moved_again(use: _Use, footprint: float, filling: Filling, gpu: Gpu) -> float:
    """Bytes that L2 has lost by the time that they are wanted again."""
    lost = max(1 - gpu.l2_bytes / 2 / max(min(footprint, 2 * use.reach), 1), 0)
    again = max(use.asked - use.distinct, 0)
    if (
        use.run < 2 * _BURST * SECTOR and not use.common
    ):  # scattered, so no other block has just asked for them
        return lost * again
    return (
        lost
        * min(again, use.distinct * (filling.waves**0.5 - 1) + use.common * filling.waves)
        * (filling.waves > 1)
    )
