"""Safe distances between instructions. These are bounds for correctness, not estimates of speed."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from itertools import chain, product
from typing import Any

from subptx.ir import CARRY, GUARD, Access, Effects, File, Kind
from subptx.target.facts import facts_for, most_specific

ANY = "*"
DEPENDENCES = ("raw", "waw", "war")
_ADDER = "alu"
"""The class that takes a carry sooner than others take the condition code."""
_SLOTS = {0: "a", 1: "b", 2: "c"}

Rows = Mapping[str, Mapping[str, int]]
Cell = tuple[str, str, str, str]
"""A place in the table: the dependence, the register file, and the roles of the two accesses."""


class Timing:
    """One architecture's timing rules. A distance is a sum of stalls, the second instruction's excluded."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._classes = _by_member(facts["classes"])
        self._read_queues = _by_member(facts["read_queues"])
        self._reuse_caches = _by_member(facts.get("reuse_caches", {}))
        self._roles: Mapping[str, Mapping[str, list[str]]] = facts["roles"]
        self._min_stalls: Mapping[str, int] = facts["min_stall"]
        self._tolerated_stalls: Mapping[str, int] = facts.get("tolerated_stall", {})
        self._like: Mapping[str, str] = facts.get("like", {})
        self._gaps: Rows = facts["gaps"]
        self._late_reads = _by_file(facts["late_reads"])
        self._also_timed: list[str] = facts.get("also_timed", "").split()
        self._early_results = _by_file(facts["early_results"])
        self._rows: dict[tuple[str, str], Rows] = {
            (dependence, file): rows for dependence in DEPENDENCES for file, rows in facts[dependence].items()
        }
        self._known_classes: dict[tuple[str, tuple[str, ...]], str] = {}
        self._known_distances: dict[Hashable, int] = {}
        self._known_bounds: dict[tuple[str, str], int] = {}
        self._known_gaps: dict[tuple[str, tuple[str, ...]], Mapping[str, int]] = {}
        self._known_reaches: dict[tuple[bool, File, str], int] = {}
        self.measured_on: str | None = facts.get("measured_on")
        """The GPU on which the distances were confirmed, if any."""
        self.dual_issue_apart: list[str] = facts.get("dual_issue_apart", "").split()
        """Where a stall of 0 pairs two instructions, the units that only one of them can use; else empty."""
        self.read_fences: list[str] = facts.get("read_fences", "").split()
        """The opcodes that wait until all earlier loads and stores have read their sources."""
        self.forwarding: Mapping[str, int] = facts.get("forwarding", {})
        """By queue, how long after reading its sources an operation's result can be accumulated on."""
        self.scoreboard_delay: int = facts["scoreboard_delay"]
        """The least distance from setting a scoreboard to waiting on it."""
        self.horizon: int = max(max(row.values()) for rows in self._rows.values() for row in rows.values())
        """The largest distance."""
        self.longest_gap: int = max((max(row.values()) for row in self._gaps.values()), default=0)

    def distance(self, first: Effects, a: Access, second: Effects, b: Access) -> int:
        """The least distance when `a` and `b` overlap and one writes; 0 where only a wait can protect it."""
        key = first[:2], second[:2], b.number - a.number, a.file, a[2:], b[2:]
        if key not in self._known_distances:
            self._known_distances[key] = max(map(self.entry, self.cells(first, a, second, b)), default=0)
        return self._known_distances[key]

    def cells(self, first: Effects, a: Access, second: Effects, b: Access) -> Iterator[Cell]:
        """The places in the table that govern two accesses: one for each register that they share."""
        if self._is_timed(first, a):
            dependence = "war" if not a.write else "waw" if b.write else "raw"
            ours, theirs = self.roles(first, a), self.roles(second, b)
            for number in range(max(a.number, b.number), min(a.number + a.width, b.number + b.width)):
                row = ours[min(number - a.number, len(ours) - 1)]
                yield dependence, a.file, row, theirs[min(number - b.number, len(theirs) - 1)]

    def entry(self, cell: Cell) -> int:
        """The distance at a place in the table."""
        row = self._row(*cell[:3])
        return row.get(cell[3], row.get(self._like.get(cell[3], ANY), row[ANY]))

    def bound(self, first: Effects, second: Effects) -> int:
        """A distance that is enough whichever R registers two instructions share. It is quick to find."""
        key = self.class_of(first), self.class_of(second)
        if key not in self._known_bounds:
            ours, theirs = ([name, *chain(*self._roles.get(name, {}).values())] for name in key)
            cells = product(DEPENDENCES, [File.R], ours, theirs)
            self._known_bounds[key] = max(map(self.entry, cells))
        return self._known_bounds[key]

    def reach(self, effects: Effects, access: Access) -> int:
        """The largest distance that any later instruction may need from this access."""
        if not self._is_timed(effects, access):
            return 0
        return max(self._reach(access.write, access.file, role) for role in self.roles(effects, access))

    def late(self, effects: Effects, access: Access) -> bool:
        """Whether the access happens at a time that only a scoreboard or a wgmma wait tells."""
        if not effects.traits.variable or access.file is File.B:
            return False
        return access.write or _is_among(effects, self._late_reads[access.file])

    def early(self, effects: Effects, access: Access) -> bool:
        """Whether this late result is ready once the sources are read: a read scoreboard covers it."""
        return access.write and _is_among(effects, self._early_results[access.file])

    def min_stall(self, effects: Effects) -> int:
        """The least stall of this instruction, whatever follows."""
        return most_specific(self._min_stalls, effects.opcode, effects.modifiers) or 1

    def tolerated_stall(self, effects: Effects) -> int:
        """The least stall that is no finding: older compilers gave some less than `min_stall`."""
        tolerated = most_specific(self._tolerated_stalls, effects.opcode, effects.modifiers)
        return tolerated or self.min_stall(effects)

    def gaps_after(self, effects: Effects) -> Mapping[str, int]:
        """By opcode or unit, how far behind this instruction others must stay, whatever their registers."""
        key = effects.opcode, effects.modifiers
        if key not in self._known_gaps:
            self._known_gaps[key] = most_specific(self._gaps, *key) or {}
        return self._known_gaps[key]

    def gap(self, first: Effects, second: Effects) -> int:
        """The least distance between two instructions, whatever their registers."""
        if first.traits.kind is not Kind.FENCE or not (row := self.gaps_after(first)):
            return 0
        return most_specific(row, second.opcode, second.modifiers) or row.get(second.traits.unit, 0)

    def read_queue(self, effects: Effects) -> str:
        """Variable operations with the same non-empty read queue fetch their sources in order."""
        return self._read_queues.get(effects.opcode, effects.traits.queue)

    def reuse_cache(self, effects: Effects) -> str | None:
        """The reuse cache that an instruction reads through: "" for the main one, or None."""
        name = self._reuse_caches.get(self.class_of(effects)) or self._reuse_caches.get(effects.traits.unit)
        takes_flags = self.dual_issue_apart and effects.reusable  # before Volta, late ones that do share it
        return name or (None if effects.traits.variable and not takes_flags else "")

    def class_of(self, effects: Effects) -> str:
        """The instructions of one class have the same distances."""
        key = effects.opcode, effects.modifiers
        if key not in self._known_classes:
            unit = effects.traits.unit
            self._known_classes[key] = most_specific(self._classes, *key) or self._classes.get(unit, unit)
        return self._known_classes[key]

    def roles(self, effects: Effects, access: Access) -> list[str]:
        """The row or column of each register of an access. The last also stands for any further ones."""
        name = self.class_of(effects)
        if access.operand == GUARD:
            return self._roles.get(name, {}).get("guard", ["guard"])
        if access.file is File.P and access.number == CARRY and (access.write or name == _ADDER):
            return ["carry"]
        if name not in self._roles or access.file is not File.R:
            return [name]
        return self._roles[name].get("result" if access.write else _SLOTS.get(access.slot, ""), [name])

    def _is_timed(self, effects: Effects, access: Access) -> bool:
        if access.write and effects.traits.unit in self._also_timed:
            return True
        return access.file is not File.B and not self.late(effects, access)

    def _row(self, dependence: str, file: str, role: str) -> Mapping[str, int]:
        rows = self._rows[dependence, file]
        return rows.get(role) or rows[ANY]

    def _reach(self, write: bool, file: File, role: str) -> int:
        key = write, file, role
        if key not in self._known_reaches:
            rows = (self._row(each, file, role) for each in (("raw", "waw") if write else ("war",)))
            self._known_reaches[key] = max(max(row.values()) for row in rows)
        return self._known_reaches[key]


def _by_member(groups: Mapping[str, str]) -> dict[str, str]:
    return {member: name for name, members in groups.items() for member in members.split()}


def _by_file(groups: Mapping[str, str]) -> dict[File, dict[str, bool]]:
    return {file: dict.fromkeys(groups.get(file, "").split(), True) for file in File}


def _is_among(effects: Effects, members: Mapping[str, bool]) -> bool:
    if not members or ANY in members or effects.traits.unit in members:
        return bool(members)
    return bool(most_specific(members, effects.opcode, effects.modifiers))


@cache
def timing_for(arch: str) -> Timing:
    """The timing rules of an architecture. Raises Unsupported where there are none."""
    return Timing(facts_for(arch, "timing"))
