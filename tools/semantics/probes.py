"""Inputs for one instruction, and a kernel that runs it on them."""

import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subptx.ir import Action, File, OperandRole, Operation
from subptx.semantics.direct import execute, locations
from subptx.semantics.reading import PREDICATE_FILES, Location
from subptx.text.instructions import format_operation
from tools.semantics.forms import TARGET

Words = NDArray[np.uint32]
CASES, WARP = 10_240, 32
_MOST_WORDS = 32
_UNIFORM = (File.UR, File.UP)
_INTEGERS = [0, 1, 2, 7, 8, 16, 31, 32, 33, 63, 64, 127, 128, 255, 256, 0x7FFF, 0x8000, 0xFFFF, 0x10000]
_INTEGERS += [0x7FFFFFFF, 0x80000000, 0x80000001, 0xFFFF8000, 0xFFFFFF80, 0xFFFFFFFE, 0xFFFFFFFF]
_SINGLES = [0, 1, 0x7FFFFF, 0x800000, 0x800001, 0x3F000000, 0x3F7FFFFF, 0x3F800000, 0x3F800001, 0x3FC00000]
_SINGLES += [0x40200000, 0x43E00000, 0x43E80000, 0x477FE000, 0x477FF000, 0x4F000000, 0x4F800000, 0x5F000000]
_SINGLES += [0x5F800000, 0x33000000, 0x33800000, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF]
_HALVES = [0, 1, 0x7F, 0x80, 0x3FF, 0x400, 0x3800, 0x3BFF, 0x3C00, 0x3C01, 0x3F80, 0x7BFF, 0x7C00, 0x7C01]
_HALVES += [0x7E00, 0x7F7F, 0x7F80, 0x7FC0, 0x7FFF]
_UPPER_DOUBLES = [0, 1, 0xFFFFF, 0x100000, 0x36A00000, 0x380FFFFF, 0x3FE00000, 0x3FF00000, 0x3FF80000]
_UPPER_DOUBLES += [
    0x41E00000,
    0x43E00000,
    0x43F00000,
    0x47EFFFFF,
    0x7FEFFFFF,
    0x7FF00000,
    0x7FF00001,
    0x7FF80000,
]


def random_words(seed: int, *shape: int) -> Words:
    """NumPy keeps the raw stream of a bit generator the same from release to release."""
    return np.random.PCG64(seed).random_raw(shape).astype(np.uint32)


def _themes(index: int) -> list[Words]:
    """Words of every kind, for the input of this index. A double's upper word is an odd one."""
    noise, pick = random_words(index, 2, CASES)
    sign = noise & 0x80000000

    def one_of(values: list[int], by: Words = pick) -> Words:
        return np.array(values, np.uint32)[by % len(values)]

    def near(exponent: int, spread: int, fraction_bits: int) -> Words:
        return sign | (exponent + pick % spread) << fraction_bits | noise & (1 << fraction_bits) - 1

    short = noise & 0xFFFFFFFF << (pick >> 8) % 24
    return [
        noise,
        noise >> pick % 32,
        one_of(_INTEGERS),
        pick % 40,
        sign | one_of(_SINGLES),
        near(120, 16, 23),
        near(100, 64, 23) & (short | 0xFF800000),
        near(0, 3, 23),
        near(58, 12, 23),
        noise & 0x80008000 | one_of(_HALVES) | one_of(_HALVES, pick >> 8) << 16,
        noise & 0x8FFF8FFF | 0x30003000 + (pick & 0x10001000),
        noise & 0x83FF83FF | 0x3C003C00 + (pick & 0x4000400),
        sign | one_of(_UPPER_DOUBLES) if index % 2 else one_of([0, 0, 1, 0xFFFFFFFF]),
        near(1000, 64, 20) if index % 2 else short,
        near(495, 24, 20) * (index < 4) | near(0, 2, 20) * (index >= 4) if index % 2 else noise,
    ]


@cache
def _words(by_warp: bool) -> Words:
    """Most cases draw all their inputs from one theme. In some, inputs are equal, opposite or neighbours."""
    words: list[Words] = []
    theme, tie = random_words(1000, 2, CASES)
    theme = np.repeat(theme[::WARP], WARP) if by_warp else theme
    for index in range(_MOST_WORDS):
        themes, (own, nudge) = _themes(index), random_words(2000 + index, 2, CASES)
        word = np.choose(np.where((own >> 8 & 7 == 0) & (not by_warp), own, theme) % len(themes), themes)
        if index >= 2 and not by_warp:
            twin = words[index - 2] ^ nudge & 0x80000000 * (nudge & 1) ^ nudge >> 1 & nudge >> 2 & 1
            word = np.where(tie >> index & tie >> index + 8 & tie >> index + 16 & 1, twin, word)
        words.append(word.astype(np.uint32))
    return np.array(words)


