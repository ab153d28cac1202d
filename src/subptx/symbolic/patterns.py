"""An operation apart from its guard and the numbers of its registers: what it computes from which sources."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from subptx.errors import Unsupported
from subptx.ir import (
    GUARD,
    ZERO,
    Access,
    Action,
    Address,
    Effects,
    File,
    Kind,
    Name,
    NumberType,
    Operand,
    Operation,
    Reg,
    registers_of,
    with_registers,
)
from subptx.semantics.bits import LOAD_TYPES
from subptx.semantics.reading import PREDICATE_FILES, ConstantWord, Location
from subptx.semantics.rules import meaning_of
from subptx.symbolic.functions import Function, argument, defined, function_of
from subptx.target import target_for

_FIRST, _SPACING = 1024, 256
"""A pattern's registers are far from real ones, and from each other."""
_INDICES = {"TID.X": 10, "TID.Y": 10, "TID.Z": 6, "LANEID": 5, "CTAID.X": 31, "CTAID.Y": 16, "CTAID.Z": 16}
_INDEX_BITS: dict[Operand, int] = {Name(f"SR_{name}"): bits for name, bits in _INDICES.items()}
"""The bits that these special registers can have, by the limits of a launch."""


class Result(NamedTuple):
    """One word or predicate that a pattern computes."""

    function: Function
    sources: tuple[int | ConstantWord, ...]  # its arguments: positions among the words read, or constants


class Pattern:
    """Operations that differ only in guard and register numbers have the very same Pattern."""

    def __init__(self, arch: str, operation: Operation, effects: Effects) -> None:
        self.operation, self.effects = operation, effects
        self.reads, self.writes = _words(effects.accesses, False), _words(effects.accesses, True)
        if effects.merges:
            self.reads += self.writes
        self.extension: Function | None = None
        """What makes a register of the bits that it fetches, where those are fewer."""
        self.head: Hashable = operation
        """Patterns with equal heads do the same, but for their extensions."""
        self._narrow()
        self.results = self._interpreted(arch)
        """None unless it is integer arithmetic, whose meaning is known."""
        self.order = tuple(range(len(self.reads)))
        """The positions of the words read, in the order that goes with `head`."""
        self.commutes = False
        self._commute()

    def _narrow(self) -> None:
        traits, modifiers = self.effects.traits, self.operation.modifiers
        types = [each for each in modifiers if each in LOAD_TYPES]
        if len(self.writes) != 1:
            return
        if traits.action is Action.LOAD and len(types) == 1 and not traits.matrix:
            bits, signed = LOAD_TYPES[types[0]]
            self.extension = defined(argument(0).field(0, bits, signed))
            self.head = self.operation._replace(modifiers=tuple(x for x in modifiers if x not in types)), bits
        elif traits.action is Action.READ_SPECIAL and (name := self.operation.operands[-1]) in _INDEX_BITS:
            self.extension = defined(argument(0).field(0, _INDEX_BITS[name]))

    def _commute(self) -> None:
        """Put the two sources of FP32 arithmetic that may trade places first, each with its sign and bars."""
        traits, operands = self.effects.traits, self.operation.operands
        positions = [
            position for position, role in enumerate(self.effects.roles) if role in traits.commutative
        ]
        if traits.type is not NumberType.F32 or len(positions) != 2:
            return
        shapes = {position: _unnumbered(operands[position]) for position in positions}
        positions.sort(key=lambda position: repr(shapes[position]))
        owners = [x.operand for x in self.effects.accesses if not x.write for _ in range(x.width)]
        first = [word for position in positions for word, owner in enumerate(owners) if owner == position]
        self.order = (*first, *(word for word in self.order if word not in first))
        rest = tuple(None if position in shapes else _unnumbered(x) for position, x in enumerate(operands))
        self.head = *self.operation[:2], self.operation.hidden, rest, *(shapes[each] for each in positions)
        self.commutes = shapes[positions[0]] == shapes[positions[1]] and len(first) == 2

    def _interpreted(self, arch: str) -> tuple[Result, ...] | None:
        operation, effects = self.operation, self.effects
        if (
            effects.traits.kind is not Kind.PURE
            or effects.traits.type not in (None, NumberType.INT)
            or effects.traits.action is Action.APPROXIMATE
            or effects.merges
            or operation.hidden
            or target_for(arch).abi.call_stack
            or _negates_two(operation)
        ):
            return None
        try:
            meaning = meaning_of(operation, effects)
        except Unsupported:
            return None
        values = dict(meaning.writes)
        if meaning.inexact or len(meaning.writes) != len(self.writes) or values.keys() != set(self.writes):
            return None
        results = []
        for place in self.writes:
            found = function_of(values[place], place.file in PREDICATE_FILES)
            if found is None or not all(type(x) is ConstantWord or x in self.reads for x in found[1]):
                return None
            sources = (x if type(x) is ConstantWord else self.reads.index(x) for x in found[1])
            results.append(Result(found[0], tuple(sources)))
        return tuple(results)

    def example(self) -> Operation:
        """An operation with this pattern that can be encoded."""
        return self.filled([0] * len(self.reads), [0] * len(self.writes))

    def filled(self, reads: Sequence[int], writes: Sequence[int], guard: Reg | None = None) -> Operation:
        """The operation with these numbers for the words that it reads and writes. More may follow those."""
        numbers = {
            place.number: number
            for places, given in ((self.reads, reads), (self.writes, writes))
            for place, number in zip(places, given[: len(places)], strict=True)
            if place.number >= _FIRST
        }
        operands = (
            with_registers(
                each, [x._replace(number=numbers.get(x.number, x.number)) for x in registers_of(each)]
            )
            for each in self.operation.operands
        )
        return self.operation._replace(operands=tuple(operands), guard=guard)


