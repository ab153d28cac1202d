"""What an operation reads and writes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from subptx.errors import Unsupported
from subptx.ir import (
    CARRY,
    GUARD,
    IMPLICIT,
    RAW,
    ZERO,
    Access,
    Address,
    Effects,
    File,
    Flow,
    Imm,
    Kernel,
    Kind,
    Label,
    LabelRef,
    Name,
    Operand,
    OperandRole,
    Operation,
    Reg,
    Traits,
    registers_of,
)
from subptx.target.advice import why_unknown
from subptx.target.code_addresses import PUSHES_RETURN, REGISTER_JUMPS
from subptx.target.controls import TAKES_READ, TAKES_WRITE
from subptx.target.facts import facts_for
from subptx.target.fields import Field
from subptx.target.forms import Use
from subptx.target.roles import roles_of
from subptx.target.shapes import files_of
from subptx.target.spellings import Spelling, spellings_of
from subptx.target.storage import runs_of
from subptx.target.tables import Tables, tables_for
from subptx.target.traits import traits_of

_PREDICATES = 7
_CC = "CC"
_BY_MASK = {
    "P2R": (File.P, False),
    "R2P": (File.P, True),
    "UP2UR": (File.UP, False),
    "UR2UP": (File.UP, True),
}
"""Opcodes whose last operand is a mask of the predicates that they read or write."""
_LANE_MASKED = ("MOV", "MOV32I")
"""Their third operand says which lanes of each quad are written."""
_EVERY_LANE = Imm(0xF)
_MERGES = "MRG_"
"""The start of the modifiers with which a result fills only part of its register, before Volta."""
_ACCUMULATOR_ALIGNMENT = 8
_WITH_REGISTERS = (Reg, Address)


@lru_cache(maxsize=1 << 17)
def effects_of(arch: str, operation: Operation) -> Effects:
    """The effects of an operation. Its registers need not exist, and it may have LabelRefs."""
    spelling = spelling_of(arch, operation)
    guard = operation.guard
    accesses = [Access(guard.file, guard.number, 1, False, GUARD)] if guard and guard.number != ZERO else []
    accesses += _named(tables_for(arch), spelling, operation)
    if operation.opcode in _BY_MASK and not tests_carry(operation):
        accesses += _masked_predicates(operation)
    if carrying := facts_for(arch, "traits").get("carry_modifiers"):
        accesses += _carry(operation, carrying.split())
    traits = traits_of(arch, operation.opcode, operation.modifiers)
    if traits.variable and _only_moves_barriers(spelling, accesses):
        traits = replace(traits, variable=False)
    roles, merges = _roles(spelling, traits.operands), _keeps_part(operation)
    speculatable = _is_speculatable(operation, traits)
    return Effects(*operation[:2], traits, tuple(accesses), roles, spelling.reusable, merges, speculatable)


def _only_moves_barriers(spelling: Spelling, accesses: list[Access]) -> bool:
    """Such a form takes no scoreboard, unlike those of its opcode that use a general register."""
    files = {access.file for access in accesses if access.operand != GUARD}
    return files == {File.B} and not spelling.form.controls & (TAKES_READ | TAKES_WRITE)


def effects_in(kernel: Kernel) -> list[Effects]:
    """The effects of each instruction. An indirect branch is a call if a PRET names the place behind it."""
    arch, instructions = kernel.arch, kernel.instructions
    effects = [effects_of(arch, each.operation) for each in instructions]
    pushed = {each.operation.operands for each in instructions if each.operation.opcode == PUSHES_RETURN}
    last = -1
    for item in kernel.body if pushed else ():
        if not isinstance(item, Label):
            last += 1
        elif (LabelRef(item.name),) in pushed and effects[last].opcode in REGISTER_JUMPS:
            effects[last] = effects[last]._replace(traits=replace(effects[last].traits, flow=Flow.CALL))
    return effects


def tests_carry(operation: Operation) -> bool:
    """Whether a branch or the like depends on the condition code, as BRA CC.EQ does."""
    return any(type(operand) is Name and operand.text.startswith(_CC) for operand in operation.operands)


def alignment(width: int) -> int:
    """What the first of so many registers must be a multiple of."""
    return width if width <= 2 else 4


def spelling_of(arch: str, operation: Operation) -> Spelling:
    """The way to encode an operation that compilers use. Raises Unsupported if there is none."""
    if operation.opcode == RAW:
        raise Unsupported(f"the word {operation.hidden:#x} is not a known {arch} instruction")
    tables = tables_for(arch)
    spellings = spellings_of(tables, operation)
    if not spellings:
        raise Unsupported(why_unknown(tables, operation))
    return spellings[0]


@lru_cache(maxsize=1 << 14)
def _roles(spelling: Spelling, pattern: str) -> tuple[OperandRole, ...]:
    roles = roles_of(pattern, tuple(slot.kind for slot in spelling.form.slots))
    if roles is None:
        raise Unsupported(f"it is not known what the operands of this form of {spelling.form.opcode} are")
    return tuple(roles[printed.slot] for printed in spelling.printed)


def _is_speculatable(operation: Operation, traits: Traits) -> bool:
    """A constant at a computed address is not: the index may be valid only on the path that reads it."""
    if traits.kind is not Kind.PURE or traits.convergent:
        return False
    for operand in operation.operands:
        if type(operand) is Address and (operand.prefix != "c" or is_indexed(operand)):
            return False
    return True


def is_indexed(address: Address) -> bool:
    """Whether a register is added to an address's offset."""
    return any(term.number != ZERO for term in address.terms)


