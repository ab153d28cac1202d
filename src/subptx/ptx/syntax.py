"""The immutable form of a PTX module.

A function's body is flat: the parser gives the names of nested scopes a suffix, and lifts their declarations.
Operands stay text, since a rewrite only ever looks for the names in them.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from subptx.errors import Unsupported

NAME = re.compile(r"(?<![\w$.%])[%$_A-Za-z][\w$]*")
"""An identifier, without a component such as the .x of %tid.x."""
_ADDRESS = re.compile(r"\[\s*([%$_A-Za-z][\w$]*)\s*(?:\+\s*(-?\w+)|(-\s*\w+))?\s*\]")
_TYPE = re.compile(r"(?:[bsuf]|bf)(8|16|32|64|128)(x2)?|pred")
_WITHOUT_RESULT = {"bra", "brx", "nanosleep", "pmevent", "setmaxnreg", "stackrestore"}


class Instruction(NamedTuple):
    """`@!p ld.global.f32 x, [a];` has the opcode "ld" and the modifiers "global" and "f32"."""

    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    guard: str = ""  # "p" or "!p"
    origin: int = 0  # its number in the parsed module, which copies keep; 0 if a rewrite made it up

    @property
    def results(self) -> tuple[str, ...]:
        """The names that it may write."""
        if not self.operands or self.operands[0].startswith("[") or self.opcode in _WITHOUT_RESULT:
            return ()
        if self.opcode in ("bar", "barrier") and "red" not in self.modifiers:
            return ()
        return names_in(self.operands[0]) if self.opcode != "call" or self.operands[0][0] == "(" else ()

    @property
    def sources(self) -> tuple[str, ...]:
        """The names that it reads: registers, but also labels, variables and parameters."""
        read = self.operands[bool(self.results) and self.opcode != "wgmma" :]
        return tuple(name for text in (self.guard, *read) for name in names_in(text))

    @property
    def type(self) -> str:
        """Its last type, such as "f32": for a conversion that of the source. Empty if it has none."""
        return next((each for each in reversed(self.modifiers) if _TYPE.fullmatch(each)), "")

    def renamed(self, names: Mapping[str, str]) -> "Instruction":
        """With these names replaced wherever they stand."""
        return self._replace(
            operands=tuple(rename(x, names) for x in self.operands), guard=rename(self.guard, names)
        )


class Label(NamedTuple):
    name: str


class Directive(NamedTuple):
    """What stands among the instructions and is none: a .pragma, or the list that a label names."""

    text: str
    label: str = ""


Statement = Instruction | Label | Directive


class Parameter(NamedTuple):
    name: str
    text: str  # its whole declaration


@dataclass(frozen=True)
class Function:
    """A kernel or a device function that has a body."""

    name: str
    head: str  # what stands before the name: ".visible .entry", or ".func (.param .b32 result)"
    parameters: tuple[Parameter, ...]
    tuning: Mapping[str, str]  # the directives before the body, such as {".maxntid": "256, 1, 1"}
    registers: Mapping[str, str]  # the type of each
    variables: tuple[str, ...]  # its other declarations
    body: tuple[Statement, ...]
    lines: Mapping[int, str] = field(default_factory=dict)  # by origin, "file:line" where the PTX says
    names_made: int = 0  # by rewrites

    @property
    def is_kernel(self) -> bool:
        return ".entry" in self.head

    @property
    def instructions(self) -> list[Instruction]:
        return [each for each in self.body if isinstance(each, Instruction)]

    def type_of(self, name: str) -> str | None:
        """A register's type, such as "b32". None for any other name."""
        return self.registers.get(name)


class Declaration(NamedTuple):
    """A variable, a prototype, or anything else at the top level that is not a function's body."""

    name: str
    text: str


