"""Probing the neighbourhood of a word, and comparing readings."""

from collections.abc import Iterable

from subptx.ir import Float, Operation
from subptx.target.fields import FRACTION
from subptx.target.shapes import numbers_of, shape_of
from subptx.text.operands import QUIET, is_nan
from tools.derive.architectures import Architecture
from tools.derive.oracle import Asking, read


class Probes:
    """What nvdisasm has said of each word so far. The words have no guard or control code."""

    def __init__(self, architecture: Architecture, opcode: str = "") -> None:
        self.architecture = architecture
        self._opcode = opcode  # if one is given, words of any other count as illegal
        self.known: dict[int, Operation | None] = {}
        self._rest = architecture.complete(0)

    def ask(self, words: Iterable[int]) -> Asking[str, None]:
        """Make these words known."""
        new = [word for word in dict.fromkeys(words) if word not in self.known]
        if new:
            texts = yield [word | self._rest for word in new]
            readings = (read(text) if self._opcode in text else None for text in texts)
            wanted = (x if x and self._opcode in ("", x.opcode) else None for x in readings)
            self.known.update(zip(new, wanted, strict=True))


def kinds(operation: Operation) -> tuple[str, ...]:
    """The opcode, and the kind of each operand."""
    return (operation.opcode, *[shape_of(operand)[0] for operand in operation.operands])


def dresses(operation: Operation) -> list[str]:
    """The dress of each operand."""
    return [shape_of(operand)[1] for operand in operation.operands]


def alike(one: Operation | None, other: Operation) -> bool:
    """Whether two readings differ in modifiers and dresses at most."""
    if one is None or one.opcode != other.opcode:
        return False
    if one.operands == other.operands:
        return True
    numbers = [list(map(numbers_of, as_printed(operation).operands)) for operation in (one, other)]
    return kinds(one) == kinds(other) and numbers[0] == numbers[1]


def same(one: Operation | None, other: Operation) -> bool:
    """Whether two readings print the same."""
    return one == other or (one is not None and as_printed(one) == as_printed(other))


def as_printed(operation: Operation) -> Operation:
    """The operation without what nvdisasm does not print: hidden bits and the payloads of NaNs."""
    operands = tuple(
        x._replace(bits=x.bits & ~FRACTION | (QUIET if x.bits & QUIET else QUIET >> 1))
        if isinstance(x, Float) and is_nan(x)
        else x
        for x in operation.operands
    )
    return operation._replace(operands=operands, hidden=0)
