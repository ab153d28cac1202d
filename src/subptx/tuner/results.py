"""What a search found."""

from dataclasses import dataclass
from enum import StrEnum

from subptx.api.module import Module

TIMED, NOT_TIMED = "timed", "not-timed"
"""The outcomes of a candidate that was not rejected."""


class Rejection(StrEnum):
    """The outcomes of a candidate that could not win. The values are public and stable."""

    DOES_NOT_COMPILE = "does-not-compile"
    UNCHANGED = "unchanged"  # our passes made nothing of its parent
    DUPLICATE = "duplicate"
    INCOMPATIBLE = "incompatible"  # it has other parameters, or changes other kernels
    FINDING = "finding"
    UNSUPPORTED = "unsupported"  # by the checker
    NO_ROOM = "no-room"  # in the file
    DIFFERENT_BITS = "different-bits"
    ROUNDING = "rounding"  # it may round differently, whatever the launch showed
    FAILS_TO_RUN = "fails-to-run"
    UNTESTABLE = "untestable"  # it has no proof, and the launch's outputs tell nothing
    OTHER = "rejected"  # by a record that gives no code, or lacks the candidate's parent


@dataclass(frozen=True)
class Candidate:
    """One build that a search considered."""

    label: str
    proved: bool  # to compute the original's bits; otherwise it is only tested on the launch's inputs
    registers: int | None
    speedup: float | None  # in the search's own short trial; None if it was not timed
    rejected: str  # why it could not win, if so
    outcome: str = TIMED  # a stable code: TIMED, NOT_TIMED or a Rejection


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
