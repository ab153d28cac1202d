"""Where a number lies in an instruction word."""

import struct
from dataclasses import dataclass
from functools import cached_property

from subptx.ir import ZERO

FLOATS = {"f16": ("<e", 16, 10), "f32": ("<f", 32, 23), "f64": ("<d", 64, 52)}
"""By name: the struct format, the width, and the width of the fraction."""
FRACTION = (1 << 52) - 1
EXPONENT = 0x7FF << 52


def to_double(bits: int, precision: str) -> int:
    """The bits of the double of equal value. A NaN keeps its payload, at the top of the fraction."""
    code, width, fraction = FLOATS[precision]
    ones = (1 << width - 1 - fraction) - 1
    if bits >> fraction & ones == ones:
        return bits >> width - 1 << 63 | EXPONENT | bits << 52 - fraction & FRACTION
    return double_bits(struct.unpack(code, bits.to_bytes(width // 8, "little"))[0])


def from_double(double: int, precision: str) -> int | None:
    """The nearest value in this precision, or None if it overflows, underflows or loses a NaN's payload."""
    code, width, fraction = FLOATS[precision]
    if double & EXPONENT == EXPONENT:
        ones = (1 << width - 1 - fraction) - 1
        bits = double >> 63 << width - 1 | ones << fraction | (double & FRACTION) >> 52 - fraction
        return bits if to_double(bits, precision) == double else None
    value = double_value(double)
    try:
        packed = struct.pack(code, value)
    except OverflowError:
        return None
    return None if value and not struct.unpack(code, packed)[0] else int.from_bytes(packed, "little")


def double_bits(value: float) -> int:
    """The bits of a double."""
    return int.from_bytes(struct.pack("<d", value), "little")


def double_value(bits: int) -> float:
    """The double with these bits."""
    return float(struct.unpack("<d", bits.to_bytes(8, "little"))[0])


@dataclass(frozen=True)
class Field:
    """A number that is gathered from runs of bits. With no runs it is the constant `flip`."""

    runs: tuple[tuple[int, int, int], ...] = ()  # (lowest bit in the word, width, lowest bit in the number)
    signed: bool = False
    flip: int = 0  # XORed with the number: some fields are stored inverted
    precision: str = ""  # a key of FLOATS, for a floating-point immediate
    zero: int | None = None  # for a register: how RZ, URZ, PT or UPT is numbered

    @cached_property
    def mask(self) -> int:
        """Its bits in the word."""
        return sum((1 << width) - 1 << low for low, width, _ in self.runs)

    @cached_property
    def top(self) -> int:
        """How many bits the number has, counting those at the bottom that are not stored."""
        return max((width + shift for _, width, shift in self.runs), default=0)

    def get(self, word: int) -> int:
        """The number, as the IR holds it."""
        number = self._gather(word)
        if self.precision:
            return to_double(number, self.precision)
        return ZERO if number == self.zero else number

    def put(self, number: int) -> int | None:
        """The bits that hold a number of the IR, or None if it does not fit."""
        stored = self._stored(number)
        if stored is None:
            return None
        bits = 0
        for low, width, shift in self.runs:
            bits |= ((stored ^ self.flip) >> shift & (1 << width) - 1) << low
        return bits if self._gather(bits) == stored else None

    def _stored(self, number: int) -> int | None:
        if self.precision:
            return from_double(number, self.precision)
        if self.zero is not None:
            return self.zero if number == ZERO else None if number == self.zero else number
        if self.mask.bit_count() == self.top == 32 and -(1 << 31) <= number < 1 << 32:
            bias = self.signed << 31  # a whole word may be written with or without a sign
            return (number + bias) % (1 << 32) - bias
        return number

    def _gather(self, word: int) -> int:
        number = 0
        for low, width, shift in self.runs:
            number |= (word >> low & (1 << width) - 1) << shift
        if self.signed and number >> self.top - 1:
            number -= 1 << self.top
        return number ^ self.flip
