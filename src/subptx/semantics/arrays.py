"""Integer terms evaluated with NumPy, for all the threads of a block at once, with every lane active.

It needs no compiled code, and so suits those that must start at once. `evaluation` is faster, and whole.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from subptx.semantics.reading import Input
from subptx.semantics.steps import EVERY_LANE, LANES
from subptx.semantics.terms import Op, Term, in_order

Words = NDArray[np.int64]
"""The 64 bits of a term, in each thread of some whole warps."""
_LANE = np.arange(LANES)


def _unsigned(words: Words) -> NDArray[np.uint64]:
    return words.view(np.uint64)


def _bits(words: Words) -> Words:
    return words[:, None] >> np.arange(64) & 1


_RULES: dict[Op, Callable[..., Words]] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHIFT_LEFT: np.left_shift,
    Op.SHIFT_RIGHT: lambda a, b: (_unsigned(a) >> _unsigned(b)).view(np.int64),
    Op.SHIFT_RIGHT_SIGNED: np.right_shift,
    Op.LESS: lambda a, b: (_unsigned(a) < _unsigned(b)).astype(np.int64),
    Op.EQUAL: lambda a, b: (a == b).astype(np.int64),
    Op.SELECT: np.where,
    Op.COUNT_ONES: lambda a: _bits(a).sum(axis=1),
    Op.BIT_LENGTH: lambda a: (_bits(a) * np.arange(1, 65)).max(axis=1),
    Op.BALLOT: lambda a: np.repeat(((a.reshape(-1, LANES) != 0) << _LANE).sum(axis=1), LANES),
    Op.SHUFFLE: lambda a, b: a.take(np.arange(len(a)) & -LANES | b & LANES - 1),
}
_LEAVES = (Op.CONSTANT, Op.INPUT, Op.ACTIVE, Op.LANE)


class Formula:
    """Some terms, ready to be evaluated many times."""

    def __init__(self, terms: list[Term]) -> None:
        self._terms, self._order = terms, in_order(terms)
        self.inputs: list[Input] = [each.detail for each in self._order if each.op is Op.INPUT]
        self.is_integer = all(each.op in _RULES or each.op in _LEAVES for each in self._order)
        """Only then can it be evaluated."""

    def __call__(self, inputs: Mapping[Input, Words], threads: int) -> list[Words]:
        found: dict[Term, Words] = {}
        for each in self._order:
            if each.arguments:
                found[each] = _RULES[each.op](*(found[argument] for argument in each.arguments))
            elif each.op is Op.INPUT:
                found[each] = inputs[each.detail]
            elif each.op is Op.LANE:
                found[each] = np.arange(threads) & LANES - 1
            else:
                value = EVERY_LANE if each.op is Op.ACTIVE else each.detail
                found[each] = np.full(threads, value, np.uint64).view(np.int64)
        return [found[each] for each in self._terms]
