"""A Python wheel as a file of compiled code: the cubins of all its libraries, programs and kernel files."""

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from subptx.container import wheel
from subptx.container.fatbin import Data
from subptx.errors import Error, Unsupported, within
from subptx.module.binary import open_bundle
from subptx.module.bundle import Bundle, Gap
from subptx.module.cubin import Cubin
from subptx.module.search import compiled_members, is_nvidias


class Wheel(Bundle):
    """Its cubins are numbered through its files, and named as `dist.whl/package/library.so[3:sm_90a]`."""

    def __init__(self, data: Data, source: str) -> None:
        self._data, self.source = data, source
        self._files: dict[str, Bundle] = {}
        self._edited: frozenset[str] = frozenset()
        with within(source):
            names, members = wheel.names(data), list(compiled_members(data))
        self._is_signed = any(map(wheel.is_signature, names))
        if closed := ", ".join(filter(is_nvidias, names)):
            warnings.warn(f"{source}: NVIDIA's own libraries are not read: {closed}", stacklevel=1)
        self.gaps = tuple(gap for name, contents in members for gap in self._add(name, contents))
        self._places = [(name, number) for name, file in self._files.items() for number in file.arches]
        self.arches = {index: self._files[name].arches[at] for index, (name, at) in enumerate(self._places)}
        if not self.arches and self.gaps:
            raise Unsupported(f"{source}: {self.gaps[0].reason}")
        if not self.arches:
            raise Error(f"{source}: the wheel holds no compiled GPU code")

    def _add(self, name: str, contents: Data) -> Iterator[Gap]:
        """Take in a file, and give the parts of it that cannot be read."""
        try:
            self._files[name] = file = open_bundle(contents, f"{self.source}/{name}")
        except Unsupported as error:
            yield Gap(None, str(error).removeprefix(f"{self.source}/"))
        else:
            yield from (gap._replace(reason=f"{name}: {gap.reason}") for gap in file.gaps)

    def __getstate__(self) -> dict[str, Any]:
        """A mapped file cannot travel to another process."""
        return vars(self) | {"_data": bytes(self._data)}

    def __copy__(self) -> "Wheel":
        clone = Wheel.__new__(Wheel)
        vars(clone).update(vars(self))
        return clone

    def _place(self, number: int) -> tuple[Bundle, int]:
        name, own = self._places[number]
        return self._files[name], own

    def has_lto_ir(self, number: int) -> bool:
        file, own = self._place(number)
        return file.has_lto_ir(own)

    def cubin(self, number: int) -> Cubin:
        file, own = self._place(number)
        return file.cubin(own)

    def names(self, number: int, patterns: Sequence[str] = ()) -> Sequence[str]:
        file, own = self._place(number)
        return file.names(own, patterns)

    def replace(self, number: int, cubin: Cubin) -> Bundle | None:
        if self._is_signed:
            raise Error(f"{self.source}: an edit would break the signature of its RECORD; sign it afterwards")
        name, own = self._places[number]
        if (file := self._files[name].replace(own, cubin)) is None:
            return None
        edited = copy(self)
        edited._files, edited._edited = self._files | {name: file}, self._edited | {name}
        return edited

    def to_bytes(self) -> bytes:
        if not self._edited:
            return bytes(self._data)
        changed = {name: self._files[name].to_bytes() for name in sorted(self._edited)}
        with within(self.source):
            return wheel.rewritten(self._data, changed)
