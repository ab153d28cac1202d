"""Finding which registers each operand of a form reads and writes, and which bits decide that."""

from collections.abc import Iterable
from itertools import product
from math import prod
from random import Random
from typing import NamedTuple

from subptx.ir import ZERO, File
from subptx.target.fields import Field
from subptx.target.forms import Form, Place, Use
from subptx.target.shapes import IMM, files_of
from tools.derive.architectures import Architecture
from tools.derive.choices import values_of
from tools.derive.lifetimes import Marks
from tools.derive.oracle import Asking
from tools.derive.rules import corrected, stated_uses

Usage = dict[Place, tuple[int, int]]
_SPACING = {File.R: (16, 16), File.UR: (4, 12), File.P: (0, 1), File.UP: (0, 1), File.B: (0, 1)}
"""By file: the first register that a probe names, and the distance to the next."""
_UNPRINTED = (-1, 0)
_SMALL_IMMEDIATE, _OPTIONAL_IMMEDIATE = 4, 8
"""Immediates of so many bits may be masks of registers, as in TEX and LDG.256."""
_WIDER = 4
"""More room in the second probe, so that an operand that fills its own does not touch the next."""
_SAMPLES = 24
_MAX_COMBINATIONS = 4096


class _Register(NamedTuple):
    place: Place
    file: File
    field: Field


def learn_uses(architecture: Architecture, form: Form) -> Asking[Marks, None]:
    """Set form.uses. It stays None if the marks name a register that no operand explains."""
    registers = [
        _Register((index, part), file, field)
        for index, slot in enumerate(form.slots)
        for part, (file, field) in enumerate(zip(files_of(slot.kind), slot.fields, strict=True))
        if file
    ]
    unprinted = [_Register(_UNPRINTED, File.UR, form.descriptor)] if form.descriptor else []
    stated = stated_uses(architecture, form, {register.place: register.file for register in registers})
    if (
        stated is None
        and architecture.retired
        and "ATOM" in form.opcode
        and not all(x.field.mask for x in registers)
    ):
        tables = None  # a CAS with RZ for one half, whose marks do not tell its operands apart
    elif stated is None:
        own = [x for x in registers if not _is_second_half(x, registers)]
        tables = yield from _Learner(architecture, form, own + unprinted).tables()
        half = 0b11 if "64" in form.wording(form.usual)[0] else 0b1
        tables = tables and {x.place: (0, {0: (half, 0)}) for x in registers} | tables
    else:
        tables = {place: (0, {0: usage}) for place, usage in stated.items()}
    form.uses = None
    if tables is not None:
        form.uses = tuple(
            Use(x.place, _slot(architecture, form, x), mask, corrected(form.opcode, kind, x.file, entries))
            for x in registers
            for kind in [form.slots[x.place[0]].kind]
            for mask, entries in [tables[x.place]]
        )


def _is_second_half(register: _Register, registers: list[_Register]) -> bool:
    """Before Volta, a CAS prints the second half of a wide source as an operand of its own."""
    mask = register.field.mask
    return any(mask and mask & x.field.mask == mask != x.field.mask for x in registers)


def find_descriptors(architecture: Architecture, forms: list[Form]) -> None:
    """Set form.descriptor: the field that a form's variant prints, which has the descriptor bit."""
    for form in forms:
        word = form.usual | architecture.descriptor_bit
        variants = (variant for variant in forms if variant.opcode == form.opcode and variant.knows(word))
        fields = (
            slot.fields[0] for variant in variants for slot in variant.slots if slot.kind.startswith("desc[")
        )
        form.descriptor = next((field for field in fields if not field.mask & ~form.free), None)


def _slot(architecture: Architecture, form: Form, register: _Register) -> int:
    if register.file is not File.R or not register.field.runs:
        return -1
    flagged = {index: bit for bit, index in form.reuse.items()}
    return flagged.get(register.place[0], architecture.slots.get(register.field.runs[0][0], -1))


