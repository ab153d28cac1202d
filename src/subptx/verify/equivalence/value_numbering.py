"""Numbers for values: computations that are sure to give the same bits get the same number."""

from collections.abc import Hashable

from subptx.semantics.sums import MODULUS
from subptx.verify.equivalence.formulas import Formula, Source

_ONE = -1
"""The number of the constant 1."""


class Numbering:
    """The values of one run through a block. The numbers below `first_free` are those it started with."""

    def __init__(self, first_free: int) -> None:
        self._first_free = first_free
        self.longest_sum = 0
        """A new sum of more terms is not looked into again, so that long chains cost linear time."""
        self._numbers: dict[Hashable, int] = {}
        self._sums: dict[int, dict[int, int]] = {}  # the coefficient of each value in it
        self._choices: dict[int, tuple[Hashable, int, int]] = {}  # a guard, the value if true, and if not

    def number(self, key: Hashable) -> int:
        """The number of a value, which is new only if its key is."""
        return self._numbers.setdefault(key, self._first_free + len(self._numbers))

    def signature(self, formula: Formula, registers: list[int]) -> int:
        """The number of what an instruction other than a sum is about to do."""
        commuting = sorted([self._source(source, registers) for source in formula.commuting])
        inputs = [registers[place] for place in formula.ordered]
        return self.number((formula.head, _guard(formula, registers), *commuting, *inputs))

    def execute(self, formula: Formula, registers: list[int], anchor: int | None = None) -> int:
        """Apply an instruction. An anchor's results are its own: two loads of one address may differ."""
        guard = _guard(formula, registers)
        if formula.terms is not None:
            number = self._sum(formula, registers, guard)
            self._assign(registers, formula.results[0], number, guard)
            return number
        number = self.signature(formula, registers)
        for position, place in enumerate(formula.results):
            self._assign(registers, place, self.number(("result", number, anchor, position)), guard)
        return number

    def _source(self, source: Source, registers: list[int]) -> int:
        return self.number((source.shape, *[registers[place] for place in source.places]))

    def _assign(self, registers: list[int], place: int, value: int, guard: Hashable) -> None:
        if guard and value != (otherwise := self._given(registers[place], guard, holds=False)):
            choice = guard, value, otherwise
            value = self.number(("either", *choice))
            self._choices[value] = choice
        registers[place] = value

    def _given(self, value: int, guard: Hashable, holds: bool) -> int:
        """What a value is in the threads where a guard holds, or in those where it does not."""
        test, then, otherwise = self._choices.get(value, (guard, value, value))
        return value if test != guard else then if holds else otherwise

    def _sum(self, formula: Formula, registers: list[int], guard: Hashable) -> int:
        total: dict[int, int] = {}
        for coefficient, sources in formula.terms or ():
            factors = sorted(
                self._source(each, registers)
                if each.shape
                else self._given(registers[each.places[0]], guard, holds=True)
                for each in sources
            )
            value = self.number(("product", *factors)) if len(factors) > 1 else (*factors, _ONE)[0]
            for part, times in self._sums.get(value, {value: 1}).items():
                total[part] = (total.get(part, 0) + coefficient * times) % MODULUS
        total = {part: times for part, times in total.items() if times}
        if list(total.values()) == [1] and _ONE not in total:
            return next(iter(total))
        known = len(self._numbers)
        number = self.number(frozenset(total.items()))
        if len(self._numbers) > known and len(total) <= self.longest_sum:
            self._sums[number] = total
        return number


def _guard(formula: Formula, registers: list[int]) -> Hashable:
    return formula.guard and (formula.guard.shape, *[registers[place] for place in formula.guard.places])
