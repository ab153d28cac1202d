"""The text of an instruction straight from its word, with no Instruction in between.

Words that differ only in their operands' numbers share a template, and each operand's text is looked up by
its bits. This serves the ordinary instruction. One that needs a label or a note, or that cannot be decoded,
gets no text here, and is left to the decoder and `format_instruction`, which define what the text is.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

from subptx.codec import codec_for
from subptx.codec.decoding import GUARDS, Plan
from subptx.codec.encoding import GUARD_MASK
from subptx.codec.memo import Memo
from subptx.codec.ranges import Wide, deciding_bits, why_misplaced, wide_operands
from subptx.ir import Float, Operand
from subptx.module.lifting import WATCHED
from subptx.target import controls, target_for
from subptx.target.aliases import ALIASED, alias_of, takes_alias
from subptx.target.forms import Elision, Form
from subptx.target.shapes import LABEL
from subptx.target.syntax import BASE_AND_OFFSET, HALF_OUTSIDE_BARS
from subptx.text.instructions import format_control, format_source
from subptx.text.operands import format_operand, is_nan
from subptx.text.printer import INDENT, MARK_COLUMN

_WIDTH = len(INDENT) + MARK_COLUMN
_MOST_LINES = 1 << 18
_FLAGS = 0b1111 << 17
"""Among the control bits, those that can be reuse flags."""


class _NotOrdinary(Exception):
    """The word needs the decoder."""


_Piece = tuple[int, Memo[int, str]]
"""Some bits of a word, and by them a piece of its text."""
_Template = Callable[[int], str]
"""Gives the text of any of the words that differ only in their numbers, guard and control code."""
_Variants = tuple[int, Memo[int, _Template | None]]
"""The bits that choose among the templates of one wording, and the templates by them."""


class DirectText:
    """For one architecture."""

    def __init__(self, arch: str) -> None:
        self._tables = tables = target_for(arch).tables
        self._codec = codec_for(arch)
        self._guard = GUARD_MASK << tables.guard_at
        self._control = (1 << controls.WIDTH) - 1 << tables.control_at
        self._before = self._control | self._guard
        self._flags = _FLAGS << tables.control_at
        self._lines: dict[int, str] = {}
        self._forms = Memo(self._forms_with_key)
        self._templates = Memo(self._template)
        self._prefixes = cache(lambda *key: Memo(partial(self._prefix, *key)))
        self._operands = cache(lambda *key: Memo(partial(self._operand, *key)))

    def lines(self, words: Sequence[int]) -> list[str]:
        """Each word's text as `indented` gives it, or "" where it is not ordinary."""
        lines, forms, key = self._lines, self._forms, self._tables.key_mask
        if len(lines) > _MOST_LINES:
            lines.clear()
        for word in set(words).difference(lines):
            line = ""
            for wording, known in forms[word & key]:
                if variants := known[word & wording]:
                    if template := variants[1][word & variants[0]]:
                        try:
                            line = template(word).ljust(_WIDTH) + " @"
                        except _NotOrdinary:
                            line = ""
                    break
            lines[word] = line
        return list(map(lines.__getitem__, words))

    def _forms_with_key(self, key: int) -> list[tuple[int, Memo[int, _Variants | None]]]:
        return [
            (~(form.numbers | self._before), Memo(partial(self._variants, form)))
            for form in self._tables.forms_with_key(key)
        ]

    def _variants(self, form: Form, wording: int) -> _Variants | None:
        if not form.knows(wording):
            return None
        mask = deciding_bits(form)
        for other in (*form.forbidden, *(elision.mask for elision in form.elisions)):
            mask |= other
        return mask & form.numbers | self._flags, Memo(partial(self._variant, form, wording))

    def _variant(self, form: Form, wording: int, bits: int) -> _Template | None:
        word = wording | bits & ~self._flags
        if not form.allows(word):
            return None
        flags = (bits & self._flags) // (self._flags & -self._flags)
        return self._templates[form, wording, form.elision(word), word & deciding_bits(form), flags]

    def _template(self, key: tuple[Form, int, Elision, int, int]) -> _Template | None:
        form, wording, elision, deciding, flags = key
        if form.opcode in WATCHED | BASE_AND_OFFSET or any(slot.kind == LABEL for slot in form.slots):
            return None
        plan = self._codec.decoder.plans[form, wording, elision]
        if not plan.is_usual or flags & ~sum(1 << bit for bit in plan.reuse):
            return None
        printed, wide = [index for index, _ in form.printed(elision.dropped)], wide_operands(form, deciding)
        for each in wide:
            if each.operand not in printed and (
                each.field.mask & ~elision.mask or why_misplaced(each, elision.match)
            ):
                return None
        reused = {position for bit, position in plan.reuse.items() if flags >> bit & 1}
        outside = form.opcode in HALF_OUTSIDE_BARS
        operands = [
            (mask, self._operands(outside, reader, position in reused, own))
            for position, (index, (mask, reader)) in enumerate(zip(printed, plan.operands, strict=True))
            for own in [tuple(each._replace(operand=0) for each in wide if each.operand == index)]
        ]
        prefix = self._before, self._prefixes(form.controls, plan.reusable, form.guard)
        if not self._tables.older_spelling and takes_alias(form.opcode, plan.modifiers, len(operands)):
            return _aliased(plan, prefix, operands)
        return _joining(prefix, ".".join((form.opcode, *plan.modifiers)), operands)

    def _operand(
        self, outside: bool, reader: Memo[int, Operand], reused: bool, wide: tuple[Wide, ...], bits: int
    ) -> str:
        operand = reader[bits]
        if (wide and any(why_misplaced(x, bits) for x in wide)) or (
            type(operand) is Float and is_nan(operand)
        ):
            raise _NotOrdinary
        return format_source(operand, reused, self._tables.older_spelling, outside)

    def _prefix(self, legal: int, reusable: int, file: str, bits: int) -> str:
        control = self._codec.controls[bits & self._control, legal, reusable]
        own = bits >> self._tables.guard_at & GUARD_MASK
        if not control or control.other or not (file or own == self._tables.unguarded):
            raise _NotOrdinary
        guard = GUARDS[file, own] if file else None
        return f"{INDENT}{format_control(control)} {f'@{format_operand(guard)} ' if guard else ''}"


