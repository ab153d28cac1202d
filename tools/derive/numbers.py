"""Finding the fields: the bits whose flip changes one number of one operand by one bit."""

from collections import defaultdict
from dataclasses import replace

from subptx.ir import ZERO, File, Operation
from subptx.target.fields import FLOATS, Field, double_bits, from_double
from subptx.target.forms import Place, Slot
from subptx.target.shapes import FLOAT, files_of, numbers_of, shape_of
from tools.derive.architectures import bits_of
from tools.derive.oracle import Asking
from tools.derive.probes import Probes

_ORDINARY_PREDICATES = (1, 2, 4, 0)  # none is one flip away from PT
_ORDINARY_FLOAT = double_bits(2.0**-10 * 1.25)  # nor is this from zero or infinity, in any precision


def find_slots(probes: Probes, seed: int) -> Asking[str, tuple[int, tuple[Slot, ...]]]:
    """A word like the seed but with ordinary numbers, which hide nothing, and its operands."""
    slots = yield from _slots_at(probes, seed)
    word = _with_ordinary_numbers(seed, slots)
    if word == seed:
        return seed, slots
    yield from probes.ask(_neighbours(probes, word))
    before, after = probes.known[seed], probes.known[word]
    if not before or not after or _wording(before) != _wording(after):
        return seed, slots
    return word, (yield from _slots_at(probes, word))


def _neighbours(probes: Probes, word: int) -> list[int]:
    architecture = probes.architecture
    return [word] + [word ^ bit for bit in bits_of(architecture.body_mask & ~architecture.key_mask)]


def _wording(operation: Operation) -> tuple[object, ...]:
    return (operation.opcode, operation.modifiers, *map(shape_of, operation.operands))


def _numbers(operation: Operation) -> dict[Place, int]:
    numbered = enumerate(operation.operands)
    return {(index, part): n for index, operand in numbered for part, n in enumerate(numbers_of(operand))}


def _slots_at(probes: Probes, word: int) -> Asking[str, tuple[Slot, ...]]:
    neighbours = _neighbours(probes, word)
    yield from probes.ask(neighbours)
    operation = probes.known[word]
    assert operation
    numbers, wording = _numbers(operation), _wording(operation)
    flips: dict[Place, dict[int, int]] = defaultdict(dict)
    for neighbour in neighbours:
        other = probes.known[neighbour]
        if other and other != operation and _wording(other) == wording:
            changed = {place: n for place, n in _numbers(other).items() if n != numbers[place]}
            if len(set(changed.values())) < 2 or ZERO not in changed.values():  # else a mode has changed
                for place, number in changed.items():
                    flips[place][(neighbour ^ word).bit_length() - 1] = number
    slots = []
    for index, (kind, dress) in enumerate(map(shape_of, operation.operands)):
        fields = []
        for part, file in enumerate(files_of(kind)):
            blank = Field(zero=probes.architecture.zeros.get(file) if file else None)
            blanks = [Field(precision=name) for name in FLOATS] if kind == FLOAT else [blank]
            fits = [_fit(blank, word, numbers[index, part], flips[index, part]) for blank in blanks]
            fields.append(
                max(fits, key=lambda fit: (fit.get(word) == numbers[index, part], fit.mask.bit_count()))
            )
        slots.append(Slot(kind, dress, tuple(fields)))
    return tuple(slots)


def _fit(blank: Field, word: int, number: int, flips: dict[int, int]) -> Field:
    """The field that explains those flips that change the number by one bit, or its sign."""

    def stored(value: int) -> int:
        if blank.precision:
            return from_double(value, blank.precision) or 0
        return blank.zero if value == ZERO and blank.zero else value

    shifts: dict[int, int] = {}
    signed = False
    for bit, flipped in sorted(flips.items(), key=lambda flip: abs(stored(flip[1]) ^ stored(number))):
        change = stored(flipped) ^ stored(number)
        shift = abs(change).bit_length() - 1
        if change.bit_count() == 1 and shift not in shifts and not signed:
            shifts[shift], signed = bit, change < 0
    runs: list[tuple[int, int, int]] = []
    for shift, bit in sorted(shifts.items()):
        if runs and (bit - runs[-1][0], shift - runs[-1][2]) == (runs[-1][1],) * 2:
            runs[-1] = (runs[-1][0], runs[-1][1] + 1, runs[-1][2])
        else:
            runs.append((bit, 1, shift))
    flip = Field(tuple(runs), signed).get(word) ^ stored(number)
    return replace(blank, runs=tuple(runs), signed=signed, flip=flip)


def _with_ordinary_numbers(word: int, slots: tuple[Slot, ...]) -> int:
    for index, slot in enumerate(slots):
        for field, file in zip(slot.fields, files_of(slot.kind), strict=True):
            if field.precision:
                wanted = [_ORDINARY_FLOAT]
            elif file in (File.P, File.UP):
                wanted = list(_ORDINARY_PREDICATES)
            elif file:
                wanted = [8 * (index % 6 + 1), 2]
            else:
                now = field.get(word)
                wanted = [0x180, 0x30, 3, now | 0x180, now | 3, 1]  # with two bits set, no flip gives zero
            bits = next((bits for bits in map(field.put, wanted) if bits is not None), word & field.mask)
            word = word & ~field.mask | bits
    return word
