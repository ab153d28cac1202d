"""Matches the instructions of a region, whatever their registers, order and unrolling.

An instruction is known by what it computes from what. Matching starts with the deepest such description,
and ends with the opcode alone. One of the less unrolled loop can stand for several of the other's.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator

from subptx.compare.sides import Side
from subptx.ir import Action, Float, Imm, Name, NumberType

_DEPTH = 3


def _name(side: Side, index: int) -> Hashable:
    """ptxas spreads moves and additions over its units at will."""
    effects = side.program.effects[index]
    traits = effects.traits
    if Action.COPY in (traits.action, traits.alias):
        return Action.COPY
    plain_sum = traits.action is Action.ADD and traits.type is NumberType.INT and not effects.modifiers
    if traits.alias is Action.ADD or (plain_sum and not traits.uniform):
        return Action.ADD
    return effects.opcode, tuple(each for each in effects.modifiers if each != "CONSTANT")


def _descriptions(side: Side, indices: list[int]) -> list[dict[int, int]]:
    """From the most telling to the least."""
    names = {index: hash((_name(side, index), side.purposes[index])) for index in indices}
    operands = (side.program.instructions[index].operation.operands for index in indices)
    constants = (tuple(o for o in each if isinstance(o, Imm | Float | Name)) for each in operands)
    levels = [
        names,
        {index: hash((names[index], own)) for index, own in zip(indices, constants, strict=True)},
    ]
    for _ in range(_DEPTH):
        last = levels[-1]
        levels.append(
            {
                index: hash(
                    (
                        last[index],
                        frozenset(last[writer] for _, writer in side.flow.sources[index] if writer in last),
                        frozenset(names[user] for user in side.flow.users[index] if user in names),
                    )
                )
                for index in indices
            }
        )
    return levels[::-1]


def matches(long: Side, many: list[int], short: Side, few: list[int], copies: int) -> dict[int, int]:
    """For instructions among `many`, their counterpart among `few`, each of which serves up to `copies`."""
    found: dict[int, int] = {}
    used = dict.fromkeys(few, 0)
    for ours, theirs in zip(_descriptions(long, many), _descriptions(short, few), strict=True):
        free: dict[int, deque[int]] = defaultdict(deque)
        for index in few:
            if used[index] < copies:
                free[theirs[index]].append(index)
        for index in many:
            if index not in found and (queue := free.get(ours[index])):
                found[index] = partner = queue.popleft()
                used[partner] += 1
                if used[partner] < copies:
                    queue.append(partner)
    return found


def rows(many: list[int], few: list[int], found: dict[int, int]) -> Iterator[tuple[int | None, int | None]]:
    """`many` in their order, each with its counterpart. One of `few` with none follows its predecessor."""
    matched, last = set(found.values()), None
    following: dict[int | None, list[int]] = defaultdict(list)
    for index in few:
        if index in matched:
            last = index
        else:
            following[last].append(index)
    yield from ((None, lone) for lone in following.pop(None, ()))
    for index in many:
        yield index, found.get(index)
        yield from ((None, lone) for lone in following.pop(found.get(index), ()))


def moved(pairs: list[tuple[int, int]]) -> float:
    """The least share of the pairs that must move for both sides to be in one order."""
    ends: list[int] = []  # of the longest rising runs
    for _, index in sorted(pairs):
        place = bisect_right(ends, index)
        ends[place : place + 1] = [index]
    return 1 - len(ends) / len(pairs) if pairs else 0.0
