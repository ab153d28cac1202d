"""The recipes that the search tries: a first round that suits the launch, then neighbours of the best."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import log2, prod
from typing import NamedTuple

from subptx.model.occupancy import warps_of
from subptx.programs.bounds import Bound, Shape
from subptx.ptx.effects import access_of, is_global_load
from subptx.ptx.flow import Graph
from subptx.ptx.guard import MAX_THREADS, Configuration
from subptx.ptx.provenance import Provenance
from subptx.ptx.rewrites.cache_hints import HINTS, CacheHint
from subptx.ptx.rewrites.constants import ConstantBlock, ConstantGrid, ConstantParameters, fields_of
from subptx.ptx.rewrites.disjoint_pointers import DisjointPointers
from subptx.ptx.rewrites.launch_bounds import LaunchBounds
from subptx.ptx.rewrites.load_ahead import LoadAhead
from subptx.ptx.rewrites.merge_blocks import MergeBlocks
from subptx.ptx.rewrites.prefetch_blocks import PrefetchBlocks
from subptx.ptx.rewrites.prefetch_trips import PrefetchTrips
from subptx.ptx.rewrites.resize_blocks import ResizeBlocks
from subptx.ptx.rewrites.rewrite import Context, Rewrite
from subptx.ptx.rewrites.transpose_threads import TransposeThreads
from subptx.ptx.rewrites.unroll import Unroll
from subptx.target.machine import WARP
from subptx.tuner.recipes import Recipe
from subptx.tuner.source import Compiler, Source

_UNROLLINGS, _TRIP_DISTANCES, _MERGES = (4, 2, 8, 16), (4, 2, 8, 16), (4, 2, 8, 16)
_SPLITS, _JOINS = (2, 4, 8, 16, 32, 64), (2, 4, 8, 16, 32, 64, 128)
_USUAL_THREADS, _BLOCKS_TO_FILL = 160, 2  # in a block, and for each SM
_WAVE_DISTANCES = (0.5, 0.25, 1)
_USAGE_LEVELS = (10, 0)  # the levels between give the code of one of these, or of the default
_MOST_GROUPS = 6  # of loads, that are switched on and off one at a time
_LANE_REGISTERS, _REGISTER_STEP, _FEWEST_REGISTERS, _MOST_WARPS, _MOST_BLOCKS = 2048, 8, 24, 64, 32
_FIRST: dict[Bound, tuple[str, ...]] = {
    Bound.BLOCK_STARTS: ("merge", "size", "blocks"),
    Bound.BANDWIDTH: ("blocks", "loads", "stores", "merge"),
    Bound.LATENCY: ("blocks", "trips", "loops", "pointers"),
    Bound.FEW_WARPS: ("loops", "trips", "size", "bounds", "pointers"),
}
"""The slots that come first, so that a short budget is spent on them."""
_BY_SITE = ("loops", "trips", "blocks", "loads", "stores")


class Setting(NamedTuple):
    """What the moves are made for."""

    source: Source
    context: Context
    launches: Sequence[Configuration]  # that the result must serve; the first is timed
    shape: Shape
    bound: Bound


class Moves:
    def __init__(self, setting: Setting) -> None:
        self._setting, self._launch = setting, setting.launches[0]
        kernel = setting.source.pinned.module.function(setting.source.name)
        assert kernel
        self._kernel, self._graph = kernel, Graph(kernel)
        self._constants = {"parameters": self._parameters(floats=False), **self._extents()}
        options: dict[str, list[Rewrite | None]] = {
            "parameters": [self._parameters(floats=False), self._parameters(floats=True)],
            "pointers": [DisjointPointers()],
            "loops": [LoadAhead(), *map(Unroll, _UNROLLINGS)],
            "trips": [
                *map(PrefetchTrips, _TRIP_DISTANCES),
                *(PrefetchTrips(each, True) for each in _TRIP_DISTANCES[:3]),
            ],
            "loads": [CacheHint(hint) for hint in HINTS if hint.startswith("ld")],
            "stores": [CacheHint(hint) for hint in HINTS if hint.startswith("st")],
            "merge": [*self._merges()],
            "size": [*self._sizes()],
            "order": [*self._orders()],
            "bounds": [*self._bounds()],
        }
        # One try shows whether a kind of rewrite finds anything here. Loops get the loads that
        # DisjointPointers frees.
        freed = DisjointPointers().apply(kernel, setting.context)
        self._options = {
            slot: [each for each in dict.fromkeys(choices) if each]
            for slot, choices in options.items()
            if any(
                x and x.apply(freed.function if freed and slot == "loops" else kernel, setting.context)
                for x in choices[:3]
            )
        }
        self._prefetches_blocks = setting.shape.waves > 1 and bool(
            PrefetchBlocks((1,)).apply(kernel, setting.context)
        )

    def _parameters(self, floats: bool) -> ConstantParameters | None:
        """Those on which all the launches agree."""
        values = []
        for offset, size, is_float in fields_of(self._kernel, self._setting.context):
            seen = {each.parameters[offset : offset + size] for each in self._setting.launches}
            if len(seen) == 1 and (floats or not is_float):
                values.append((offset, seen.pop()))
        return ConstantParameters(tuple(values)) if values else None

    def _extents(self) -> dict[str, Rewrite | None]:
        blocks, grids = (
            {getattr(each, name) for each in self._setting.launches} for name in ("block", "grid")
        )
        return {
            "block": ConstantBlock(self._launch.block) if len(blocks) == 1 else None,
            "grid": ConstantGrid(self._launch.grid) if len(grids) == 1 else None,
        }

    def _merge_axis(self) -> int:
        """The first long one, since neighbouring blocks there start together and share cache lines."""
        grid = self._launch.grid
        return next((axis for axis in range(3) if grid[axis] >= max(_MERGES)), grid.index(max(grid)))

    def _merges(self) -> Iterator[MergeBlocks]:
        axis = self._merge_axis()
        extents = {each.grid[axis] for each in self._setting.launches}
        for factor in (
            each for each in _MERGES if self._setting.shape.waves >= each and min(extents) >= each
        ):
            if not any(extent % factor for extent in extents):
                yield MergeBlocks(axis, factor)
            elif len(extents) == 1:
                yield MergeBlocks(axis, factor, min(extents))

    def _sizes(self) -> Iterator[ResizeBlocks]:
        """A grid that leaves SMs idle is split until it fills them. Otherwise the usual sizes come first."""
        block, shape = self._launch.block, self._setting.shape
        extents = {each.grid[0] for each in self._setting.launches}
        smaller = [shape.threads // each for each in _SPLITS if not shape.threads % each]
        larger = [
            shape.threads * each
            for each in _JOINS
            if shape.threads * each <= MAX_THREADS and each <= min(extents)
        ]
        filling = shape.threads * prod(self._launch.grid) / (shape.wave / shape.resident) / _BLOCKS_TO_FILL
        best = min(_USUAL_THREADS, max(filling, 1))
        sizes = [each for each in (*smaller, *larger) if each >= min(best / 4, WARP)]
        for threads in (
            sorted(sizes, key=lambda each: abs(log2(each / best)))[:5] if self._constants["block"] else ()
        ):
            if threads < shape.threads or not any(extent % (threads // shape.threads) for extent in extents):
                yield ResizeBlocks(block, threads)
            elif len(extents) == 1:
                yield ResizeBlocks(block, threads, min(extents))

    def _orders(self) -> Iterator[TransposeThreads]:
        for axis in (2, 1):
            yield from [TransposeThreads(axis, blocks=True)] * (self._launch.grid[axis] > 1)
            yield from [TransposeThreads(axis)] * (self._launch.block[axis] > 1)

    def _bounds(self) -> Iterator[LaunchBounds]:
        """One for each step of occupancy: the roomiest, the tightest, then outwards from the present one."""
        threads = max(prod(each.block) for each in self._setting.launches)
        warps, steps = warps_of(threads), dict[int, int]()
        for blocks in range(1, min(_MOST_WARPS // warps, _MOST_BLOCKS) + 1):
            registers = min(_LANE_REGISTERS // (blocks * warps) // _REGISTER_STEP * _REGISTER_STEP, 256)
            steps |= {registers: blocks} if registers >= _FEWEST_REGISTERS else {}
        counts = sorted(steps.values(), key=lambda blocks: abs(blocks / self._setting.shape.resident - 1))
        return (
            LaunchBounds(threads, blocks)
            for blocks in dict.fromkeys([1, max(counts, default=1), *counts[:5]])
        )

    def _block_prefetches(self, recipe: Recipe) -> list[Rewrite]:
        """A merged block can ask for what it will load itself, in its next trip."""
        merge, grid = recipe.get("merge"), self._launch.grid
        factor = merge.factor if isinstance(merge, MergeBlocks) else 1
        distances = [max(round(share * self._setting.shape.wave * factor), 1) for share in _WAVE_DISTANCES]
        own = [prod(grid[: merge.axis]) * trips for trips in (1, 2)] if isinstance(merge, MergeBlocks) else []
        fitting = (each for each in (*own, *distances) if each < prod(grid))
        return [PrefetchBlocks.ahead(each, grid) for each in fitting if self._prefetches_blocks]

    def _choices(self, recipe: Recipe) -> dict[str, list[Rewrite]]:
        choices = self._options | {"blocks": self._block_prefetches(recipe)}
        first = _FIRST.get(self._setting.bound, ("bounds",))
        return {slot: choices[slot] for slot in dict.fromkeys((*first, *choices)) if choices.get(slot)}

    def _compilers(self) -> list[Compiler]:
        own = self._setting.source.compiler
        levelled = any("sage" in option for option in own.options)
        levels = [own._replace(options=(*own.options, f"--register-usage-level={x}")) for x in _USAGE_LEVELS]
        return [own._replace(cutlass=True), *levels * (not levelled), *self._setting.source.others]

    def first(self) -> list[Recipe]:
        """Constants let most rewrites do more, so each slot's first choices are tried on top of them."""
        base = Recipe().having(**self._constants)
        choices, freed = self._choices(base), base.having(pointers=DisjointPointers())
        recipes = [base]
        for rank in range(2):
            for slot, rewrites in choices.items():
                start = freed if slot == "loops" else base
                recipes += [start.having(**{slot: each}) for each in rewrites[rank : rank + 1]]
            for merge in choices.get("merge", [])[rank : rank + 1]:
                merged = base.having(merge=merge)
                recipes += [merged.having(blocks=each) for each in self._block_prefetches(merged)[::2]]
        recipes += [freed.having(bounds=each) for each in choices.get("bounds", [])[:1]]
        recipes += [Recipe().having(**{slot: rewrites[0]}) for slot, rewrites in choices.items()]
        return recipes + [Recipe(compiler=each) for each in self._compilers()]

    def around(self, recipe: Recipe) -> list[Recipe]:
        """Those that differ from a recipe in one thing."""
        recipes = [recipe.having(**self._constants), *self.simpler(recipe)]
        choices = self._choices(recipe)
        for rank in range(max(map(len, choices.values()), default=0)):
            for slot, rewrites in choices.items():
                sites = current.sites if (current := recipe.get(slot)) else None
                start = recipe.having(merge=None, size=None) if slot in ("merge", "size") else recipe
                recipes += [
                    start.having(**{slot: replace(each, sites=sites)}) for each in rewrites[rank : rank + 1]
                ]
        recipes += [replace(recipe, compiler=each) for each in self._compilers()]
        return recipes + list(self._site_by_site(recipe, choices))

    def simpler(self, recipe: Recipe) -> list[Recipe]:
        """The recipe without each of its parts in turn."""
        recipes = [recipe.having(**{slot: None}) for slot, _ in recipe.rewrites]
        return recipes + [replace(recipe, compiler=None)] * bool(recipe.compiler)

    def _site_by_site(self, recipe: Recipe, choices: dict[str, list[Rewrite]]) -> Iterator[Recipe]:
        """One of the recipe's rewrites loses or regains a group of accesses. Others are tried on each."""
        for slot in (each for each in _BY_SITE if each in choices):
            groups, rewrite = self._groups(slot), recipe.get(slot)
            everything = frozenset().union(*groups)
            for group in groups[:_MOST_GROUPS] if len(groups) > 1 else ():
                if rewrite:
                    sites = (everything if rewrite.sites is None else rewrite.sites) ^ group
                    yield recipe.having(**{slot: replace(rewrite, sites=sites) if sites else None})
                elif slot in _FIRST.get(self._setting.bound, ())[:2]:
                    yield recipe.having(**{slot: replace(choices[slot][0], sites=group)})

    def _groups(self, slot: str) -> list[frozenset[int]]:
        """Origins that are switched together: those of one loop, or those that go through one pointer."""
        graph, context = self._graph, self._setting.context
        provenance = Provenance(self._kernel, context.offsets, context.pointers)
        groups: dict[object, set[int]] = {}
        for at, each in graph.instructions.items():
            access, loop = access_of(each), graph.innermost.get(graph.block_of[at])
            wanted = each.opcode == "st" if slot == "stores" else is_global_load(each)
            if access and access.space == "global" and wanted and (loop or slot not in ("loops", "trips")):
                groups.setdefault(loop if slot == "loops" else provenance.of(access), set()).add(each.origin)
        return sorted(map(frozenset, groups.values()), key=len, reverse=True)
