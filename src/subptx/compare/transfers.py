"""What a load or store moves, and where."""

from typing import NamedTuple

from subptx.ir import Effects
from subptx.model.accesses import words_of

_KINDS = {
    "global load": ("LDG", "LD", "LDGSTS"),
    "global store": ("STG", "ST"),
    "atomic": ("ATOM", "ATOMG", "ATOMS", "RED", "REDG"),
    "shared load": ("LDS", "LDSM"),
    "shared store": ("STS", "STSM"),
}
_KIND_OF = {opcode: kind for kind, opcodes in _KINDS.items() for opcode in opcodes}
_NARROW = {"U8": 1, "S8": 1, "U16": 2, "S16": 2}


class Transfer(NamedTuple):
    """One thread's share of an access."""

    kind: str
    bytes: int


def transfer_of(effects: Effects) -> Transfer | None:
    """None for all else, and for local memory, which holds nothing that the source asked to move."""
    if effects.opcode not in _KIND_OF:
        return None
    narrow = (_NARROW[modifier] for modifier in effects.modifiers if modifier in _NARROW)
    return Transfer(_KIND_OF[effects.opcode], next(narrow, 4 * words_of(effects)))
