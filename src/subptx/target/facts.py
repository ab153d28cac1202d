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


@cache
def facts_for(arch: str, topic: str) -> dict[str, Any]:
    """The table on a topic ("traits", "timing") that lists this architecture."""
    for path in sorted(Path(__file__).with_name("data").glob(f"*.{topic}.toml")):
        table = tomllib.loads(path.read_text(encoding="utf-8"))
        if arch in table["architectures"]:
            return table
    raise Unsupported(f"{arch} is not supported: there is no table of its {topic}")


def most_specific(table: Mapping[str, T], opcode: str, modifiers: tuple[str, ...]) -> T | None:
    """The entry for the opcode with the most of its modifiers, such as "HMMA.1688.TF32"."""
    for count in range(min(len(modifiers), _MOST_MODIFIERS), 0, -1):
        for chosen in combinations(modifiers, count):
            if (key := ".".join((opcode, *chosen))) in table:
                return table[key]
    return table.get(opcode)
