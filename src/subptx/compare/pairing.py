"""Finds each kernel's partner in the other build, even under another name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from subptx.compare.work import likeness
from subptx.errors import Unsupported
from subptx.module import Cubin
from subptx.module.names import demangle, short_name, spellings

MOST_GUESSES = 250_000  # pairs of leftover kernels whose code is compared
_LEAST_LIKENESS = 0.85
_NAME_WEIGHT = 0.5
_SHORTEST_NAME = 3


class Entry(NamedTuple):
    """A kernel in a build."""

    file: str  # its place in a directory, or empty
    cubin: Cubin
    name: str


Pairing = tuple[list[tuple[Entry, Entry]], list[Entry], list[Entry]]
"""The pairs, and those of each side that are left over."""


def _signature(name: str) -> str:
    """Anonymous namespaces and static kernels are mangled with a hash of the file."""
    return re.sub(r"_INTERNAL_\w+::", "", demangle(name))


_KEYS: tuple[Callable[[Entry], Hashable], ...] = (
    lambda entry: (entry.file, entry.cubin.arch, entry.name),
    lambda entry: (entry.file, entry.name),
    lambda entry: (entry.name, entry.cubin.code(entry.name)),
    lambda entry: _signature(entry.name),
    lambda entry: _signature(re.sub(r"^cutlass_?|_?cutlass$", "", entry.name)),
    lambda entry: spellings(entry.name)[:3][-1],  # with other parameters
    lambda entry: entry.cubin.code(entry.name),
)


def pair_kernels(ours: Sequence[Entry], theirs: Sequence[Entry]) -> Pairing:
    """Two kernels that are alone are a pair."""
    if len(ours) == len(theirs) == 1:
        return [(ours[0], theirs[0])], [], []
    pairs: list[tuple[Entry, Entry]] = []

    def left(entries: Sequence[Entry], place: int) -> list[Entry]:
        taken = {pair[place] for pair in pairs}
        return [entry for entry in entries if entry not in taken]

    for key in _KEYS:
        groups: tuple[dict[Hashable, list[Entry]], ...] = defaultdict(list), defaultdict(list)
        for place, entries in enumerate((ours, theirs)):
            for entry in left(entries, place):
                groups[place][key(entry)].append(entry)
        for shared in [each for each in groups[0] if each in groups[1]]:
            first, second = groups[0][shared], groups[1][shared]
            pairs += [(first[0], second[0])] if len(first) == len(second) == 1 else _likest(first, second, 0)
    pairs += _likest(left(ours, 0), left(theirs, 1), _LEAST_LIKENESS)
    return pairs, left(ours, 0), left(theirs, 1)


def _likest(ours: list[Entry], theirs: list[Entry], least: float) -> list[tuple[Entry, Entry]]:
    """Greedily, by their instructions, parameters and names."""
    if not 0 < len(ours) * len(theirs) <= MOST_GUESSES:
        return []
    facts = {entry: _Facts.of(entry) for entry in (*ours, *theirs)}
    scored = [(facts[one].score(facts[two]), one, two) for one in ours for two in theirs]
    pairs, taken_a, taken_b = [], set(), set()
    for score, one, two in sorted(scored, key=lambda each: -each[0]):
        if score >= least and one not in taken_a and two not in taken_b:
            pairs.append((one, two))
            taken_a.add(one)
            taken_b.add(two)
    return pairs


class _Facts(NamedTuple):
    name: str
    parameters: tuple[int, ...]
    mix: Counter[str]

    @classmethod
    def of(cls, entry: Entry) -> "_Facts":
        try:
            mix = Counter(each.operation.opcode for each in entry.cubin.kernel(entry.name).instructions)
        except Unsupported:
            mix = Counter()
        del mix["NOP"]
        sizes = tuple(parameter.size for parameter in entry.cubin.resources(entry.name).parameters)
        return cls(short_name(entry.name), sizes, mix)

    def score(self, other: "_Facts") -> float:
        """With unrelated names, the parameters must be the same and the code much alike."""
        shorter, longer = sorted((self.name, other.name), key=len)
        related = len(shorter) >= _SHORTEST_NAME and shorter in longer
        sizes = sorted((self.mix.total(), other.mix.total()))
        code: float = likeness(self.mix, other.mix) * (sizes[0] / max(sizes[1], 1)) ** 0.1
        return code + _NAME_WEIGHT * (related - (self.parameters != other.parameters))
