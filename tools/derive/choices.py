"""Finding the choices: groups of bits that each print one stretch of the modifiers, and some dresses."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

from subptx.ir import Operation
from subptx.target.forms import Choice, Wording
from subptx.target.storage import spread
from tools.derive.oracle import Asking
from tools.derive.probes import Probes, alike, dresses

MAX_BITS = 11


class _Group(NamedTuple):
    choice: Choice
    stretch: tuple[int, int] | None  # the modifiers of the base word that it replaces, if it changes any


def values_of(mask: int) -> list[int]:
    """Every value of these bits."""
    return [spread(value, mask) for value in range(1 << mask.bit_count())]


class Chooser:
    """Tabulates groups of bits around one base word."""

    def __init__(self, probes: Probes, base: int, operation: Operation) -> None:
        self._probes = probes
        self._base = base
        self._operation = operation
        self._groups: dict[int, _Group] = {}

    def settle(self, masks: list[int], *, shed: bool) -> Asking[str, tuple[Choice, ...] | None]:
        """Choices for these groups, joined where they print in the same place.

        Where a join would be too large to tabulate, `shed` gives up a group; without it there is no answer.
        """
        while True:
            new = [mask for mask in masks if mask not in self._groups]
            yield from self._probes.ask(
                self._base & ~mask | value for mask in new for value in values_of(mask)
            )
            self._groups |= {mask: self._tabulate(mask) for mask in new}
            clashes = [
                one | other
                for one, other in combinations(masks, 2)
                if _clash(self._groups[one], self._groups[other])
            ]
            if not clashes:
                return (yield from self._in_order([self._groups[mask] for mask in masks]))
            joined = join(masks, clashes)
            if all(mask.bit_count() <= MAX_BITS for mask in joined):
                masks = joined
            elif shed:
                largest = max(joined, key=int.bit_count)
                masks = [mask for mask in masks if mask != max(mask for mask in masks if mask & largest)]
            else:
                return None

    def _tabulate(self, mask: int) -> _Group:
        readings = {value: self._probes.known[self._base & ~mask | value] for value in values_of(mask)}
        table = {value: x for value, x in readings.items() if x and alike(x, self._operation)}
        base, worn = self._operation.modifiers, {value: dresses(x) for value, x in table.items()}
        operands = tuple(
            index for index, column in enumerate(zip(*worn.values(), strict=True)) if len(set(column)) > 1
        )
        lists = {x.modifiers for x in table.values()}
        start = min(_common(base, other) for other in lists)
        tail = min(_common(base[start:][::-1], other[start:][::-1]) for other in lists)
        entries = {
            value: Wording(
                x.modifiers[start : len(x.modifiers) - tail], tuple(worn[value][i] for i in operands)
            )
            for value, x in table.items()
        }
        return _Group(Choice(mask, operands, entries), (start, len(base) - tail) if len(lists) > 1 else None)

    def _in_order(self, groups: list[_Group]) -> Asking[str, tuple[Choice, ...]]:
        """The choices as their modifiers print, with constant ones for the modifiers that none changes."""
        placed = [(group.stretch, group.choice) for group in groups if group.stretch]
        rivals = [(a, b) for (at, a), (other, b) in combinations(placed, 2) if at == other]
        yield from self._probes.ask(word for a, b in rivals for word, _ in self._both(a, b))
        earlier: dict[int, set[int]] = {choice.mask: set() for _, choice in placed}
        for a, b in rivals:
            for first, second in ((a, b), (b, a)):
                if self._precedes(first, second):
                    earlier[second.mask].add(first.mask)
        for middle, last in product(earlier, repeat=2):
            if middle in earlier[last]:
                earlier[last] |= earlier[middle]
        choices, done, base = [], 0, self._operation.modifiers
        for (start, end), choice in sorted(placed, key=lambda item: (item[0], len(earlier[item[1].mask]))):
            choices += [*_constant(base[done:start]), choice]
            done = end
        return (*choices, *_constant(base[done:]), *(group.choice for group in groups if not group.stretch))

    def _both(self, a: Choice, b: Choice) -> Iterator[tuple[int, tuple[str, ...]]]:
        """A few words in which both choices print modifiers, with those modifiers if `a` comes first."""
        some = (
            [(v, entry.modifiers) for v, entry in x.entries.items() if entry.modifiers][:3] for x in (a, b)
        )
        for (one, first), (other, second) in product(*some):
            yield self._base & ~a.mask & ~b.mask | one | other, first + second

    def _precedes(self, a: Choice, b: Choice) -> bool:
        readings = ((self._probes.known[word], modifiers) for word, modifiers in self._both(a, b))
        return any(
            x and f".{'.'.join(modifiers)}." in f".{'.'.join(x.modifiers)}." for x, modifiers in readings
        )


def join(masks: list[int], links: list[int]) -> list[int]:
    """The masks, with those that a link touches made into one, together with the link."""
    for link in links:
        touched = sum(mask for mask in masks if mask & link)
        masks = [mask for mask in masks if not mask & link] + [touched | link]
    return sorted(masks)


def _constant(modifiers: tuple[str, ...]) -> list[Choice]:
    return [Choice(0, (), {0: Wording(modifiers, ())})] if modifiers else []


def _common(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _clash(one: _Group, other: _Group) -> bool:
    if set(one.choice.operands) & set(other.choice.operands):
        return True
    a, b = one.stretch, other.stretch
    return bool(a and b and a[0] < b[1] and b[0] < a[1])
