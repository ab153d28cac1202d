"""Following the values of both kernels at once, over their common graph.

A state gives each live register of NEW and of OLD an expression. Where paths meet, registers that hold the
same on every path keep that expression. The others get unknowns, one for each set of registers that agree
path by path. At the head of a loop, the paths that come back are first assumed to break no such agreement.
Each is then checked, and the loop is run again with what is left. So what is finally assumed holds by
induction.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from subptx.errors import Unsupported
from subptx.ir import File
from subptx.symbolic.equality import QUICK, SUMS_ONLY
from subptx.symbolic.graph import Node, leader_of
from subptx.verify.cfg import Block
from subptx.verify.equivalence.blocks import BlockRuns, State
from subptx.verify.equivalence.correspondence import Correspondence
from subptx.verify.equivalence.issues import is_flag
from subptx.verify.equivalence.liveness import maybe_live
from subptx.verify.program import Program
from subptx.verify.register_sets import BASE, bits_of

_Register = tuple[int, int]
"""A side, which is 0 for NEW and 1 for OLD, and a place."""
_LOOKALIKES = 2
"""Of the values whose samples agree with one's own, so many are also compared with it as sums."""
_MOST_VISITS = 2000
"""For each block. Loops of real kernels settle in a few."""


class _Edge(NamedTuple):
    """From the end of a block; or around its call, by way of the block that returns."""

    source: int
    returning: int | None = None


def prove_values(correspondence: Correspondence) -> None:
    """Raises Mismatch unless every anchor of NEW receives the values that it does in OLD."""
    _FixedPoint(correspondence).solve()


