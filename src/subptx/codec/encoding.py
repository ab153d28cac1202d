"""Operations to bits. Whatever does not fit is refused."""

from functools import partial

from subptx.codec.memo import Memo
from subptx.codec.ranges import misplaced, why_no_fit
from subptx.errors import Error
from subptx.ir import ZERO, File, LabelRef, Operand, Operation, Reg
from subptx.target.advice import why_unknown
from subptx.target.aliases import ALIASED, with_alias, without_alias
from subptx.target.fields import Field
from subptx.target.forms import Form
from subptx.target.shapes import files_of, kind_of, numbers_of
from subptx.target.spellings import Spelling, spellings_of
from subptx.target.tables import Tables

PREDICATE = Field(((0, 3, 0),), zero=7)
INVERTED = 1 << 3
GUARD_MASK = PREDICATE.mask | INVERTED


class EncodeError(Error):
    """An instruction that has no encoding. `operand` and `index` count from 0, and are None if unknown."""

    def __init__(self, reason: str, operand: int | None = None, index: int | None = None) -> None:
        super().__init__(reason, operand, index)
        self.reason = reason
        self.operand = operand
        self.index = index

    def __str__(self) -> str:
        return self.reason if self.index is None else f"instruction {self.index}: {self.reason}"


class Encoder:
    """Encodes the text of operations: their hidden bits are the caller's to apply."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._placers: Memo[tuple[Field, ...], Memo[Operand, int]] = Memo(lambda x: Memo(partial(_place, x)))
        self._plans: Memo[Spelling, list[Memo[Operand, int]]] = Memo(self._plan)

    def encode(self, operation: Operation) -> tuple[int, Spelling]:
        """The word without its control code, and the spelling that gave it."""
        failure = None
        for spelling in spellings_of(self._tables, operation):
            try:
                word = self._fill(spelling, operation)
            except EncodeError as error:
                failure = failure or error
            else:
                guard = _guard_bits(spelling.form, operation, self._tables.unguarded)
                return word | guard << self._tables.guard_at, spelling
        raise failure or EncodeError(why_unknown(self._tables, operation))

    def _plan(self, spelling: Spelling) -> list[Memo[Operand, int]]:
        return [self._placers[printed.fields] for printed in spelling.printed]

    def _fill(self, spelling: Spelling, operation: Operation) -> int:
        form, word = spelling.form, spelling.bits
        for index, (placer, operand) in enumerate(
            zip(self._plans[spelling], operation.operands, strict=True)
        ):
            try:
                word |= placer[operand]
            except EncodeError as error:
                raise _about(operation, index, error.reason) from None
        if spelling.tied:
            _check_tied(spelling, operation, word)
        if form.forbidden and not form.allows(word):
            raise _forbidden(spelling, operation, word)
        if spelling.dropped and not set(spelling.dropped) <= set(form.elision(word).dropped):
            raise EncodeError(f"{_mnemonic(operation)} needs more operands with these values")
        if fault := misplaced(form, word):
            raise _about(operation, [printed.slot for printed in spelling.printed].index(fault[0]), fault[1])
        if operation.opcode == ALIASED and (plain := without_alias(operation)) is not operation:
            _check_alias(operation, with_alias(plain))
        return word


def _place(fields: tuple[Field, ...], operand: Operand) -> int:
    if isinstance(operand, LabelRef):
        raise EncodeError(f"the label {operand.label} has no address")
    word = 0
    for field, file, number in zip(fields, files_of(kind_of(operand)), numbers_of(operand), strict=True):
        bits = field.put(number)
        if bits is None:
            raise EncodeError(why_no_fit(field, file, number))
        word |= bits
    return word


def _guard_bits(form: Form, operation: Operation, unguarded: int) -> int:
    guard = operation.guard or Reg(File.P, ZERO)
    if operation.guard and (guard.file != form.guard or guard.negate or guard.absolute or guard.suffix):
        takes = f"a guard such as @{form.guard}0 or @!{form.guard}0" if form.guard else "no guard"
        raise EncodeError(f"{_mnemonic(operation)} takes {takes}")
    bits = _GUARDS[guard.number]
    if bits is None:
        raise EncodeError(f"the guard {why_no_fit(PREDICATE, guard.file, guard.number)}")
    return bits | INVERTED * guard.invert if form.guard else unguarded


def _check_tied(spelling: Spelling, operation: Operation, word: int) -> None:
    for printed, operand in zip(spelling.printed, operation.operands, strict=True):
        if tuple(field.get(word) for field in printed.fields) != numbers_of(operand):
            raise EncodeError(f"two operands of {_mnemonic(operation)} share their bits, so they must agree")


def _check_alias(written: Operation, right: Operation) -> None:
    if written.modifiers != right.modifiers:
        raise EncodeError(f"with these operands {_mnemonic(written)} is called {_mnemonic(right)}")


def _forbidden(spelling: Spelling, operation: Operation, word: int) -> EncodeError:
    form = spelling.form
    mask = next(mask for mask, values in form.forbidden.items() if word & mask in values)
    blamed = [index for index, printed in enumerate(spelling.printed) if form.slots[printed.slot].mask & mask]
    return _about(operation, blamed[-1], "this value is not allowed here")


def _about(operation: Operation, index: int, reason: str) -> EncodeError:
    return EncodeError(f"operand {index + 1} of {_mnemonic(operation)}: {reason}", index)


def _mnemonic(operation: Operation) -> str:
    return ".".join((operation.opcode, *operation.modifiers))


_GUARDS = Memo(PREDICATE.put)
