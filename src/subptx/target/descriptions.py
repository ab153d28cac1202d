"""Reading `data/instructions.toml`, which says what each opcode does on any architecture."""

import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from subptx.ir import Action, Description, NumberType, OperandRole, Operation, Space, Stage

_PATH = Path(__file__).with_name("data") / "instructions.toml"
_FLAGS = "is"
_NOT_COPIED = (_FLAGS, "commutative")
_PARSERS: dict[str, Callable[[Any], object]] = {
    "action": Action,
    "alias": Action,
    "type": NumberType,
    "takes_effect": Stage,
    "commutative": lambda names: frozenset(map(OperandRole, names.split())),
    **dict.fromkeys(("reads", "writes"), lambda names: frozenset(map(Space, names.split()))),
}


def description_of(operation: Operation) -> Description:
    """What an operation does. Nothing is claimed of an opcode that the table lacks."""
    return _description(operation.opcode, operation.modifiers)


def is_described(opcode: str) -> bool:
    """Whether the table has an entry for an opcode."""
    return opcode in _table()["opcodes"]


def fields_of(opcode: str, modifiers: tuple[str, ...]) -> dict[str, Any]:
    """The fields of a Description that the table sets for an opcode with these modifiers."""
    fields: dict[str, Any] = {}
    for entry in _entries(opcode, modifiers):
        for key, value in entry.items():
            if key == _FLAGS:
                fields |= dict.fromkeys(value.split(), True)
            else:
                fields[key] = _PARSERS[key](value) if key in _PARSERS else value
    return fields


@cache
def _description(opcode: str, modifiers: tuple[str, ...]) -> Description:
    return Description(**fields_of(opcode, modifiers))


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(_PATH.read_text(encoding="utf-8"))


def _entries(opcode: str, modifiers: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """The entries that apply, the most general first."""
    table, own = _table(), _resolved(opcode)
    yield own
    for size, names in table["access_bytes"].items() if "reads" in own or "writes" in own else ():
        if not set(names.split()).isdisjoint(modifiers):
            yield {"access_bytes": int(size)}
    for modifier in modifiers:
        yield table["modifiers"].get(modifier, {})
        yield table["opcodes"].get(f"{opcode}.{modifier}", {})


def _resolved(opcode: str) -> dict[str, Any]:
    entry = dict(_table()["opcodes"].get(opcode, {}))
    copied = _resolved(entry.pop("like")) if "like" in entry else {}
    return {key: value for key, value in copied.items() if key not in _NOT_COPIED} | entry
