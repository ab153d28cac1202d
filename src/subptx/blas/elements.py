"""The types that A and B may have. All but float32 are packed, and are converted as they are loaded."""

from typing import NamedTuple


class Element(NamedTuple):
    name: str  # as NumPy has it
    size: int
    load: tuple[str, ...] = ()  # the modifier of a load that widens it to a word
    largest: int = 0  # what an integer is divided by, if it is normalised

    @property
    def is_integer(self) -> bool:
        return "int" in self.name

    @property
    def is_signed(self) -> bool:
        return self.name.startswith("int")

    @property
    def label(self) -> str:
        return self.name + "n" * bool(self.largest)

    def normalized(self) -> "Element":
        """An integer then stands for a number from 0 or -1 to 1. Other types stay as they are."""
        return self._replace(largest=(1 << 8 * self.size - self.is_signed) - 1) if self.is_integer else self


FLOAT32 = Element("float32", 4)
ELEMENTS = {
    each.name: each
    for each in (
        FLOAT32,
        *(Element(name, 2, ("U16",)) for name in ("float16", "bfloat16", "uint16")),
        Element("int16", 2, ("S16",)),
        Element("uint8", 1, ("U8",)),
        Element("int8", 1, ("S8",)),
    )
}
