"""The cubins of one file. A cubin holds only itself; a program or library may hold thousands."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from typing import NamedTuple

from subptx.errors import Error
from subptx.module.cubin import Cubin
from subptx.module.names import matching, no_match

PREFERRED = ("sm_90a", "sm_90")
_LISTED = 8
LTO_WARNING = "it also holds LTO IR, from which a link with -dlto builds new code; work on the linked file"


class Part(NamedTuple):
    """A cubin, and the kernels that are selected in it."""

    number: int  # its place among the file's cubins
    cubin: Cubin
    names: list[str]


def without_copies(parts: Iterable[Part]) -> list[Part]:
    """One of each group of parts that have the same kernels, code and architecture."""
    by_code: dict[Hashable, Part] = {}
    for part in parts:
        code = ((name, part.cubin.code(name)) for name in part.names)
        by_code.setdefault((part.cubin.arch, *code), part)
    return list(by_code.values())


class Gap(NamedTuple):
    """A part of a file that may hold GPU code, and that cannot be read."""

    arch: str | None  # where its header names one
    reason: str


def family_of(arch: str) -> str:
    """An architecture without its suffix: sm_90 for sm_90a."""
    return arch.rstrip("af")


class Bundle(ABC):
    """It is immutable, and parses a cubin only when that is asked for."""

    source: str
    arches: dict[int, str]  # by the number of each cubin
    gaps: tuple[Gap, ...] = ()
    permissions = 0o666  # of a new copy of the file

    @abstractmethod
    def cubin(self, number: int) -> Cubin:
        """One of the cubins."""

    @abstractmethod
    def names(self, number: int, patterns: Sequence[str] = ()) -> Sequence[str]:
        """A cubin's kernels, found with little work. It may give none if no pattern can match."""

    @abstractmethod
    def replace(self, number: int, cubin: Cubin) -> "Bundle | None":
        """The file with another cubin in that one's place, or None if it does not fit there."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The whole file."""

    def has_lto_ir(self, number: int) -> bool:
        """Whether the linker can build a cubin again from other contents of the file, and so undo an edit."""
        return False

    def skipped(self, used: Sequence[Part] = ()) -> tuple[str, ...]:
        """Messages that name what cannot be read, and any architectures that the `used` parts leave out."""
        reasons = list(dict.fromkeys(gap.reason for gap in self.gaps))
        if len(reasons) > _LISTED:
            reasons[_LISTED:] = [f"{len(reasons) - _LISTED:,} more parts of it cannot be read"]
        shown = {self.arches[part.number] for part in used}
        if used and (others := [arch for arch in dict.fromkeys(self.arches.values()) if arch not in shown]):
            reasons.append(f"its code for {', '.join(others)} is left out; select that with --arch")
        return tuple(f"{self.source}: {reason}" for reason in reasons)

    def all_names(self) -> Iterator[str]:
        """The kernels of every cubin. One that was built several times comes as often."""
        return (name for number in self.arches for name in self.names(number))

    def for_arch(self, arch: str) -> "Bundle":
        """This file with the cubins of other architectures out of sight. sm_90 may stand for sm_90a."""
        held = self.arches.items()
        exact = {number: own for number, own in held if own == arch}
        chosen = exact or {number: own for number, own in held if family_of(own) == family_of(arch)}
        if not chosen:
            listed = ", ".join(dict.fromkeys(self.arches.values()))
            raise Error(f"{self.source}: it holds code for {listed}, not for {arch}")
        narrowed = copy(self)
        narrowed.arches = chosen
        narrowed.gaps = tuple(gap for gap in self.gaps if family_of(gap.arch or arch) == family_of(arch))
        return narrowed

    def select(self, patterns: Iterable[str] | None = None, strict: bool = True) -> list[Part]:
        """The kernels that any name or glob matches; with none, all. If `strict`, each must match some."""
        wanted = list(patterns or ())
        unused, parts = set(wanted), []
        for number in self.arches:
            names = self.names(number, wanted)
            hits = [pattern for pattern in wanted if matching(names, pattern)]
            if hits or (names and not wanted):
                cubin = self.cubin(number)
                parts.append(Part(number, cubin, cubin.select(hits)))
                unused.difference_update(hits)
        if strict and unused:
            raise no_match(self.source, min(unused, key=wanted.index), self.all_names())
        return parts

    def distinct(self, patterns: Iterable[str] | None = None) -> list[Part]:
        """A selection that is not empty. If there is Hopper code only that counts, and copies count once."""
        if len(self.arches) == 1:
            (number,) = self.arches
            cubin = self.cubin(number)
            return [Part(number, cubin, cubin.select(patterns))]
        parts = self.select(patterns)
        if not parts:
            raise Error(f"{self.source}: it holds no kernel")
        preferred = ([part for part in parts if part.cubin.arch == arch] for arch in PREFERRED)
        return without_copies(next(filter(None, preferred), parts))

    def one(self, patterns: Iterable[str] | None = None) -> Part:
        """The one `distinct` cubin that a selection lies in."""
        parts = self.distinct(patterns)
        if len(parts) > 1:
            listed = "".join(f"\n  {part.cubin.source}: {part.names[0]}" for part in parts[:_LISTED])
            raise Error(
                f"{self.source}: the kernels lie in {len(parts)} cubins; "
                f"choose one by a kernel's name and by --arch:{listed}"
            )
        return parts[0]


class Single(Bundle):
    """A cubin by itself."""

    def __init__(self, cubin: Cubin) -> None:
        self._cubin = cubin
        self.source = cubin.source
        self.arches = {0: cubin.arch}

    def cubin(self, number: int) -> Cubin:
        return self._cubin

    def names(self, number: int, patterns: Sequence[str] = ()) -> Sequence[str]:
        return self._cubin.names

    def replace(self, number: int, cubin: Cubin) -> Bundle:
        edited = Single(cubin)
        edited.permissions = self.permissions
        return edited

    def to_bytes(self) -> bytes:
        return self._cubin.to_bytes()
