"""What tuning a capture gives."""

from dataclasses import dataclass
from pathlib import Path

PROVED, TESTED = "proved", "tested"


@dataclass(frozen=True)
class Version:
    """One winning build of a kernel."""

    changes: tuple[str, ...]  # the kinds of rewrite in it
    shares: tuple[float, ...]  # of its gain, for each of those
    advice: tuple[str, ...]  # the changes in the source that would get the same
    guard: tuple[str, ...]  # what it assumes of a launch; empty if nothing
    speedup: float  # on the saved launch that it was found on
    coverage: float  # the share of the kernel's captured time that it would have run
    evidence: str


@dataclass(frozen=True)
class TunedKernel:
    """What became of one kernel."""

    name: str
    share: float  # of the program's GPU time
    speedup: float = 1.0  # over all its captured launches, those that miss every guard included
    versions: tuple[Version, ...] = ()  # the first whose guard admits a launch is run
    reason: str = ""  # why it has no version, or why some rewrites were not tried
    bound: str = ""  # an estimate of what limits the original
    noise: float = 0.0  # a speed-up within 1 +- noise means nothing
    candidates: int = 0  # that were timed

    @property
    def evidence(self) -> str:
        """Either proved, if the proof covers all that runs, or tested on the saved launches."""
        return TESTED if any(each.evidence == TESTED for each in self.versions) else PROVED


@dataclass(frozen=True)
class TunedProgram:
    """The kernels of a capture, the costliest first."""

    path: Path
    gpu: str
    kernels: tuple[TunedKernel, ...]

    @property
    def speedup(self) -> float:
        """Of all the program's GPU time."""
        return 1 / (1 - sum(each.share * (1 - 1 / each.speedup) for each in self.kernels))
