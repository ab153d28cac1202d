"""Memory order: how far each load, store and exchange must keep its place among the others."""

from enum import Enum, auto

from subptx.ir import Action, Effects, Kind, Space

_EXCHANGES = (Action.SHUFFLE, Action.VOTE, Action.EXCHANGE)


class Ordering(Enum):
    """What an instruction means for the order of memory accesses."""

    PURE = auto()  # no anchor at all
    EXCHANGE = auto()  # between a warp's threads; it touches no memory
    PRIVATE_LOAD = auto()  # of what no other thread writes: local or read-only memory
    WEAK_LOAD = auto()  # the program promises that nothing races with it
    ORDERED_LOAD = auto()  # it may read another thread's flag. Any LDS may: volatile leaves no mark on it
    OTHER = auto()  # stores, atomics and fences


LOOSE = (Ordering.PRIVATE_LOAD, Ordering.WEAK_LOAD)
"""The loads that may trade places with other loads and with exchanges."""


def ordering_of(effects: Effects) -> Ordering:
    """How far an instruction must keep its place."""
    traits = effects.traits
    if traits.kind is Kind.PURE or effects.is_touch:
        return Ordering.PURE
    if traits.action in _EXCHANGES:
        return Ordering.EXCHANGE
    if traits.last_use:  # the cache may discard the line, so no other load of it may come later
        return Ordering.OTHER
    if traits.loads(Space.LOCAL) or traits.read_only:
        return Ordering.PRIVATE_LOAD
    if traits.loads(Space.GLOBAL, Space.GENERIC):
        return Ordering.ORDERED_LOAD if traits.strong else Ordering.WEAK_LOAD
    if traits.loads(Space.SHARED):
        return Ordering.WEAK_LOAD if traits.matrix else Ordering.ORDERED_LOAD
    return Ordering.OTHER


def is_shared_store(effects: Effects) -> bool:
    """Whether it is a plain store to the block's own shared memory, which a read-only load may cross."""
    traits = effects.traits
    return traits.action is Action.STORE and traits.kind is Kind.MEMORY and traits.writes == {Space.SHARED}
