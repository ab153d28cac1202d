"""What a comparison finds. A is the first build and B the second."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from subptx.ir import SourceLine

Which = Literal["a", "b"]


class Cause(NamedTuple):
    """One reason why a build is slower."""

    code: str
    side: Which  # the build that it slows
    cost: float  # modelled, as a share of the other build's time
    message: str
    evidence: tuple[str, ...]
    lines: tuple[SourceLine, ...]  # the costliest first
    offsets: tuple[int, ...]  # of the instructions, in the build that it slows
    advice: str


class Note(NamedTuple):
    """Something to know before trusting the causes."""

    code: str
    message: str


class Resources(NamedTuple):
    """One build of a kernel."""

    source: str
    name: str
    arch: str
    instructions: int
    registers: int
    shared_bytes: int
    local_bytes: int
    block: int | None = None  # the threads that the model was given
    warps: int | None = None  # resident on an SM
    seconds: float | None = None  # predicted, if a launch is given


class Span(NamedTuple):
    """One side of a pair of loops, less the loops inside it that have partners of their own."""

    start: int
    end: int  # the back branch
    instructions: float  # issued, for the work of one of A's trips
    cycles: float  # a sub-core's, for that work


class Row(NamedTuple):
    """A line of the two listings side by side. Instructions go by their offsets."""

    a: int | None
    b: int | None


class LoopPair(NamedTuple):
    """Two loops that do the same job, or the code outside such loops."""

    a: Span
    b: Span
    outside: bool
    work: float  # in a trip of B's, if that in a trip of A's is 1
    share: float  # of the two kernels' time
    moved: float | None  # the share of counterparts that are in another order, if the work is the same
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class KernelDiff:
    """Two builds of one kernel. Every figure is the cycle model's estimate."""

    a: Resources
    b: Resources
    ratio: float | None  # B's time over A's; None if the two cannot be compared
    slower: Which | None = None  # None if the model sees no difference
    causes: tuple[Cause, ...] = ()  # weightiest first
    gains: tuple[Cause, ...] = ()  # causes that slow the other build, and so make up for some
    notes: tuple[Note, ...] = ()
    loops: tuple[LoopPair, ...] = field(default=(), repr=False)
    listings: tuple[dict[int, tuple[str, SourceLine | None]], ...] = field(default=(), repr=False)
    changed: bool | None = (
        None  # whether more than the names of the kernel and its registers differ, if known
    )
    fits: bool = True  # False if A can be launched, and B cannot

    @property
    def name(self) -> str:
        """Its name in A."""
        return self.a.name


@dataclass(frozen=True)
class Diff:
    """Every pair of kernels, the greatest slowdown first, and the kernels that have no partner."""

    kernels: tuple[KernelDiff, ...]
    only_a: tuple[str, ...] = ()
    only_b: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

    def slower_than(self, percent: float) -> list[KernelDiff]:
        """The kernels whose B takes more than so much longer than their A, or no longer fits the GPU."""
        limit = 1 + percent / 100
        return [x for x in self.kernels if not x.fits or (x.slower == "b" and (x.ratio or 1) > limit)]

    def changed(self) -> list[KernelDiff]:
        """The kernels that differ by more than their own names, and those of their registers."""
        return [each for each in self.kernels if each.changed or not each.fits]
