"""Bits to operations. A reading is given only if it encodes to the same bits."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from subptx.codec.encoding import GUARD_MASK, INVERTED, PREDICATE, EncodeError, Encoder
from subptx.codec.memo import Memo
from subptx.codec.ranges import misplaced
from subptx.ir import ZERO, File, Operand, Operation, Reg
from subptx.target.aliases import ALIASED, with_alias
from subptx.target.forms import NO_ELISION, Elision, Form, Slot, read_operand
from subptx.target.spellings import spellings_of
from subptx.target.tables import Tables


class Reading(NamedTuple):
    """An operation, with what decides which control codes it takes."""

    operation: Operation
    controls: int
    reusable: int


class Plan(NamedTuple):
    """How to read every word that differs from another only in its printed numbers."""

    modifiers: tuple[str, ...]
    operands: Sequence[tuple[int, Memo[int, Operand]]]
    is_usual: bool  # the encoder would give just these bits, so none are hidden
    reusable: int
    reuse: Mapping[int, int]  # by reuse flag, the operand that it marks


class Decoder:
    """Decodes words whose control bits are zero."""

    def __init__(self, tables: Tables, encoder: Encoder) -> None:
        self._tables = tables
        self._encoder = encoder
        self._body = ~(GUARD_MASK << tables.guard_at)
        self._forms = Memo(self._forms_with_key)
        self.plans = Memo(self._plan)
        self._operands: Memo[tuple[Slot, str, tuple[int, ...]], Memo[int, Operand]]
        self._operands = Memo(lambda key: Memo(partial(read_operand, *key)))

    def decode(self, word: int) -> Reading | None:
        """The reading of a word, or None if the tables cannot account for all its bits."""
        for form, wording, known in self._forms[word & self._tables.key_mask]:
            if known[word & wording] and (not form.forbidden or form.allows(word)):
                elision = form.elision(word)
                # nvdisasm's text for IADD3 R0, PT, P1 is that of IADD3 R0, P1, PT: then leave nothing out.
                for left_out in (elision, NO_ELISION):
                    if reading := self._read(form, word, wording, left_out):
                        return reading
        return None

    def _forms_with_key(self, key: int) -> list[tuple[Form, int, Memo[int, bool]]]:
        return [
            (form, self._body & ~form.numbers, Memo(form.knows)) for form in self._tables.forms_with_key(key)
        ]

    def _read(self, form: Form, word: int, wording: int, elision: Elision) -> Reading | None:
        modifiers, readers, is_usual, reusable, _ = self.plans[form, word & wording, elision]
        bits = word >> self._tables.guard_at & GUARD_MASK
        if misplaced(form, word) or (not form.guard and bits != self._tables.unguarded):
            return None
        guard = GUARDS[form.guard, bits] if form.guard else None
        operands = tuple([reader[word & mask] for mask, reader in readers])
        operation = tuple.__new__(Operation, (form.opcode, modifiers, operands, guard, 0))
        controls = form.controls
        if not is_usual:
            try:
                usual, spelling = self._encoder.encode(operation)
            except EncodeError:
                return None
            if (word ^ usual) & (form.numbers | spelling.form.numbers):
                return None  # renaming a register would change what such hidden bits mean
            operation, controls = operation._replace(hidden=word ^ usual), spelling.form.controls
        aliased = form.opcode == ALIASED and not self._tables.older_spelling
        return Reading(with_alias(operation) if aliased else operation, controls, reusable)

    def _plan(self, key: tuple[Form, int, Elision]) -> Plan:
        form, word, elision = key
        dropped = elision.dropped
        modifiers, dresses = form.wording(word)
        readers = [
            (form.slots[index].mask, self._operands[form.slots[index], dresses[index], lost])
            for index, lost in form.printed(dropped)
        ]
        spellings = spellings_of(self._tables, form.read(word, dropped))
        if not spellings:
            return Plan(modifiers, readers, False, 0, {})
        first = spellings[0]
        unprinted = form.numbers & ~first.numbers
        plain = (
            first.form is form and first.dropped == dropped and not (first.bits ^ elision.match) & unprinted
        )
        return Plan(
            modifiers, readers, plain and word == first.bits & ~form.numbers, first.reusable, first.reuse
        )


def _guard(key: tuple[str, int]) -> Reg | None:
    file, bits = key
    guard = Reg(File(file), PREDICATE.get(bits), invert=bool(bits & INVERTED))
    return guard if guard.number != ZERO or guard.invert else None


GUARDS = Memo(_guard)
