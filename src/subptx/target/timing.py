"""Safe distances between instructions. These are bounds for correctness, not estimates of speed."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from subptx.ir import GUARD, Access, Effects, File
from subptx.target.facts import facts_for, most_specific

ANY = "*"
DEPENDENCES = ("raw", "waw", "war")

Rows = Mapping[str, Mapping[str, int]]


class Timing:
    """One architecture's timing rules. A distance is a sum of stalls, the second instruction's excluded."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._classes: Mapping[str, str] = facts["classes"]
        self._min_stalls: Mapping[str, int] = facts["min_stall"]
        self._rows: dict[tuple[str, str], Rows] = {
            (dependence, file): rows for dependence in DEPENDENCES for file, rows in facts[dependence].items()
        }
        self.scoreboard_delay: int = facts["scoreboard_delay"]
        """The least distance from setting a scoreboard to waiting on it."""
        self.horizon: int = max(max(row.values()) for rows in self._rows.values() for row in rows.values())
        """The largest distance."""

    def distance(self, first: Effects, a: Access, second: Effects, b: Access) -> int:
        """The least distance when `a` and `b` overlap and one writes; 0 where only a wait can protect it."""
        if self.late(first, a) or a.file is File.B:
            return 0
        rows = self._rows["war" if not a.write else "waw" if b.write else "raw", a.file]
        row = rows.get(self.class_of(first)) or rows[ANY]
        return row.get("guard" if b.operand == GUARD else self.class_of(second), row[ANY])

    def late(self, effects: Effects, access: Access) -> bool:
        """Whether the access happens at a time that only a scoreboard or a wgmma wait tells."""
        return effects.traits.variable and (access.write or access.file is File.R)

    def min_stall(self, effects: Effects) -> int:
        """The least stall of this instruction, whatever follows."""
        return most_specific(self._min_stalls, effects.opcode, effects.modifiers) or 1

    def class_of(self, effects: Effects) -> str:
        """The name of the table's row or column for this instruction."""
        return most_specific(self._classes, effects.opcode, effects.modifiers) or effects.traits.unit


@cache
def timing_for(arch: str) -> Timing:
    """The timing rules of an architecture. Raises Unsupported where there are none."""
    return Timing(facts_for(arch, "timing"))