class _Learner:
    def __init__(self, architecture: Architecture, form: Form, registers: list[_Register]) -> None:
        self.architecture = architecture
        self.form = form
        self.registers = registers
        self.known: dict[int, Usage | None] = {}
        self.units = {choice.mask: list(choice.entries) for choice in form.choices if len(choice.entries) > 1}
        optional = {index for elision in form.elisions for index, _ in elision.dropped}
        for index, slot in enumerate(form.slots):
            most = _OPTIONAL_IMMEDIATE if index in optional else _SMALL_IMMEDIATE
            if slot.kind == IMM and 0 < slot.mask.bit_count() <= most:
                self.units[slot.mask] = values_of(slot.mask)

    def tables(self) -> Asking[Marks, dict[Place, tuple[int, dict[int, tuple[int, int]]]] | None]:
        """For each register operand, the bits that decide its use, and its use for each value of them."""
        base, random = self.form.usual, Random(self.form.usual)
        samples = [base & ~unit | value for unit, values in self.units.items() for value in values]
        for _ in range(_SAMPLES * self.architecture.thoroughness * (len(self.units) > 1)):
            samples.append(base & ~sum(self.units) | sum(map(random.choice, self.units.values())))
        yield from self._ask([base, *samples])
        if self.known.get(base) is None:
            return None
        masks = dict.fromkeys((register.place for register in self.registers), 0)
        while True:
            cases = {place: self._cases(mask) for place, mask in masks.items()}
            yield from self._ask(word for words in cases.values() for word in words)
            tables = {
                place: (masks[place], self._table(place, masks[place], cases[place])) for place in masks
            }
            faults = [
                (place, word) for place in masks for word in self._faults(place, *tables[place])[:_SAMPLES]
            ]
            if not faults:
                return None if None in self.known.values() else tables
            yield from self._ask(word ^ (word ^ base) & unit for _, word in faults for unit in self.units)
            before = dict(masks)
            for place, word in faults:
                masks[place] |= self._blame(place, word)
            if masks == before or not all(map(self._cases, masks.values())):
                return None

    def _cases(self, mask: int) -> list[int]:
        options = [values for unit, values in self.units.items() if unit & mask]
        if prod(map(len, options)) > _MAX_COMBINATIONS:
            return []
        return [self.form.usual & ~mask | sum(values) for values in product(*options)]

    def _table(self, place: Place, mask: int, cases: list[int]) -> dict[int, tuple[int, int]]:
        usages = ((word, self.known.get(word)) for word in [*self.known, *cases])
        return {word & mask: usage[place] for word, usage in usages if usage is not None}

    def _faults(self, place: Place, mask: int, table: dict[int, tuple[int, int]]) -> list[int]:
        return [word for word, usage in self.known.items() if usage and usage[place] != table[word & mask]]

    def _blame(self, place: Place, word: int) -> int:
        """The units whose return to the base changes this operand's use, or else all that cannot return."""
        usage = self.known[word]
        assert usage
        others = {unit: self.known.get(word ^ (word ^ self.form.usual) & unit) for unit in self.units}
        deciding = sum(unit for unit, other in others.items() if other and other[place] != usage[place])
        return deciding or sum(unit for unit, other in others.items() if not other)

    def _ask(self, words: Iterable[int]) -> Asking[Marks, None]:
        """Probe with the registers spread out, and again in reverse if a wide operand may hide another."""
        new = [word for word in dict.fromkeys(words) if word not in self.known]
        layouts = [self._layout(self.registers, 0), self._layout(self.registers[::-1], _WIDER)]
        new = [
            word for word in new if all(self.form.covers(self._placed(word, layout)) for layout in layouts)
        ]
        seen: dict[int, list[tuple[dict[Place, int], Marks]]] = {word: [] for word in new}
        for layout in layouts:
            if new:
                answers = yield [self.architecture.complete(self._placed(word, layout)) for word in new]
                for word, marks in zip(new, answers, strict=True):
                    seen[word].append((layout, marks))
                new = [word for word, marks in zip(new, answers, strict=True) if _crowded(marks)]
        self.known |= {word: self._explain(observations) for word, observations in seen.items()}

    def _layout(self, registers: list[_Register], wider: int) -> dict[Place, int]:
        masks: dict[File, list[int]] = {file: [] for file in File}
        layout = {}
        for place, file, field in registers:
            first, step = _SPACING[file]
            masks[file] += [field.mask] * (field.mask not in masks[file])  # BAR prints one register twice
            number = first + (step + wider * (file is File.R)) * masks[file].index(field.mask)
            layout[place] = field.get(self.form.usual) if field.put(number) is None else number
        return layout

    def _placed(self, word: int, layout: dict[Place, int]) -> int:
        for place, _, field in reversed(self.registers):
            word = word & ~field.mask | (field.put(layout[place]) or 0)
        return word

    def _explain(self, observations: list[tuple[dict[Place, int], Marks]]) -> Usage | None:
        """Each operand's share of the marks, or None if the shares do not add up to them."""
        usage = {}
        for place, file, _ in self.registers:
            shares = [
                [_share(marked, layout[place], file) for marked in marks.get(file, (0, 0))]
                for layout, marks in observations
            ]
            read, written = (
                min((x for x in column if x is not None), default=0) for column in zip(*shares, strict=True)
            )
            usage[place] = (read, written)
        for (layout, marks), write in product(observations, (False, True)):
            total = dict.fromkeys(File, 0)
            for place, file, _ in self.registers:
                total[file] |= 0 if layout[place] == ZERO else usage[place][write] << layout[place]
            if any(total[file] != marks.get(file, (0, 0))[write] for file in File):
                return None
        return usage


def _share(marked: int, number: int, file: File) -> int | None:
    """The marks that belong to the operand that starts at `number`, or None if another's cover its start."""
    if number == ZERO:
        return 0
    step, own = _SPACING[file][1], marked >> number
    if step == 1 or not own & 1:
        return own & (1 << step) - 1
    return None if marked << 1 >> number & 1 else own & ~(own + 1) | own & (1 << step) - 1


def _crowded(marks: Marks) -> bool:
    step = _SPACING[File.R][1]
    return any("1" * step in f"{marked:b}" for marked in marks.get(File.R, ()))
