"""Fixed latencies at a call or return to another section.

The hazard checker cannot see the code there, which may use any register at once. So each access of NEW must
be over by then, whatever follows it, unless the same kind of instruction of OLD makes that access as late.
NEW and OLD are as the package's docstring defines them.
"""

from collections.abc import Hashable

from subptx.verify.findings import Code, Finding
from subptx.verify.hazards.latencies import cycles_of
from subptx.verify.program import Program
from subptx.verify.register_sets import mask_of, names_of
from subptx.verify.walk import FOLLOW, Walk


class _UnderWay(Walk[int]):
    """Finds the instructions that are a short way before a departure. The state is the cycles gone by."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._cycles = [cycles_of(control, program.timing) for control in program.controls]
        self._ranks = {index: rank for rank, index in enumerate(sorted(program.departures))}
        self.found: dict[Hashable, tuple[int, int, int, int]] = {}
        """By departure and access: the cycles that it may still take, its registers, and the two indices."""
        for block, index in program.reachable():
            if self._cycles[index] < program.footprints[index].reach and index not in self._ranks:
                self.seen.clear()
                self.follow(block, index, self._cycles[index], FOLLOW)

    def scan(self, start: int, stop: int, state: int, registers: int) -> tuple[int, int]:
        for index in range(start, stop):
            state += self._cycles[index]
            if state >= self.program.footprints[self.origin].reach:
                return state, 0
            if index in self._ranks:
                self._record(index, state)
        return state, registers

    def _record(self, departure: int, elapsed: int) -> None:
        effects = self.program.effects[self.origin]
        for access in effects.accesses:
            if (left := self.program.timing.reach(effects, access) - elapsed) > 0:
                key = self._ranks[departure], effects.opcode, effects.modifiers, access
                entry = left, mask_of(access), departure, self.origin
                self.found[key] = max(entry, self.found.get(key, entry))


def compare_departures(new: Program, old: Program) -> list[Finding]:
    """The accesses that NEW leaves under way for longer than OLD does. Their departures must correspond."""
    ours = _UnderWay(new).found if new.departures else {}
    theirs = _UnderWay(old).found if ours else {}
    return [
        Finding(
            Code.STALL_RAW,
            f"code outside the section may use {names_of(registers)} sooner than it can in the original",
            f"add {short} to the stalls between the two",
            new.site(departure),
            new.site(origin),
            shortfall=short,
        )
        for key, (left, registers, departure, origin) in ours.items()
        if (short := left - theirs.get(key, (0,))[0]) > 0
    ]
