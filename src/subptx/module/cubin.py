"""A cubin: immutable, with kernels that are decoded on demand."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from subptx.codec import codec_for
from subptx.container.elf import Elf
from subptx.container.info import pack_attributes
from subptx.container.reader import Malformed
from subptx.errors import Error, Unsupported, within
from subptx.ir import Kernel
from subptx.module.blank import blank_file
from subptx.module.debug import source_lines
from subptx.module.draft import Draft
from subptx.module.image import Function, Image
from subptx.module.lifting import Lifting
from subptx.module.marks import move_marks
from subptx.module.metadata import Metadata, move_metadata, read_metadata
from subptx.module.names import matching, no_match
from subptx.module.placement import Placement, label_at
from subptx.module.resources import read_resources, write_resources
from subptx.target import target_for

CAPMERC_WARNING = "its .nv.capmerc section still holds the old code, so the driver may not honour the edit"
_LISTED = 8
"""How many obstacles a message gives."""


class Cubin:
    """One GPU ELF file. `source` names it in messages."""

    def __init__(self, elf: Elf, source: str) -> None:
        self.elf = elf
        self.source = source
        with within(source):
            self._image = Image(elf)
        self.arch = self._image.arch
        self.names = tuple(self._image.texts)
        self._decoded = lru_cache(maxsize=16)(self._decode)

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "cubin") -> "Cubin":
        """Read a cubin. Damage gives an Error, now or when the damaged kernel is asked for."""
        with within(source):
            elf = Elf.from_bytes(data)
        return cls(elf, source)

    @classmethod
    def from_kernels(cls, kernels: Sequence[Kernel], source: str = "cubin") -> "Cubin":
        """A loadable cubin made from nothing. Tags matter only to the kernels' own `destinations`."""
        with within(source):
            if len({kernel.arch for kernel in kernels}) != 1:
                raise Error("a cubin needs at least one kernel, and one architecture")
            elf = blank_file(kernels[0].arch, kernels)
        return cls(elf, source)._replace(kernels, fresh=True)

    def __reduce__(self) -> tuple[type["Cubin"], tuple[Elf, str]]:
        """Travel to another process without what has been decoded."""
        return Cubin, (self.elf, self.source)

    def to_bytes(self) -> bytes:
        """The file. Unless a kernel was changed, these are the bytes that were read."""
        return self.elf.to_bytes()

    @cached_property
    def content_digest(self) -> str:
        """What the cache knows it by. Its `source` plays no part."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def select(self, patterns: Iterable[str] | None = None) -> list[str]:
        """The names that any name or glob matches, mangled or not, in the file's order; with none, all."""
        chosen: set[str] = set()
        for pattern in patterns or ():
            found = matching(self._image.texts, pattern)
            if not found:
                raise no_match(self.source, pattern, self.names)
            chosen.update(found)
        return [name for name in self.names if name in chosen or not chosen]

    def code(self, name: str) -> bytes:
        """The bytes of a text section."""
        return self.elf.sections[self.text_index(name)].data

    def text_index(self, name: str) -> int:
        """Where a text section is among `elf.sections`."""
        if name not in self._image.texts:
            raise no_match(self.source, name, self.names)
        return self._image.texts[name]

    def resources(self, name: str) -> Kernel:
        """A kernel's declarations, with an empty body. This decodes nothing."""
        self.text_index(name)
        with within(f"{self.source}: {name}"):
            return read_resources(self._image, self._image.function(name))

    def subroutines(self, name: str) -> dict[str, str]:
        """By label, the symbols of the functions inside a kernel."""
        self.text_index(name)
        with within(f"{self.source}: {name}"):
            found = self._image.subroutines(self._image.function(name))
        return {label_at(offset): symbol for offset, symbol in found.items()}

    def relocations(self, name: str) -> dict[int, str]:
        """By tag, the symbol whose address the loader puts into an instruction."""
        image, index_of = self._image, codec_for(self.arch).index_of
        with within(f"{self.source}: {name}"):
            return {index_of(at): symbol for at, symbol in image.patches(self.text_index(name)).items()}

    def has_capmerc(self, name: str) -> bool:
        """Whether the file has a second, opaque form of a kernel, from which the driver may rebuild it."""
        return f".nv.capmerc.text.{name}" in self._image.index

    def kernel(self, name: str) -> Kernel:
        """A text section, decoded. Each instruction's tag is its index."""
        return self._decoded(name)

    def _decode(self, name: str) -> Kernel:
        declared, code = self.outline(name, self.words(name), lines=True)
        return replace(declared, body=code.body(), pinned=frozenset(code.pinned()))

    def words(self, name: str) -> list[int]:
        """The instructions of a text section, as one number each."""
        code = self.code(name)
        with within(f"{self.source}: {name}"):
            target_for(self.arch).require_readable()
            self._require_whole(code)
            return target_for(self.arch).tables.layout.unpack(code)

    def outline(
        self, name: str, words: Sequence[int], lines: bool, notable: Sequence[int] | None = None
    ) -> tuple[Kernel, Lifting]:
        """A kernel without its body, and what the body is made from. For `notable`, see Lifting."""
        image, declared = self._image, self.resources(name)
        with within(f"{self.source}: {name}"):
            function, metadata = self._read(name)
            code = Lifting(self.arch, words, metadata, sorted(image.subroutines(function)), notable)
            places = source_lines(image, metadata.debug, code.count) if lines else {}
        obstacles = tuple(code.obstacles[:_LISTED])
        return replace(declared, destinations=code.destinations, lines=places, obstacles=obstacles), code

    def _read(self, name: str) -> tuple[Function, Metadata]:
        function = self._image.function(name)
        self._require_whole(self.code(name))
        return function, read_metadata(self._image, function)

    def _require_whole(self, code: bytes) -> None:
        codec = codec_for(self.arch)
        if codec.place_of(codec.index_of(len(code))) != len(code):
            raise Malformed("its code ends in the middle of an instruction")

    def replace(self, *kernels: Kernel) -> "Cubin":
        """A cubin with these kernels in place of those of the same names, and all metadata kept true.

        Tags must be this cubin's: metadata follows them. Any other tag marks a new instruction.
        """
        return self._replace(kernels, fresh=False)

    def _replace(self, kernels: Sequence[Kernel], fresh: bool) -> "Cubin":
        with within(self.source):
            draft = Draft(self._image)
        for kernel in {kernel.name: kernel for kernel in kernels}.values():
            old_size = len(self.code(kernel.name))
            with within(f"{self.source}: {kernel.name}"):
                self._write(draft, Placement(kernel, old_size, fresh))
        with within(self.source):
            elf = draft.finish()
        return Cubin(elf, self.source)

    def _write(self, draft: Draft, placement: Placement) -> None:
        kernel = placement.kernel
        if kernel.arch.removesuffix("f") != self.arch:  # a cubin does not say that it was built for a family
            raise Error(f"it is for {kernel.arch}, and the file for {self.arch}")
        function, metadata = self._read(kernel.name)
        attributes = list(function.attributes)
        draft.write(function.text, codec_for(self.arch).encode(placement.resolved()))
        if obstacles := kernel.obstacles or metadata.obstacles:
            labels = ((placement.labels.get(label_at(place)), place) for place in metadata.places)
            if placement.moved or any(new != old for new, old in labels):
                raise Unsupported(f"its code cannot be moved: {'; '.join(obstacles)}")
        else:
            move_marks(attributes, placement, metadata.marks.calls)
            move_metadata(draft, function, metadata, placement)
        write_resources(draft, function, attributes, kernel)
        if attributes != function.attributes:
            if function.info is None:
                raise Error("it has no .nv.info section to describe the change in")
            draft.write(function.info, pack_attributes(attributes))
