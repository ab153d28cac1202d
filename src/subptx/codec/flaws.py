"""Why a word was not decoded, where it is a known instruction with one illegal field."""

from typing import NamedTuple

from subptx.codec.ranges import misplaced
from subptx.codec.sections import codec_for
from subptx.ir import RAW, Control, Operation
from subptx.target import controls, target_for


class Flaw(NamedTuple):
    """What a word would say, and what is wrong with it."""

    operation: Operation
    reason: str
    control: Control | None  # where the fault lies there, and not in a register's number


def flaw_of(arch: str, word: int) -> Flaw | None:
    """None if the word is not known even so."""
    tables = target_for(arch).tables
    plain = with_control(arch, word, Control())
    operation = codec_for(arch).decode_words([plain])[0].operation
    body = plain ^ controls.pack(Control()) << tables.control_at
    for form in tables.forms_with_key(body & tables.key_mask):
        if not form.covers(body):
            continue
        if fault := misplaced(form, body):
            return Flaw(form.read(body), fault[1], None)
        reusable = sum(1 << bit for bit in form.reuse)
        control = controls.unpack((word ^ body) >> tables.control_at, reusable, form.controls)
        if operation.opcode != RAW and (reason := controls.objection(control, form.controls, reusable)):
            return Flaw(operation, reason, control)
    return None


def with_control(arch: str, word: int, control: Control) -> int:
    """The word with another control code."""
    place = target_for(arch).tables.control_at
    return word & ~((1 << controls.WIDTH) - 1 << place) | controls.pack(control) << place
