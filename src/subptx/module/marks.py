"""The attributes of a function that mark its instructions, and how they follow those instructions."""

from collections.abc import Iterator
from typing import NamedTuple

from subptx.container.info import SIZED, Attribute, Key, find, put
from subptx.container.reader import Malformed
from subptx.ir import ZERO, Action, Name, Operation
from subptx.module.placement import Placement
from subptx.target import target_for
from subptx.target.code_addresses import CALL, EXIT
from subptx.target.descriptions import description_of

_WITHOUT_CODE = frozenset({
    0x02, 0x04, 0x05, 0x06, 0x07, 0x08, 0x09, 0x0A, 0x0B, 0x0C, 0x0E, 0x0F, 0x10, 0x11, 0x12, 0x13, 0x15,
    0x16, 0x17, 0x18, 0x19, 0x1A, 0x1B, 0x1E, 0x1F, 0x20, 0x21, 0x22, 0x23, 0x24, 0x26, 0x2A, 0x2B, 0x2C,
    0x2F, 0x30, 0x32, 0x33, 0x35, 0x36, 0x37, 0x38, 0x3D, 0x3E, 0x3F, 0x41, 0x42, 0x45, 0x4A, 0x4C, 0x4D,
    0x4E, 0x4F, 0x50, 0x51, 0x52, 0x53, 0x54, 0x58, 0x5B, 0x5F, 0x64, 0x66, 0x6B, 0x6D,
})  # fmt: skip
"""Attributes that hold no code address and no register number: sizes, limits, versions and flags."""


class _Layout(NamedTuple):
    words: int  # in each record
    offset: int = 0  # which of them is the instruction's offset


_LAYOUTS: dict[int, _Layout] = {
    Key.EXIT_INSTR_OFFSETS: _Layout(1),
    Key.S2RCTAID_INSTR_OFFSETS: _Layout(1),
    Key.LD_CACHEMOD_INSTR_OFFSETS: _Layout(1),
    Key.ATOM_SYS_INSTR_OFFSETS: _Layout(1),
    Key.COOP_GROUP_INSTR_OFFSETS: _Layout(1),
    Key.ATOMF16_EMUL_INSTR_OFFSETS: _Layout(1),
    Key.ATOM16_EMUL_INSTR_REG_MAP: _Layout(2),  # then a register
    Key.INT_WARP_WIDE_INSTR_OFFSETS: _Layout(1),
    Key.MBARRIER_INSTR_OFFSETS: _Layout(4),  # then the address's register and offset; the kind and its UR
    Key.INSTR_REG_MAP: _Layout(3),  # then a kind, and a register or none
    Key.UNUSED_LOAD_BYTE_OFFSET: _Layout(2),  # then a mask of bytes
    Key.SYSCALL_OFFSETS: _Layout(1),
    Key.ANNOTATIONS: _Layout(2, offset=1),  # after a kind
    Key.STACK_CANARY_TRAP_OFFSETS: _Layout(1),
    Key.LOCAL_CTA_ASYNC_STORE_OFFSETS: _Layout(1),
}
MARK_KEYS = frozenset({*_LAYOUTS, Key.COOP_GROUP_MASK_REGIDS})
"""The attributes that `mark_records` reads."""
_KNOWN = _WITHOUT_CODE | MARK_KEYS | {Key.INDIRECT_BRANCH_TARGETS}
_SPILL = 1
"""The only kind of annotation whose size is known."""
_GENERAL_REGISTER = 0x05
"""The top byte of a mask's register, where that is an R."""
_CONSTANT_MASK = 0xFFFFFFFF
_BLOCK_INDICES = tuple(Name(f"SR_CTAID.{axis}") for axis in "XYZ")
_CALL = [1, 0]
"""The kind and the number of targets of an indirect branch that is a call."""


class Marks(NamedTuple):
    """What the attributes say of the code. Keys and values are offsets, except for register numbers."""

    offsets: set[int]  # every instruction that is marked
    exits: list[int]
    jumps: dict[int, tuple[int, ...]]  # an indirect branch's targets
    calls: set[int]  # the indirect branches that are calls, where there is a call stack
    registers: list[tuple[int, int]]  # an instruction, and the R that is named for it: ZERO for its own


def unknown_keys(keys: set[int]) -> list[int]:
    """The attributes that might hold anything."""
    return sorted(keys - _KNOWN)


