"""Each instruction as a formula for value numbering: what it computes, whichever R registers it uses."""

from collections.abc import Hashable
from typing import NamedTuple

from subptx.ir import (
    GUARD,
    Action,
    Address,
    Effects,
    File,
    Kind,
    LabelRef,
    NumberType,
    Operand,
    Operation,
    Reg,
)
from subptx.semantics.sums import negates_both, terms_of
from subptx.verify.equivalence.correspondence import block_numbers
from subptx.verify.program import Program
from subptx.verify.register_sets import BASE

_ANY = -2
"""Stands for the number of an R register, which the value that it holds replaces."""


class Source(NamedTuple):
    """An operand: its spelling, and the places that it reads, as bits of a register set."""

    shape: Hashable
    places: tuple[int, ...]


class Formula(NamedTuple):
    """Two instructions with equal heads, fed equal values, give equal results."""

    head: Hashable
    guard: Source | None
    ordered: tuple[int, ...]  # the places that are read, other than by commuting sources
    commuting: tuple[Source, ...]
    results: tuple[int, ...]
    terms: tuple[tuple[int, tuple[Source, ...]], ...] | None = None
    """For a sum: each coefficient with its factors. A register among them has no shape."""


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
        operation, effects = self._program.operations[index], self._program.effects[index]
        reads: dict[int, tuple[int, ...]] = {}
        results: list[int] = []
        layout = []
        for access in effects.accesses:
            first = BASE[access.file] + access.number
            places = tuple(range(first, first + access.width))
            if access.write:
                results += places
            else:
                reads[access.operand] = reads.get(access.operand, ()) + places
            layout.append((access.operand, access.part))
        shapes = [self._shape(operand, i, layout) for i, operand in enumerate(operation.operands)]
        guard = Source(operation.guard, reads.pop(GUARD, ())) if operation.guard else None
        _, control, tag = self._program.instructions[index]
        patch = self._program.patches.get(tag)
        if len(results) == 1 and not patch and not control.other and (terms := terms_of(operation)):
            sums = tuple(
                (coefficient, tuple(_factor(shapes[i], reads.get(i, ())) for i in factors))
                for coefficient, factors in terms
                if coefficient
            )
            return Formula(None, guard, (), (), tuple(results), sums)
        positions = _commuting(operation, effects)
        commuting = tuple(Source(shapes[i], reads.pop(i, ())) for i in positions)
        fixed = tuple(None if i in positions else shape for i, shape in enumerate(shapes))
        # Metadata names the registers of a pinned anchor, so their numbers matter.
        pinned = tag in self._program.kernel.pinned and effects.traits.kind is not Kind.PURE
        named = effects.accesses if pinned else None
        # A DEPBAR counts groups of copies by the scoreboard that closes them, so that is like an operand.
        counter = (control.read, control.write) if effects.traits.action is Action.COMMIT else None
        head = (
            operation.opcode,
            operation.modifiers,
            operation.hidden,
            control.other,
            fixed,
            patch,
            named,
            counter,
        )
        ordered = tuple(place for places in reads.values() for place in places)
        ordered += tuple(results) * effects.merges
        return Formula(head, guard, ordered, commuting, tuple(results))

    def _shape(self, operand: Operand, position: int, layout: list[tuple[int, int]]) -> Hashable:
        """The operand without the numbers of those R registers whose values are accounted for."""
        if isinstance(operand, Reg):
            return _blank(operand, (position, 0) in layout)
        if isinstance(operand, Address):
            first = isinstance(operand.selector, Reg)
            terms = tuple(
                _blank(t, (position, part) in layout) for part, t in enumerate(operand.terms, first)
            )
            return operand._replace(terms=terms)
        if isinstance(operand, LabelRef):
            return "block", self._numbers.get(self._program.graph.places[operand.label]), operand.addend
        return operand


def _blank(register: Reg, accounted: bool) -> Reg:
    return Reg(File.R, _ANY, *register[2:]) if accounted and register.file is File.R else register


def _factor(shape: Hashable, places: tuple[int, ...]) -> Source:
    """A register or a constant, without its sign."""
    return Source(shape._replace(negate=False) if isinstance(shape, Address) else None, places)


def _commuting(operation: Operation, effects: Effects) -> list[int]:
    """The positions of the sources that may trade places, each with its own sign and bars."""
    traits = effects.traits
    positions = [position for position, role in enumerate(effects.roles) if role in traits.commutative]
    if traits.action is Action.ADD and traits.type is NumberType.INT:
        has_carries = len(positions) + 1 < len(operation.operands)  # which tell the order of the additions
        return [] if has_carries or negates_both(operation.operands) else positions
    return positions
