"""Coalescing: giving both ends of a copy one register, so that the copy is not needed."""

from dataclasses import dataclass
from enum import Enum, auto

from subptx.ir import File
from subptx.regalloc.copies import Variables
from subptx.semantics.reading import Location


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
        self._taken = dict.fromkeys(variables.code.fixed, (-1, -1))
        """By register, `members` and `apart` of all the slots that must have it."""
        for variable in (*variables.pinned.values(), *variables.entry * (manner is not Manner.UNPINNED)):
            slot, home = self._slots[variable], variables.homes[variable]
            assert home is not None
            slot.group.base = home
            self._take(Location(variables.files[variable], home), slot)
        homes, copies = variables.homes, []
        for block, lines in variables.lines.items():
            for (source,), (result,) in ((line.reads, line.writes) for line in lines if not line.statement):
                moves = homes[source] != homes[result]
                if not (manner is Manner.CAUTIOUS and moves):
                    copies.append((-variables.code.program.weight(block), moves, source, result))
        for *_, source, result in sorted(copies):
            self._join(self.slot_of(source), self.slot_of(result), variables.files[source])

    def slot_of(self, variable: int) -> Slot:
        slot = self._slots[variable]
        while slot.merged:
            slot = slot.merged
        self._slots[variable] = slot
        return slot

    def _take(self, place: Location, slot: Slot) -> None:
        members, apart = self._taken.get(place, (0, 0))
        self._taken[place] = members | slot.members, apart | slot.apart

    def _settle(self, group: Group, base: int, file: File) -> bool:
        """Claim the registers that a group has at a base, unless some other slot must have one of them."""
        places = {Location(file, base + offset): slot for offset, slot in group.slots.items()}
        for place, slot in places.items():
            members, apart = self._taken.get(place, (0, 0))
            if members & slot.apart or apart & slot.members:
                return False
        for place, slot in places.items():
            self._take(place, slot)
        return True

    def _join(self, first: Slot, second: Slot, file: File) -> None:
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
            if large.base is None and not self._settle(large, base, file):
                return
            large.base = base
        elif large.base is not None and not self._settle(small, large.base + shift, file):
            return
        for kept, slot in pairs:
            assert kept
            kept.members |= slot.members
            kept.apart |= slot.apart
            kept.better_apart |= slot.better_apart
            slot.merged = kept