@dataclass(frozen=True)
class Module:
    header: tuple[str, ...]  # .version, .target and .address_size
    items: tuple[Declaration | Function, ...]

    def function(self, name: str) -> Function | None:
        return next((each for each in self.items if isinstance(each, Function) and each.name == name), None)

    def with_function(self, function: Function) -> "Module":
        """With this in place of the function of the same name."""
        items = (function if isinstance(x, Function) and x.name == function.name else x for x in self.items)
        return replace(self, items=tuple(items))

    def for_kernel(self, name: str) -> "Module":
        """Without the other kernels, and the functions that only they use. It compiles faster."""
        uses: dict[str, set[str]] = {}
        for item in self.items:
            texts = (
                [item.text]
                if isinstance(item, Declaration)
                else (x for i in item.instructions for x in i.operands)
            )
            uses.setdefault(item.name, set()).update(name for text in texts for name in names_in(text))
        functions = {each.name for each in self.items if isinstance(each, Function)}
        if name not in functions:
            raise Unsupported(f"the PTX does not hold {name}")
        needed: set[str] = set()
        work = [name, *(uses.keys() - functions)]
        while work:
            needed.add(each := work.pop())
            work += uses[each].intersection(functions) - needed
        return replace(self, items=tuple(each for each in self.items if each.name in needed))


@lru_cache(maxsize=1 << 16)
def names_in(text: str) -> tuple[str, ...]:
    """The identifiers in an operand."""
    return tuple(name for name in NAME.findall(text) if name != "_")


def rename(text: str, names: Mapping[str, str]) -> str:
    if any(name in names for name in names_in(text)):
        return NAME.sub(lambda match: names.get(match[0], match[0]), text)
    return text


def address_in(operand: str) -> tuple[str, int] | None:
    """The name and the offset in `[name+offset]`."""
    match = _ADDRESS.fullmatch(operand)
    return (match[1], int((match[2] or match[3] or "0").replace(" ", ""), 0)) if match else None


def elements_of(operand: str) -> list[str]:
    """The parts of a vector such as `{a, b}`, or else the operand alone."""
    return [each.strip() for each in operand.strip("{}").split(",")]


def bytes_of(kind: str) -> int:
    """The size of a type."""
    match = _TYPE.fullmatch(kind)
    return int(match[1]) // 8 * (2 if match[2] else 1) if match and match[1] else 0


def instruction(mnemonic: str, *operands: object, guard: str = "") -> Instruction:
    """A new one: `instruction("add.u32", a, b, 1)`."""
    opcode, *modifiers = mnemonic.split(".")
    return Instruction(opcode, tuple(modifiers), tuple(map(str, operands)), guard)


def negated(guard: str) -> str:
    return guard[1:] if guard.startswith("!") else f"!{guard}"


class Editor:
    """Changes to one function, by the positions in its body. They take effect together."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._registers = dict(function.registers)
        self._before: dict[int, list[Statement]] = {}
        self._instead: dict[int, list[Statement]] = {}
        self._count = function.names_made

    def register(self, kind: str) -> str:
        """A new register of a type."""
        name = self._fresh("%")
        self._registers[name] = kind
        return name

    def like(self, name: str) -> str:
        """A new register of the same type as this one."""
        return self.register(self._registers.get(name) or self.function.type_of(name) or "b32")

    def label(self) -> str:
        """A new label. It must be placed."""
        return self._fresh("$")

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}subptx_{self._count}_"

    def move(self, to: str, source: object, guard: str = "") -> Instruction:
        """A copy into a register of any type."""
        kind = self._registers.get(to) or self.function.type_of(to) or "b32"
        return instruction(
            "mov.pred" if kind == "pred" else f"mov.b{8 * bytes_of(kind)}", to, source, guard=guard
        )

    def insert(self, position: int, statements: Iterable[Statement]) -> None:
        """Put code before a position, behind what has been put there already."""
        self._before.setdefault(position, []).extend(statements)

    def replace(self, position: int, statements: Iterable[Statement]) -> None:
        self._instead[position] = list(statements)

    def current(self, position: int) -> list[Statement]:
        """What now stands at a position."""
        return self._instead.get(position, [self.function.body[position]])

    def finish(self) -> Function | None:
        """The changed function, or None if nothing was changed."""
        if not self._before and not self._instead:
            return None
        size, body = len(self.function.body), []
        for position in range(size):
            body += [*self._before.get(position, ()), *self.current(position)]
        body += self._before.get(size, ())
        return replace(self.function, body=tuple(body), registers=self._registers, names_made=self._count)
