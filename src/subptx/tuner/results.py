"""What a search found."""

from dataclasses import dataclass

from subptx.api.module import Module


@dataclass(frozen=True)
class Candidate:
    """One build that a search considered."""

    label: str
    proved: bool  # to compute the original's bits; otherwise it is only tested on the launch's inputs
    registers: int | None
    speedup: float | None  # in the search's own short trial; None if it was not timed
    rejected: str  # why it could not win, if so


@dataclass(frozen=True)
class Tuned:
    """The winner, and the search that chose it. Its figures are from a fresh measurement."""

    module: Module
    name: str
    gpu: str
    winner: str  # a candidate's label, or "original"
    proved: bool
    speedup: float
    compiler_speedup: float  # the part that the compiler variant gives; the rest is from subptx's passes
    noise: float
    seconds: float  # the original's time
    complete: bool  # whether the budget allowed for every candidate
    notes: tuple[str, ...]
    candidates: tuple[Candidate, ...]  # the fastest first
