"""Fatbins, objects, archives, libraries and programs. Cubins are replaced in place; nothing else moves."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from subptx.container import elf, fatbin, host
from subptx.errors import Error, Unsupported, within
from subptx.module.bundle import Bundle, Single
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
        self._replaced: dict[int, bytes] = {}  # whole entries, by the number of the cubin
        self.source = source
        self.executable = host.is_linked(data)
        with within(source):
            spans = list(host.fatbin_spans(data))
            if not spans:
                raise Error("not a cubin, and it holds no fatbin")
            self._offsets = [offset for span in spans for offset in fatbin.cubin_offsets(data, *span)]
            if not self._offsets:
                raise Unsupported("it holds no machine code, only PTX or the like; build with -arch=sm_90a")
        self.arches = {number: fatbin.Entry.at(data, at).arch for number, at in enumerate(self._offsets)}

    def __getstate__(self) -> dict[str, Any]:
        """A mapped file cannot travel to another process."""
        return vars(self) | {"_data": bytes(self._data)}

    def __copy__(self) -> "Binary":
        twin = Binary.__new__(Binary)
        vars(twin).update(vars(self))
        return twin

    def _label(self, number: int) -> str:
        return f"{self.source}[{number}:{self.arches[number]}]"

    def _image(self, number: int) -> bytes | memoryview:
        if number in self._replaced:
            return fatbin.unpack(self._replaced[number], 0)
        return fatbin.unpack(self._data, self._offsets[number])

    def cubin(self, number: int) -> Cubin:
        with within(self._label(number)):
            image = bytes(self._image(number))
        return Cubin.from_bytes(image, self._label(number))

    def names(self, number: int, patterns: Sequence[str] = ()) -> Sequence[str]:
        with within(self._label(number)):
            image = bytes(self._image(number))
            if patterns and not any(literal_of(pattern).encode() in image for pattern in patterns):
                return []
            sections = host.sections(memoryview(image))
            return [name.removeprefix(TEXT) for name, _, _ in sections if name.startswith(TEXT)]

    def replace(self, number: int, cubin: Cubin) -> Bundle | None:
        entry = fatbin.repack(self._data, self._offsets[number], cubin.to_bytes())
        if entry is None:
            return None
        edited = copy(self)
        edited._replaced = self._replaced | {number: entry}
        return edited

    def to_bytes(self) -> bytes:
        whole, end = memoryview(self._data), 0
        pieces: list[bytes | memoryview] = []
        for start, entry in sorted((self._offsets[number], each) for number, each in self._replaced.items()):
            pieces += whole[end:start], entry
            end = start + len(entry)
        return b"".join([*pieces, whole[end:]])
