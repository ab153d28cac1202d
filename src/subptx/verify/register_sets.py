"""Sets of registers as integers: one bit for each register of each file."""

from collections.abc import Iterator

from subptx.ir import CARRY, Access, File

BASE = {File.UR: 0, File.P: 96, File.UP: 104, File.B: 112, File.R: 128}
"""The bit of each file's first register. R comes last, so that it can run past its end."""
UNIFORM = (1 << BASE[File.P]) - (1 << BASE[File.UR]) | (1 << BASE[File.B]) - (1 << BASE[File.UP])
"""The uniform registers and predicates. They belong to the warp, and the others to a thread."""


def mask_of(access: Access) -> int:
    """The registers that an access covers."""
    return ((1 << access.width) - 1) << (BASE[access.file] + access.number)


def bits_of(mask: int) -> Iterator[int]:
    """The positions of the set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def names_of(mask: int) -> str:
    """The registers in words: "R4-R7, R9"."""
    firsts, lasts = bits_of(mask & ~(mask << 1)), bits_of(mask & ~(mask >> 1))
    return ", ".join(
        _name(first) if first == last else f"{_name(first)}-{_name(last)}"
        for first, last in zip(firsts, lasts, strict=True)
    )


def _name(bit: int) -> str:
    base, file = max((base, file) for file, base in BASE.items() if base <= bit)
    return "CC" if (file, bit - base) == (File.P, CARRY) else f"{file}{bit - base}"
