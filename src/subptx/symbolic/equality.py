"""Proving that two nodes are always equal.

A proof looks only at a *window*: the nodes not far below the two. Whatever lies outside it may have any
value, so what holds for the window holds for the whole. Windows grow until samples agree in one. The normal
form for sums, or else the solver, then decides. Samples only ever choose what is tried.
"""

from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from subptx.semantics.terms import WORD, Op
from subptx.symbolic.functions import Function, Samples, argument, defined, sampled
from subptx.symbolic.graph import SAMPLES, Graph, Node, leader_of, scrambled
from subptx.symbolic.linear import Sum, Sums, modulo, number, plus
from subptx.symbolic.solver import always_equal

_DEPTHS = (1, 2, 3, 4, 6, 8, 11, 15, 20)
_LARGEST_WINDOW = 160
_MOST_WASTED = 200_000
"""The solver's work on questions that it gives up on, a few seconds. After that it gets no more of them."""
_CANDIDATES = 3
_SMALL = 1 << 20
_SUM_DEPTH = 8


class Effort(NamedTuple):
    """How hard to try."""

    questions: int  # to the solver, for one pair of nodes
    work: int  # for each question
    is_guess: bool
    depth: int = 40  # of unknown functions, within which the two may differ


QUICK = Effort(1, 500, is_guess=True)
"""For a guess, of which many are wrong."""
SUMS_ONLY = Effort(0, 0, is_guess=False)
"""For upper words, which a guess leaves alone."""
CAREFUL = Effort(1, 1500, is_guess=False)
"""For what is very likely to hold, and can be done without."""
THOROUGH = Effort(3, 20_000, is_guess=False)
"""For what must hold if a proof is to go on."""


