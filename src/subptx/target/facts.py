"""Finding an architecture's TOML tables, and an operation's entry in one."""

import tomllib
from collections.abc import Mapping
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, TypeVar

from subptx.errors import Unsupported

T = TypeVar("T")
_MOST_MODIFIERS = 3
_DATA = Path(__file__).with_name("data")
_NOT_INHERITED = ("measured_on",)


@cache
def facts_for(arch: str, topic: str) -> dict[str, Any]:
    """The table on a topic ("traits", "timing") that lists this architecture, over those that it extends."""
    likeliest_first = sorted(
        _DATA.glob(f"*.{topic}.toml"), key=lambda x: (not x.name.startswith(arch[:5]), x)
    )
    for path in likeliest_first:
        if arch.removesuffix("f") in _read(path)["architectures"]:
            return _extended(path, topic)
    raise Unsupported(f"{arch} is not supported: there is no table of its {topic}")


def facts_named(name: str, topic: str) -> dict[str, Any]:
    """The table on a topic that has this name, such as "ampere", over those that it extends."""
    return _extended(_DATA / f"{name}.{topic}.toml", topic)


@cache
def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _extended(path: Path, topic: str) -> dict[str, Any]:
    table = _read(path)
    if "extends" not in table:
        return table
    base = facts_named(table["extends"], topic)
    merged = _merged({key: value for key, value in base.items() if key not in _NOT_INHERITED}, table)
    return merged | {"group": base.get("group", []) + table.get("group", [])}


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merged(base.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in own.items()
    }


def most_specific(table: Mapping[str, T], opcode: str, modifiers: tuple[str, ...]) -> T | None:
    """The entry for the opcode with the most of its modifiers, such as "HMMA.1688.TF32"."""
    for count in range(min(len(modifiers), _MOST_MODIFIERS), 0, -1):
        for chosen in combinations(modifiers, count):
            if (key := ".".join((opcode, *chosen))) in table:
                return table[key]
    return table.get(opcode)
