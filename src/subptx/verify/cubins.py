"""The proof for whole files: code, and all else that reaches the GPU."""

from collections.abc import Hashable

from subptx.codec import codec_for
from subptx.container.info import Attribute, Key
from subptx.errors import Unsupported
from subptx.ir import Kernel, Operation
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.module.metadata import read_metadata
from subptx.verify.equivalence import compare
from subptx.verify.findings import Finding
from subptx.verify.resources import differing

_ABOUT_CODE = ("_OFFSETS", "_OFFSET", "_REG_MAP", "_REGIDS", "_TARGETS", "ANNOTATIONS", "MAXREG_COUNT")
_MAY_CHANGE = {key for key in Key if key.name.endswith(_ABOUT_CODE)}
"""Attributes that follow the code when it is moved or renamed."""


class Comparison:
    """NEW against OLD, a kernel at a time."""

    def __init__(self, new: Cubin, old: Cubin) -> None:
        self._new, self._old = _Surroundings(new), _Surroundings(old)
        ours, theirs = self._new.sections(), self._old.sections()
        self._differing = sorted(
            name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)
        )

    def kernel(self, name: str) -> list[Finding]:
        """What stands against this kernel's equivalence; empty where it is proved."""
        new, old = self._new, self._old
        if name not in new.cubin.names or name not in old.cubin.names:
            return [differing("the set of kernels")]
        ours, theirs = new.cubin.kernel(name), old.cubin.kernel(name)
        findings = compare(ours, theirs, new.patches(name), old.patches(name))
        findings += [
            differing(f"the section {section}") for section in self._differing if self._uses(name, section)
        ]
        if new.attributes(name) != old.attributes(name):
            findings.append(differing("an attribute in .nv.info"))
        obstacles = ours.obstacles or theirs.obstacles
        if obstacles and not findings and _operations(ours) != _operations(theirs):
            raise Unsupported(f"its code has changed, and {obstacles[0]}")
        return findings

    def _uses(self, name: str, section: str) -> bool:
        """Whether a section is this kernel's or everyone's. A kernel's own ends in its name."""
        owner = section.split(".", 3)[-1]
        return owner == name or not (owner in self._new.cubin.names or owner in self._old.cubin.names)


def _operations(kernel: Kernel) -> list[Operation]:
    return [instruction.operation for instruction in kernel.instructions]


class _Surroundings:
    """A file's data, with each code address replaced by its rank among them, which moving code keeps."""

    def __init__(self, cubin: Cubin) -> None:
        self.cubin = cubin
        self._image = image = Image(cubin.elf)
        self._ranks: dict[int, dict[int, int]] = {}
        self._slots: dict[int | None, dict[int, int | None]] = {}
        for name, text in image.texts.items():
            function = image.function(name)
            constants = image.companion(function, ".nv.constant2")
            if constants is not None or any(image.is_loaded(each.holder) for each in image.references[text]):
                metadata = read_metadata(image, function)
                ranks = self._ranks[text] = {
                    place: rank for rank, place in enumerate(sorted({0} | metadata.places))
                }
                self._slots[constants] = {at: ranks.get(place) for at, place in metadata.tables.slots.items()}

    def sections(self) -> dict[str, Hashable]:
        """By name, what is loaded besides code: constant banks, initialised globals, shared memory."""
        image, texts = self._image, set(self._image.texts.values())
        loaded = (
            index for index in range(len(image.sections)) if image.is_loaded(index) and index not in texts
        )
        return {image.names[index]: self._contents(index) for index in loaded}

    def patches(self, name: str) -> dict[int, Hashable]:
        """By tag, what the loader writes into an instruction."""
        index_of = codec_for(self.cubin.arch).index_of
        return {index_of(offset): patch for offset, patch in self._relocations(self._image.texts[name])}

    def attributes(self, name: str) -> list[Attribute]:
        """Those that a launch depends on, such as the shape of a cluster."""
        return sorted(each for each in self._image.function(name).attributes if each.key not in _MAY_CHANGE)

    def _contents(self, index: int) -> Hashable:
        section, slots = self._image.sections[index], self._slots.get(index, {})
        data = bytearray(section.data)
        for at in slots:
            data[at : at + 4] = bytes(4)
        return section.size, bytes(data), frozenset(slots.items()), frozenset(self._relocations(index))

    def _relocations(self, index: int) -> list[tuple[int, Hashable]]:
        image, found = self._image, []
        for table in image.relocation_tables(index):
            for entry in image.relocations[table]:
                symbol = image.symbols[entry.symbol]
                place = symbol.value + entry.addend
                where = self._ranks[symbol.section].get(place) if symbol.section in self._ranks else place
                found.append((entry.offset, (entry.type, image.symbol_name(symbol), where)))
        return list(found)
