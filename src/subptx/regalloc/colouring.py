"""Graph colouring, compiled: each node takes the cheapest registers, and evicts whatever is in the way.

A node that is evicted grows heavier, so the search does not keep moving the same one.
"""

import numpy as np

from subptx.jit import cached_njit
from subptx.regalloc.interference import NO_HINT, UNPLACED, InterferenceGraph, Ints

_BLOCKED = 1 << 40
_WRONG_BANK = 40  # against 16 for evicting a fresh web
_CHAIN = 60  # evictions allowed for the sake of one hint


@cached_njit()
def _settle(
    p: InterferenceGraph, place: Ints, queue: Ints, waiting: int, moves: int, weight: Ints, seed: int
) -> bool:
    """Place the queued nodes and all that they evict, in at most so many moves."""
    cost = np.zeros(p.highest.max() + 1, np.int64)
    for _ in range(moves):
        if waiting == 0:
            break
        waiting -= 1
        node = queue[waiting]
        for at in range(len(cost)):
            cost[at] = 0
        for member in range(p.member_starts[node], p.member_starts[node + 1]):
            web = p.members[member]
            for edge in range(p.neighbour_starts[web], p.neighbour_starts[web + 1]):
                other = p.node[p.neighbours[edge]]
                at = place[other] + p.offset[p.neighbours[edge]] - p.offset[web]
                if place[other] != UNPLACED and 0 <= at < len(cost):
                    cost[at] += _BLOCKED if p.lowest[other] == p.highest[other] else 16 * weight[other]
        best, least = UNPLACED, _BLOCKED
        for at in range(p.lowest[node], p.highest[node] + 1, p.align[node]):
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
            total = cost[at] + (_WRONG_BANK if p.hint[node] == 1 - at % 2 else 0) + (at >= p.spare)
            if total * 16 + (seed >> 27) < least:
                best, least = at, total * 16 + (seed >> 27)
        if best == UNPLACED:
            return False
        for member in range(p.member_starts[node], p.member_starts[node + 1]):
            web = p.members[member]
            for edge in range(p.neighbour_starts[web], p.neighbour_starts[web + 1]):
                other = p.node[p.neighbours[edge]]
                if (
                    place[other] != UNPLACED
                    and place[other] + p.offset[p.neighbours[edge]] == best + p.offset[web]
                ):
                    place[other] = UNPLACED
                    weight[other] += 1
                    queue[waiting] = other
                    waiting += 1
        place[node] = best
        weight[node] += 1
    return waiting == 0


def place_all(graph: InterferenceGraph, place: Ints, order: Ints, moves: int) -> bool:
    """Place the nodes in `order`, first to last. False if they did not all fit."""
    queue = np.zeros(len(place), np.int64)
    queue[: len(order)] = order[::-1]
    return bool(_settle(graph, place, queue, len(order), moves, np.ones_like(place), 1))


def follow_hints(graph: InterferenceGraph, place: Ints, attempts: int) -> None:
    """Move nodes to the banks that are hinted at, the weightiest hint first. The placement stays valid."""
    queue = np.zeros_like(place)
    hinted = np.flatnonzero(graph.hint != NO_HINT)
    hinted = hinted[np.argsort(-graph.worth[hinted], kind="stable")]
    hint, worth = graph.hint[hinted], graph.worth[hinted]
    denied = worth @ (place[hinted] % 2 != hint)
    for seed, node in enumerate(np.tile(hinted, 4).tolist()):
        if attempts and place[node] % 2 != graph.hint[node]:
            attempts -= 1
            trial = place.copy()
            trial[node], queue[0] = UNPLACED, node
            if _settle(graph, trial, queue, 1, _CHAIN, np.ones_like(place), seed):
                left = worth @ (trial[hinted] % 2 != hint)
                if left < denied:
                    place[:], denied = trial, left
