"""Expressions as a graph in which equal functions of equal arguments are one node.

Each node also has *samples*: its values under fixed random choices of the unknowns. Nodes whose samples
differ are different. Nodes whose samples agree may be equal, which only `equality.py` can establish.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from subptx.semantics.reading import PREDICATE_FILES, ConstantWord
from subptx.semantics.terms import WORD, Op
from subptx.symbolic.functions import CHOICES, Function, Samples, argument, defined, folded, sampled
from subptx.symbolic.patterns import Pattern
from subptx.target import target_for

SAMPLES = 256
_ODD = np.uint64(0x9E3779B97F4A7C15)
_SEEDS = np.arange(1, SAMPLES + 1, dtype=np.uint64) * _ODD
_RANDOM = [(WORD, 0)] * 16
_SMALL = [(mask, flip) for mask in (0, 0, 1, 3, 3, 15, 63, 255) for flip in (0, WORD)]
_EDGES = [
    *_SMALL[::2],
    *_SMALL[1::6],
    (0xFFFF, 0),
    (0, 1 << 31),
    (0, WORD >> 1),
    (0x80808080, 0x7F7F7F7F),
    (WORD, 0),
]
_MASKS, _FLIPS = np.array(_RANDOM + _SMALL + _EDGES, np.uint64).T
"""An unknown is random bits under a mask, some of them flipped. Where all are near 0, carries are common."""
_TABLES = np.array([0, 0, 16, 32] * (SAMPLES // 4))
_EXTENT = defined(argument(0).field(0, 11))
"""A block has at most 1,024 threads along each of its three extents."""
_GUARD_DEPTH = 10
"""How far below a guarded instruction its guard is taken into account."""


class Node:
    """A function of other nodes. An unknown has no arguments, and a constant has a `value`."""

    __slots__ = ("arguments", "function", "guards", "leader", "number", "samples", "value")

    def __init__(self, number: int, function: Function, arguments: tuple["Node", ...]) -> None:
        self.number, self.function, self.arguments = number, function, arguments
        self.value: int | None = None
        self.leader: Node | None = None  # an older node or a constant that it is proved to equal
        self.samples: Samples | None = None
        self.guards = 0  # a bit for each guard that chooses among values not far below


def leader_of(node: Node) -> Node:
    """The one node that stands for all that are proved equal to this."""
    while node.leader:
        node = node.leader
    return node


def scrambled(salt: int, arguments: Sequence[Samples], flag: bool) -> Samples:
    """Samples of some function that has no structure."""
    state: Samples = _SEEDS + np.uint64(salt * 0xD1342543DE82EF95 % (1 << 64))
    for each in arguments:
        state = (state ^ state >> 29 ^ each) * _ODD
    state = (state ^ state >> 32) * _ODD
    state = (state ^ state >> 29) * _ODD
    words, kinds = state >> 32, (state >> 24 & 15).astype(np.intp) + _TABLES
    samples: Samples = (words >> 31 if flag else words & _MASKS[kinds] ^ _FLIPS[kinds]).astype(np.uint64)
    return samples


class Graph:
    """The expressions of one or two kernels."""

    def __init__(self, arch: str) -> None:
        self.nodes: list[Node] = []
        self.on_new: Callable[[Node], None] | None = None
        """Called with each node of arguments that is made, so that it may be given a leader at once."""
        self._extents = target_for(arch).abi.block_extents
        self._functions: dict[Function, Function] = {}
        self._own: dict[int, tuple[Function, Function]] = {}  # by identity, which is faster than hashing
        self._salts: dict[int, int] = {}
        self._known: dict[Hashable, Node] = {}
        self._bits: dict[Node, int] = {}
        self._given: dict[tuple[Node, Node, bool, int], Node] = {}
        self._opaque: dict[Hashable, list[Function]] = {}

    def _add(self, key: Hashable, function: Function, arguments: tuple[Node, ...]) -> Node:
        node = self._known[key] = Node(len(self.nodes), function, arguments)
        self.nodes.append(node)
        return node

    def constant(self, value: int) -> Node:
        if (node := self._known.get(value)) is None:
            node = self._add(value, Function(None, flag=value <= 1), ())
            node.value = value
        return node

    def unknown(self, name: Hashable, flag: bool = False) -> Node:
        """The same name gives the same unknown."""
        key = None, name, flag
        return self._known.get(key) or self._add(key, Function(name, flag=flag), ())

    def constant_word(self, word: ConstantWord) -> Node:
        node = self.unknown(word)
        is_extent = word.bank == 0 and word.offset - self._extents in (0, 4, 8)
        return self.apply(_EXTENT, (node,)) if is_extent else node

    def apply(self, function: Function, arguments: Sequence[Node]) -> Node:
        """The node for a function of some nodes."""
        if id(function) not in self._own:
            self._own[id(function)] = function, self._functions.setdefault(function, function)
        function = self._own[id(function)][1]
        sources = [leader_of(each) if each.leader else each for each in arguments]
        if function.commutes and sources[0].number > sources[1].number:
            sources[:2] = sources[1], sources[0]
        key = id(function), *sources
        if node := self._known.get(key):
            return leader_of(node)
        if function.steps:
            if function.steps[-1].op is Op.INPUT:
                return sources[0]
            values = [each.value for each in sources if each.value is not None]
            if len(values) == len(sources):
                return self.constant(folded(function, values))
        node = self._add(key, function, tuple(sources))
        if function is CHOICES[function.flag] or function == CHOICES[function.flag]:
            node.guards = self._bits.setdefault(sources[0], 1 << len(self._bits))
        elif not function.across_lanes:
            for each in sources:
                node.guards |= each.guards
        if self.on_new:
            self.on_new(node)
        return leader_of(node)

    def results(self, pattern: Pattern, sources: Sequence[Node], context: Hashable = None) -> list[Node]:
        """What a pattern writes. With a `context`, that is some function of the sources that holds only
        there."""
        if pattern.results is not None and context is None:
            return [
                self.apply(f, [sources[x] if isinstance(x, int) else self.constant_word(x) for x in inputs])
                for f, inputs in pattern.results
            ]
        if (functions := self._opaque.get((pattern, context))) is None:
            lanes = pattern.effects.traits.convergent
            functions = self._opaque[pattern, context] = [
                Function((pattern.head, context, at), (), x.file in PREDICATE_FILES, pattern.commutes, lanes)
                for at, x in enumerate(pattern.writes)
            ]
        ordered = [sources[position] for position in pattern.order]
        return self.extended(pattern, [self.apply(function, ordered) for function in functions])

    def extended(self, pattern: Pattern, fetched: list[Node]) -> list[Node]:
        """The registers that a pattern makes of what it fetches."""
        return [self.apply(pattern.extension, fetched)] if pattern.extension else fetched

    def choice(self, guard: Node, yes: Node, no: Node, flag: bool) -> Node:
        """One value where a predicate holds, and another where it does not."""
        guard = leader_of(guard)
        if guard.value is not None:
            return yes if guard.value else no
        yes, no = self.given(yes, guard, True), self.given(no, guard, False)
        return yes if yes is no else self.apply(CHOICES[flag], (guard, yes, no))

    def given(self, node: Node, guard: Node, holds: bool, depth: int = _GUARD_DEPTH) -> Node:
        """A node that equals this one in the threads where a guard holds, or in those where it does not."""
        node, guard = leader_of(node), leader_of(guard)
        if not depth or not node.guards & self._bits.get(guard, 0):
            return node
        if node.function == CHOICES[node.function.flag]:
            return leader_of(node.arguments[1 if holds else 2])
        key = node, guard, holds, depth
        if key not in self._given:
            arguments = [self.given(each, guard, holds, depth - 1) for each in node.arguments]
            self._given[key] = self.apply(node.function, arguments)
        return leader_of(self._given[key])

    def samples(self, node: Node) -> Samples:
        work = [node]
        while node.samples is None:
            last = work[-1]
            known = [each.samples for each in last.arguments if each.samples is not None]
            if len(known) < len(last.arguments):
                work += (each for each in last.arguments if each.samples is None)
            elif work.pop().samples is None:
                last.samples = self._sampled(last, known)
        return node.samples

    def _sampled(self, node: Node, arguments: list[Samples]) -> Samples:
        function = node.function
        if node.value is not None:
            return np.full(SAMPLES, node.value, np.uint64)
        if function.steps:
            return sampled(function, arguments)
        if function.commutes:
            arguments[:2] = np.minimum(*arguments[:2]), np.maximum(*arguments[:2])
        return scrambled(self._salts.setdefault(id(function), len(self._salts)), arguments, function.flag)
