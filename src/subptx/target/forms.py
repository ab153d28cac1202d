"""A form: a family of instruction words that print with the same kinds of operands.

Every bit of a word, apart from its guard and control code, belongs to a field (a number in an operand), to a
choice (a table of modifiers, signs and names), to the free bits that the text does not show, or is fixed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from subptx.ir import Operand, Operation
from subptx.target.fields import Field
from subptx.target.shapes import build, without_terms

USUAL_DESCRIPTOR = 4
"""The uniform register that holds an unprinted descriptor, unless hidden bits say otherwise."""
WHOLE = -1
"""In place of the index of one of an operand's numbers: the operand itself."""
Place = tuple[int, int]
"""The index of an operand in its form, and the index of one of its numbers or WHOLE."""


class Slot(NamedTuple):
    """One operand of a form."""

    kind: str
    dress: str  # unless a choice sets it
    fields: tuple[Field, ...]

    @property
    def mask(self) -> int:
        """The bits of its numbers."""
        return sum(part.mask for part in self.fields)


def read_operand(slot: Slot, dress: str, lost: tuple[int, ...], word: int) -> Operand:
    """One operand of a word, without the registers of an address that are not printed."""
    return _operand(slot.kind, dress, lost, *[part.get(word) for part in slot.fields])


@lru_cache(maxsize=1 << 14)
def _operand(kind: str, dress: str, lost: tuple[int, ...], *numbers: int) -> Operand:
    return without_terms(build(kind, dress, numbers), lost)


class Wording(NamedTuple):
    """What one value of a choice prints."""

    modifiers: tuple[str, ...]
    dresses: tuple[str, ...]


class Choice(NamedTuple):
    """Bits that are read together, through a table. Values that it lacks are not of this form."""

    mask: int
    operands: tuple[int, ...]  # whose dresses it sets
    entries: Mapping[int, Wording]


class Elision(NamedTuple):
    """Operands, or registers in an address, that are not printed when `word & mask == match`."""

    mask: int
    match: int
    dropped: tuple[Place, ...]


NO_ELISION = Elision(0, 0, ())


class Use(NamedTuple):
    """How one register operand is used, by the bits that decide it. Values that it lacks are unknown."""

    place: Place
    slot: int
    mask: int
    entries: Mapping[int, tuple[int, int]]  # (read, written); bit n is the n-th register from the named one


@dataclass(eq=False)
class Form:
    """See the module's description. Only the derivation changes one."""

    opcode: str
    usual: int  # a word of this form, with the values that compilers give to its unprinted bits
    fixed: int
    free: int
    guard: str  # the register file of its guard, or "" if it takes none
    slots: tuple[Slot, ...]
    choices: tuple[Choice, ...]  # in the order of their modifiers
    elisions: tuple[Elision, ...] = ()  # the first that matches applies
    forbidden: Mapping[int, frozenset[int]] = field(default_factory=dict)  # by mask: not of this form
    controls: int = 0  # the control codes that it takes: see subptx.target.controls
    reuse: Mapping[int, int] = field(default_factory=dict)  # by reuse bit: the operand
    uses: tuple[Use, ...] | None = None  # None if its effects are unknown
    descriptor: Field | None = None  # among the free bits: a pair of uniform registers that it reads
    seen: Mapping[tuple[str, ...], int] = field(default_factory=dict)  # by modifiers: a compiler's word

    @cached_property
    def numbers(self) -> int:
        """The bits of all fields."""
        mask = 0
        for slot in self.slots:
            mask |= slot.mask
        return mask

    def covers(self, word: int) -> bool:
        """Whether the word is of this form."""
        return self.knows(word) and self.allows(word)

    def knows(self, word: int) -> bool:
        """Whether the word has this form's fixed bits, and an entry in each of its choices."""
        if (word ^ self.usual) & self.fixed:
            return False
        return all(word & choice.mask in choice.entries for choice in self.choices)

    def allows(self, word: int) -> bool:
        """Whether the word avoids the forbidden combinations."""
        return not any(word & mask in values for mask, values in self.forbidden.items())

    def elision(self, word: int) -> Elision:
        """What is not printed of this word."""
        for elision in self.elisions:
            if word & elision.mask == elision.match:
                return elision
        return NO_ELISION

    def wording(self, word: int) -> tuple[tuple[str, ...], list[str]]:
        """The modifiers of a word, and the dress of each operand."""
        modifiers: tuple[str, ...] = ()
        dresses = [slot.dress for slot in self.slots]
        for choice in self.choices:
            entry = choice.entries[word & choice.mask]
            modifiers += entry.modifiers
            for index, dress in zip(choice.operands, entry.dresses, strict=True):
                dresses[index] = dress
        return modifiers, dresses

    def printed(self, dropped: tuple[Place, ...]) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The index of each operand that is printed, with the indices of the numbers that it loses."""
        for index in range(len(self.slots)):
            if (index, WHOLE) not in dropped:
                yield index, tuple([part for owner, part in dropped if owner == index])

    def read(self, word: int, dropped: tuple[Place, ...] | None = None) -> Operation:
        """What a word that it covers says, without guard, alias or hidden bits."""
        modifiers, dresses = self.wording(word)
        printed = self.printed(self.elision(word).dropped if dropped is None else dropped)
        operands = tuple(
            [read_operand(self.slots[index], dresses[index], lost, word) for index, lost in printed]
        )
        return Operation(self.opcode, modifiers, operands)
