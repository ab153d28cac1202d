"""The search for one integer instruction that gives a wanted word from some others.

It sees only samples, so each answer is a guess until it is proved. Known bits need no analysis of their own:
they show in the samples. Register n stands for the n-th word, and the result goes to the one after the last.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from subptx.ir import ZERO, File, Imm, Operand, Operation, Reg
from subptx.semantics.terms import WORD

Words = NDArray[np.uint32]
_RZ, _NOT_PT = Reg(File.R, ZERO), Reg(File.P, ZERO, invert=True)
_FEW = 24
"""So many samples are looked at first, which rules out nearly everything."""


def _r(number: int | np.integer, negate: bool | np.bool_ = False) -> Reg:
    return Reg(File.R, int(number), bool(negate))


def _signed(word: int | np.integer) -> Imm:
    return Imm((int(word) ^ 1 << 31) - (1 << 31))


def guesses(wanted: Words, words: Words) -> Iterator[Operation]:
    """`words` has a row of samples for each source. Those that spare the busier pipe come first."""
    result = _r(len(words))
    if (wanted == wanted[0]).all():
        yield Operation("IMAD", ("MOV", "U32"), (result, _RZ, _RZ, _signed(wanted[0]) if wanted[0] else _RZ))
        return
    for search in (_multiples, _sums, _logic, _right_shifts, _permutations) if len(words) else ():
        for opcode, modifiers, *sources in search(wanted, words):
            yield Operation(opcode, modifiers, (result, *sources))


_Guess = tuple[str, tuple[str, ...], *tuple[Operand, ...]]


def _multiples(wanted: Words, words: Words) -> Iterator[_Guess]:
    """`a * m`, and `a * m + b`."""
    rests = np.vstack((wanted, wanted - words))
    for a, word in enumerate(words):
        lowest = np.where(word, word & -word, WORD)
        at = int(lowest.argmin())
        if not word[at]:
            continue
        factors = rests[:, at] // lowest[at] * np.uint32(pow(int(word[at] // lowest[at]), -1, 1 << 32))
        for row in np.flatnonzero((factors[:, None] * word == rests).all(axis=1) & (factors != 0)):
            factor, addend = int(factors[row]), _r(row - 1) if row else _RZ
            if factor in (1, WORD) and row:
                yield "IMAD", ("IADD",), addend, Imm(1), _r(a, factor == WORD)
            elif factor in (1, WORD):
                yield "IMAD", ("MOV", "U32")[: 1 + (factor == 1)], _RZ, _RZ, _r(a, factor == WORD)
            elif not row and factor.bit_count() == 1:
                yield "IMAD", ("SHL", "U32"), _r(a), Imm(factor), _RZ
                yield "IMAD", ("U32",), _r(a), Imm(factor), _RZ  # as a shift by 16 is spelled
                yield "SHF", ("L", "U32"), _r(a), Imm(factor.bit_length() - 1), _RZ
            else:
                yield "IMAD", (), _r(a), _signed(factor), addend


def _sums(wanted: Words, words: Words) -> Iterator[_Guess]:
    """`±a + k`, `a ± b + k`, and `a + b ± c`."""
    count = len(words)
    signed = np.vstack((words, -words))
    rests = wanted - signed
    for a in np.flatnonzero((rests == rests[:, :1]).all(axis=1) & (rests[:, 0] != 0)):
        if a < count:
            yield "VIADD", (), _r(a), Imm(int(rests[a, 0]))
        yield "IADD3", (), _r(a % count, a >= count), _signed(rests[a, 0]), _RZ
    rests = wanted[:_FEW] - words[:, None, :_FEW] - signed[None, :, :_FEW]
    for a, b in np.argwhere((rests == rests[..., :1]).all(axis=2) & (rests[..., 0] != 0)):
        yield "IADD3", (), _r(a), _signed(rests[a, b, 0]), _r(b % count, b >= count)
    for a, c, b in np.argwhere((rests[:, :, None] == words[:, :_FEW]).all(axis=3)):
        if a < b:
            yield "IADD3", (), _r(a), _r(b), _r(c % count, c >= count)


@cache
def _subsets(count: int, size: int) -> NDArray[np.intp]:
    return np.array(list(combinations(range(count), size)), np.intp).reshape(-1, size)


def _rows_seen(wanted: Words, sources: Words) -> tuple[Words, Words]:
    """For each set of sources and each row of a truth table, the bits that are wanted 1 there, and 0."""
    rows = np.full((len(sources), 1, len(wanted)), WORD, np.uint32)
    for at in reversed(range(sources.shape[1])):
        rows = np.concatenate((rows & ~sources[:, at, None], rows & sources[:, at, None]), axis=1)
    return np.bitwise_or.reduce(rows & wanted, axis=2), np.bitwise_or.reduce(rows & ~wanted, axis=2)


def _logic(wanted: Words, words: Words) -> Iterator[_Guess]:
    """Any function of each bit of three words, or of two and a constant."""
    for size in (1, 2, 3):
        subsets = _subsets(len(words), size)
        ones, zeros = _rows_seen(wanted[:_FEW], words[:, :_FEW][subsets])
        subsets = subsets[~(ones & zeros).any(axis=1)]
        for subset, set_bits, clear_bits in zip(subsets, *_rows_seen(wanted, words[subsets]), strict=True):
            first, *rest = map(_r, subset)
            # The bits for which each table of this size is right.
            if size == 3 and not ((set_bits != 0) & (clear_bits != 0)).any():
                table = sum(1 << row for row, seen in enumerate(set_bits) if seen)
                yield "LOP3", ("LUT",), first, rest[0], rest[1], Imm(table), _NOT_PT
            elif size < 3 and (found := _two_tables(set_bits.tolist(), clear_bits.tolist())):
                yield (
                    "LOP3",
                    ("LUT",),
                    first,
                    Imm(found[0]) if found[0] else _RZ,
                    (*rest, _RZ)[0],
                    Imm(found[1]),
                    _NOT_PT,
                )


def _two_tables(ones: list[int], zeros: list[int]) -> tuple[int, int] | None:
    """A constant, as the second source, whose bits choose between two functions; and the table for that."""
    wrong = [0] * (1 << len(ones))
    for table in range(len(wrong)):
        for row in range(len(ones)):
            wrong[table] |= zeros[row] if table >> row & 1 else ones[row]
    pairs = sorted(
        ((low, high) for low in range(len(wrong)) for high in range(len(wrong))),
        key=lambda x: wrong[x[0]] > 0,
    )
    for low, high in pairs:
        if not wrong[low] & wrong[high]:
            rows = (
                ((high if row & 2 else low) >> (row >> 2 if len(ones) == 2 else row >> 1 & 2 | row & 1) & 1)
                for row in range(8)
            )
            return wrong[low], sum(bit << row for row, bit in enumerate(rows))
    return None


def _right_shifts(wanted: Words, words: Words) -> Iterator[_Guess]:
    """`a >> n` with or without its sign, and that plus `b`."""
    counts, few = np.arange(1, 32, dtype=np.uint32)[:, None], words[:, None, :_FEW]
    rests = np.vstack((wanted[:_FEW], wanted[:_FEW] - words[:, :_FEW]))
    for signed, shifted in (
        (False, few >> counts),
        (True, (few.view(np.int32) >> counts.view(np.int32)).view(np.uint32)),
    ):
        for a, less, row in np.argwhere(
            (shifted[:, :, None] == rests).all(axis=3) & shifted.any(axis=2, keepdims=True)
        ):
            count = int(less) + 1
            if not row:
                yield "SHF", ("R", "S32" if signed else "U32", "HI"), _RZ, Imm(count), _r(a)
            elif signed:
                yield "LEA", ("HI", "SX32"), _r(a), _r(row - 1), Imm(32 - count)
            else:
                yield "LEA", ("HI",), _r(a), _r(row - 1), _RZ, Imm(32 - count)


def _permutations(wanted: Words, words: Words) -> Iterator[_Guess]:
    """Each byte is one of two words' bytes, or the sign of one. Zeros come from RZ, which is the last
    word."""
    shifts = np.arange(0, 32, 8, dtype=np.uint32)[:, None]
    parts = np.vstack((words, np.zeros_like(wanted)))[:, None] >> shifts & 255
    choices = np.concatenate((parts, (parts >> 7) * 255), axis=1)  # by word, byte or sign, and sample
    fits = np.asarray(
        (choices == (wanted >> shifts & 255)[:, None, None]).all(axis=3)
    )  # by wanted byte, word and choice
    gives = np.asarray(fits.any(axis=2))
    for a, b in np.argwhere(np.triu((gives[:, :, None] | gives[:, None, :]).all(axis=0), 1)):
        selector = 0
        for byte in range(4):
            word = a if gives[byte, a] else b
            choice = int(fits[byte, word].argmax())
            selector |= (choice & 3 | (choice & 4) << 1 | 4 * int(word == b)) << 4 * byte
        yield "PRMT", (), _r(a), Imm(selector), _r(b) if b < len(words) else _RZ
