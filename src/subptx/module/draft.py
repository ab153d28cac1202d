"""Changes to a cubin's sections, gathered so that each table is written once however many kernels change."""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate

from subptx.container.elf import Elf, Section
from subptx.container.info import pack_attributes
from subptx.container.symbols import Relocation, pack_symbols, with_relocations
from subptx.module.image import Image


class Draft:
    """Offsets and rows given to a draft are always those of the image, not of earlier changes."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.symbols = list(image.symbols)
        self.shared_attributes = list(image.shared_attributes)
        self._sections: dict[int, Section] = {}
        self._buffers: dict[int, bytearray] = {}
        self._splices: defaultdict[int, dict[tuple[int, int], bytes]] = defaultdict(dict)
        self._relocations: dict[int, list[list[Relocation]]] = {}

    def section(self, index: int) -> Section:
        """A section as changed by `put`."""
        return self._sections.get(index, self.image.sections[index])

    def put(self, index: int, section: Section) -> None:
        """Replace a section."""
        self._sections[index] = section

    def write(self, index: int, data: bytes) -> None:
        """Replace a section's bytes."""
        self.put(index, self.section(index).holding(data))

    def buffer(self, index: int) -> bytearray:
        """A section's bytes, to be changed in place."""
        if index not in self._buffers:
            self._buffers[index] = bytearray(self.section(index).data)
        return self._buffers[index]

    def splice(self, index: int, start: int, end: int, data: bytes) -> None:
        """Replace a stretch of a section by one of another length. Relocations behind it follow."""
        self.buffer(index)
        self._splices[index][start, end] = data

    def relocations(self, table: int) -> list[list[Relocation]]:
        """For each row of a relocation section, the entries that stand in its place; to be changed."""
        if table not in self._relocations:
            self._relocations[table] = [[entry] for entry in self.image.relocations[table]]
        return self._relocations[table]

    def finish(self) -> Elf:
        """The changed file."""
        for index, splices in self._splices.items():
            self._apply(index, splices)
        for index, buffer in self._buffers.items():
            self.write(index, bytes(buffer))
        for table, rows in self._relocations.items():
            self.put(table, with_relocations(self.section(table), (entry for row in rows for entry in row)))
        self.write(self.image.symbol_table, pack_symbols(self.symbols))
        if self.shared_attributes:
            self.write(self.image.index[".nv.info"], pack_attributes(self.shared_attributes))
        return self.image.elf.with_sections(self._sections)

    def _apply(self, index: int, splices: dict[tuple[int, int], bytes]) -> None:
        ordered = sorted(splices.items())
        for (start, end), data in reversed(ordered):
            self._buffers[index][start:end] = data
        ends = [end for (_, end), _ in ordered]
        shifts = list(accumulate((len(data) - (end - start) for (start, end), data in ordered), initial=0))
        for table in self.image.relocation_tables(index):
            for row in self.relocations(table):
                row[:] = [
                    old._replace(offset=old.offset + shifts[bisect_right(ends, old.offset)]) for old in row
                ]
