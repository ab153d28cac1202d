"""Finding what nvdisasm leaves out: PT outputs, RZ in addresses, default immediates."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

from subptx.ir import ZERO, File
from subptx.target.forms import WHOLE, Elision, Form, Place
from subptx.target.shapes import IMM, files_of
from tools.derive.choices import values_of
from tools.derive.oracle import Asking
from tools.derive.probes import Probes, same

_TRY_ALL_BITS = 4
_DEFAULTS = (0, 0xFF)


class _Special(NamedTuple):
    """A value that may make its place vanish, or keep another from vanishing."""

    place: Place
    mask: int
    match: int
    suspect: bool  # it may matter only together with others


def learn_elisions(probes: Probes, form: Form) -> Asking[str, None]:
    """Set form.elisions."""
    specials = list(_specials(form))
    yield from probes.ask(_word(form, [special]) for special in specials)
    vanishing = [special for special in specials if _dropped(probes, form, [special])]
    by_place: dict[Place, list[_Special | None]] = {}
    for special in specials:
        if special in vanishing or (special.suspect and vanishing):
            by_place.setdefault(special.place, [None]).append(special)
    cases = sorted(
        ([special for special in case if special] for case in product(*by_place.values())), key=len
    )
    yield from probes.ask(_word(form, case) for case in cases)
    for case in cases:
        word = _word(form, case)
        if (
            not same(probes.known[word], form.read(word))
            and (dropped := _dropped(probes, form, case)) is not None
        ):
            mask = sum(special.mask for special in case)
            form.elisions = (Elision(mask, word & mask, dropped), *form.elisions)


def _specials(form: Form) -> Iterator[_Special]:
    for index, slot in enumerate(form.slots):
        address = "[" in slot.kind
        for part, (field, file) in enumerate(zip(slot.fields, files_of(slot.kind), strict=True)):
            place = (index, part if address else WHOLE)
            special = field.put(ZERO if file else 0)
            if slot.kind == IMM and 0 < field.mask.bit_count() <= _TRY_ALL_BITS:
                yield from (_Special(place, field.mask, value, False) for value in values_of(field.mask))
            elif slot.kind == IMM:
                defaults = (bits for bits in map(field.put, _DEFAULTS) if bits is not None and field.mask)
                yield from (_Special(place, field.mask, bits, False) for bits in defaults)
            elif special is None or not field.mask or field.precision:
                continue
            elif file in (File.P, File.UP):
                sign = sum(c.mask for c in form.choices if c.operands == (index,) and c.mask.bit_count() == 1)
                yield from (
                    _Special(place, field.mask | sign, special | bit, True) for bit in values_of(sign)
                )
            else:
                yield _Special(place, field.mask, special, address and "[]" not in slot.kind)


def _word(form: Form, case: list[_Special]) -> int:
    word = form.usual
    for special in case:
        word = word & ~special.mask | special.match
    return word


def _dropped(probes: Probes, form: Form, case: list[_Special]) -> tuple[Place, ...] | None:
    """Which of the special places are not printed, or None if that is not all that happens."""
    word = _word(form, case)
    if form.covers(word):
        places = [special.place for special in reversed(case)]
        for dropped in (x for count in range(len(case) + 1) for x in combinations(places, count)):
            if same(probes.known[word], form.read(word, dropped)):
                return tuple(sorted(dropped))
    return None
