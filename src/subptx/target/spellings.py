"""Finding the forms that can say an operation, and the bits that its modifiers and dresses stand for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from subptx.ir import Operation
from subptx.target.aliases import without_alias
from subptx.target.controls import METADATA_FLAG
from subptx.target.fields import Field
from subptx.target.forms import NO_ELISION, Choice, Elision, Form, Place, read_operand
from subptx.target.shapes import IMM, LABEL, TARGET, kind_of, shape_of
from subptx.target.tables import Tables

Shapes = tuple[tuple[str, str], ...]


class Printed(NamedTuple):
    """An operand that the text shows."""

    slot: int  # its index in the form
    parts: tuple[int, ...]  # which of its numbers are shown
    fields: tuple[Field, ...]


@dataclass(frozen=True, eq=False)
class Spelling:
    """One way to encode every operation that has certain modifiers and operand shapes."""

    form: Form
    dropped: tuple[Place, ...]
    printed: tuple[Printed, ...]
    bits: int  # all but the guard, the control code and the printed numbers
    numbers: int  # the mask of those

    @cached_property
    def tied(self) -> bool:
        """Whether two printed numbers share bits, as in BAR.SYNC R2, R2."""
        return sum(field.mask for operand in self.printed for field in operand.fields) != self.numbers

    @cached_property
    def reuse(self) -> dict[int, int]:
        """For each reuse flag that it takes, the index of the printed operand that it marks."""
        shown = {operand.slot: index for index, operand in enumerate(self.printed)}
        return {bit: shown[slot] for bit, slot in self.form.reuse.items() if slot in shown}

    @cached_property
    def reusable(self) -> int:
        """The reuse flags that it takes."""
        product = self.reuse and self.form.opcode.endswith("MMA")
        return sum(1 << bit for bit in self.reuse) | METADATA_FLAG * bool(product)


def spellings_of(tables: Tables, operation: Operation) -> tuple[Spelling, ...]:
    """The spellings of an operation, whatever its numbers; the one that compilers use comes first."""
    opcode, modifiers, operands, _, _ = without_alias(operation)
    return _spellings(tables, opcode, modifiers, tuple(map(shape_of, operands)))


def layouts(form: Form) -> Iterator[tuple[Elision, tuple[str, ...]]]:
    """Each list of operand kinds that a form can print, with the elision that gives it."""
    for elision in (NO_ELISION, *(elision for elision in reversed(form.elisions) if elision.dropped)):
        shown = [(form.slots[index], lost) for index, lost in form.printed(elision.dropped)]
        kinds = [kind_of(read_operand(x, x.dress, lost, form.usual)) if lost else x.kind for x, lost in shown]
        yield elision, tuple(kinds)


def fits(wanted: tuple[str, ...], kinds: tuple[str, ...]) -> bool:
    """Whether operands of the wanted kinds can fill a layout. A LabelRef stands for a number to come."""
    if TARGET not in wanted:
        return wanted == kinds
    pairs = zip(wanted, kinds, strict=True)
    return len(wanted) == len(kinds) and all(a == b or (a == TARGET and b in (LABEL, IMM)) for a, b in pairs)


def choose(
    form: Form, modifiers: tuple[str, ...], dresses: dict[int, str], elision: Elision = NO_ELISION
) -> Iterator[int]:
    """The words of a form that print these modifiers, and these dresses on the operands that are given."""
    chosen = {index for choice in form.choices for index in choice.operands}
    if all(form.slots[index].dress == dress for index, dress in dresses.items() if index not in chosen):
        word = form.seen.get(modifiers, form.usual) & ~elision.mask | elision.match
        yield from _choose(form.choices, modifiers, dresses, word, elision.mask)


def _choose(
    choices: tuple[Choice, ...], modifiers: tuple[str, ...], dresses: dict[int, str], word: int, kept: int
) -> Iterator[int]:
    if not choices:
        if not modifiers:
            yield word
        return
    mask, operands, entries = choices[0]
    values = [
        value
        for value, entry in entries.items()
        if modifiers[: len(entry.modifiers)] == entry.modifiers
        and all(
            dresses.get(index, dress) == dress for index, dress in zip(operands, entry.dresses, strict=True)
        )
        and not (value ^ word) & mask & kept
    ]
    for value in sorted(values, key=lambda value: ((value ^ word & mask).bit_count(), value)):
        rest = modifiers[len(entries[value].modifiers) :]
        yield from _choose(choices[1:], rest, dresses, word & ~mask | value, kept)


@lru_cache(maxsize=1 << 14)
def _spellings(
    tables: Tables, opcode: str, modifiers: tuple[str, ...], shapes: Shapes
) -> tuple[Spelling, ...]:
    wanted = tuple(kind for kind, _ in shapes)
    found = (
        _spell(form, elision, modifiers, shapes)
        for form in tables.forms(opcode)
        for elision, kinds in _layouts(form)
        if fits(wanted, kinds)
    )
    return tuple(sorted(filter(None, found), key=partial(_rank, modifiers)))


def _rank(modifiers: tuple[str, ...], spelling: Spelling) -> tuple[bool, bool, int]:
    seen = spelling.form.seen
    return modifiers not in seen, bool(spelling.dropped), -len(seen)


@lru_cache(maxsize=1 << 12)
def _layouts(form: Form) -> list[tuple[Elision, tuple[str, ...]]]:
    return list(layouts(form))


def _spell(form: Form, elision: Elision, modifiers: tuple[str, ...], shapes: Shapes) -> Spelling | None:
    printed = []
    for index, lost in form.printed(elision.dropped):
        fields = {part: field for part, field in enumerate(form.slots[index].fields) if part not in lost}
        printed.append(Printed(index, tuple(fields), tuple(fields.values())))
    dresses = {operand.slot: dress for operand, (_, dress) in zip(printed, shapes, strict=True)}
    numbers = 0
    for field in (field for operand in printed for field in operand.fields):
        numbers |= field.mask
    for word in choose(form, modifiers, dresses, elision):
        if not any(word & mask in values for mask, values in form.forbidden.items() if not mask & numbers):
            return Spelling(form, elision.dropped, tuple(printed), word & ~numbers, numbers)
    return None
