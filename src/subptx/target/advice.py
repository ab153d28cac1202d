"""Why the tables do not have an operation, and the nearest thing that they do have."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher, get_close_matches
from itertools import islice

from subptx.ir import Operation
from subptx.target.aliases import without_alias
from subptx.target.forms import Elision, Form
from subptx.target.shapes import FLOAT, IMM, LABEL, NAME, TARGET, dress_of, kind_of
from subptx.target.spellings import choose, fits, layouts
from subptx.target.tables import Tables

_SHOWN = 4
_SEARCHED = 64
_WORDS = {
    IMM: "an integer",
    FLOAT: "a floating-point number",
    NAME: "a name",
    LABEL: "a label",
    TARGET: "a label",
}
_SIGNS = {"-": "negated", "~": "inverted", "|": "an absolute value"}


def why_unknown(tables: Tables, operation: Operation) -> str:
    """The first thing that is wrong with an operation that has no spelling."""
    opcode, modifiers, operands, _, _ = without_alias(operation)
    forms = tables.forms(opcode)
    if not forms:
        return f"{tables.name} has no instruction {opcode}{_nearest(opcode, set(tables.opcodes))}"
    names = {name for form in forms for name in _modifier_names(form)}
    for modifier in modifiers:
        if modifier not in names:
            return f"{opcode} has no modifier .{modifier}{_nearest('.' + modifier, {'.' + x for x in names})}"
    mnemonic = ".".join((opcode, *modifiers))
    wanted = tuple(map(kind_of, operands))
    named = [form for form in forms if any(map(form.allows, islice(choose(form, modifiers, {}), _SEARCHED)))]
    if not named:
        fitting = [form for form in forms if any(fits(wanted, kinds) for _, kinds in layouts(form))]
        return f"there is no {mnemonic}; the nearest is {_nearest_mnemonic(fitting or forms, modifiers)}"
    matches = [(form, elision) for form in named for elision, kinds in layouts(form) if fits(wanted, kinds)]
    if not matches:
        return _about_kinds(mnemonic, named, wanted)
    return _about_dresses(mnemonic, matches, [dress_of(operand) for operand in operands])


def _nearest(word: str, known: set[str]) -> str:
    by_capitals = {name.upper(): name for name in sorted(known)}
    close = get_close_matches(word.upper(), by_capitals, n=1, cutoff=0.5)
    return f"; did you mean {by_capitals[close[0]]}?" if close else ""


def _modifier_names(form: Form) -> Iterator[str]:
    return (name for choice in form.choices for entry in choice.entries.values() for name in entry.modifiers)


def _nearest_mnemonic(forms: list[Form], modifiers: tuple[str, ...]) -> str:
    def distance(candidate: tuple[str, ...]) -> int:
        return sum(1 if name not in modifiers else -2 for name in candidate)

    candidates = [modifiers for form in forms for modifiers in form.seen]
    for form in forms:
        word = form.usual
        for choice in form.choices:
            allowed = [value for value in choice.entries if form.allows(word & ~choice.mask | value)]
            ranked = [
                (distance(choice.entries[value].modifiers), value != word & choice.mask, value)
                for value in allowed
            ]
            word = word & ~choice.mask | min(ranked)[-1]
        candidates.append(form.wording(word)[0])
    return ".".join((forms[0].opcode, *min(candidates, key=distance)))


def _about_kinds(mnemonic: str, forms: list[Form], wanted: tuple[str, ...]) -> str:
    options = list(dict.fromkeys(kinds for form in forms for _, kinds in layouts(form)))
    options.sort(key=lambda kinds: (len(kinds) != len(wanted), -SequenceMatcher(None, kinds, wanted).ratio()))
    for index, kind in reversed(list(enumerate(wanted))):
        others = [
            x[index]
            for x in options
            if len(x) == len(wanted) and fits((*wanted[:index], x[index], *wanted[index + 1 :]), x)
        ]
        if others:
            allowed = " or ".join(map(_describe, others))
            return f"operand {index + 1} of {mnemonic} must be {allowed}, not {_describe(kind)}"
    listed = " or ".join(f"({', '.join(kinds)})" for kinds in options[:_SHOWN])
    return f"{mnemonic} does not take the operands ({', '.join(wanted)}); it takes {listed}"


def _describe(kind: str) -> str:
    return _WORDS.get(kind) or (kind if "[" in kind else f"a register of file {kind}")


def _about_dresses(mnemonic: str, matches: list[tuple[Form, Elision]], dresses: list[str]) -> str:
    for index, dress in enumerate(dresses):
        known = {
            x
            for form, elision in matches
            for x in _dresses(form, list(form.printed(elision.dropped))[index][0])
        }
        if dress not in known:
            for sign in re.findall("[-~|]", dress):
                if not any(sign in other for other in known):
                    return f"operand {index + 1} of {mnemonic} cannot be {_SIGNS[sign]}"
            plain, others = dress.lstrip("-~|"), {other.lstrip("-~|") for other in known}
            if not plain:
                return f"operand {index + 1} of {mnemonic} needs a suffix, such as {max(others)}"
            return (
                f"operand {index + 1} of {mnemonic} does not take {plain}{_nearest(plain, others - {plain})}"
            )
    return f"{mnemonic} does not take this combination of signs, suffixes and names"


def _dresses(form: Form, index: int) -> set[str]:
    choices = (choice for choice in form.choices if index in choice.operands)
    chosen = {entry.dresses[x.operands.index(index)] for x in choices for entry in x.entries.values()}
    return chosen | {form.slots[index].dress}