def _named(tables: Tables, spelling: Spelling, operation: Operation) -> list[Access]:
    form, word = spelling.form, spelling.bits
    for index, field in _deciding_fields(spelling):
        if isinstance(operand := operation.operands[index], Imm):
            word |= field.put(operand.value) or 0
    word ^= operation.hidden
    known = None if operation.hidden & form.numbers else _known_accesses(tables, spelling, word)
    if known is None:
        mnemonic = ".".join((operation.opcode, *operation.modifiers))
        raise Unsupported(f"it is not known which registers this form of {mnemonic} reads and writes")
    accesses: list[Access] = []
    for key in enumerate(operation.operands):
        if isinstance(key[1], _WITH_REGISTERS):
            if key not in known:
                known[key] = tuple(_of_operand(spelling, word, *key))
            accesses += known[key]
    if form.descriptor and (number := form.descriptor.get(word)) != ZERO:
        accesses.append(Access(File.UR, number, 2, False, IMPLICIT, align=2))
    return accesses


@lru_cache(maxsize=1 << 14)
def _deciding_fields(spelling: Spelling) -> list[tuple[int, Field]]:
    """The operands that may decide others' uses, as a texture's mask says how many registers it writes."""
    form = spelling.form
    masks = [form.fixed, *(each.mask for each in form.choices), *(each.mask for each in form.uses or ())]
    firsts = ((index, each.fields[0]) for index, each in enumerate(spelling.printed) if each.fields)
    return [(index, field) for index, field in firsts if any(field.mask & mask for mask in masks)]


@lru_cache(maxsize=1 << 14)
def _known_accesses(
    tables: Tables, spelling: Spelling, word: int
) -> dict[tuple[int, Operand], tuple[Access, ...]] | None:
    """By position and operand, the accesses that have been worked out. None if the uses are unknown."""
    uses = spelling.form.uses
    if uses is None or any(word & use.mask not in use.entries for use in uses):
        return None
    # Hidden bits can make it a word of a similar form, as the scale in [RZ.X4+0x8] does, which prints as
    # [0x8].
    alike = (
        x for x in tables.forms(spelling.form.opcode) if x.uses == uses and x.numbers == spelling.form.numbers
    )
    return {} if any(form.knows(word) for form in alike) else None


def _of_operand(spelling: Spelling, word: int, index: int, operand: Operand) -> Iterator[Access]:
    uses, printed = {use.place: use for use in spelling.form.uses or ()}, spelling.printed[index]
    files = files_of(spelling.form.slots[printed.slot].kind)
    places = [(printed.slot, part) for part in printed.parts if files[part]]
    for part, (place, register) in enumerate(zip(places, registers_of(operand), strict=True)):
        if register.number != ZERO:
            yield from _accesses(uses[place], word, register, index, part)


def _accesses(use: Use, word: int, register: Reg, index: int, part: int) -> Iterator[Access]:
    for write, registers in zip((False, True), use.entries[word & use.mask], strict=True):
        for first, width in runs_of(registers):
            align = alignment(width)
            if width >= _ACCUMULATOR_ALIGNMENT and register.number % _ACCUMULATOR_ALIGNMENT == 0:
                align = _ACCUMULATOR_ALIGNMENT  # whether the hardware needs it is not known, so keep it
            owner = (IMPLICIT, 0) if first else (index, part)
            yield Access(
                register.file, register.number + first, width, write, *owner, -1 if write else use.slot, align
            )


def _keeps_part(operation: Operation) -> bool:
    """Whether some of the destination keeps its old value, which makes that value an input."""
    masked = operation.opcode in _LANE_MASKED and operation.operands[2:] not in ((), (_EVERY_LANE,))
    return masked or any(modifier.startswith(_MERGES) for modifier in operation.modifiers)


def _carry(operation: Operation, carrying: list[str]) -> Iterator[Access]:
    if tests_carry(operation) or any(modifier in carrying for modifier in operation.modifiers):
        yield Access(File.P, CARRY, 1, False, IMPLICIT)
    suffixed = any(type(x) is Reg and x.suffix.endswith(_CC) for x in operation.operands)
    if suffixed or (operation.opcode == "R2P" and tests_carry(operation)):
        yield Access(File.P, CARRY, 1, True, IMPLICIT)


def _masked_predicates(operation: Operation) -> Iterator[Access]:
    file, write = _BY_MASK[operation.opcode]
    last = operation.operands[-1]
    every = (1 << _PREDICATES) - 1
    known = isinstance(last, Imm) or len(operation.operands) == 2  # the text omits a mask of all ones
    for number in range(_PREDICATES):
        if (last.value if isinstance(last, Imm) else every) >> number & 1:
            if write and not known:  # any of them may keep its value
                yield Access(file, number, 1, False, IMPLICIT)
            yield Access(file, number, 1, write, IMPLICIT)
