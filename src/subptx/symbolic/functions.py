"""Functions from words to a word: a flat list of steps where `semantics` gives one, and else only a name."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.semantics.terms import INTEGER_RULES, ONES, WORD, Op, Term, in_order, select

Samples = NDArray[np.uint64]
"""A value under each of many random choices of the unknowns."""


class Step(NamedTuple):
    """One operation on 64-bit words. Its arguments are earlier steps."""

    op: Op
    detail: int  # a constant's value, or an input's position
    arguments: tuple[int, ...]


class Function(NamedTuple):
    """With steps, its value is that of the last. With none, only equal arguments are known to give equal
    values, and `name` tells it from other such functions."""

    name: Hashable
    steps: tuple[Step, ...] = ()
    flag: bool = False  # its value is 0 or 1, and else a 32-bit word
    commutes: bool = False  # its first two arguments may trade places
    across_lanes: bool = False  # it also depends on its arguments in the warp's other threads


def function_of(value: Term, flag: bool = False) -> tuple[Function, list[Any]] | None:
    """The function that a term computes and its inputs, or None if that needs more than integers."""
    terms = in_order([value if flag else value & WORD])
    if any(each.op > Op.SELECT for each in terms) or (flag and value.possible > 1):
        return None
    inputs = list(dict.fromkeys(each.detail for each in terms if each.op is Op.INPUT))
    numbers = {each: number for number, each in enumerate(terms)}
    steps = tuple(
        Step(
            each.op,
            inputs.index(each.detail) if each.op is Op.INPUT else each.detail,
            tuple(numbers[argument] for argument in each.arguments),
        )
        for each in terms
    )
    return _interned(Function(None, steps, flag)), inputs


@lru_cache(maxsize=1 << 16)
def _interned(function: Function) -> Function:
    return function


def argument(position: int, possible: int = WORD) -> Term:
    """An input, for `defined`."""
    return Term(Op.INPUT, detail=position, possible=possible)


def defined(value: Term, flag: bool = False) -> Function:
    """The function of an integer term in which `argument`s first appear in their order."""
    found = function_of(value, flag)
    assert found is not None and found[1] == list(range(len(found[1])))
    return found[0]


CHOICES = {
    flag: defined(select(*(argument(n, 1 if flag else WORD) for n in range(3))), flag)
    for flag in (False, True)
}
"""A guarded write of a word, and of a predicate: the guard, the new value and the old one."""


def folded(function: Function, arguments: Sequence[int]) -> int:
    """The value of a function with steps."""
    values: list[int] = []
    for op, detail, (*sources,) in function.steps:
        if op is Op.CONSTANT:
            values.append(detail)
        elif op is Op.INPUT:
            values.append(arguments[detail])
        elif op is Op.SELECT:
            values.append(values[sources[1] if values[sources[0]] else sources[2]])
        else:
            values.append(int(INTEGER_RULES[op](values[sources[0]], values[sources[1]])) & ONES)
    return values[-1]


_ARRAY_RULES: dict[Op, Any] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHIFT_LEFT: np.left_shift,
    Op.SHIFT_RIGHT: np.right_shift,
    Op.SHIFT_RIGHT_SIGNED: lambda a, b: (a.view(np.int64) >> np.minimum(b, 63).view(np.int64)).view(
        np.uint64
    ),
    Op.LESS: lambda a, b: (a < b).astype(np.uint64),
    Op.EQUAL: lambda a, b: (a == b).astype(np.uint64),
    Op.SELECT: np.where,
}


def sampled(function: Function, arguments: Sequence[Samples]) -> Samples:
    """`folded`, for all samples at once."""
    values: list[Any] = []
    for op, detail, sources in function.steps:
        if op is Op.CONSTANT:
            values.append(np.uint64(detail))
        elif op is Op.INPUT:
            values.append(arguments[detail])
        else:
            values.append(_ARRAY_RULES[op](*[values[each] for each in sources]))
    result: Samples = values[-1]
    return result
