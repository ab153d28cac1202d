"""Coalescing: giving both ends of a copy one register, so that the copy is not needed."""

from dataclasses import dataclass
from enum import Enum, auto

from subptx.regalloc.copies import Variables


@dataclass(eq=False, slots=True)
class Slot:
    """Variables that share a register. The bit sets are those of Variables, joined."""

    members: int
    apart: int
    better_apart: int
    group: "Group"
    offset: int = 0
    merged: "Slot | None" = None


@dataclass(eq=False, slots=True)
class Group:
    """Slots whose registers lie at given offsets from a base, which is a multiple of `align`."""

    slots: dict[int, Slot]
    align: int = 1
    base: int | None = None  # where it cannot be chosen


class Manner(Enum):
    """The ways to coalesce, in the order in which they are tried."""

    EAGER = auto()
    CAUTIOUS = auto()  # no two variables that the compiler gave different registers are joined
    UNPINNED = auto()  # what a register holds at entry may move: it seldom matters, and the proof tells when


class Coalescing:
    """The slots of some variables. A `cautious` one joins no two that the compiler gave different
    registers."""

    def __init__(self, variables: Variables, manner: Manner) -> None:
        self._slots = []
        for number, sets in enumerate(zip(variables.apart, variables.better_apart, strict=True)):
            group = Group({})
            group.slots[0] = Slot(1 << number, *sets, group)
            self._slots.append(group.slots[0])
        for vector in variables.vectors:
            group = Group({at: self._slots[each] for at, each in enumerate(vector.variables)}, vector.align)
            for offset, slot in group.slots.items():
                slot.group, slot.offset = group, offset
        for variable in variables.entry if manner is not Manner.UNPINNED else ():
            self._slots[variable].group.base = variables.homes[variable]
        homes, copies = variables.homes, []
        for block, lines in variables.lines.items():
            for (source,), (result,) in ((line.reads, line.writes) for line in lines if not line.statement):
                moves = homes[source] != homes[result]
                if not (manner is Manner.CAUTIOUS and moves):
                    copies.append((-variables.code.program.weight(block), moves, source, result))
        for *_, source, result in sorted(copies):
            self._join(self.slot_of(source), self.slot_of(result))

    def slot_of(self, variable: int) -> Slot:
        slot = self._slots[variable]
        while slot.merged:
            slot = slot.merged
        self._slots[variable] = slot
        return slot

    def _join(self, first: Slot, second: Slot) -> None:
        if (first.group.align, len(first.group.slots)) < (second.group.align, len(second.group.slots)):
            first, second = second, first
        large, small, shift = first.group, second.group, first.offset - second.offset
        if large is small or shift % small.align:
            return
        pairs = [(large.slots.get(offset + shift), slot) for offset, slot in small.slots.items()]
        if any(not kept or kept.apart & slot.members or slot.apart & kept.members for kept, slot in pairs):
            return
        if small.base is not None:
            base = small.base - shift
            if base < 0 or base % large.align or large.base not in (None, base):
                return
            large.base = base
        for kept, slot in pairs:
            assert kept
            kept.members |= slot.members
            kept.apart |= slot.apart
            kept.better_apart |= slot.better_apart
            slot.merged = kept
