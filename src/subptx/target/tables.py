"""The derived tables of one architecture, read an opcode at a time."""

import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from subptx.errors import Unsupported
from subptx.target import storage
from subptx.target.forms import Form
from subptx.target.layout import Layout

DATA = Path(__file__).parent / "data"
INDEX = "index.json"
ALWAYS = 7
"""The bits of the guard PT."""


class Tables:
    """The layout of an architecture's words, and the forms of its opcodes."""

    def __init__(self, directory: Path) -> None:
        index = json.loads((directory / INDEX).read_text())
        if index["format"] != storage.FORMAT:
            raise Unsupported(f"{directory}: tables of format {index['format']}, not {storage.FORMAT}")
        self.name = directory.name
        self.layout = Layout(index["word_bytes"], *index.get("groups", ()))
        self.older_spelling: bool = index.get("older_spelling", False)  # nvdisasm's, before Volta
        self.unguarded: int = index.get("unguarded", ALWAYS)  # in the guard's place, where a form takes none
        self.key_mask = int(index["key_mask"], 16)  # the bits that tell which opcodes a word can have
        self.guard_at: int = index["guard_at"]
        self.control_at: int = index["control_at"]
        self.metadata_flag = int(index.get("metadata_flag", "0"), 16)  # where it is not in the control code
        self.opcodes: dict[str, str] = index["opcodes"]  # with their keys
        self._directory = directory
        self._borrowed: dict[str, str] = index.get("borrowed", {})  # by opcode: whose file it shares
        self._forms: dict[str, list[Form]] = {}
        self._by_key: dict[int, list[str]] = {}
        for opcode, keys in self.opcodes.items():
            for key in keys.split():
                self._by_key.setdefault(int(key, 16), []).append(opcode)

    def forms(self, opcode: str) -> list[Form]:
        """The forms of an opcode, those that compilers use first. An unknown opcode has none."""
        if opcode not in self.opcodes:
            return []
        if opcode not in self._forms:
            self._forms[opcode] = storage.loads(opcode, self.path_of(opcode).read_text())
        return self._forms[opcode]

    def path_of(self, opcode: str) -> Path:
        """The file that holds an opcode's forms."""
        return self._directory.with_name(self._borrowed.get(opcode, self.name)) / f"{opcode}.json"

    def opcodes_with_key(self, key: int) -> Sequence[str]:
        """The opcodes that a word with these key bits can have."""
        return self._by_key.get(key, ())

    def forms_with_key(self, key: int) -> list[Form]:
        """The forms that a word with these key bits can have."""
        forms = (form for opcode in self.opcodes_with_key(key) for form in self.forms(opcode))
        return [form for form in forms if not (form.usual ^ key) & self.key_mask & form.fixed]


@cache
def tables_for(arch: str) -> Tables:
    """The tables of "sm_90" or "sm_90a", which share them."""
    match = re.fullmatch(r"(sm_\d{2,3})[af]?", arch)
    if not match or not (DATA / match[1] / INDEX).is_file():
        known = ", ".join(sorted(index.parent.name for index in DATA.glob(f"*/{INDEX}")))
        raise Unsupported(f"{arch} is not supported: there are instruction tables for {known}")
    return _tables_in(DATA / match[1])


_tables_in = cache(Tables)
