"""Giving each operand of a form its role, from the pattern in its opcode's description.

A pattern lists roles in order: "result carry_out? a b". Each role takes only operands of certain sorts, which
is what tells whether an optional one is there.
"""

import re
from collections.abc import Sequence
from functools import cache

from subptx.ir import OperandRole
from subptx.target.shapes import FLOAT, IMM, LABEL, NAME

# The sorts of operand: a value, a constant in a bank, a predicate, a convergence barrier, an address in
# memory, a name and a label.
_SORTS = {"R": "v", "UR": "v", IMM: "v", FLOAT: "v", "P": "p", "UP": "p", "B": "b", NAME: "n", LABEL: "l"}
_CONSTANT, _MEMORY, _VALUE = "c", "m", "vc"
_TAKES = {
    role: sorts
    for sorts, roles in {
        "vbn": "result",
        "v": "result2",
        "p": "predicate predicate2 carry_out carry_out2 carry_in carry_in2 condition condition2",
        "vcp": "a b c",
        "mc": "address",
        "m": "source_address descriptor",
        "n": "special counter",
        "l": "label",
        "vb": "barrier",
        "vcpbmnl": "other",
    }.items()
    for role in roles.split()
}


@cache
def roles_of(pattern: str, kinds: tuple[str, ...]) -> tuple[OperandRole, ...] | None:
    """The role of each operand, given their kinds as a form has them. None if the pattern does not fit."""
    # Two floating-point immediates in a row are the halves of one packed operand.
    halves = [index > 0 and kind == kinds[index - 1] == FLOAT for index, kind in enumerate(kinds)]
    sorts = "".join(_sort(kind) for kind, half in zip(kinds, halves, strict=True) if not half)
    for layout in pattern.split("|"):
        if (whole := _matched(layout.split(), sorts)) is not None:
            return tuple(whole[index - sum(halves[: index + 1])] for index in range(len(kinds)))
    return None


def _sort(kind: str) -> str:
    return _SORTS.get(kind) or (_CONSTANT if kind.startswith(("c[", "cx[")) else _MEMORY)


def _matched(words: Sequence[str], sorts: str) -> list[OperandRole] | None:
    names = [word.rstrip("?*") for word in words]
    groups = (
        f"([{_TAKES.get(name, _VALUE)}]{word[len(name) :]})" for name, word in zip(names, words, strict=True)
    )
    match = re.fullmatch("".join(groups), sorts)
    if not match:
        return None
    return [OperandRole(name) for name, taken in zip(names, match.groups(), strict=True) for _ in taken]
