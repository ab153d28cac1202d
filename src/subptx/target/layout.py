"""Where instructions and their control codes lie in a section.

Before Volta a group of instructions shares one control word, which comes first. Above this module an
instruction is always one number: its own word, with its share of the control word on top.
"""

from collections.abc import Sequence
from struct import Struct
from typing import NamedTuple

from subptx.errors import Error
from subptx.target import controls


class Layout(NamedTuple):
    """With no `group`, each word holds its own control code."""

    word_bytes: int
    group: int = 0  # how many instructions share a control word
    share: int = controls.WIDTH  # the bits that each has in it
    first: int = 0  # the lowest of them
    marker: int = (
        0  # what the remaining bits usually hold. The group's first instruction keeps any difference
    )

    @property
    def bits(self) -> int:
        """The size of an instruction as a number."""
        word = 8 * self.word_bytes
        return 2 * word - (self.group - 1) * self.share if self.group else word

    @property
    def digits(self) -> int:
        """The hexadecimal digits of an instruction with its control code."""
        return 2 * self.word_bytes + (-(-self.share // 4) if self.group else 0)

    def offset_of(self, index: int) -> int:
        """Where an instruction's own word starts."""
        return (index + (index // self.group + 1 if self.group else 0)) * self.word_bytes

    def place_of(self, index: int) -> int:
        """The address of the point before an instruction, as branches and symbols give it."""
        return (index + (-(-index // self.group) if self.group else 0)) * self.word_bytes

    def index_of(self, offset: int) -> int:
        """The instruction that holds a byte. A control word counts as its first instruction's."""
        word = offset // self.word_bytes
        if not self.group:
            return word
        groups, rest = divmod(word, self.group + 1)
        return groups * self.group + max(rest - 1, 0)

    def unpack(self, code: bytes) -> list[int]:
        """The instructions of a section."""
        size, unit = self.word_bytes, self.word_bytes * (self.group + 1)
        if len(code) % unit:
            raise Error(f"{len(code):,} bytes of code is not a multiple of {unit}")
        pieces = Struct(f"{size}s" * (len(code) // size)).unpack(code)
        words = [int.from_bytes(piece, "little") for piece in pieces]
        if not self.group:
            return words
        width, mask, joined = 8 * size, (1 << self.share) - 1, []
        for at in range(0, len(words), self.group + 1):
            control = self._rotated(words[at], self.first)
            shares = [control >> self.share * row & mask for row in range(self.group)]
            shares[0] |= (control >> self.share * self.group ^ self.marker) << self.share
            joined += [words[at + row] | share << width for row, share in enumerate(shares, 1)]
        return joined

    def pack(self, words: Sequence[int]) -> bytes:
        """The inverse of unpack."""
        size = self.word_bytes
        if self.group:
            if len(words) % self.group:
                raise Error(f"instructions come in groups of {self.group}, so there cannot be {len(words)}")
            groups = (words[at : at + self.group] for at in range(0, len(words), self.group))
            own = (1 << 8 * size) - 1
            words = [x for group in groups for x in (self._control(group), *(word & own for word in group))]
        return b"".join([word.to_bytes(size, "little") for word in words])

    def _control(self, group: Sequence[int]) -> int:
        width, control, difference = 8 * self.word_bytes, 0, 0
        for row, word in enumerate(group):
            control |= (word >> width & (1 << self.share) - 1) << self.share * row
            difference |= word >> width + self.share
        return self._rotated(control | (difference ^ self.marker) << self.share * self.group, -self.first)

    def _rotated(self, word: int, down: int) -> int:
        width = 8 * self.word_bytes
        return (word | word << width) >> down % width & (1 << width) - 1
