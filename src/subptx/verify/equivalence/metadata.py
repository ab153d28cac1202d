"""A cubin apart from its code, as facts that two files must agree on.

Everything is a fact unless this file lists it as free to differ, with the reason. Sections and symbols go by
their names. A code address becomes its rank among such addresses, which moving code keeps.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from struct import Struct

from subptx.codec import codec_for
from subptx.container.elf import REL, RELA, STRTAB, SYMTAB
from subptx.container.info import INFO, SIZED, Attribute, Key
from subptx.container.reader import Malformed, records
from subptx.ir import RAW, Effects, Kind
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.module.marks import MARK_KEYS, mark_records
from subptx.module.metadata import read_metadata
from subptx.target import target_for
from subptx.verify.equivalence.prefetches import is_prefetch

Facts = dict[str, Hashable]
"""By the words that a finding uses for it."""

FREE_SECTIONS = {
    ".debug_": "only debuggers and profilers read it",
    ".nv_debug": "only debuggers and profilers read it",
    ".nv.merc.debug_": "only debuggers and profilers read it",
    ".nv.merc.nv_debug": "only debuggers and profilers read it",
    ".note.nv.tkinfo": "it names the tool that wrote the file",
}
"""By the start of the name."""
FREE_TYPES = {
    STRTAB: "names are compared where they are used",
    SYMTAB: "its symbols are compared one by one",
    REL: "relocations are compared with the section that they patch",
    RELA: "relocations are compared with the section that they patch",
}
FREE_ATTRIBUTES: dict[int, str] = {
    Key.REGCOUNT: "resources.py says how the register count may change",
    Key.MAXREG_COUNT: "it records the cap that the compiler worked under",
    Key.ANNOTATIONS: "they only tell profilers which accesses are spills",
    Key.INDIRECT_BRANCH_TARGETS: "they are edges of the control-flow graph, which the proof compares",
}
FREE_HEADER_FIELDS = dict.fromkeys(
    ("segments_at", "sections_at", "segment_count", "section_count", "names"), "it only locates a table"
)

_EVERYONE = 0
"""In place of a text section, as the owner of what belongs to no one function."""
_OF_FUNCTIONS = (Key.REGCOUNT, Key.FRAME_SIZE, Key.MIN_STACK_SIZE, Key.MAX_STACK_SIZE)
"""The attributes in the file's .nv.info that start with the symbol of the function that they describe."""
_LEADING_SYMBOLS: dict[int, int | None] = {Key.PARAM_CBANK: 1, Key.EXTERNS: None}
"""How many words of an attribute are symbols; None is all."""
_CALL_GRAPH = ".nv.callgraph"
_CALL = Struct("<ii")
_COUNT_SHIFT = 24
"""Where a text section's `info` repeats the register count, on some GPUs."""


