"""Which loads of a launch keep its warps waiting, and how they could be started sooner."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median_low
from typing import NamedTuple

import numpy as np

from subptx import policy
from subptx.emulator.grid import Grid
from subptx.model.accesses import SECTOR
from subptx.model.launches.sampling import sample_one
from subptx.model.launches.strides import Walk, leading, stride_in_loop, strides_over_blocks, walks_of
from subptx.model.launches.timing import LaunchModel
from subptx.model.prefetches import Array, LaterBlock, Lookahead, Prefetches, Stream
from subptx.model.records import CycleCause
from subptx.model.survey import indices_of

_PLACES = (0.13, 0.58, 1)  # in the grid, at which a block is compared with a later one
_LEAST_EXTENT = 32  # a smaller parameter divides too many sizes by chance
_SPREAD = 0.2  # strides that differ by less count as the same: some block will want what is fetched
_COVERED = 0.9  # of an array
_LONGEST_BLOCK = 300_000  # warp instructions; such a block's own loads are the ones to prefetch


class _Region(NamedTuple):
    start: int
    end: int


class Planner:
    """For one launch of the compiler's build."""

    def __init__(self, model: LaunchModel, grid: Grid) -> None:
        self.model, self._grid, self._program = model, grid, model.model.program
        self._sample = max(model.samples, key=lambda each: each.work)
        self._walks = self._from_dram(walks_of(self._program.effects, self._sample))
        self._looping = set(indices_of(self._program, set().union(*self._program.loops)))
        self._tags = [each.tag for each in self._program.instructions]

    def promising(self) -> Iterator[Lookahead]:
        """Those that are worth timing with the model, the best first."""
        model, busy = self.model, self.model.busy()
        waiting = model.whole.causes.get(CycleCause.GLOBAL_LATENCY, 0) / model.whole.cycles
        if waiting >= policy.LEAST_WAITING_TO_LOOK_AHEAD and busy.get("dram", 0) < policy.BUSY_DRAM:
            yield from self._in_loops(policy.PREFETCHED_TRIPS)
        on_sm = max(share for name, share in busy.items() if name not in model.timing.floors)
        has_room = on_sm < policy.BUSY_SM and self._bytes_on_sm() <= policy.ENOUGH_IN_FLIGHT
        if has_room and (later := self._steadiest(policy.ALL_FROM_DRAM)):
            yield Lookahead(prefetches=later)

    def possible(self) -> Iterator[Lookahead]:
        """For a search on a GPU, whatever the model thinks of them."""
        yield from self._in_loops(policy.PREFETCHED_TRIPS)
        if later := self._steadiest(policy.LEAST_FROM_DRAM):
            yield Lookahead(prefetches=later)

    def _steadiest(self, from_dram: float) -> Prefetches | None:
        """For a later block, at the first distance over which every load moves alike throughout the grid."""
        first = None
        for waves in policy.PREFETCHED_WAVES:
            later = self._for_later_blocks(waves, from_dram)
            if later and not any(stream.within for stream in later.streams.values()):
                return later
            first = first or later
        return first

    def _in_loops(self, trips: int) -> Iterator[Lookahead]:
        later, missing = self._for_later_trips(trips), self._missing()
        yield from [Lookahead(missing, later)] * bool(missing)
        yield from [Lookahead(prefetches=later)] * bool(later)

    def _bytes_on_sm(self) -> float:
        """What the blocks on one SM load from DRAM in all their lives."""
        sectors = [walk.sectors for walk in self._walks.values()]
        return SECTOR * len(np.unique(np.concatenate(sectors))) * self.model.room if sectors else 0

    def _from_dram(self, walks: Mapping[int, Walk]) -> dict[int, Walk]:
        """The leading loads among those that stream. A prefetch goes to L2 even where its load would hit L1,
        and those of all SMs for one line take turns, so what blocks have in common is left alone."""
        traffic, own = self.model.traffic, {}
        for pc, walk in walks.items():
            shared = np.isin(walk.sectors, traffic.common).mean()
            if traffic.from_dram[pc] >= policy.LEAST_FROM_DRAM and shared < policy.MOST_COMMON_SHARE:
                own[pc] = walk
        own = dict(sorted(own.items(), key=lambda x: bool(self._program.instructions[x[0]].operation.guard)))
        return {pc: own[pc] for pc in leading(own)}

    def _for_later_trips(self, trips: int) -> Prefetches | None:
        """Each loop asks for what it loads so many trips on, or further where a trip takes under a sector."""
        streams, least = dict[int, Stream](), dict[int, int]()
        for pc in sorted(self._looping.intersection(self._walks)):
            if not (stride := stride_in_loop(self._walks[pc], trips)):
                continue
            distance, region = stride * math.ceil(SECTOR * trips / abs(stride)), self._region(pc)
            strays = self._requests(pc) * abs(distance) / (region.end - region.start)
            if strays * self.model.gpu.stray_seconds < policy.MOST_STRAY_SHARE * self.model.timing.total:
                streams[self._tags[pc]] = Stream(distance)
            elif array := self._array(region):
                streams[self._tags[pc]] = Stream(distance, array)
                least |= self._sizes(array)
        return Prefetches(streams, least=least) if streams else None

    def _missing(self) -> frozenset[int]:
        """The tags of the loads that bring most lines into L1, from wherever."""
        walks, misses = walks_of(self._program.effects, self._sample), self.model.traffic.misses
        often = {
            pc: walk
            for pc, walk in walks.items()
            if pc in self._looping and misses[pc] >= policy.LEAST_MISSES
        }
        return frozenset(self._tags[pc] for pc in leading(often))

    def _for_later_blocks(self, waves: float, from_dram: float) -> Prefetches | None:
        """Each block asks for what the one that starts so many waves later will load."""
        model, grid = self.model, self._grid
        wave = model.room * model.gpu.processors
        if not self._walks or model.started != grid.clusters or self._sample.work > _LONGEST_BLOCK:
            return None
        x, y, z = grid.extents
        distance = round(waves * wave)
        unit = x * y if 2 * distance >= x * y > x else x if 2 * distance >= x else 1
        distance = max(round(distance / unit), 1) * unit
        axis = 2 if z > 1 else 1 if y > 1 else 0
        slab = math.prod(grid.extents[:axis])
        later = LaterBlock(axis, -(-distance // slab))
        asking = min(grid.clusters - later.steps * slab, model.blocks - distance)
        if asking < wave:
            return None
        pairs = [self._pair(int(place * (asking - 1)), distance) for place in _PLACES]
        streams, asked = dict[int, Stream](), Counter[_Region]()
        for pc, walk in self._walks.items():
            strides, region = strides_over_blocks(pairs, pc), self._region(pc)
            stride = median_low(strides)
            alike = sum(abs(each - stride) <= _SPREAD * abs(stride) for each in strides)
            # In a stencil one row will do, since other blocks ask for the others.
            is_covered = asked[region] >= _COVERED * (region.end - region.start)
            if abs(stride) < SECTOR or 2 * alike < len(pairs) or is_covered:
                continue
            if model.traffic.from_dram[pc] < from_dram:
                continue
            if (array := self._array(region) if alike < len(pairs) else None) or alike == len(pairs):
                streams[self._tags[pc]] = Stream(stride, array)
                asked[region] += SECTOR * len(walk.sectors) * model.blocks
        return Prefetches(streams, later) if streams else None

    def _pair(self, first: int, distance: int) -> list[dict[int, Walk]]:
        return [walks_of(self._program.effects, sample_one(self._grid, x)) for x in (first, first + distance)]

    def _requests(self, pc: int) -> float:
        return float(self.model.issued[:, pc].sum() * self.model.blocks)

    def _region(self, pc: int) -> _Region:
        regions, address = self._grid.memory.regions, int(self._walks[pc].addresses.max())
        return _Region(*regions[regions[:, 0].searchsorted(address, "right") - 1, :2].tolist())

    def _words(self, size: int) -> Iterator[tuple[int, int]]:
        """The parameters as numbers of one size, each after its offset in the constant bank."""
        parameters, base = self._grid.problem.parameters, self._program.target.abi.parameter_base
        for at in range(0, len(parameters) - size + 1, size):
            yield base + at, int.from_bytes(parameters[at : at + size], "little")

    def _array(self, region: _Region) -> Array | None:
        pointers = [(value, offset) for offset, value in self._words(8) if region.start <= value < region.end]
        return Array(min(pointers)[1], min(region.end - min(pointers)[0], 1 << 31)) if pointers else None

    def _sizes(self, array: Array) -> dict[int, int]:
        """The parameters that seem to be an array's extents."""
        return {
            offset: value
            for offset, value in self._words(4)
            if value >= _LEAST_EXTENT and not array.size % value and offset & ~7 != array.pointer
        }
