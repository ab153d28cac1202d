"""Forms as JSON: one file for each opcode, one line for each part of a form.

A mask is written as its ranges of bits ("16-23,91"), and a value under a mask as those bits alone, in hex.
"""

import json
from functools import cache
from typing import Any

from subptx.target.fields import Field
from subptx.target.forms import Choice, Elision, Form, Slot, Use, Wording

FORMAT = 1
_FIELDS: dict[str, Field] = {}
"""Thousands of forms share a few hundred fields, and what is worked out from one."""
_LISTS = ("operands", "choices", "elisions", "uses")


def loads(opcode: str, text: str) -> list[Form]:
    """The forms in one opcode's file."""
    return [_load_form(opcode, form) for form in json.loads(text)]


def dumps(forms: list[Form]) -> str:
    """The inverse of loads."""
    blocks = []
    for form in forms:
        lines = []
        for key, value in _dump_form(form).items():
            split = key in _LISTS and value
            text = "[\n  " + ",\n  ".join(map(_compact, value)) + "]" if split else _compact(value)
            lines.append(f'"{key}":{text}')
        blocks.append("{" + ",\n ".join(lines) + "}")
    return "[\n" + ",\n".join(blocks) + "\n]\n"


@cache
def runs_of(mask: int) -> tuple[tuple[int, int], ...]:
    """The lowest bit and the width of each run of ones."""
    runs = []
    while mask:
        low = (mask & -mask).bit_length() - 1
        width = ((mask >> low) + 1 & ~(mask >> low)).bit_length() - 1
        runs.append((low, width))
        mask ^= (1 << width) - 1 << low
    return tuple(runs)


def spread(value: int, mask: int) -> int:
    """The low bits of a value, moved to the bits of a mask."""
    word = 0
    for low, width in runs_of(mask):
        word |= (value & (1 << width) - 1) << low
        value >>= width
    return word


def _gather(word: int, mask: int) -> str:
    value = 0
    for low, width in reversed(runs_of(mask)):
        value = value << width | word >> low & (1 << width) - 1
    return f"{value:x}"


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _dump_mask(mask: int) -> str:
    return ",".join(f"{low}-{low + width - 1}" if width > 1 else str(low) for low, width in runs_of(mask))


@cache
def _load_mask(text: str) -> int:
    ranges = ([int(bit) for bit in part.split("-")] for part in text.split(",") if part)
    return sum((2 << bits[-1]) - (1 << bits[0]) for bits in ranges)


def _modifiers(text: str) -> tuple[str, ...]:
    return tuple(text.split(".")) if text else ()


def _dump_form(form: Form) -> dict[str, Any]:
    return {
        "usual": f"{form.usual:032x}",
        "fixed": _dump_mask(form.fixed),
        "free": _dump_mask(form.free),
        "guard": form.guard,
        "operands": [[slot.kind, slot.dress, *map(_dump_field, slot.fields)] for slot in form.slots],
        "choices": [_dump_choice(choice) for choice in form.choices],
        "elisions": [[_dump_mask(mask), _gather(match, mask), lost] for mask, match, lost in form.elisions],
        "forbidden": {
            _dump_mask(mask): " ".join(_gather(value, mask) for value in sorted(values))
            for mask, values in sorted(form.forbidden.items())
        },
        "controls": f"{form.controls:x}",
        "reuse": sorted(form.reuse.items()),
        "uses": None if form.uses is None else [_dump_use(use) for use in form.uses],
        **({"descriptor": _dump_field(form.descriptor)} if form.descriptor else {}),
        "seen": {".".join(modifiers): f"{word:032x}" for modifiers, word in sorted(form.seen.items())},
    }


def _load_form(opcode: str, data: dict[str, Any]) -> Form:
    return Form(
        opcode=opcode,
        usual=int(data["usual"], 16),
        fixed=_load_mask(data["fixed"]),
        free=_load_mask(data["free"]),
        guard=data["guard"],
        slots=tuple(
            Slot(kind, dress, tuple(map(_load_field, rest))) for kind, dress, *rest in data["operands"]
        ),
        choices=tuple(_load_choice(*choice) for choice in data["choices"]),
        elisions=tuple(
            Elision(_load_mask(bits), _load_values(match, bits)[0], tuple(map(tuple, lost)))
            for bits, match, lost in data["elisions"]
        ),
        forbidden={
            _load_mask(bits): frozenset(_load_values(x, bits)) for bits, x in data["forbidden"].items()
        },
        controls=int(data["controls"], 16),
        reuse=dict(data["reuse"]),
        uses=None if data["uses"] is None else tuple(_load_use(*use) for use in data["uses"]),
        descriptor=_load_field(data["descriptor"]) if "descriptor" in data else None,
        seen={_modifiers(text): int(word, 16) for text, word in data["seen"].items()},
    )


@cache
def _load_values(text: str, bits: str) -> list[int]:
    return [spread(int(value, 16), _load_mask(bits)) for value in text.split()]


def _dump_field(field: Field) -> dict[str, Any]:
    names = ("runs", "signed", "flip", "precision", "zero")
    return {name: getattr(field, name) for name in names if getattr(field, name) != getattr(Field, name)}


def _load_field(data: dict[str, Any]) -> Field:
    return _FIELDS.get(key := str(data)) or _FIELDS.setdefault(key, _new_field(data))


def _new_field(data: dict[str, Any]) -> Field:
    arguments: dict[str, Any] = {**data, "runs": tuple(map(tuple, data.get("runs", ())))}
    return Field(**arguments)


def _dump_choice(choice: Choice) -> list[Any]:
    entries = {
        _gather(value, choice.mask): " ".join((".".join(entry.modifiers), *entry.dresses))
        for value, entry in sorted(choice.entries.items())
    }
    return [_dump_mask(choice.mask), choice.operands, entries]


def _load_choice(bits: str, operands: list[int], entries: dict[str, str]) -> Choice:
    table = {_load_values(value, bits)[0]: _load_entry(text) for value, text in entries.items()}
    return Choice(_load_mask(bits), tuple(operands), table)


@cache
def _load_entry(text: str) -> Wording:
    modifiers, *dresses = text.split(" ")
    return Wording(_modifiers(modifiers), tuple(dresses))


def _dump_use(use: Use) -> list[Any]:
    values: dict[str, list[str]] = {}
    for value, (read, written) in sorted(use.entries.items()):
        values.setdefault(f"{_dump_mask(read)}/{_dump_mask(written)}", []).append(_gather(value, use.mask))
    return [use.place, use.slot, _dump_mask(use.mask), {key: " ".join(x) for key, x in values.items()}]


def _load_use(place: list[int], slot: int, bits: str, values: dict[str, str]) -> Use:
    entries: dict[int, tuple[int, int]] = {}
    for key, text in values.items():
        read, written = map(_load_mask, key.split("/"))
        entries |= dict.fromkeys(_load_values(text, bits), (read, written))
    return Use((place[0], place[1]), slot, _load_mask(bits), entries)
