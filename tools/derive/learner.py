"""Growing one word into a form: guess that its bits act independently, then correct the guess until random
words agree with nvdisasm.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, combinations, islice, product
from math import prod
from operator import xor
from random import Random

from subptx.ir import Control, Operation
from subptx.target import controls
from subptx.target.forms import Choice, Form
from tools.derive.architectures import Architecture, bits_of
from tools.derive.choices import MAX_BITS, Chooser, join, values_of
from tools.derive.elisions import learn_elisions
from tools.derive.numbers import find_slots
from tools.derive.oracle import ILLEGAL, Asking, read, together
from tools.derive.probes import Probes, alike, same
from tools.derive.sampling import random_word

_SAMPLES = 160
_CLEAN_SAMPLES_AFTER_A_FAULT = 480
_STRAYS = 100
_ROUNDS = 16
_FAULTS_A_ROUND = 6
_SMALL_FIELD = 8
_MAX_COMBINATIONS = 4096


def learn_form(probes: Probes, seed: int, witnesses: list[int]) -> Asking[str, Form | None]:
    """The form around a legal word, or None if it does not settle. It is also tested on the witnesses."""
    base, slots = yield from find_slots(probes, seed)
    operation = probes.known[base]
    assert operation
    form = Form(operation.opcode, base, fixed=0, free=0, guard="", slots=slots, choices=())
    learner = _Learner(probes, form, operation)
    yield from learner.guess()
    yield from learn_elisions(probes, form)
    if not (yield from learner.correct(witnesses)):
        return None
    yield from _fix_stray_reuse_flags(probes, form)
    form.choices = tuple(choice for choice in form.choices if len(choice.entries) > 1 or _prints(choice))
    learner.account_for_bits()
    yield from learn_controls(probes, form)
    yield from _split_by_controls(probes, form)
    return form


def strays(architecture: Architecture, form: Form, words: list[int], random: Random) -> Iterator[int]:
    """Words with other modifier bits, near and far. Those that are legal lead to further forms."""
    loose = architecture.body_mask & ~architecture.key_mask & ~form.free & ~form.numbers
    bits, wide = bits_of(loose), loose | architecture.modifier_mask & form.free
    for word in words if loose else ():
        yield word ^ random.choice(bits) ^ random.choice([0, *bits])
        yield form.usual ^ random.getrandbits(loose.bit_length()) & wide


def _prints(choice: Choice) -> bool:
    return any(entry.modifiers for entry in choice.entries.values())


class _Learner:
    def __init__(self, probes: Probes, form: Form, operation: Operation) -> None:
        self.probes = probes
        self.form = form
        self.operation = operation
        self.chooser = Chooser(probes, form.usual, operation)
        self.random = Random(form.usual)

    def guess(self) -> Asking[str, None]:
        """Group the bits by what their flips do, alone and in pairs."""
        form, architecture = self.form, self.probes.architecture
        bits = bits_of(architecture.body_mask & ~architecture.key_mask & ~form.numbers)
        form.free = sum(bit for bit in bits if self.probes.known[form.usual ^ bit] == self.operation)
        bits = [bit for bit in bits if not bit & form.free]
        form.choices = (yield from self.chooser.settle(bits, shed=True)) or ()
        self.account_for_bits()
        flips = [a | b for a, b in combinations(bits, 2)]
        flips += [a | b | c for a, b, c in combinations(bits, 3) if c <= a << 3]
        yield from self.probes.ask(form.usual ^ flip for flip in flips)
        for flip in sorted(flips, key=lambda flip: flip // (flip & -flip)):
            word = form.usual ^ flip
            near = flip < (flip & -flip) << 4  # the bits of one enumeration, which is illegal in between
            if alike(self.probes.known[word], self.operation) and (
                self._wrong(word) or (near and not form.knows(word))
            ):
                yield from self._join(flip)

    def correct(self, witnesses: list[int]) -> Asking[str, bool]:
        """Test random words and mend the faults. False if they do not run out."""
        architecture, count = self.probes.architecture, _SAMPLES
        for _ in range(_ROUNDS):
            words = [random_word(self.form, self.random) for _ in range(count * architecture.thoroughness)]
            words += [*witnesses, *strays(self.probes.architecture, self.form, words[:_STRAYS], self.random)]
            yield from self.probes.ask(words)
            faults = list(islice(filter(self._wrong, words), _FAULTS_A_ROUND))
            if not faults:
                return True
            count = _CLEAN_SAMPLES_AFTER_A_FAULT
            causes = yield from together(self._isolate(word) for word in faults)
            yield from self.probes.ask(x for word, blamed in causes for x in self._combinations(word, blamed))
            for word, blamed in causes:
                yield from self._mend(word, blamed)
        return False

    def account_for_bits(self) -> None:
        """Take the chosen bits out of the free ones, and fix those that remain."""
        form = self.form
        chosen = sum(choice.mask for choice in form.choices)
        form.free &= ~chosen
        form.fixed = self.probes.architecture.body_mask & ~form.free & ~form.numbers & ~chosen

    def _wrong(self, word: int) -> bool:
        return self.form.covers(word) and not same(self.probes.known[word], self.form.read(word))

    def _units(self, word: int) -> list[int]:
        """The masks of the parts of a word that are varied as a whole: a long number only if it is zero."""
        units = [choice.mask for choice in self.form.choices if choice.mask]
        for mask in join([], [field.mask for slot in self.form.slots for field in slot.fields if field.mask]):
            units += [mask] if mask.bit_count() <= _SMALL_FIELD or not word & mask else bits_of(mask)
        return units + bits_of(self.form.free)

    def _isolate(self, word: int) -> Asking[str, tuple[int, int]]:
        """A wrong word that is close to the base, and the units in which they differ."""
        base, units = self.form.usual, self._units(word)
        steps = list(accumulate(((word ^ base) & unit for unit in units), xor, initial=base))
        yield from self.probes.ask(steps)
        word = next(filter(self._wrong, steps), word)
        while True:
            changes = [change for unit in units if (change := (word ^ base) & unit)]
            yield from self.probes.ask(word ^ change for change in changes)
            idle = [change for change in changes if self._wrong(word ^ change)]
            if not idle:
                return word, sum(unit for unit in units if (word ^ base) & unit)
            steps = list(accumulate(idle, xor, initial=word))
            yield from self.probes.ask(steps)
            word = next(filter(self._wrong, reversed(steps)))

    def _combinations(self, word: int, blamed: int) -> list[int]:
        """The word with every value of the blamed units, if those are not too many."""
        tables = {choice.mask: list(choice.entries) for choice in self.form.choices}
        units = [unit for unit in self._units(word) if unit & blamed]
        options = [tables.get(x) or (values_of(x) if x.bit_count() <= _SMALL_FIELD else [0]) for x in units]
        if prod(map(len, options)) > _MAX_COMBINATIONS:
            return [word]
        rest = word & ~sum(units)
        return [rest | sum(values) for values in product(*options)]

    def _mend(self, word: int, blamed: int) -> Asking[str, None]:
        """Tabulate the blamed bits together if that explains the word, or else give up their values."""
        if (
            self._wrong(word)
            and not blamed & self.form.numbers
            and alike(self.probes.known[word], self.operation)
        ):
            yield from self._join(blamed)
        if self._wrong(word):
            words = self._combinations(word, blamed)
            yield from self.probes.ask(words)
            self._forbid(sum(unit for unit in self._units(word) if unit & blamed), filter(self._wrong, words))

    def _join(self, link: int) -> Asking[str, None]:
        masks = join([choice.mask for choice in self.form.choices if choice.mask], [link])
        if all(mask.bit_count() <= MAX_BITS for mask in masks):
            choices = yield from self.chooser.settle(masks, shed=False)
            if choices:
                self.form.choices = choices
                self.account_for_bits()

    def _forbid(self, mask: int, words: Iterable[int]) -> None:
        values = self.form.forbidden.get(mask, frozenset()) | {word & mask for word in words}
        self.form.forbidden = {**self.form.forbidden, mask: values}


def _fix_stray_reuse_flags(probes: Probes, form: Form) -> Asking[str, None]:
    """Sparse MMAs have a reuse flag outside the control code. It must not pass as a free bit."""
    bits = bits_of(form.free)
    texts = yield [probes.architecture.complete(form.usual & ~form.free | bit, Control()) for bit in bits]
    flags = sum(bit for bit, text in zip(bits, texts, strict=True) if ".reuse" in text)
    form.free &= ~flags
    form.usual &= ~flags


def _split_by_controls(probes: Probes, form: Form) -> Asking[str, None]:
    """Leave to another form the modifiers that refuse a reuse flag or a wait, as HADD2.F32 does."""
    codes = [Control(reuse=1 << bit) for bit in form.reuse]
    codes += [] if form.controls & controls.TAKES_NO_WAIT else [Control(yields=True, wait=1)]
    entries = [(mask, value) for mask, _, table in form.choices for value in table]
    cases = [(x, code) for x in entries if form.covers(form.usual & ~x[0] | x[1]) for code in codes]
    complete = probes.architecture.complete
    texts = yield [complete(form.usual & ~mask | value, code) for (mask, value), code in cases]
    for ((mask, value), _), text in zip(cases, texts, strict=True):
        if not read(text):
            form.forbidden = {**form.forbidden, mask: form.forbidden.get(mask, frozenset()) | {value}}


def learn_controls(probes: Probes, form: Form) -> Asking[str, None]:
    """Set the file of the guard, the legal control codes, and the operand of each reuse flag."""
    complete = probes.architecture.complete
    flagged = [
        Control(stall, yields, other=n)
        for stall, yields in ((1, False), (1, True), (0, True))
        for n in range(
            8 if probes.architecture.retired else 16
        )  # there, the top flag depends on the modifiers
    ]
    codes = {controls.flags_bit(control): control for control in flagged}
    codes |= {
        controls.TAKES_WRITE: Control(yields=True, write=0),
        controls.TAKES_READ: Control(yields=True, read=0),
        controls.TAKES_NO_WAIT: Control(yields=True, wait=1),
    }
    guarded, *texts = yield [complete(form.usual, guard=0)] + [
        complete(form.usual, x) for x in codes.values()
    ]
    operation = read(guarded)
    form.guard = operation.guard.file.value if operation and operation.guard else ""
    legal = {
        bit: text for bit, text in zip(codes, texts, strict=True) if read(text) == probes.known[form.usual]
    }
    form.controls = sum(legal) ^ controls.TAKES_NO_WAIT | controls.ANY_PAUSE * probes.architecture.retired
    printed = [index for index, _ in form.printed(form.elision(form.usual).dropped)]
    marked = {bit: legal.get(controls.flags_bit(Control(reuse=1 << bit)), ILLEGAL) for bit in range(4)}
    # On Volta two flags can print on one operand. The parent's flag is then the one that ptxas sets.
    flags: dict[int, int] = {}
    for bit in sorted(marked, key=lambda bit: bit not in form.reuse):
        if ".reuse" in marked[bit]:
            flags.setdefault(printed[marked[bit].partition(".reuse")[0].count(",")], bit)
    form.reuse = dict(sorted((bit, operand) for operand, bit in flags.items()))
