"""What an instruction writes to registers, as terms. This covers all that needs no memory and no matrices."""

from typing import NamedTuple

from subptx.ir import ZERO, Effects, Operation, Reg
from subptx.semantics import approximations, arithmetic, bits, collectives, conversions, floats, halves
from subptx.semantics.reading import PREDICATE_FILES, Location, Reading, Results, Rule
from subptx.semantics.terms import Term

_MODULES = (approximations, arithmetic, bits, collectives, conversions, floats, halves)
_RULES = {opcode: rule for module in _MODULES for opcode, rule in module.RULES.items()}

Writes = list[tuple[Location, Term]]
"""All are computed before any is made. A register takes the low 32 bits, and a predicate is given 0 or 1."""


class Meaning(NamedTuple):
    writes: Writes
    inexact: str = ""  # why the hardware may give other bits


def rule_for(effects: Effects) -> Rule | None:
    """An instruction of the uniform datapath computes what the one without its U does."""
    return _RULES.get(effects.opcode) or (_RULES.get(effects.opcode[1:]) if effects.traits.uniform else None)


def meaning_of(operation: Operation, effects: Effects) -> Meaning:
    """With its guard true. Raises Unsupported, with its name, for an instruction that has no rule."""
    reading = Reading(operation, effects)
    results = (rule_for(effects) or reading.refuse())(reading)
    reading.finish()
    return Meaning(writes_of(reading, results), reading.inexact)


def writes_of(reading: Reading, results: Results) -> Writes:
    """The results, word by word, with the registers that they go to."""
    writes = [(place, value) for place, value in results.items() if isinstance(place, Location)]
    widths = {access.operand: access.width for access in reading.effects.accesses if access.write}
    for index, (role, operand) in enumerate(
        zip(reading.effects.roles, reading.operation.operands, strict=True)
    ):
        if role.is_destination and isinstance(operand, Reg) and operand.number != ZERO:
            value = results[role] if role in results else reading.refuse(f"a {role}")
            words = range(1 if operand.file in PREDICATE_FILES else widths.get(index, 1))
            writes += [(Location(operand.file, operand.number + at), value >> 32 * at) for at in words]
    return writes
