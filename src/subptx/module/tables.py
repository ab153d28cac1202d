"""Jump tables and function tables. They lie among a kernel's constants, and no relocation marks them."""

from struct import pack
from typing import NamedTuple

from subptx.container.reader import Malformed
from subptx.errors import Error
from subptx.module.draft import Draft
from subptx.module.image import Function, Image
from subptx.module.placement import Placement, label_at
from subptx.target import target_for
from subptx.target.code_addresses import POPS

_CONSTANTS = ".nv.constant2"
_NO_FUNCTION = 1
"""What a function table holds for a null pointer."""


class Tables(NamedTuple):
    """The code offsets among a kernel's constants."""

    slots: dict[int, int]  # by its place among the constants, each offset
    callees: tuple[int, ...]  # the subroutines that an indirect call can reach


def read_tables(image: Image, function: Function, jumps: dict[int, tuple[int, ...]]) -> Tables:
    """A jump table is a branch's targets as 32-bit words. A function table holds subroutines in 64 bits."""
    section = image.companion(function, _CONSTANTS)
    data = b"" if section is None else image.sections[section].data
    relocated = {entry.place for entry in image.references[function.text] if image.is_loaded(entry.holder)}
    slots: dict[int, int] = {}
    for branch, targets in jumps.items():
        if len(targets) == 1 and target_for(image.arch).abi.call_stack:
            continue  # a SYNC or BRK, whose target is on the stack
        starts = _occurrences(data, pack(f"<{len(targets)}I", *targets), 4)
        if not starts and not relocated.issuperset(targets):
            raise Malformed(f"the jump table of the branch at {branch:#x} was not found")
        slots |= {start + 4 * row: target for start in starts for row, target in enumerate(targets)}
    callees = {
        start: offset
        for offset in image.subroutines(function)
        for start in _occurrences(data, pack("<Q", offset), 8)
        if offset and start not in slots
    }
    size = image.sections[function.text].size
    for start in range(0, len(data) - 7, 8) if callees else ():
        value = int.from_bytes(data[start : start + 8], "little")
        if _NO_FUNCTION < value < size and start not in slots and start not in callees:
            raise Malformed(f"its function table holds {value:#x}, where no function starts")
    return Tables(slots | callees, tuple(sorted(set(callees.values()))))


def _occurrences(data: bytes, pattern: bytes, alignment: int) -> list[int]:
    starts, start = [], data.find(pattern)
    while start >= 0:
        if start % alignment == 0:
            starts.append(start)
        start = data.find(pattern, start + 1)
    return starts


def move_tables(
    draft: Draft, function: Function, tables: Tables, jumps: dict[int, tuple[int, ...]], placement: Placement
) -> None:
    """Point each entry at its label: the one that its branch or call lists now, else the one it had."""
    section = draft.image.companion(function, _CONSTANTS)
    if section is None or not tables.slots:
        return
    names: dict[int, str] = {}
    for (operation, _, tag), origin in zip(placement.instructions, placement.origins, strict=True):
        labels = placement.kernel.destinations.get(tag)
        if not labels or origin is None or operation.opcode in POPS:
            continue
        targets = jumps.get(origin, tables.callees)
        if len(labels) != len(targets):
            raise Error(
                f"the table of the {operation.opcode} from {origin:#x} must keep {len(targets)} entries"
            )
        for target, label in zip(targets, labels, strict=True):
            if names.setdefault(target, label) != label:
                raise Error(f"table entries that led to {label_at(target)} must all lead to one label")
    data = draft.buffer(section)
    for start, target in tables.slots.items():
        name = names.get(target, label_at(target))
        offset = placement.labels.get(name, 0)  # without a label, the entry's branch has been deleted
        data[start : start + 4] = offset.to_bytes(4, "little")
