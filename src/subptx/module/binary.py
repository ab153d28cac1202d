"""Fatbins, objects, archives, libraries and programs. Cubins are replaced in place; nothing else moves."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from subptx.container import elf, fatbin, host
from subptx.container.images import CUBIN, LTO_IR, PTX, Image, images_at, read_image, replace_image
from subptx.errors import Error, Unsupported, within
from subptx.module.bundle import Bundle, Gap, Single
from subptx.module.cubin import Cubin
from subptx.module.image import TEXT
from subptx.module.names import literal_of


def open_bundle(data: fatbin.Data, source: str) -> Bundle:
    """The cubins in a compiled file of any kind."""
    if host.is_binary(data):
        return Binary(data, source)
    if len(data) > elf.MAX_BYTES:
        raise Error(f"{source}: {len(data):,} bytes is over the limit of {elf.MAX_BYTES:,}")
    return Single(Cubin.from_bytes(bytes(data), source))


class Binary(Bundle):
    """A file that holds fatbins."""

    def __init__(self, data: fatbin.Data, source: str) -> None:
        self._data = data
        self._replaced: dict[int, bytes] = {}  # whole entries, by their offsets
        self._cubins: list[Image] = []
        self._beside_lto: set[Image] = set()
        self.source = source
        self.permissions = 0o777 if host.is_linked(data) else 0o666
        with within(source):
            spans = list(host.fatbin_spans(data))
            if not spans:
                raise Error("not a cubin, and it holds no fatbin")
            found = (each for span in spans for each in fatbin.fatbins(data, *span))
            self.gaps = tuple(gap for each in found for gap in self._add(each))
            if not self._cubins:
                raise Unsupported(self.gaps[0].reason if self.gaps else "it holds no machine code")
            offsets = {image.offset for image in self._cubins}
            fatbin.check_expansion([fatbin.ImageHeader.at(data, offset) for offset in offsets])
        self.arches = {number: image.header.arch for number, image in enumerate(self._cubins)}

    def _add(self, found: fatbin.Fatbin) -> Iterator[Gap]:
        """Take in a fatbin's cubins, and give what else it has that could run in their place."""
        if found.entries is None:
            yield Gap(None, f"the data at byte {found.start:,} is not a fatbin")
            return
        images = [image for offset in found.entries for image in images_at(self._data, offset)]
        kinds = {image.header.kind for image in images}
        cubins = [image for image in images if image.header.kind == CUBIN]
        self._cubins += cubins
        self._beside_lto.update(cubins if LTO_IR in kinds else ())
        for offset, _, header in images:
            arch = header.arch if header.number else None
            if header.kind not in (PTX, CUBIN, LTO_IR):
                yield Gap(arch, f"the fatbin's entry at byte {offset:,} is of the unknown kind {header.kind}")
            elif not cubins:
                held = "PTX; build with -arch=sm_90a" if PTX in kinds else "LTO IR; give the linked program"
                yield Gap(arch, f"the fatbin at byte {found.start:,} holds no machine code, only {held}")

    def __getstate__(self) -> dict[str, Any]:
        """A mapped file cannot travel to another process."""
        return vars(self) | {"_data": bytes(self._data)}

    def __copy__(self) -> "Binary":
        clone = Binary.__new__(Binary)
        vars(clone).update(vars(self))
        return clone

    def _label(self, number: int) -> str:
        return f"{self.source}[{number}:{self.arches[number]}]"

    def _entry(self, number: int) -> tuple[fatbin.Data, int, int | None]:
        """The data that now holds a cubin's entry, the entry's offset there, and the cubin's place in it."""
        offset, member, _ = self._cubins[number]
        return (
            (self._replaced[offset], 0, member) if offset in self._replaced else (self._data, offset, member)
        )

    def has_lto_ir(self, number: int) -> bool:
        return self._cubins[number] in self._beside_lto

    def cubin(self, number: int) -> Cubin:
        with within(self._label(number)):
            image = bytes(read_image(*self._entry(number)))
        return Cubin.from_bytes(image, self._label(number))

    def names(self, number: int, patterns: Sequence[str] = ()) -> Sequence[str]:
        with within(self._label(number)):
            image = bytes(read_image(*self._entry(number)))
            if patterns and not any(literal_of(pattern).encode() in image for pattern in patterns):
                return []
            sections = host.sections(memoryview(image))
            return [name.removeprefix(TEXT) for name, _, _ in sections if name.startswith(TEXT)]

    def replace(self, number: int, cubin: Cubin) -> Bundle | None:
        entry = replace_image(*self._entry(number), cubin.to_bytes())
        if entry is None:
            return None
        edited = copy(self)
        edited._replaced = self._replaced | {self._cubins[number].offset: entry}
        return edited

    def to_bytes(self) -> bytes:
        whole, end = memoryview(self._data), 0
        pieces: list[bytes | memoryview] = []
        for start, entry in sorted(self._replaced.items()):
            pieces += whole[end:start], entry
            end = start + len(entry)
        return b"".join([*pieces, whole[end:]])
