"""Each instruction as the proof runs it: its pattern, and the places that it reads and writes."""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from subptx.ir import ZERO, Action, File, Kind, LabelRef, Name, Operation
from subptx.symbolic.addresses import GlobalAddress, global_address
from subptx.symbolic.patterns import Pattern, is_always, match
from subptx.target import target_for
from subptx.target.idioms import without_hints
from subptx.verify.equivalence.correspondence import block_numbers
from subptx.verify.program import Program
from subptx.verify.register_sets import BASE

NEVER = -1
"""The place of PT, in the guard @!PT."""
_ZERO_PAIR = Name("SRZ")


class Guard(NamedTuple):
    place: int
    holds: bool  # False for @!P
    file: File


class Formula(NamedTuple):
    """A place is a register's bit in a register set."""

    pattern: Pattern
    guard: Guard | None
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    extras: Hashable  # whatever else decides what it does; None if nothing does
    address: GlobalAddress | None  # whose offset is left out of the pattern


class Formulas:
    """The formulas of one program's instructions."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._numbers = block_numbers(program)
        self._known: dict[int, Formula] = {}

    def __getitem__(self, index: int) -> Formula:
        if index not in self._known:
            self._known[index] = self._formula(index)
        return self._known[index]

    def _formula(self, index: int) -> Formula:
        program, effects = self._program, self._program.effects[index]
        operation, control, tag = program.instructions[index]
        # The loader may patch an offset, and metadata may repeat one.
        keeps_offset = tag in program.patches or tag in program.kernel.pinned
        formula = _plain(program.kernel.arch, self._with_block_numbers(operation), keeps_offset)
        # Metadata names the registers of a pinned anchor, so their numbers matter.
        pinned = tag in program.kernel.pinned and effects.traits.kind is not Kind.PURE
        # A DEPBAR counts groups of copies by the scoreboard that closes them, so that is like an operand.
        counter = (control.read, control.write) if effects.traits.action is Action.COMMIT else None
        extras = control.other, program.patches.get(tag), effects.accesses if pinned else None, counter
        return formula._replace(extras=extras) if any(extras) else formula

    def _with_block_numbers(self, operation: Operation) -> Operation:
        if not any(type(each) is LabelRef for each in operation.operands):
            return operation
        places = self._program.graph.places
        operands = (
            x._replace(label=str(self._numbers.get(places[x.label]))) if isinstance(x, LabelRef) else x
            for x in operation.operands
        )
        return operation._replace(operands=tuple(operands))


@lru_cache(maxsize=1 << 16)
def _plain(arch: str, operation: Operation, keeps_offset: bool) -> Formula:
    operation = without_hints(operation)
    address = None if keeps_offset else global_address(operation, target_for(arch).effects(operation))
    pattern, *words = match(arch, address.moved_to(operation, 0) if address else operation)
    reads, writes = (tuple(BASE[file] + number for file, number in each) for each in words)
    guard = None
    if (named := operation.guard) and not is_always(named):
        place = NEVER if named.number == ZERO else BASE[named.file] + named.number
        guard = Guard(place, not named.invert, named.file)
    return Formula(pattern, guard, reads, writes, None, address)


def reads_clock(program: Program) -> bool:
    """Whether it may time its own code."""
    return any(
        effects.traits.action is Action.READ_CLOCK and _ZERO_PAIR not in operation.operands
        for operation, effects in zip(program.operations, program.effects, strict=True)
    )
