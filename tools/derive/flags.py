"""Before Volta the reuse flags are not independent of the modifiers.

In texture instructions two of them print as a modifier, and a conversion takes them only for some types.
"""

from collections import defaultdict
from copy import copy

from subptx.ir import Control
from subptx.target.controls import PHASE
from subptx.target.forms import Choice, Form, Wording
from tools.derive.choices import values_of
from tools.derive.learner import learn_controls
from tools.derive.oracle import Asking, read, together
from tools.derive.probes import Probes, alike

_FLAGS = (1, 2, 4, 8)


def settle_flags(probes: Probes, form: Form) -> Asking[str, list[Form]]:
    """The form with its phase, divided into forms within which the flags mean one thing."""
    yield from _learn_phase(probes, form)
    return (yield from _settled(probes, form))


def _settled(probes: Probes, form: Form) -> Asking[str, list[Form]]:
    for position, choice in enumerate(form.choices):
        words = [word for value in choice.entries if form.covers(word := form.usual & ~choice.mask | value)]
        if len(words) > 1 and choice.mask & probes.architecture.body_mask:
            groups = yield from _by_meaning(probes, words)
            if len(groups) > 1:
                parts = yield from _divided(probes, form, position, groups)
                return [x for some in (yield from together(_settled(probes, x) for x in parts)) for x in some]
    return [form]


def _learn_phase(probes: Probes, form: Form) -> Asking[str, None]:
    mask = PHASE << probes.architecture.control_at
    yield from probes.ask(form.usual | value for value in values_of(mask))
    base = probes.known[form.usual]
    assert base
    readings = {value: probes.known[form.usual | value] for value in values_of(mask)}
    entries = {
        value: Wording(each.modifiers[len(base.modifiers) :], ())
        for value, each in readings.items()
        if each and alike(each, base)
    }
    if any(entry.modifiers for entry in entries.values()):
        form.choices = (*form.choices, Choice(mask, (), entries))


def _by_meaning(probes: Probes, words: list[int]) -> Asking[str, list[list[int]]]:
    """The words, grouped by which flags are legal, and which of them print as reuse."""
    complete = probes.architecture.complete
    texts = iter((yield [complete(word, Control(other=flag)) for word in words for flag in _FLAGS]))
    groups = defaultdict(list)
    for word in words:
        answers = [next(texts) for _ in _FLAGS]
        groups[tuple((bool(read(text)), ".reuse" in text) for text in answers)].append(word)
    return list(groups.values())


def _divided(probes: Probes, form: Form, position: int, groups: list[list[int]]) -> Asking[str, list[Form]]:
    choice, parts = form.choices[position], []
    for words in groups:
        part = copy(form)
        entries = {word & choice.mask: choice.entries[word & choice.mask] for word in words}
        part.usual = form.usual if form.usual in words else words[0]
        part.choices = (
            *form.choices[:position],
            choice._replace(entries=entries),
            *form.choices[position + 1 :],
        )
        yield from probes.ask([part.usual])
        yield from learn_controls(probes, part)
        parts.append(part)
    return parts
