"""A tiled tensor map's 128 bytes. The layout was read off what the driver encodes for known arguments."""

import struct
from typing import NamedTuple, Self

from subptx.errors import Unsupported

SIZE = 128
ELEMENTS = ("U8", "U16", "U32", "S32", "U64", "S64", "F16", "F32", "F32.FTZ", "F64", "BF16")
"""By their code."""
_LAYOUT = struct.Struct("<QI4II5IHx5B")


class TensorMap(NamedTuple):
    """Dimensions count from the innermost."""

    address: int
    element: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of all dimensions but the first
    box: tuple[int, ...]
    steps: tuple[int, ...]  # between the elements that a box takes
    swizzle: int = 0  # bytes
    fills_with_nan: bool = False
    rounds_to_tf32: bool = False

    @property
    def element_bytes(self) -> int:
        return int(self.element.removesuffix(".FTZ").lstrip("USFB")) // 8

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        address, kind, *fields = _LAYOUT.unpack_from(data)
        rank, element, swizzle = (kind >> 4 & 7) + 1, kind >> 7 & 15, kind >> 13 & 3
        if kind & 1 or kind >> 11 & 3 or element >= len(ELEMENTS) or rank > 5:
            raise Unsupported("a tensor map that is interleaved, for im2col, or not valid")
        strides = tuple(
            (low | (fields[4] >> 4 * at & 15) << 32) << 4 for at, low in enumerate(fields[: rank - 1])
        )
        shape, box = (tuple(each + 1 for each in fields[first : first + rank]) for first in (5, 11))
        steps = tuple((fields[10] >> 3 * at & 7) + 1 for at in range(rank))
        flags = bool(kind >> 15 & 1), bool(kind >> 16 & 1)
        return cls(address, ELEMENTS[element], shape, strides, box, steps, swizzle and 16 << swizzle, *flags)

    def to_bytes(self) -> bytes:
        kind = (
            len(self.shape) - 1 << 4
            | ELEMENTS.index(self.element) << 7
            | (self.swizzle >> 5).bit_length() << 13
        )
        kind |= self.fills_with_nan << 15 | self.rounds_to_tf32 << 16
        strides = [*(each >> 4 for each in self.strides), 0, 0, 0, 0][:4]
        upper = sum(each >> 32 << 4 * at for at, each in enumerate(strides))
        shape, box = ([*(x - 1 for x in each), 0, 0, 0, 0][:5] for each in (self.shape, self.box))
        steps = sum(each - 1 << 3 * at for at, each in enumerate(self.steps))
        fields = self.address, kind, *(each & 0xFFFFFFFF for each in strides), upper, *shape, steps, *box
        return _LAYOUT.pack(*fields).ljust(SIZE, b"\0")
