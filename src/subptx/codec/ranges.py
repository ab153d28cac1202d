"""Whether numbers fit: in their fields, and, for wide operands, in their register files."""

from functools import cache, lru_cache
from typing import NamedTuple

from subptx.ir import ZERO, File
from subptx.target.effects import alignment
from subptx.target.fields import Field, double_value
from subptx.target.forms import Form
from subptx.target.shapes import files_of


def why_no_fit(field: Field, file: File | None, number: int) -> str:
    """What a field takes, for a number that it does not."""
    if field.precision:
        bits = field.mask.bit_count()
        kind = (
            f"a {bits}-bit float"
            if field.precision == f"f{bits}"
            else f"the top {bits} bits of an {field.precision}"
        )
        return f"{double_value(number)!r} does not fit in {kind}"
    step = 1 << min((shift for *_, shift in field.runs), default=0)
    low = -(1 << field.top - 1) if field.signed else 0
    high = low + (1 << field.top) - step
    multiple = f" in steps of {step}" if step > 1 else ""
    if not field.runs:
        return f"only {field.get(0):#x} fits here, not {number:#x}"
    if file:
        last = high - (high == field.zero)
        return f"{file}{number} does not fit: the registers here are {file}0 to {file}{last}{multiple}"
    return f"{number:#x} does not fit: the range is {low:#x} to {high:#x}{multiple}"


class Wide(NamedTuple):
    """A register number that names the first of several."""

    operand: int  # its index in the form
    field: Field
    file: File | None
    width: int
    step: int


def misplaced(form: Form, word: int) -> tuple[int, str] | None:
    """The first wide operand that is misaligned or runs off its file: its index in the form, and why."""
    for wide in wide_operands(form, word & deciding_bits(form)):
        if reason := why_misplaced(wide, word):
            return wide.operand, reason
    return None


def why_misplaced(wide: Wide, word: int) -> str | None:
    """What is wrong with one wide operand of a word, if anything."""
    _, field, file, width, step = wide
    number = field.get(word)
    if number != ZERO and number % step:
        return f"{file}{number} starts {width} registers, so its number must be a multiple of {step}"
    if field.zero and number + width > field.zero:
        return f"{file}{number} starts {width} registers, but the last is {file}{field.zero - 1}"
    return None


@cache
def deciding_bits(form: Form) -> int:
    """The bits that decide how wide a form's operands are."""
    mask = 0
    for use in form.uses or ():
        mask |= use.mask
    return mask


@lru_cache(maxsize=1 << 14)
def wide_operands(form: Form, word: int) -> list[Wide]:
    """Those of the words that have these deciding bits."""
    wide = []
    for (index, part), _, mask, entries in form.uses or ():
        read, written = entries.get(word & mask, (0, 0))
        width, slot = (read | written).bit_length(), form.slots[index]
        always_odd = slot.fields[part].flip & 1  # such a word is printed, and the checker reports it
        if width > 1 and not always_odd:
            wide.append(Wide(index, slot.fields[part], files_of(slot.kind)[part], width, alignment(width)))
    return wide
