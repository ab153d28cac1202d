"""How much work some code does, so that differently unrolled loops can be compared.

No count is safe alone, since any can be the very thing that changed. So each casts a vote for a ratio.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from subptx.analysis.cfg import reach
from subptx.compare.dataflow import Dataflow
from subptx.compare.transfers import transfer_of
from subptx.ir import Effects, Float, Imm, Operation

STEP = "step"
_VOTES = {
    "tensor": 4.0,
    "global store": 3.0,
    "atomic": 3.0,
    STEP: 3.0,
    "global load": 2.5,
    "shared store": 1.5,
    "shared load": 1.5,
    "SHFL": 1.0,
    "MUFU": 1.0,
    "multiply": 1.0,
    "add": 1.0,
}
_CONSTANTS_VOTE = 1.5  # shared among all the immediates that both sides have
_EQUAL_VOTE = 1.0  # for the same work on both sides
_TOLERANCE = 0.07
_LARGEST_DIVISOR = 4
_ARITHMETIC = {"ADD": ("add",), "MUL": ("multiply",), "FMA": ("multiply", "add")}

Work = dict[Hashable, float]


class Ratio(NamedTuple):
    """The second's work over the first's."""

    value: float
    agreement: float  # the share of the votes that it got


def measures_of(operation: Operation, effects: Effects) -> Iterator[tuple[Hashable, float]]:
    """What one instruction adds to each measure of work."""
    opcode = effects.opcode
    if transfer := transfer_of(effects):
        yield transfer
    elif opcode.endswith("MMA"):
        shape = next((modifier for modifier in effects.modifiers if "x" in modifier), "1")
        yield "tensor", math.prod(int(extent) for extent in shape.split("x") if extent.isdigit())
    elif opcode in ("SHFL", "MUFU"):
        yield opcode, 1
    elif opcode[0] in "FDH" and any(not access.write for access in effects.accesses):
        yield from ((name, 2 if opcode[0] == "H" else 1) for name in _ARITHMETIC.get(opcode[1:4], ()))
    for operand in operation.operands:
        if isinstance(operand, Float) or (isinstance(operand, Imm) and abs(operand.value) >> 12):
            yield operand, 1


def step_of(flow: Dataflow, tail: int, indices: set[int]) -> int | None:
    """By how much a loop's counter changes in a trip, if by a constant."""
    tests = reach(flow.conditions(tail), flow.conditions) & indices

    def inward(index: int) -> list[int]:
        moves = flow.program.effects[index].opcode.lstrip("UV") in ("IADD3", "IADD", "MOV", "IMAD")
        return [writer for writer in flow.values(index) if writer in indices and (moves or index in tests)]

    for index in sorted(reach(tests, inward) - tests):
        operation = flow.program.instructions[index].operation
        steps = [operand.value for operand in operation.operands if isinstance(operand, Imm)]
        if "IADD" in operation.opcode and steps and index in reach(inward(index), inward):
            return min(steps[0] % (1 << 32), -steps[0] % (1 << 32))
    return None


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
