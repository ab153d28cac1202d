"""Taking over another architecture's forms. Comparing nvdisasm's two texts costs far less than learning."""

from collections.abc import Iterator
from random import Random

from subptx.target.forms import Form
from tools.derive.architectures import Architecture, bits_of
from tools.derive.choices import values_of
from tools.derive.learner import learn_controls, strays
from tools.derive.oracle import Disassembler, drive, read, together
from tools.derive.probes import Probes
from tools.derive.sampling import random_word

_SAMPLES = 24


def inherit(parent: Disassembler, child: Disassembler, forms: list[Form]) -> list[Form]:
    """The parent's forms that nvdisasm reads alike for both, and whose surroundings too."""
    architecture = child.architecture
    forms = [form for form in forms if _has_the_zeros(architecture, form)]
    forms = _alike(parent, child, {form: [form.usual] for form in forms})
    forms = _alike(parent, child, {form: list(_witnesses(architecture, form)) for form in forms})
    probes = Probes(architecture)
    drive(probes.ask(form.usual for form in forms), child)
    drive(together(learn_controls(probes, form) for form in forms), child)
    return forms


def _has_the_zeros(architecture: Architecture, form: Form) -> bool:
    zeros = (None, *architecture.zeros.values())
    return all(field.zero in zeros for slot in form.slots for field in slot.fields)


def _witnesses(architecture: Architecture, form: Form) -> Iterator[int]:
    random = Random(form.usual)
    samples = [random_word(form, random) for _ in range(_SAMPLES)]
    yield from samples
    yield from strays(architecture, form, samples, random)
    yield from (form.usual ^ bit for bit in bits_of(architecture.body_mask & ~architecture.key_mask))
    yield from (form.usual & ~mask | value for mask, _, _ in form.choices for value in values_of(mask))
    yield from (form.usual & ~mask | match for mask, match, _ in form.elisions)


def _alike(parent: Disassembler, child: Disassembler, witnesses: dict[Form, list[int]]) -> list[Form]:
    rest = child.architecture.complete(0)
    words = list(dict.fromkeys(word for words in witnesses.values() for word in words))
    texts = (disassemble([word | rest for word in words]) for disassemble in (parent, child))
    pairs = ((word, read(a), read(b)) for word, a, b in zip(words, *texts, strict=True) if a != b)
    differing = {word: {x.opcode for x in both if x} for word, *both in pairs if both[0] != both[1]}

    def differs(form: Form, word: int) -> bool:
        """Without key bits, a form's surroundings hold other opcodes, which are no concern of its."""
        return word in differing and (bool(child.architecture.key_mask) or form.opcode in differing[word])

    return [form for form, words in witnesses.items() if not any(differs(form, word) for word in words)]
