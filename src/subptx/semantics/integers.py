"""What integer and predicate instructions compute, for all the threads of a block at once.

This is enough to follow addresses and branches, and no more: carries are dropped, a wide product's upper half
gets no addend, and a vote or shuffle takes every thread to be active. Nothing that decides whether code is
safe may rest on it.
"""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.ir import Action, Effects, OperandRole
from subptx.target.machine import WARP

Words = NDArray[np.int64]  # one for each thread, from 0 to WORD
Sources = Mapping[OperandRole, Words]
Modifiers = tuple[str, ...]
WORD = 0xFFFFFFFF
ORDERS = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}
"""The comparisons, by their modifiers."""
_SIGN = 0x80000000
_A, _B, _C = OperandRole.A, OperandRole.B, OperandRole.C
_CONDITION, _SHIFT = OperandRole.CONDITION, OperandRole.SHIFT


class Results(NamedTuple):
    """What an instruction writes. The last of either list also stands for any further ones."""

    registers: list[Words]
    predicates: list[Words]


def evaluate(effects: Effects, sources: Sources) -> Results | None:
    """The results of an instruction, given its sources by role. None if there is no rule for it."""
    opcode, traits = effects.opcode, effects.traits
    rule = _RULES.get(opcode) or (_RULES.get(opcode.removeprefix("U")) if traits.uniform else None)
    if rule is None:
        return None
    results = [words & WORD for words in rule(sources, effects.modifiers)]
    if traits.action is Action.VOTE:
        return Results(results[:1], results[1:])
    if (
        traits.action is Action.ELECT
        or OperandRole.TABLE2 in effects.roles
        or traits.action is Action.COMPARE
    ):
        return Results(results, results)
    carries = traits.action in (Action.ADD, Action.MULTIPLY_ADD, Action.SHIFT_ADD)
    return Results(results, [results[0] & 0 if carries else (results[0] != 0).astype(np.int64)])


def combined(holds: NDArray[np.bool_], condition: Words, modifiers: Modifiers) -> list[Words]:
    """A comparison's two predicates: its outcome and the opposite, each joined with the condition."""
    join = operator.or_ if "OR" in modifiers else operator.xor if "XOR" in modifiers else operator.and_
    return [join(holds, condition), join(~holds, condition)]


def _signed(words: Words) -> Words:
    return (words ^ _SIGN) - _SIGN


def _lookup(s: Sources, table: OperandRole) -> Words:
    a, b, c, rows = s[_A], s[_B], s[_C], int(s[table][0])
    result = a & 0
    for row in range(8):
        if rows >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _multiply(s: Sources, modifiers: Modifiers) -> list[Words]:
    product = s[_A] * s[_B] if "U32" in modifiers else _signed(s[_A]) * _signed(s[_B])
    return [product >> 32] if "HI" in modifiers else [product + s[_C], product >> 32]


def _shift(s: Sources, modifiers: Modifiers) -> list[Words]:
    low, count, high = s[_A], s[_SHIFT], s[_B]
    wide = "U64" in modifiers or "S64" in modifiers
    count = count & (63 if wide else 31) if "W" in modifiers else np.minimum(count, 63 if wide else 32)
    both = high << 32 | low
    if "L" in modifiers:
        both = both << count
    elif "S32" in modifiers or "S64" in modifiers:
        both = both >> count
    else:
        both = (both.astype(np.uint64) >> count.astype(np.uint64)).astype(np.int64)
    return [both >> 32 if "HI" in modifiers else both]


def _shift_add(s: Sources, modifiers: Modifiers) -> list[Words]:
    if "HI" not in modifiers:
        return [(s[_A] << s[_SHIFT]) + s[_B]]
    both = _signed(s[_A]) if "SX32" in modifiers else s[_C] << 32 | s[_A]
    return [(both << s[_SHIFT] >> 32) + s[_B]]


def _permute(s: Sources, _: Modifiers) -> list[Words]:
    both, selector = s[_B] << 32 | s[_A], s[OperandRole.SELECTOR]
    return [reduce(operator.or_, ((both >> (selector >> 4 * k & 7) * 8 & 255) << 8 * k for k in range(4)))]