def inputs_for(operation: Operation) -> dict[Location, Words]:
    """A value for each register in each thread. A uniform instruction gets a warp for each case."""
    effects = TARGET.effects(operation)
    traits, values, operands = effects.traits, {}, [x for x in effects.accesses if not x.write]
    words, index = _words(traits.action is Action.MATRIX_PRODUCT), 0
    for access in operands:
        for at in range(access.width):
            word = words[(index + at) % _MOST_WORDS]
            if access.file in PREDICATE_FILES:
                word = random_words(access.number + at, CASES) & 1
            elif traits.action is Action.MATRIX_PRODUCT and effects.role_of(access) is OperandRole.OTHER:
                word = sparse_metadata(random_words(0, CASES), "TF32" in operation.modifiers)
            if (traits.convergent and not traits.is_matrix_product) or traits.action is Action.VOTE:
                word = np.where(np.arange(CASES) // WARP % 4, word, np.repeat(word[::WARP], WARP))
            spread = np.repeat(word[::WARP], WARP) if access.file in _UNIFORM else word
            values[Location(access.file, access.number + at)] = (
                np.repeat(word, WARP) if _is_uniform(operation) else spread
            )
        index += (access.width + 1) // 2 * 2 * (access.file not in PREDICATE_FILES)
    return values


def sparse_metadata(noise: Words, wide: bool) -> Words:
    """Each four bits name two places out of four, in order; for 32-bit elements, one out of two."""
    choices = np.array([0x4, 0xE] if wide else [0x4, 0x8, 0x9, 0xC, 0xD, 0xE], np.uint32)
    return np.bitwise_or.reduce([choices[(noise >> at & 15) % len(choices)] << at for at in range(0, 32, 4)])


def _is_uniform(operation: Operation) -> bool:
    return operation.opcode.startswith("U")


def threads_for(operation: Operation) -> int:
    return CASES * WARP if _is_uniform(operation) else CASES


def emulated(operation: Operation) -> Words:
    """A row for each register that it writes."""
    effects = TARGET.effects(operation)
    results = execute(operation, effects, inputs_for(operation), threads_for(operation))  # type: ignore[arg-type]
    return np.array([results[place] for place in locations(effects, write=True)], np.uint32)


def digest(results: NDArray[Any]) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(results)):08x}"


def digest_of_arrays(arrays: Mapping[str, NDArray[Any]]) -> str:
    return digest(np.frombuffer(b"".join(arrays[name].tobytes() for name in sorted(arrays)), np.uint8))


def kernel_text(operation: Operation, threads: int) -> str:
    """A kernel `probe(inputs, outputs)` for blocks of 128, with a row of each array for each register."""
    effects, stride = TARGET.effects(operation), 4 * threads
    lines = [".subptx 1", ".arch sm_90a", ".kernel probe", ".param inputs, 8", ".param outputs, 8"]
    lines += [
        "S2R R0, SR_TID.X",
        "S2R R6, SR_CTAID.X",
        "IMAD R0, R6, 0x80, R0",
        "ULDC.64 UR40, c[0x0][0x208]",
    ]
    for register, name in (("R2", "inputs"), ("R4", "outputs")):
        lines += [f"LDC.64 {register}, c[0x0][{name}]", f"IMAD.WIDE {register}, R0, 0x4, {register}"]
    loads = {
        File.R: ["MOV R{}, R6"],
        File.UR: ["R2UR UR{}, R6"],
        File.P: ["ISETP.NE.AND P{}, PT, R6, RZ, PT"],
        File.UP: ["R2UR UR42, R6", "UISETP.NE.AND UP{}, UPT, UR42, URZ, UPT"],
    }
    stores = {
        File.R: ["MOV R6, R{}"],
        File.UR: ["MOV R6, UR{}"],
        File.P: ["SEL R6, RZ, 0x1, !P{}"],
        File.UP: ["USEL UR42, URZ, 0x1, !UP{}", "MOV R6, UR42"],
    }
    for file, number in inputs_for(operation):
        lines += ["LDG.E R6, desc[UR40][R2.64]", *(each.format(number) for each in loads[file])]
        lines += [f"IMAD.WIDE R2, R7, {stride:#x}, R2"]
    lines += [format_operation(operation)]
    for file, number in locations(effects, write=True):
        lines += [*(each.format(number) for each in stores[file]), "STG.E desc[UR40][R4.64], R6"]
        lines += [f"IMAD.WIDE R4, R7, {stride:#x}, R4"]
    lines.insert(5, "MOV R7, 0x1")
    return "\n".join([*lines, "EXIT", ""])