def _joining(prefix: _Piece, name: str, operands: Sequence[_Piece]) -> _Template:
    """The usual numbers of operands are written out, which saves a quarter of the time.

    An infinity's text ends in a space, which is dropped at the end of an instruction.
    """
    before, first = prefix
    match operands:
        case (m, a), (n, b):
            return lambda x: f"{first[x & before]}{name} {a[x & m]}, {b[x & n].rstrip()} ;"
        case (m, a), (n, b), (o, c):
            return lambda x: f"{first[x & before]}{name} {a[x & m]}, {b[x & n]}, {c[x & o].rstrip()} ;"
        case (m, a), (n, b), (o, c), (p, d):
            return lambda x: (
                f"{first[x & before]}{name} {a[x & m]}, {b[x & n]}, {c[x & o]}, {d[x & p].rstrip()} ;"
            )
    return lambda x: f"{first[x & before]}{name} {', '.join([a[x & m] for m, a in operands])}".rstrip() + " ;"


def _aliased(plan: Plan, prefix: _Piece, operands: Sequence[_Piece]) -> _Template:
    """For an opcode whose name depends on its sources."""
    named = cache(
        lambda alias: _joining(prefix, ".".join(filter(None, (ALIASED, alias, *plan.modifiers))), operands)
    )
    _, (m, a), (n, b), (o, c) = plan.operands
    return lambda x: named(alias_of(a[x & m], b[x & n], c[x & o]))(x)


direct_text_for = cache(DirectText)
