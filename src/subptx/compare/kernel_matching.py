"""Finds each kernel's partner in the other build, even under another name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from subptx.compare.work import likeness
from subptx.errors import Unsupported
from subptx.module import Cubin
from subptx.module.bundle import family_of
from subptx.module.names import demangle, short_name, spellings
from subptx.target.idioms import NOP

MOST_GUESSES = 250_000  # pairs of leftover kernels whose code is compared
_LEAST_LIKENESS = 0.85
_NAME_WEIGHT = 0.5
_SHORTEST_NAME = 3


class KernelRef(NamedTuple):
    """A kernel in a build."""

    file: str  # its place in a directory, or empty
    cubin: Cubin
    name: str

    @property
    def family(self) -> str:
        return family_of(self.cubin.arch)


Matching = tuple[list[tuple[KernelRef, KernelRef]], list[KernelRef], list[KernelRef]]
"""The pairs, and those of each side that are left over."""


def _signature(name: str) -> str:
    """Anonymous namespaces and static kernels are mangled with a hash of the file."""
    return re.sub(r"_INTERNAL_\w+::", "", demangle(name))


_KEYS: tuple[Callable[[KernelRef], Hashable], ...] = (
    lambda kernel: (kernel.file, kernel.cubin.arch, kernel.name),
    lambda kernel: (kernel.file, kernel.name),
    lambda kernel: (kernel.name, kernel.cubin.code(kernel.name)),
    lambda kernel: _signature(kernel.name),
    lambda kernel: _signature(re.sub(r"^cutlass_?|_?cutlass$", "", kernel.name)),
    lambda kernel: spellings(kernel.name)[:3][-1],  # with other parameters
    lambda kernel: kernel.cubin.code(kernel.name),
)


def match_kernels(ours: Sequence[KernelRef], theirs: Sequence[KernelRef]) -> Matching:
    """Within each architecture first, and across them only for kernels that have no partner at all.

    Two kernels that are alone are a pair.
    """
    alone = len({kernel.name for kernel in ours}) == len({kernel.name for kernel in theirs}) == 1
    keys = (*_KEYS, lambda _: None) if alone else _KEYS
    pairs: list[tuple[KernelRef, KernelRef]] = []
    for family in dict.fromkeys(kernel.family for kernel in ours):
        first, second = ([kernel for kernel in side if kernel.family == family] for side in (ours, theirs))
        pairs += _paired(first, second, keys)
    known_a, known_b = ({pair[place].name for pair in pairs} for place in (0, 1))
    first, second = [e for e in ours if e.name not in known_a], [e for e in theirs if e.name not in known_b]
    if len({kernel.family for kernel in (*first, *second)}) > 1:
        pairs += _paired(first, second, keys)
    return pairs, _left(ours, pairs, 0), _left(theirs, pairs, 1)


def _left(
    kernels: Sequence[KernelRef], pairs: Sequence[tuple[KernelRef, KernelRef]], place: int
) -> list[KernelRef]:
    taken = {pair[place] for pair in pairs}
    return [kernel for kernel in kernels if kernel not in taken]


def _paired(
    ours: Sequence[KernelRef], theirs: Sequence[KernelRef], keys: Sequence[Callable[[KernelRef], Hashable]]
) -> list[tuple[KernelRef, KernelRef]]:
    """By each key in turn, and last by likeness."""
    pairs: list[tuple[KernelRef, KernelRef]] = []
    for key in keys:
        groups: tuple[dict[Hashable, list[KernelRef]], ...] = defaultdict(list), defaultdict(list)
        for place, kernels in enumerate((ours, theirs)):
            for kernel in _left(kernels, pairs, place):
                groups[place][key(kernel)].append(kernel)
        for shared in [each for each in groups[0] if each in groups[1]]:
            first, second = groups[0][shared], groups[1][shared]
            pairs += [(first[0], second[0])] if len(first) == len(second) == 1 else _likest(first, second, 0)
    return pairs + _likest(_left(ours, pairs, 0), _left(theirs, pairs, 1), _LEAST_LIKENESS)


def _likest(
    ours: list[KernelRef], theirs: list[KernelRef], least: float
) -> list[tuple[KernelRef, KernelRef]]:
    """Greedily, by their instructions, parameters and names."""
    if not 0 < len(ours) * len(theirs) <= MOST_GUESSES:
        return []
    facts = {kernel: _Facts.of(kernel) for kernel in (*ours, *theirs)}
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
    def of(cls, kernel: KernelRef) -> "_Facts":
        try:
            mix = Counter(each.operation.opcode for each in kernel.cubin.kernel(kernel.name).instructions)
        except Unsupported:
            mix = Counter()
        del mix[NOP.opcode]
        sizes = tuple(parameter.size for parameter in kernel.cubin.resources(kernel.name).parameters)
        return cls(short_name(kernel.name), sizes, mix)

    def score(self, other: "_Facts") -> float:
        """With unrelated names, the parameters must be the same and the code much alike."""
        shorter, longer = sorted((self.name, other.name), key=len)
        related = len(shorter) >= _SHORTEST_NAME and shorter in longer
        sizes = sorted((self.mix.total(), other.mix.total()))
        code: float = likeness(self.mix, other.mix) * (sizes[0] / max(sizes[1], 1)) ** 0.1
        return code + _NAME_WEIGHT * (related - (self.parameters != other.parameters))