def _extreme(a: Words, b: Words, least: Words, modifiers: Modifiers) -> list[Words]:
    less = a < b if "U32" in modifiers else _signed(a) < _signed(b)
    return [np.where(less == (least != 0), a, b)]


def _extend(s: Sources, modifiers: Modifiers) -> list[Words]:
    top = 1 << np.clip(s[_B], 1, 32) - 1
    kept = s[_A] & 2 * top - 1
    return [kept if "U32" in modifiers else (kept ^ top) - top]


def _compare(s: Sources, modifiers: Modifiers) -> list[Words]:
    a, b = (s[_A], s[_B]) if "U32" in modifiers else (_signed(s[_A]), _signed(s[_B]))
    if modifiers[0] not in ORDERS:  # F is never true, and T always
        return combined(np.full(len(a), modifiers[0] == "T"), s[_CONDITION], modifiers)
    holds = ORDERS[modifiers[0]](a, b)
    if "EX" in modifiers:  # the upper halves of a 64-bit comparison
        holds = np.where(a == b, s[OperandRole.CARRY_IN] != 0, holds)
    return combined(holds, s[_CONDITION], modifiers)


def _vote(s: Sources, modifiers: Modifiers) -> list[Words]:
    ballot = np.repeat((s[_A].reshape(-1, WARP) << np.arange(WARP)).sum(axis=1), WARP)
    return [ballot, (ballot == WORD if "ALL" in modifiers else ballot != 0).astype(np.int64)]


def _from_lane(words: Words, lanes: Words | int) -> Words:
    return words.take(np.arange(len(words)) & -WARP | lanes & WARP - 1)


def _shuffle(s: Sources, modifiers: Modifiers) -> list[Words]:
    own, lane = np.arange(len(s[_A])), s[OperandRole.LANE]
    source = {"IDX": lane, "BFLY": own ^ lane, "UP": own - lane, "DOWN": own + lane}[modifiers[0]]
    return [_from_lane(s[_A], source)]


_RULES: dict[str, Callable[[Sources, Modifiers], list[Words]]] = {
    "MOV": lambda s, _: [s[_A]],
    # The source of these is the value of the constant, or of the special register.
    **dict.fromkeys(("LDC", "LDCU"), lambda s, _: [s[OperandRole.ADDRESS]]),
    **dict.fromkeys(("S2R", "S2UR", "CS2R"), lambda s, _: [s[OperandRole.SPECIAL]]),
    "R2UR": lambda s, _: [_from_lane(s[_A], 0)],
    "IADD3": lambda s, _: [s[_A] + s[_B] + s[_C]],
    **dict.fromkeys(("IADD", "VIADD"), lambda s, _: [s[_A] + s[_B]]),
    "IMAD": _multiply,
    "LEA": _shift_add,
    "SHF": _shift,
    "PRMT": _permute,
    "SGXT": _extend,
    "IABS": lambda s, _: [np.abs(_signed(s[_A]))],
    "LOP3": lambda s, _: [_lookup(s, OperandRole.TABLE)],
    "PLOP3": lambda s, _: [_lookup(s, table) & 1 for table in (OperandRole.TABLE, OperandRole.TABLE2)],
    "SEL": lambda s, _: [np.where(s[_CONDITION], s[_A], s[_B])],
    **dict.fromkeys(("IMNMX", "VIMNMX"), lambda s, m: _extreme(s[_A], s[_B], s[_CONDITION], m)),
    "VIADDMNMX": lambda s, m: _extreme(s[_A] + s[_B] & WORD, s[_C], s[_CONDITION], m),
    "ISETP": _compare,
    **dict.fromkeys(("VOTE", "VOTEU"), _vote),
    "SHFL": _shuffle,
    "ELECT": lambda s, _: [(np.arange(len(s[OperandRole.OTHER])) % WARP == 0).astype(np.int64)],
}