class Prover:
    """Equalities among the nodes of one graph. Each that is proved is recorded there, by a leader."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._unproved: set[tuple[Node, Node, int]] = set()
        self._wasted = 0
        self._alike: dict[Hashable, list[Node]] = {}
        self._indexed = 0

    def equal(self, first: Node, second: Node, effort: Effort = THOROUGH) -> bool:
        """True only if they are equal whatever the unknowns are."""
        first, second = leader_of(first), leader_of(second)
        if first is second:
            return True
        if (first.value is None, first.number) > (second.value is None, second.number):
            first, second = second, first
        if (
            not effort.depth
            or (first, second, effort.work) in self._unproved
            or self.key(first) != self.key(second)
        ):
            return False
        if self._congruent(first, second, effort) or self._decided(first, second, effort):
            first, second = sorted(map(leader_of, (first, second)), key=lambda x: (x.value is None, x.number))
            if first is not second:
                second.leader = first
            return True
        self._unproved.add((first, second, effort.work))
        return False

    def key(self, node: Node) -> bytes:
        """The same for equal nodes, and seldom for others."""
        return self.graph.samples(node).tobytes()

    def merge(self, node: Node) -> None:
        """Look for an older node that equals this one."""
        while self._indexed < node.number:
            for key in self._keys(older := self.graph.nodes[self._indexed]):
                self._alike.setdefault(key, []).append(older)
            self._indexed += 1
        for key in self._keys(node):
            for older in reversed(self._alike.get(key, [])[-_CANDIDATES:]):
                if older is not node and self.equal(node, older, QUICK):
                    return

    def _keys(self, node: Node) -> Iterator[Hashable]:
        """Its function with the samples of its arguments, and then its own unless they say too little."""
        if node.arguments:
            keys = [hash(self.key(each)) for each in node.arguments]
            yield id(node.function), *(sorted(keys) if node.function.commutes else keys)
        samples = self.graph.samples(node)
        if (node.function.steps or not node.arguments) and np.count_nonzero(
            samples != samples[0]
        ) > SAMPLES // 8:
            yield self.key(node)

    def _congruent(self, first: Node, second: Node, effort: Effort) -> bool:
        if first.function is not second.function or not first.arguments:
            return False
        ours, theirs = first.arguments, second.arguments
        orders = [theirs, (theirs[1], theirs[0], *theirs[2:])] if first.function.commutes else [theirs]
        return any(
            len(ours) == len(order)
            and all(self.key(a) == self.key(b) for a, b in zip(ours, order, strict=True))
            and all(
                self.equal(a, b, effort._replace(depth=effort.depth - 1))
                for a, b in zip(ours, order, strict=True)
            )
            for order in orders
        )

    def _decided(self, first: Node, second: Node, effort: Effort) -> bool:
        if effort.is_guess and any(map(self._turns_on_rare_case, (first, second))):
            return False
        if not effort.is_guess and self._same_sum_of_indices(first, second):
            return True
        questions, seen = 0, set()
        for inner in self._windows(first, second, effort):
            first, second = leader_of(first), leader_of(second)
            if inner in seen:
                continue
            seen.add(inner)
            if not _samples_agree(first, second, inner):
                continue
            if _same_sum(first, second, inner, Sums(), {}):
                return True
            if effort.questions and self._wasted < _MOST_WASTED:
                answer = always_equal(first, second, inner, effort.work)
                if answer:
                    return True
                self._wasted += effort.work * (answer is None)
                if answer is None or (questions := questions + 1) == effort.questions:
                    break
        return False

    def _turns_on_rare_case(self, node: Node) -> bool:
        """Whether its samples say too little to guess by. A small offset seldom carries into an upper word,
        and random words are seldom equal."""
        flags = (each for each in (node, *node.arguments) if each.function.flag and each.value is None)
        return _is_upper_word(node.function) or any(
            _is_upper_word(each.function)
            or not SAMPLES // 8 < self.graph.samples(each).sum() < SAMPLES * 7 // 8
            for each in flags
        )

    def _same_sum_of_indices(self, first: Node, second: Node) -> bool:
        """For addresses whose indices differ by constants. The solver readily proves that of the indices, and
        that they are small. The normal form then adds them to a pointer, which the solver finds hard."""
        opened = {
            node
            for root in (first, second)
            for node, level in _below(root, _SUM_DEPTH).items()
            if level < _SUM_DEPTH
        }
        inner = _inner(first, second, {node for node in opened if not self._looks_small(node)})
        sources = dict.fromkeys(leader_of(each) for node in inner for each in node.arguments)
        indices = sorted(filter(self._looks_small, sources), key=lambda node: self.graph.samples(node)[0])
        sums, known = Sums(), dict[Node, Sum]()
        zero = self.graph.constant(0)
        least, known[zero] = {self.key(zero): zero}, number(0)
        for node in indices:
            samples = self.graph.samples(node)
            base = least.setdefault((samples - samples[0]).tobytes(), node)
            step = int(samples[0] - self.graph.samples(base)[0])
            if self._decided(Node(-1, _small_sum(step), (base,)), node, QUICK):
                bits = sums.atom(base, 0, _SMALL - 1) if node is base else known.get(base)
                known |= {node: plus(bits, number(step))} if bits else {}
        return len(known) > 1 and _same_sum(first, second, inner, sums, known)

    def _looks_small(self, node: Node) -> bool:
        """Whether it may be an index. An upper word may be small too, but its carries must stay in the
        sum."""
        if node.value is not None or node.function.flag or int(self.graph.samples(node).max()) >= _SMALL:
            return False
        return not any(_is_upper_word(each.function) for each in _below(node, 2))

    def _windows(self, first: Node, second: Node, effort: Effort) -> Iterator[tuple[Node, ...]]:
        """The inner nodes of ever larger windows. Each depth is first tried without what the two share."""
        for levels in _DEPTHS:
            ours, theirs = _below(first, levels), _below(second, levels)
            if len(ours | theirs) > _LARGEST_WINDOW:
                return
            if self._join_unknown_functions(ours, theirs, effort):
                ours, theirs = _below(first, levels), _below(second, levels)
            opened = {node for side in (ours, theirs) for node, level in side.items() if level < levels}
            yield _inner(first, second, opened - (ours.keys() & theirs.keys()))
            yield _inner(first, second, opened)
            if all(node in opened or not node.function.steps for node in ours | theirs):
                return

    def _join_unknown_functions(self, ours: dict[Node, int], theirs: dict[Node, int], effort: Effort) -> bool:
        """A window ends at these, so their equality must be known beforehand."""
        closed = {self.key(x): x for x in theirs if x.arguments and not x.function.steps and x not in ours}
        pairs = [
            (x, closed.get(self.key(x))) for x in ours if closed and x.arguments and not x.function.steps
        ]
        return (
            sum(
                other is not None and self.equal(x, other, effort._replace(depth=effort.depth - 1))
                for x, other in pairs
            )
            > 0
        )


@lru_cache(maxsize=1 << 10)
def _small_sum(constant: int) -> Function:
    return defined((argument(0) & _SMALL - 1) + constant)


def _is_upper_word(function: Function) -> bool:
    """Whether it takes bits from above the word of a sum."""
    steps = function.steps
    return any(
        (op is Op.LESS and steps[sources[1]].op is Op.ADD)
        or (op is Op.SHIFT_RIGHT and steps[sources[0]].op is Op.ADD and steps[sources[1]].detail >= 32)
        for op, _, sources in steps
    )


def _below(root: Node, levels: int) -> dict[Node, int]:
    """The nodes within so many levels of integer arithmetic, each with its level."""
    found, row = {leader_of(root): 0}, [leader_of(root)]
    for level in range(1, levels + 1):
        sources = (leader_of(each) for node in row if node.function.steps for each in node.arguments)
        row = [each for each in dict.fromkeys(sources) if each not in found]
        found |= dict.fromkeys(row, level)
    return found


def _inner(first: Node, second: Node, opened: set[Node]) -> tuple[Node, ...]:
    """Those of the opened nodes that the two depend on directly, each after its arguments."""
    order: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node in opened and node.function.steps and node not in order:
            for each in node.arguments:
                visit(leader_of(each))
            order[node] = None

    visit(leader_of(first))
    visit(leader_of(second))
    return tuple(order)


def _samples_agree(first: Node, second: Node, inner: tuple[Node, ...]) -> bool:
    values: dict[Node, Samples] = {}

    def value_of(node: Node) -> Samples:
        if node not in values:
            free = node.value is None
            values[node] = (
                scrambled(len(values), (), node.function.flag)
                if free
                else np.full(SAMPLES, node.value, np.uint64)
            )
        return values[node]

    for node in inner:
        values[node] = sampled(node.function, [value_of(leader_of(each)) for each in node.arguments])
    return bool((value_of(first) == value_of(second)).all())


def _same_sum(
    first: Node, second: Node, inner: tuple[Node, ...], sums: Sums, values: dict[Node, Sum]
) -> bool:
    """`values` has what is known of the nodes outside the window."""

    def value_of(node: Node) -> Sum:
        if node.value is not None:
            return number(node.value)
        return values.get(node) or sums.atom(node, 0, 1 if node.function.flag else WORD)

    for node in inner:
        values[node] = sums.applied(node.function, [value_of(leader_of(each)) for each in node.arguments])
    return modulo(value_of(first).form, 32) == modulo(value_of(second).form, 32)