def read_marks(attributes: list[Attribute]) -> Marks:
    """Gather the marks, or raise Malformed."""
    records = {
        key: _records(attributes, key) for key in _LAYOUTS.keys() & {entry.key for entry in attributes}
    }
    if any(kind != _SPILL for kind, _ in records.get(Key.ANNOTATIONS, ())):
        raise Malformed("an annotation is of an unknown kind")
    if any(register != _CONSTANT_MASK for *_, register in records.get(Key.INSTR_REG_MAP, ())):
        raise Malformed("an instruction is marked with a register of an unknown kind")
    offsets = {record[_LAYOUTS[key].offset] for key, listed in records.items() for record in listed}
    registers = [(offset, number) for offset, number in records.get(Key.ATOM16_EMUL_INSTR_REG_MAP, ())]
    registers += [(record[0], ZERO) for record in records.get(Key.MBARRIER_INSTR_OFFSETS, ())]
    for offset, mask in records.get(Key.COOP_GROUP_INSTR_OFFSETS, ()):
        if mask != _CONSTANT_MASK:
            registers.append((offset, mask & 0xFF if mask >> 24 == _GENERAL_REGISTER else ZERO))
    listed = dict(_jumps(_words(attributes, Key.INDIRECT_BRANCH_TARGETS)))
    jumps = {offset: targets for offset, targets in listed.items() if targets}
    exits = _words(attributes, Key.EXIT_INSTR_OFFSETS)
    return Marks(offsets | set(listed), exits, jumps, listed.keys() - jumps.keys(), registers)


def mark_records(attributes: list[Attribute]) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """Each mark's attribute, the offset of its instruction, and what else it says. Raises Malformed."""
    for key, layout in _LAYOUTS.items():
        for record in _records(attributes, key):
            yield key, record.pop(layout.offset), tuple(record)


def _words(attributes: list[Attribute], key: int) -> list[int]:
    found = [attribute for attribute in attributes if attribute.key == key]
    if len(found) > 1 or any(attribute.format != SIZED for attribute in found):
        raise Malformed(f"attribute {key:#04x} has an unknown form")
    return found[0].words if found else []


def _records(attributes: list[Attribute], key: int) -> list[list[int]]:
    """An attribute's records. A cooperative instruction's ends in its mask, from the list beside it."""
    words, size = _words(attributes, key), _LAYOUTS[key].words
    records = [words[start : start + size] for start in range(0, len(words), size)]
    if len(words) % size:
        raise Malformed(f"attribute {key:#04x} ends in the middle of a record")
    if key != Key.COOP_GROUP_INSTR_OFFSETS:
        return records
    # ptxas 11 lists no masks, and so names no register that must keep its number.
    masks = _words(attributes, Key.COOP_GROUP_MASK_REGIDS) or [_CONSTANT_MASK] * len(records)
    if len(masks) != len(records):
        raise Malformed("the cooperative instructions and their masks differ in number")
    return [[*record, mask] for record, mask in zip(records, masks, strict=True)]


def _jumps(words: list[int]) -> Iterator[tuple[int, tuple[int, ...]]]:
    start = 0
    while start < len(words):
        head = words[start : start + 3]
        if head[1:] != _CALL and (len(head) < 3 or head[1] or not 0 < head[2] <= len(words) - start - 3):
            raise Malformed("the list of indirect branches has an unknown form")
        yield head[0], tuple(words[start + 3 : start + 3 + head[2]])
        start += 3 + head[2]


def move_marks(attributes: list[Attribute], placement: Placement, calls: set[int]) -> None:
    """Make the attributes describe the new code. Exits and indirect branches are listed afresh."""
    for key, layout in _LAYOUTS.items():
        if not placement.moved or key == Key.EXIT_INSTR_OFFSETS or not find(attributes, key):
            continue
        moved = [
            [*record[: layout.offset], offset, *record[layout.offset + 1 :]]
            for record in _records(attributes, key)
            for offset in placement.copies(record[layout.offset])
        ]
        moved.sort(key=lambda record: record[layout.offset])
        if key == Key.COOP_GROUP_INSTR_OFFSETS:
            masks = [record.pop() for record in moved]
            if find(attributes, Key.COOP_GROUP_MASK_REGIDS):
                _put_words(attributes, Key.COOP_GROUP_MASK_REGIDS, masks)
        _put_words(attributes, key, [word for record in moved for word in record])
    exits, jumps = [], []
    for index, (operation, _, tag) in enumerate(placement.instructions):
        if operation.opcode == EXIT:
            exits.append(placement.offset_of(index))
        elif calls and placement.origins[index] in calls:
            jumps += [placement.offset_of(index), *_CALL]
        elif operation.opcode != CALL and (labels := placement.kernel.destinations.get(tag)):
            targets = [placement.label(label, "a jump table") for label in labels]
            jumps += [placement.offset_of(index), 0, len(targets), *targets]
    _put_words(attributes, Key.EXIT_INSTR_OFFSETS, exits)
    _put_words(attributes, Key.INDIRECT_BRANCH_TARGETS, jumps)
    if target_for(placement.kernel.arch).abi.call_stack:
        operations = enumerate(instruction.operation for instruction in placement.instructions)
        reads = [placement.offset_of(index) for index, each in operations if _reads_block_index(each)]
        _put_words(attributes, Key.S2RCTAID_INSTR_OFFSETS, reads)


def _reads_block_index(operation: Operation) -> bool:
    return (
        description_of(operation).action is Action.READ_SPECIAL and operation.operands[-1] in _BLOCK_INDICES
    )


def _put_words(attributes: list[Attribute], key: int, words: list[int]) -> None:
    put(attributes, key, [Attribute.of_words(key, words)] if words else [])