class Match(NamedTuple):
    """An operation as its pattern, and the registers that stand for the pattern's."""

    pattern: Pattern
    reads: tuple[Location, ...]
    writes: tuple[Location, ...]


@lru_cache(maxsize=1 << 16)
def match(arch: str, operation: Operation) -> Match:
    """The pattern of an operation. Convergence barriers keep their numbers, which the hardware knows."""
    effects = target_for(arch).effects(operation)
    accesses = [access for access in effects.accesses if access.operand != GUARD]
    numbers: dict[tuple[int, int], int] = {}
    for access in accesses:
        if access.operand >= 0 and access.file is not File.B:
            numbers.setdefault((access.operand, access.part), _FIRST + _SPACING * len(numbers))
    operands = tuple(
        with_registers(
            each,
            [
                register._replace(number=numbers.get((position, part), register.number))
                for part, register in enumerate(registers_of(each))
            ],
        )
        for position, each in enumerate(operation.operands)
    )
    renumbered = (x._replace(number=numbers.get((x.operand, x.part), x.number)) for x in accesses)
    blank = operation._replace(operands=operands, guard=None)
    pattern = _pattern(arch, blank, effects._replace(accesses=tuple(renumbered)))
    reads, writes = _words(accesses, False), _words(accesses, True)
    return Match(pattern, reads + writes * effects.merges, writes)


_pattern = lru_cache(maxsize=1 << 16)(Pattern)


def _words(accesses: Sequence[Access], write: bool) -> tuple[Location, ...]:
    return tuple(
        Location(x.file, x.number + at) for x in accesses if x.write == write for at in range(x.width)
    )


def _unnumbered(operand: Operand) -> Operand:
    return with_registers(operand, [x._replace(number=min(x.number, _FIRST)) for x in registers_of(operand)])


def _negates_two(operation: Operation) -> bool:
    """An adder has one carry-in for the negation of its first two sources, so it cannot negate both."""
    sources = [x for x in operation.operands[1:] if not (isinstance(x, Reg) and x.file in PREDICATE_FILES)]
    return sum(isinstance(x, Reg | Address) and x.negate for x in sources[:2]) == 2


def is_always(guard: Reg | None) -> bool:
    """Whether an operation with this guard runs in any case."""
    return guard is None or (guard.number == ZERO and not guard.invert)
