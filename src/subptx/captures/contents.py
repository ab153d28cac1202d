"""What a capture holds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from subptx.ptx.guard import Configuration

CHUNK_BYTES = 4 << 20
"""Memory is stored in chunks of this size, as snapshot.c cuts it."""
_ZONE_BITS = 32


class Region(NamedTuple):
    """An allocation or a module's variable, with the digest of each chunk."""

    start: int
    size: int
    before: tuple[str, ...]
    after: tuple[str, ...] = ()  # empty if what the kernel left was not seen


class Replayed(StrEnum):
    """What replaying a saved launch showed."""

    VERIFIED = "verified"  # it left the bits that the program's own launch did
    REPEATABLE = "repeatable"  # it left the same bits each time; those of a graph's launch were not seen
    UNREPEATABLE = "unrepeatable"  # it left other bits each time, as with floating-point atomics
    UNTRIED = "untried"


@dataclass(frozen=True)
class SavedLaunch:
    configuration: Configuration
    regions: tuple[Region, ...]
    variables: dict[str, int]  # the address of each of the module's; 0 if the driver did not tell
    carveout: int = -1  # the kernel's preference for shared memory over L1, in percent
    replayed: Replayed = Replayed.UNTRIED
    seconds: float = 0.0  # that its replay took

    @property
    def bytes(self) -> int:
        return sum(region.size for region in self.regions)

    def allocation(self, address: int) -> int | None:
        """The start of the region that an address lies in."""
        return next((each.start for each in self.regions if 0 <= address - each.start < each.size), None)


class Usage(NamedTuple):
    """All the launches of a kernel that had one configuration.

    Those past the limit on distinct ones are counted together. `configuration` then has the bits that are set
    in all of them, and `widest` those that are set in any. What holds for both holds for each.
    """

    configuration: Configuration
    launches: int
    seconds: float
    widest: Configuration | None = None

    @property
    def configurations(self) -> tuple[Configuration, ...]:
        return (self.configuration, self.widest) if self.widest else (self.configuration,)


@dataclass(frozen=True, eq=False)
class CapturedKernel:
    """One kernel of the program."""

    name: str
    usage: tuple[Usage, ...]  # the costliest first
    share: float = 0.0  # of all GPU time
    image: str = ""  # the SHA-256 of the fatbin, cubin or PTX that the program loaded it from
    cubin: str = ""  # these two name files in the capture
    ptx: str = ""
    saved: tuple[SavedLaunch, ...] = ()
    reason: str = ""  # why nothing was saved, or why some launch was dropped

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.usage)

    @property
    def launches(self) -> int:
        return sum(each.launches for each in self.usage)

    @cached_property
    def pointers(self) -> frozenset[int]:
        """The offsets of the parameters that point into saved memory."""
        return frozenset(
            offset
            for launch in self.saved
            for offset in range(0, len(launch.configuration.parameters) - 7, 8)
            if launch.allocation(launch.configuration.word(offset)) is not None
        )

    @cached_property
    def seconds_by_shape(self) -> dict[Configuration, float]:
        totals: dict[Configuration, float] = defaultdict(float)
        for configuration, _, seconds, _ in self.usage:
            totals[shape_of(configuration, self.saved)] += seconds
        return totals

    def by_cost(self) -> list[SavedLaunch]:
        """Those of the costliest shape come first, and among them the longest."""
        seconds = self.seconds_by_shape
        return sorted(self.saved, key=lambda x: (-seconds[shape_of(x.configuration, self.saved)], -x.seconds))


def shape_of(configuration: Configuration, saved: Sequence[SavedLaunch]) -> Configuration:
    """A launch without its addresses. A word counts as one if it lies near any saved memory."""
    zones = {region.start >> _ZONE_BITS for launch in saved for region in launch.regions}
    words = (configuration.parameters[at : at + 8] for at in range(0, len(configuration.parameters), 8))
    kept = (bytes(8) if _is_near(int.from_bytes(word, "little"), zones) else word for word in words)
    return configuration._replace(parameters=b"".join(kept))


def _is_near(word: int, zones: set[int]) -> bool:
    return word >> _ZONE_BITS in zones
