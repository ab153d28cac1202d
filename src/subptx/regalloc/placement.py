"""Registers for coalesced variables. They start from those that the compiler chose, as far as those still
fit."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from subptx.analysis.webs import both_ways
from subptx.ir import File
from subptx.regalloc.coalescing import Coalescing
from subptx.regalloc.copies import Variables
from subptx.regalloc.interference import NO_HINT, UNPLACED, InterferenceGraph, Ints, starts_of


class Placement:
    """The variables of one file. The nodes of its graph are their groups, and then the fixed registers."""

    def __init__(self, variables: Variables, coalescing: Coalescing, file: File) -> None:
        self._variables = [number for number, own in enumerate(variables.files) if own is file]
        owners = [coalescing.slot_of(each) for each in self._variables]
        self._groups = list(dict.fromkeys(slot.group for slot in owners))
        self._slots = [slot for group in self._groups for slot in group.slots.values()]
        self._fixed = sorted(number for own, number in variables.code.fixed if own is file)
        numbers = {slot: number for number, slot in enumerate(self._slots)}
        self._web = np.full(len(variables.files), -1, np.int64)
        self._web[self._variables] = [numbers[slot] for slot in owners]
        sizes = [len(group.slots) for group in self._groups] + [1] * len(self._fixed)
        self._node = np.repeat(np.arange(len(sizes)), sizes)
        self._offset = np.array([slot.offset for slot in self._slots] + [0] * len(self._fixed), np.int64)
        votes: list[Counter[int]] = [Counter() for _ in self._groups]
        for variable, slot in zip(self._variables, owners, strict=True):
            if (home := variables.homes[variable]) is not None:
                votes[self._node[numbers[slot]]][home - slot.offset] += 1
        homes = [each.most_common(1)[0][0] if each else UNPLACED for each in votes]
        self._homes = np.array(homes + self._fixed, np.int64)
        self._needed = self._pairs([slot.apart for slot in self._slots])
        self._wished = self._pairs([slot.better_apart for slot in self._slots])

    def _pairs(self, sets: Sequence[int]) -> Ints:
        size, rows = len(self._web) // 8 + 1, [np.zeros((0, 2), np.int64)]
        for web, members in enumerate(sets):
            flags = np.unpackbits(
                np.frombuffer(members.to_bytes(size, "little"), np.uint8), bitorder="little"
            )
            others = self._web[flags.nonzero()[0]]
            others = others[others >= 0]
            others = others[self._node[others] != self._node[web]]
            rows.append(np.stack((np.full_like(others, web), others), axis=1))
        return np.concatenate(rows)

    def registers(self, limits: Ints) -> dict[int, int] | None:
        """By variable, a register below its limit; None if they do not fit."""
        if not self._variables:
            return {}
        free, fixed = np.arange(len(self._slots)), len(self._slots) + np.arange(len(self._fixed))
        reserved = np.stack(np.meshgrid(free, fixed), axis=-1).reshape(-1, 2)
        for wished in (self._wished, self._wished[:0]):
            graph = self._graph(both_ways(np.concatenate((self._needed, reserved, wished))), limits)
            if (graph.lowest <= graph.highest).all() and (place := self._placed(graph)) is not None:
                webs = self._web[self._variables]
                registers = place[self._node[webs]] + self._offset[webs]
                return dict(zip(self._variables, registers.tolist(), strict=True))
        return None

    def _graph(self, pairs: Ints, limits: Ints) -> InterferenceGraph:
        count, webs = len(self._homes), self._web[self._variables]
        highest = np.full(count, limits.max(), np.int64)
        np.minimum.at(highest, self._node[webs], limits[self._variables] - 1 - self._offset[webs])
        bases = [UNPLACED if group.base is None else group.base for group in self._groups] + self._fixed
        base = np.array(bases, np.int64)
        return InterferenceGraph(
            starts_of(self._node, count),
            np.arange(len(self._node)),
            self._node,
            self._offset,
            starts_of(pairs[:, 0], len(self._node)),
            np.ascontiguousarray(pairs[:, 1]),
            np.maximum(base, 0),
            np.where(base == UNPLACED, highest, base),
            np.array([group.align for group in self._groups] + [1] * len(self._fixed), np.int64),
            np.where(self._homes < 0, NO_HINT, self._homes % 2),
            np.ones(count, np.int64),
            int(limits.max()),
        )

    def _placed(self, graph: InterferenceGraph) -> Ints | None:
        from subptx.regalloc.colouring import place_all  # this loads numba, which most kernels never need

        degree = np.bincount(graph.node, np.diff(graph.neighbour_starts))
        held = graph.lowest == graph.highest
        order = np.lexsort((-degree, -graph.align, ~held))
        place, taken = np.full_like(self._homes, UNPLACED), np.full_like(graph.node, UNPLACED)
        for node in order.tolist():
            home = graph.lowest[node] if held[node] else self._homes[node]
            webs = range(graph.member_starts[node], graph.member_starts[node + 1])
            if graph.lowest[node] <= home <= graph.highest[node] and not home % graph.align[node]:
                around = (
                    graph.neighbours[graph.neighbour_starts[x] : graph.neighbour_starts[x + 1]] for x in webs
                )
                if not any(
                    (taken[each] == home + graph.offset[x]).any()
                    for x, each in zip(webs, around, strict=True)
                ):
                    place[node], taken[webs] = home, home + graph.offset[webs]
        rest = order[place[order] == UNPLACED]
        return place if not len(rest) or place_all(graph, place, rest, 5_000 + 8 * len(place)) else None
