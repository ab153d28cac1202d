"""How far each anchor must keep its place among the others."""

from enum import Enum, auto

from subptx.ir import Effects, Kind

_WEAK_LOADS = {"LD", "LDG", "LDSM"}
_STRONG = {"STRONG", "MMIO"}
_LAST_USE = "LU"
"""Such a load lets the cache discard the line, so no other load of it may come later."""
_EXCHANGES = {"FSWZADD", "MATCH", "MOVM", "R2UR", "REDUX", "SHFL", "VOTE", "VOTEU"}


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
    """An instruction's ordering."""
    opcode, modifiers = effects.opcode, effects.modifiers
    if effects.traits.kind is Kind.PURE:
        return Ordering.PURE
    if opcode in _EXCHANGES:
        return Ordering.EXCHANGE
    if _LAST_USE in modifiers:
        return Ordering.OTHER
    if opcode == "LDL" or (opcode == "LDG" and "CONSTANT" in modifiers):
        return Ordering.PRIVATE_LOAD
    if opcode in _WEAK_LOADS and not _STRONG.intersection(modifiers):
        return Ordering.WEAK_LOAD
    return Ordering.ORDERED_LOAD if opcode in _WEAK_LOADS or opcode == "LDS" else Ordering.OTHER


def is_warpgroup(effects: Effects) -> bool:
    """Whether it is a wgmma or one of its fences and waits. None of them writes memory."""
    return effects.opcode == "WARPGROUP" or effects.traits.unit == "wgmma"
