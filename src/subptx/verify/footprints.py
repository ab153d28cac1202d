"""The registers that an instruction touches, and when."""

from collections.abc import Hashable, Iterable
from functools import cache
from typing import NamedTuple

from subptx.ir import Access, Effects
from subptx.target.timing import Timing
from subptx.verify.register_sets import mask_of

_MOST_KNOWN = 1 << 17


class Footprint(NamedTuple):
    """Sets of registers, and the cycles for which distance matters."""

    reads: int
    writes: int
    late_reads: int  # at a time that only a wait tells
    late_writes: int
    early_writes: int  # late, but done once the sources are read
    misaligned: int
    exposed: int  # those from which a later instruction may have to keep more than one cycle away
    reach: int  # the longest such distance


class Footprints:
    """Puts footprints together from those of single accesses, which recur far more than instructions do."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._parts: dict[Hashable, dict[Access, Footprint]] = {}
        self._known: dict[int, tuple[Effects, Footprint]] = {}  # by identity, which is faster than hashing

    def of(self, code: Iterable[Effects]) -> list[Footprint]:
        """The footprint of each instruction."""
        if len(self._known) > _MOST_KNOWN:
            self._known = {}
        known = self._known
        return [
            (known.get(id(each)) or known.setdefault(id(each), (each, self._whole(each))))[1] for each in code
        ]

    def _whole(self, effects: Effects) -> Footprint:
        variable = effects.traits.variable
        kind = self._timing.class_of(effects), effects.traits.unit, variable and effects[:2]
        parts = self._parts.get(kind) or self._parts.setdefault(kind, {})
        reads = writes = late_reads = late_writes = early_writes = misaligned = exposed = reach = 0
        for access in effects.accesses:
            part = parts.get(access) or parts.setdefault(access, self._part(effects, access))
            if access.write:
                writes |= part.writes
            else:
                reads |= part.reads
            if variable:
                late_reads |= part.late_reads
                late_writes |= part.late_writes
                early_writes |= part.early_writes
            if part.exposed:
                exposed |= part.exposed
                reach = max(reach, part.reach)
            misaligned |= part.misaligned
        return Footprint(reads, writes, late_reads, late_writes, early_writes, misaligned, exposed, reach)

    def _part(self, effects: Effects, access: Access) -> Footprint:
        timing, mask, write = self._timing, mask_of(access), access.write
        late, reach = timing.late(effects, access), timing.reach(effects, access)
        early = late and timing.early(effects, access)
        return Footprint(
            reads=mask * (not write),
            writes=mask * write,
            late_reads=mask * (late and not write),
            late_writes=mask * (late and write and not early),
            early_writes=mask * early,
            misaligned=mask * bool(access.number % access.align),
            exposed=mask * (reach > 1),
            reach=reach,
        )


footprints_for = cache(Footprints)
