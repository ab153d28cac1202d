"""Finding every form: sweep the opcode bits, then learn from each legal word that no form covers yet."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations, count
from random import Random

from subptx.ir import Operation
from subptx.target.forms import Form
from subptx.target.shapes import numbers_of
from tools.derive.architectures import Architecture, bits_of, span
from tools.derive.choices import values_of
from tools.derive.flags import settle_flags
from tools.derive.learner import learn_form
from tools.derive.oracle import NO_OPCODE, Asking, read, together
from tools.derive.probes import Probes, kinds

_WAVES = 6
_BACKGROUNDS = 40
_RANDOM_TRIES = 400


Key = int | str
"""What forms are learnt together: those with the same key bits or, where there are none, the same opcode."""
_PREFIX = span(51, 63)
_PREFIX_BACKGROUNDS = 8


def by_key(architecture: Architecture, words: list[int]) -> Asking[str, defaultdict[Key, list[int]]]:
    """The legal words, by key."""
    groups: defaultdict[Key, list[int]] = defaultdict(list)
    texts = yield [architecture.complete(word) for word in words]
    for word, operation in zip(words, map(read, texts), strict=True):
        if operation:
            groups[word & architecture.key_mask if architecture.key_mask else operation.opcode].append(word)
    return groups


def find_leads(architecture: Architecture) -> Asking[str, dict[Key, list[int]]]:
    """For each key, some legal words."""
    if architecture.key_mask:
        return {key: [word] for key, word in (yield from _find_keys(architecture)).items()}
    random, rest = Random(0), architecture.body_mask & ~_PREFIX
    sparse = (random.getrandbits(64) & random.getrandbits(64) for _ in count())
    words = [
        x | next(sparse) & rest * bool(n) for n in range(_PREFIX_BACKGROUNDS) for x in values_of(_PREFIX)
    ]
    return dict((yield from by_key(architecture, words)))


def _find_keys(architecture: Architecture) -> Asking[str, dict[int, int]]:
    """For each value of the key bits that is an instruction, a legal word."""
    random = Random(0)
    mask = architecture.modifier_mask  # some opcodes, such as F2F, are recognised by their modifiers too
    backgrounds = [0] + [random.getrandbits(mask.bit_length()) & mask for _ in range(_BACKGROUNDS)]
    words = [key | background for background in backgrounds for key in values_of(architecture.key_mask)]
    rest = architecture.complete(0)
    texts = yield [word | rest for word in words]
    recognised: dict[int, int] = {}
    for word, text in zip(words, texts, strict=True):
        if text != NO_OPCODE:
            recognised.setdefault(word & architecture.key_mask, word)
    found = yield from together(_make_legal(architecture, word) for word in recognised.values())
    return {key: word for key, word in zip(recognised, found, strict=True) if word is not None}


def _make_legal(architecture: Architecture, word: int) -> Asking[str, int | None]:
    likely, anywhere = (
        bits_of(architecture.modifier_mask),
        bits_of(architecture.body_mask & ~architecture.key_mask),
    )
    random = Random(word)
    few = anywhere + [a | b for a, b in combinations(likely, 2)]
    more = (
        sum(set(random.sample(likely, 3) + random.sample(anywhere, n % 12))) for n in range(_RANDOM_TRIES)
    )
    for flips in ([0], few, more):
        words = sorted((word ^ flip for flip in flips), key=int.bit_count)
        texts = yield [architecture.complete(word) for word in words]
        for candidate, text in zip(words, texts, strict=True):
            if read(text):
                return candidate
    return None


def learn_key(
    architecture: Architecture, known: list[Form], leads: list[int], compiled: list[int], opcode: str = ""
) -> Asking[str, tuple[list[Form], list[int]]]:
    """The further forms of one key or opcode, and the legal words that were met but that no form covers."""
    probes = Probes(architecture, opcode)
    yield from probes.ask([*leads, *compiled])
    forms = list(known)
    tried: set[int] = set()
    waiting = _uncovered(probes, forms, [*leads, *compiled])
    for wave in range(2 * _WAVES):
        untried = [word for word in waiting if word not in tried and (wave < _WAVES or word in compiled)]
        seeds = _next_seeds(probes, untried, tried)
        if not seeds:
            break
        tried.update(seeds)
        asked = len(probes.known)
        learnt = yield from together(learn_form(probes, seed, compiled) for seed in seeds)
        waiting = _uncovered(probes, forms, [*waiting, *list(probes.known)[asked:]])
        for form in learnt:
            if form and any(map(form.covers, waiting)):
                forms.append(form)
                waiting = _uncovered(probes, [form], waiting)
    new = forms[len(known) :]
    if architecture.retired:
        new = [
            x for parts in (yield from together(settle_flags(probes, form) for form in new)) for x in parts
        ]
    return new, waiting


def _uncovered(probes: Probes, forms: list[Form], words: Iterable[int]) -> list[int]:
    legal = (word for word in dict.fromkeys(words) if probes.known[word])
    return [word for word in legal if not any(form.covers(word) for form in forms)]


def _next_seeds(probes: Probes, words: list[int], tried: set[int]) -> list[int]:
    """The plainest word of each list of operands. Short lists wait for longer ones that may cover them."""
    plainest: dict[tuple[str, ...], tuple[int, int]] = {}
    for word in sorted(words, key=lambda word: (word.bit_count(), word)):
        if operation := probes.known[word]:
            plainest.setdefault(kinds(operation), (_size(operation), word))
    old = {kinds(operation) for word in tried if (operation := probes.known[word])}
    longest = max((size for key, (size, _) in plainest.items() if key not in old), default=0)
    return [word for size, word in sorted(plainest.values(), reverse=True) if size >= longest]


def _size(operation: Operation) -> int:
    return sum(len(numbers_of(operand)) or 1 for operand in operation.operands)