class Metadata:
    """The facts of one file."""

    def __init__(self, cubin: Cubin) -> None:
        self.cubin = cubin
        self._image = image = Image(cubin.elf)
        self._functions = {text: name for name, text in image.texts.items()}
        self._owned: dict[int, list[int]] = defaultdict(list)
        for index, section in enumerate(image.sections):
            self._owned[self._owner(index) if section.type else _EVERYONE].append(index)
        self._ranks: dict[int, tuple[dict[int, int], dict[int, int]]] = {}

    @cached_property
    def common(self) -> Facts:
        """What belongs to no one function: the header, global data, constant banks and the like."""
        image = self._image
        header = image.elf.header._asdict()
        facts: Facts = {f"the ELF header's {key}": header[key] for key in header.keys() - FREE_HEADER_FIELDS}
        attributes = (each for each in image.shared_attributes if not self._described(each))
        return facts | dict(self._of_sections(_EVERYONE)) | self._of_attributes(list(attributes))

    def of_function(self, name: str) -> Facts:
        """What belongs to one text section."""
        function = self._image.function(name)
        own = [each for each in function.attributes if each.key not in MARK_KEYS]
        facts = dict(self._of_sections(function.text)) | self._of_attributes(own)
        for key, symbol, value in self._descriptions[function.text]:
            facts[f"{_attribute_name(key)} of {symbol}"] = value
        repeated = self._image.sections[function.text].info >> _COUNT_SHIFT
        facts["the register count in its section's header"] = repeated in (
            0,
            self.cubin.resources(name).registers,
        )
        return facts | self._of_marks(name, function.attributes)

    def patches(self, name: str) -> dict[int, Hashable]:
        """By tag, what the loader writes into an instruction."""
        index_of = codec_for(self.cubin.arch).index_of
        patches: dict[int, Hashable] = {}
        for offset, patch in sorted(self._relocations(self._image.texts[name]), key=repr):
            patches[index_of(offset)] = patches.get(index_of(offset)), offset % 8, patch
        return patches

    def named_functions(self, name: str) -> set[str]:
        """The other text sections whose addresses this one can get from a relocation."""
        image, text = self._image, self._image.texts[name]
        holders = {
            each for owner in (text, _EVERYONE) for each in self._owned[owner] if image.is_loaded(each)
        }
        tables = (table for holder in holders for table in image.relocation_tables(holder))
        sections = {
            image.symbols[entry.symbol].section for table in tables for entry in image.relocations[table]
        }
        return {self._functions[section] for section in sections - {text} if section in self._functions}

    def _owner(self, index: int) -> int:
        if index in self._functions:
            return index
        about = self._image.sections[index].info
        return about if about in self._functions and index in self._image.attached[about] else _EVERYONE

    def _of_sections(self, owner: int) -> Iterator[tuple[str, Hashable]]:
        image = self._image
        found: dict[str, list[Hashable]] = defaultdict(list)
        for index in self._owned[owner]:
            name, section = image.names[index], image.sections[index]
            if not image.is_loaded(index) and (
                section.type in FREE_TYPES or name.startswith(tuple(FREE_SECTIONS))
            ):
                continue
            segments = (
                each
                for each in image.elf.segments
                if each.offset <= section.offset < each.offset + each.file_size
            )
            loaded = frozenset((each.type, each.flags) for each in segments) if section.data else None
            shape = section.type, section.flags, section.address, section.align, section.entry_size, loaded
            found[f"the section {name}"].append((shape, self._contents(index)))
            for symbol in (image.symbols[row] for row in image.symbols_in[index]):
                # The size of a function follows its code.
                extent = (self._place(index, symbol.value),) if index in self._functions else symbol[-2:]
                found[f"the symbol {image.symbol_name(symbol)}"].append(
                    (name, symbol.info, symbol.other, *extent)
                )
        return ((what, frozenset(Counter(values).items())) for what, values in found.items())

    def _contents(self, index: int) -> Hashable:
        image, section = self._image, self._image.sections[index]
        if index in self._functions or (section.type == INFO and image.names[index].startswith(".nv.info")):
            return None  # code is proved, and attributes are compared one by one
        if image.names[index] == _CALL_GRAPH:
            calls = records(_CALL, section.data, _CALL_GRAPH)
            return tuple(tuple(self._symbol(each) if each > 0 else each for each in call) for call in calls)
        owner, slots = self._owner(index), {}
        if owner and index == image.companion(image.function(self._functions[owner]), ".nv.constant2"):
            slots = self._code_places(owner)[1]
        data = bytearray(section.data)
        for at in slots:
            data[at : at + 4] = bytes(4)
        return section.size, bytes(data), frozenset(slots.items()), frozenset(self._relocations(index))

    def _code_places(self, text: int) -> tuple[dict[int, int], dict[int, int]]:
        """The rank of each address that the file takes in a function, and those in its jump tables."""
        if text not in self._ranks:
            metadata = read_metadata(self._image, self._image.function(self._functions[text]))
            ranks = {place: rank for rank, place in enumerate(sorted({0} | metadata.places))}
            self._ranks[text] = (
                ranks,
                {at: ranks.get(place, ~place) for at, place in metadata.tables.slots.items()},
            )
        return self._ranks[text]

    def _place(self, section: int, offset: int) -> int:
        if section not in self._functions or not offset:
            return offset
        return self._code_places(section)[0].get(offset, ~offset)

    def _symbol(self, row: int) -> Hashable:
        image = self._image
        return image.symbol_name(image.symbols[row]) if row < len(image.symbols) else row

    def _relocations(self, index: int) -> Iterator[tuple[int, Hashable]]:
        image = self._image
        image.patches(index)  # raises Malformed for a symbol that does not exist
        for table in image.relocation_tables(index):
            for entry in image.relocations[table]:
                symbol = image.symbols[entry.symbol]
                place = self._place(symbol.section, symbol.value + entry.addend)
                yield entry.offset, (image.sections[table].type, entry.type, image.symbol_name(symbol), place)

    def _described(self, attribute: Attribute) -> int:
        """The text section that an attribute of the whole file is about, if any."""
        symbols = self._image.symbols
        if attribute.key in _OF_FUNCTIONS and len(attribute.value) == 8 and attribute.number < len(symbols):
            section = symbols[attribute.number].section
            return section if section in self._functions else _EVERYONE
        return _EVERYONE

    @cached_property
    def _descriptions(self) -> dict[int, list[tuple[int, Hashable, Hashable]]]:
        """By text section: the key, the function and the value of each such attribute."""
        values: dict[tuple[int, int, Hashable], tuple[int, ...]] = defaultdict(tuple)
        for each in self._image.shared_attributes:
            if text := self._described(each):
                value = 0 if each.key in FREE_ATTRIBUTES else each.words[1]  # a second one still shows
                values[text, each.key, self._symbol(each.number)] += (value,)
        found: dict[int, list[tuple[int, Hashable, Hashable]]] = defaultdict(list)
        for (text, key, symbol), value_list in values.items():
            found[text].append((key, symbol, value_list))
        return found

    def _of_attributes(self, attributes: list[Attribute]) -> Facts:
        values: dict[str, Counter[Hashable]] = defaultdict(Counter)
        for each in attributes:
            value: Hashable = each
            if each.key in _LEADING_SYMBOLS and each.format == SIZED:
                symbols = each.words[: _LEADING_SYMBOLS[each.key]]
                value = (*map(self._symbol, symbols), *each.words[len(symbols) :])
            if each.key not in FREE_ATTRIBUTES:
                values[_attribute_name(each.key)][value] += 1
        return {what: frozenset(counts.items()) for what, counts in values.items()}

    def _of_marks(self, name: str, attributes: list[Attribute]) -> Facts:
        """A mark names an instruction. That is told by its opcode and the number of fences before it."""
        kernel, index_of = self.cubin.kernel(name), codec_for(self.cubin.arch).index_of
        operations = [each.operation for each in kernel.instructions]
        fences = [
            index
            for index, operation in enumerate(operations)
            if operation.opcode == RAW or _is_fence(target_for(kernel.arch).effects(operation))
        ]
        marks: dict[str, Counter[Hashable]] = defaultdict(Counter)
        attributes = [each for each in attributes if each.key not in FREE_ATTRIBUTES]
        try:
            for key, offset, details in mark_records(attributes):
                index = index_of(offset)
                marked = operations[index][:2] if index < len(operations) else None
                marks[_attribute_name(key)][bisect_left(fences, index), marked, details] += 1
        except Malformed:
            return self._of_attributes([each for each in attributes if each.key in MARK_KEYS])
        return {what: frozenset(counts.items()) for what, counts in marks.items()}


def _is_fence(effects: Effects) -> bool:
    return effects.traits.kind is Kind.FENCE and not is_prefetch(effects)


def _attribute_name(key: int) -> str:
    return f"the attribute {Key(key).name if key in list(Key) else hex(key)}"
