"""How much work some code does, so that differently unrolled loops can be compared.

No count is safe alone, since any can be the very thing that changed. So each casts a vote for a ratio.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from subptx.analysis.cfg import reach
from subptx.ir import Action, Effects, Float, Imm, NumberType, Operation, Traits
from subptx.model.dataflow import Dataflow
from subptx.model.transfers import transfer_of

STEP = "step"
_VOTES: dict[str, float] = {
    "tensor": 4.0,
    "global store": 3.0,
    "atomic": 3.0,
    STEP: 3.0,
    "global load": 2.5,
    "shared store": 1.5,
    "shared load": 1.5,
    Action.SHUFFLE: 1.0,
    Action.APPROXIMATE: 1.0,
    "multiply": 1.0,
    "add": 1.0,
}
_CONSTANTS_VOTE = 1.5  # shared among all the immediates that both sides have
_EQUAL_VOTE = 1.0  # for the same work on both sides
_TOLERANCE = 0.07
_LARGEST_DIVISOR = 4
ARITHMETIC = {Action.ADD: ("add",), Action.MULTIPLY: ("multiply",), Action.MULTIPLY_ADD: ("multiply", "add")}
_PER_INSTRUCTION: dict[NumberType | None, int] = {NumberType.F16: 2, NumberType.F32: 1, NumberType.F64: 1}

Work = dict[Hashable, float]


class Ratio(NamedTuple):
    """The second's work over the first's."""

    value: float
    agreement: float  # the share of the votes that it got


def measures_of(operation: Operation, effects: Effects) -> Iterator[tuple[Hashable, float]]:
    """What one instruction adds to each measure of work."""
    traits = effects.traits
    if transfer := transfer_of(effects):
        yield transfer
    elif traits.is_matrix_product:
        shape = next((modifier for modifier in effects.modifiers if "x" in modifier), "1")
        yield "tensor", math.prod(int(extent) for extent in shape.split("x") if extent.isdigit())
    elif traits.action in (Action.SHUFFLE, Action.APPROXIMATE):
        yield traits.action, 1
    elif traits.type in _PER_INSTRUCTION and any(not access.write for access in effects.accesses):
        yield from ((name, _PER_INSTRUCTION[traits.type]) for name in ARITHMETIC.get(traits.action, ()))
    for operand in operation.operands:
        if isinstance(operand, Float) or (isinstance(operand, Imm) and abs(operand.value) >> 12):
            yield operand, 1


def step_of(flow: Dataflow, tail: int, indices: set[int]) -> int | None:
    """By how much a loop's counter changes in a trip, if by a constant."""
    tests = reach(flow.conditions(tail), flow.conditions) & indices

    def inward(index: int) -> list[int]:
        traits = flow.program.effects[index].traits
        moves = traits.action is Action.COPY or _is_integer(traits, Action.ADD, Action.MULTIPLY_ADD)
        return [writer for writer in flow.values(index) if writer in indices and (moves or index in tests)]

    for index in sorted(reach(tests, inward) - tests):
        operation = flow.program.instructions[index].operation
        steps = [operand.value for operand in operation.operands if isinstance(operand, Imm)]
        adds = _is_integer(flow.program.effects[index].traits, Action.ADD)
        if adds and steps and index in reach(inward(index), inward):
            return min(steps[0] % (1 << 32), -steps[0] % (1 << 32))
    return None


def _is_integer(traits: Traits, *actions: Action) -> bool:
    return traits.action in actions and traits.type is NumberType.INT


def ratio_of(first: Work, second: Work) -> Ratio:
    """Only a simple fraction can win, as unrolling and wider accesses give no other."""
    shared = [key for key in first if first[key] and second.get(key)]
    constants = sum(key not in _VOTES for key in shared)
    votes: Counter[Fraction] = Counter()
    total = 0.0
    for key in shared:
        weight = _VOTES[key] if isinstance(key, str) else _CONSTANTS_VOTE / constants
        total += weight
        if simple := _simple(second[key] / first[key]):
            votes[simple] += weight  # type: ignore[assignment]
    best = max([Fraction(1), *votes], key=lambda ratio: votes[ratio] + _EQUAL_VOTE * (ratio == 1))
    return Ratio(float(best), votes[best] / total if total else 0.0)


def _simple(ratio: float) -> Fraction | None:
    large = max(ratio, 1 / ratio)
    for divisor in range(1, _LARGEST_DIVISOR + 1):
        near = Fraction(round(large * divisor), divisor)
        if abs(near / large - 1) < _TOLERANCE / divisor:
            return near if ratio >= 1 else 1 / near
    return None


def likeness(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """From 0 to 1, how alike two mixes of instructions are, whatever their sizes. Rare opcodes count too."""
    scale = math.sqrt(sum(first.values()) * sum(second.values()))
    return (
        sum(math.sqrt(count * second.get(key, 0)) for key, count in first.items()) / scale if scale else 0.0
    )
