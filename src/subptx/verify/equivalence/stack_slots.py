"""Spills that NEW keeps in registers. A word of the stack that only its own loads and stores can reach is
just another register, so the proof takes OLD's accesses to it for copies."""

from collections.abc import Iterator

from subptx.ir import ZERO, Action, Address, File, Instruction, OperandRole, Operation, Reg, Space
from subptx.target.abi import STACK_POINTER
from subptx.target.idioms import copy
from subptx.verify.equivalence.edited import edited
from subptx.verify.program import ALWAYS, Program
from subptx.verify.register_sets import BASE

_POINTER = 1 << BASE[File.R] + STACK_POINTER.number
_WORD = 4
_FIRST_SLOT = 256
"""Beyond every real register."""


def with_slots_as_registers(old: Program, new: Program) -> Program:
    """OLD, with copies in place of its accesses to the private slots that NEW never touches."""
    theirs, ours = _private_accesses(old), _private_accesses(new)
    if not theirs or ours is None or _pointer_writes(old) != _pointer_writes(new):
        return old
    kept = {word for words in ours.values() for word in words}
    while more := [
        words for words in theirs.values() if not kept.isdisjoint(words) and not kept.issuperset(words)
    ]:
        kept.update(*more)
    gone = {index: words for index, words in theirs.items() if kept.isdisjoint(words)}
    slots = {
        word: Reg(File.R, _FIRST_SLOT + at) for at, word in enumerate(sorted(set().union(*gone.values())))
    }
    return edited(old, {at: list(_copies(old, at, [slots[x] for x in words])) for at, words in gone.items()})


def _pointer_writes(program: Program) -> list[Operation]:
    return [
        operation
        for operation, writes in zip(program.operations, program.writes, strict=True)
        if writes & _POINTER
    ]


def _private_accesses(program: Program) -> dict[int, range] | None:
    """By index, the words that each local access covers; None if some might be reached in another way."""
    if (
        program.departures
        or program.resizes
        or any(0 in block.successors for block in program.graph.blocks.values())
    ):
        return None
    found: dict[int, range] = {}
    for block, index in program.reachable():
        operation, effects = program.operations[index], program.effects[index]
        traits, address = effects.traits, effects.operand(operation, OperandRole.ADDRESS)
        if Space.GENERIC in traits.reads | traits.writes:
            return None
        if Space.LOCAL in traits.reads | traits.writes:
            is_plain = traits.action in (Action.LOAD, Action.STORE) and len(operation.operands) == 2
            if (
                not is_plain
                or traits.access_bytes < _WORD
                or program.instructions[index].tag in program.patches
            ):
                return None
            if (
                not isinstance(address, Address)
                or address.terms != (STACK_POINTER,)
                or address.offset % _WORD
            ):
                return None
            found[index] = range(address.offset // _WORD, address.offset // _WORD + traits.words)
        if program.writes[index] & _POINTER and (found or block.start or program.guards[index] != ALWAYS):
            return None
    return found


def _copies(program: Program, index: int, slots: list[Reg]) -> Iterator[Instruction]:
    (operation, control, _), loads = program.instructions[index], bool(program.effects[index].traits.reads)
    first = operation.operands[0 if loads else 1]
    assert isinstance(first, Reg)
    for at, slot in enumerate(slots):
        register = Reg(File.R, first.number + at * (first.number != ZERO))
        move = copy(register, slot) if loads else copy(slot, register)
        yield Instruction(move._replace(guard=operation.guard), control._replace(read=None, write=None))