class _FixedPoint:
    def __init__(self, correspondence: Correspondence) -> None:
        self._correspondence = correspondence
        self._graph = graph = correspondence.new.graph
        sides = correspondence.new, correspondence.old
        size = max(BASE[File.R], *(reduce(or_, side.reads + side.writes).bit_length() for side in sides))
        self._runs = BlockRuns(correspondence, size)
        self._expressions, self._prover = self._runs.graph, self._runs.prover
        ours, theirs = (maybe_live(side, self._runs.exposed, (1 << size) - 1) for side in sides)
        self._live = {
            start: [(0, place) for place in bits_of(ours[start])]
            + [(1, place) for place in bits_of(theirs[correspondence.blocks[start].start])]
            for start in graph.blocks
        }
        self._edges: dict[int, list[tuple[int, _Edge]]] = defaultdict(list)  # by source, with their targets
        for block in graph.blocks.values():
            self._edges[block.start] += [
                (place, _Edge(block.start)) for place in (*block.callees, *block.jumps)
            ]
        for returning, callers in graph.callers.items():
            for caller in callers:
                self._edges[caller.start].append((caller.stop, _Edge(caller.start, returning)))
        self._order = self._reverse_postorder()
        self._positions = {start: position for position, start in enumerate(self._order)}
        self._forward: dict[int, list[_Edge]] = defaultdict(list)
        for position, start in enumerate(self._order):
            for target, edge in self._edges[start]:
                if self._positions[target] > position:
                    self._forward[target].append(edge)
        self._entries: dict[int, State] = {}
        self._exits: dict[int, State] = {}
        self._inputs: dict[int, list[State | None]] = {}  # the exits that each entry was made from
        self._unknowns: dict[int, set[Node]] = {}  # that each entry brings in
        self._labels: dict[int, dict[_Register, int]] = defaultdict(dict)
        """By the head of a loop, the registers that vary in it. Those with different labels may differ."""
        self._clobbers: dict[tuple[int, ...], tuple[int, int]] = {}

    def _reverse_postorder(self) -> list[int]:
        order, seen, stack = [], {0}, [(0, reversed(self._edges[0]))]
        while stack:
            target = next((target for target, _ in stack[-1][1] if target not in seen), None)
            if target is None:
                order.append(stack.pop()[0])
            else:
                seen.add(target)
                stack.append((target, reversed(self._edges[target])))
        return order[::-1]

    def solve(self) -> None:
        position = 0
        for _ in range(_MOST_VISITS * len(self._order)):
            if position == len(self._order):
                return
            position = min(
                [position + 1, *map(self._positions.__getitem__, self._visit(self._order[position]))]
            )
        raise Unsupported("the values in its loops do not settle")

    def _visit(self, start: int) -> Iterator[int]:
        """Bring a block up to date. Gives the blocks whose assumptions no longer hold."""
        block = self._graph.blocks[start]
        inputs = [self._exits.get(each) for edge in self._forward[start] for each in edge if each is not None]
        known = self._inputs.get(start)
        if known is None or any(a is not b for a, b in zip(known, inputs, strict=True)):
            self._inputs[start] = inputs
            if (entry := self._joined(start)) and entry != self._entries.get(start):
                self._entries[start] = entry
                if (state := self._runs.through(block, entry)) != self._exits.get(start):
                    self._exits[start] = state
                    for caller in self._graph.callers.get(start, ()):
                        if caller.start in self._positions:
                            yield from (caller.start, caller.stop)
        for target, edge in self._edges[start]:
            is_back = self._positions[target] <= self._positions[start]
            if is_back and (arriving := self._along(edge, target)) and self._weakened(target, arriving):
                del self._inputs[target]
                yield target

    def _joined(self, start: int) -> State | None:
        """The state at a block's start; None while no path leads there."""
        states = [state for edge in self._forward[start] if (state := self._along(edge, start))]
        live, labels = self._live[start], self._labels[start]
        if start == 0:
            first: State = {}, {}
            for side, place in live:
                first[side][place] = self._expressions.unknown(("entry", place), is_flag(place))
            states = [first]
        if len(states) > 1 or labels:
            for state in states:
                self._unify(state, live)
        joined: State = {}, {}
        unknowns: dict[Hashable, Node] = {}
        for side, place in live if states else ():
            values = [leader_of(state[side][place]) for state in states]
            value, label = values[0], labels.get((side, place))
            if label is not None or values.count(value) < len(values):
                if (key := (label, is_flag(place), *values)) not in unknowns:
                    unknowns[key] = self._expressions.unknown(("join", start, side, place), is_flag(place))
                value = unknowns[key]
            joined[side][place] = value
        self._unknowns[start] = set(unknowns.values())
        return joined if states else None

    def _unify(self, state: State, live: list[_Register]) -> None:
        """Prove what can be of the values that only one side seems to have."""
        ours, theirs = (
            dict.fromkeys(leader_of(state[side][place]) for own, place in live if own == side)
            for side in (0, 1)
        )
        for one, other in ((ours, theirs), (theirs, ours)):
            if lone := [node for node in one if node not in other]:
                alike = defaultdict(list)
                for node in other:
                    alike[self._prover.key(node)].append(node)
                for node in lone:
                    others = alike.get(self._prover.key(node), [])
                    if not any(self._prover.equal(node, each, QUICK) for each in others):
                        any(self._prover.equal(node, each, SUMS_ONLY) for each in others[:_LOOKALIKES])

    def _weakened(self, head: int, state: State) -> bool:
        """Check a path back to a loop's head against what was assumed there, and drop what it does not bear
        out."""
        if head not in self._entries:
            raise Unsupported("it has a loop that only a call which never returns leads to")
        entry, labels, live = self._entries[head], self._labels[head], self._live[head]
        self._unify(state, live)
        seen: dict[Node, Node] = {}
        varying: list[_Register] = []
        holds = True
        for side, place in live:
            assumed, value = entry[side][place], state[side][place]
            if assumed in self._unknowns[head]:
                holds &= self._prover.equal(seen.setdefault(assumed, value), value)
            elif self._prover.equal(assumed, value):
                continue
            else:
                holds = False
            varying.append((side, place))
        if not holds:
            numbers: dict[Hashable, int] = {}
            for side, place in varying:
                key = labels.get((side, place)), leader_of(state[side][place])
                labels[side, place] = numbers.setdefault(key, len(numbers))
        return not holds

    def _along(self, edge: _Edge, target: int) -> State | None:
        """The state that an edge brings, if its source has been reached."""
        before = self._exits.get(edge.source)
        if edge.returning is None or not before:
            return before
        if not (after := self._exits.get(edge.returning)):
            return None
        # What the callee computed is known only by which registers agree, since each call computes it anew.
        clobbered, live = self._clobbered_by(self._graph.blocks[edge.source]), self._live[target]
        self._unify(after, live)
        known = {
            leader_of(after[side][place]): before[side][place]
            for side, place in live
            if not clobbered[side] >> place & 1
        }
        state: State = {}, {}
        for side, place in live:
            if not clobbered[side] >> place & 1:
                state[side][place] = before[side][place]
                continue
            value = leader_of(after[side][place])
            if value not in known:
                name = "returned", *edge, side, place
                known[value] = (
                    value if value.value is not None else self._expressions.unknown(name, is_flag(place))
                )
            state[side][place] = known[value]
        return state

    def _clobbered_by(self, caller: Block) -> tuple[int, int]:
        if caller.callees not in self._clobbers:
            self._clobbers[caller.callees] = (
                _clobbered(self._correspondence.new, caller.callees),
                _clobbered(self._correspondence.old, self._correspondence.blocks[caller.start].callees),
            )
        return self._clobbers[caller.callees]


def _clobbered(program: Program, callees: tuple[int, ...]) -> int:
    """The registers that a call can change."""
    clobbered, seen, work = 0, set(), list(callees)
    while work:
        block = program.graph.blocks[work.pop()]
        if block.start not in seen:
            seen.add(block.start)
            work += block.successors
            for index in range(block.start, block.stop):
                everything = block.leaves or index in program.resizes
                clobbered |= -1 if everything else program.writes[index]
    return clobbered
