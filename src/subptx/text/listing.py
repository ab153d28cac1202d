"""What a `.sass` file holds, and the problems that can be found in one."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

from subptx.container.elf import Elf
from subptx.errors import Error
from subptx.ir import Kernel

VERSION = 1
RESOURCES = {
    ".registers": "registers",
    ".shared": "shared_bytes",
    ".local": "local_bytes",
    ".barriers": "barriers",
    ".max_threads": "max_threads",
    ".required_threads": "required_threads",
    ".max_registers": "max_registers",
}
"""The directives that take one number, with the field of Kernel that each sets."""
PLAIN_NAME = re.compile(r"[A-Za-z_$][\w$.]*", re.ASCII)
MAX_PROBLEMS = 100
_HEAD = re.compile(r"\s*(?:\[[^\]]*\]|\S+:\S+)?\s*(?:@\S+\s+)?([\w.]+)\s*")
_SEPARATOR = re.compile(r",\s*")


class Place(NamedTuple):
    """A line and a column, both from 1."""

    line: int
    column: int = 1


@dataclass
class KernelText:
    """One kernel as written. Each instruction's tag is its position, and indexes `lines` and `origins`."""

    kernel: Kernel
    place: Place
    lines: list[tuple[int, str]] = field(default_factory=list)  # each with its number
    origins: list[int | None] = field(default_factory=list)  # the offsets in its marks
    unscheduled: set[int] = field(default_factory=set)  # the tags of those with no control code
    allows_hazards: bool = False
    fingerprint: str | None = None  # of the kernel as `dis` found it

    def place_of(self, tag: int, operand: int | None = None) -> Place:
        """Where an instruction's mnemonic stands, or one of its operands. Code that was added has no line."""
        if not 0 <= tag < len(self.lines):
            return self.place
        number, line = self.lines[tag]
        head = _HEAD.match(line)
        if not head:
            return Place(number)
        starts = [head.end(), *(comma.end() for comma in _SEPARATOR.finditer(line, head.end()))]
        known = operand is not None and 0 <= operand < len(starts)
        return Place(number, (starts[operand or 0] if known else head.start(1)) + 1)


class Listing(NamedTuple):
    """A whole file."""

    kernels: list[KernelText]
    container: Elf | None  # the cubin that it came from, with zeros for the listed kernels' code
    omitted: frozenset[int] = frozenset()  # the sections whose bytes a kernel must supply
    damaged: bool = False  # whether there is a container that could not be read


class Problems:
    """Everything that is wrong with one file, so that a single run can report it all."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._errors: dict[int, tuple[Place, str]] = {}
        self.warnings: list[str] = []
        self.advice: str | None = None  # a last line, about many errors at once

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, place: Place, message: str) -> None:
        """Note an error. A line keeps its first, and too many end the run at once."""
        if len(self._errors) < MAX_PROBLEMS:
            self._errors.setdefault(place.line, (place, message))
        else:
            self.check()

    def warn(self, place: Place, message: str) -> None:
        """Note something that is allowed, but may be a mistake."""
        self.warnings.append(self._line(place, "warning", message))

    def check(self) -> None:
        """Raise the errors noted so far, if any."""
        if self._errors:
            count = len(self._errors)
            total = f"{count} error{'s' * (count > 1)}{' or more' * (count >= MAX_PROBLEMS)} in {self.source}"
            lines = (self._line(place, "error", message) for place, message in sorted(self._errors.values()))
            raise Error("\n".join(filter(None, (total, *lines, self.advice))))

    def _line(self, place: Place, kind: str, message: str) -> str:
        return f"{self.source}:{place.line}:{place.column}: {kind}: {printable(message)}"


def printable(text: str) -> str:
    """Text that stays on its line and cannot steer a terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else "?" for char in text)


def quoted(name: str) -> str:
    """A name as a directive spells it."""
    return name if PLAIN_NAME.fullmatch(name) else json.dumps(name)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    near = get_close_matches(word[:200], list(known), 1)
    return f"; did you mean {near[0]}?" if near else ""


def parse_number(text: str) -> int:
    """A decimal or hexadecimal number that is not negative."""
    if not re.fullmatch(r"0x[0-9a-f]{1,16}|[0-9]{1,19}", text, re.IGNORECASE):
        raise Error(f"expected a number, such as 64 or 0x40, not {text[:40]!r}")
    return int(text, 16 if "x" in text.lower() else 10)
