"""The build stage's tasks. They need no GPU, and run in any process."""

import time
from typing import NamedTuple

from subptx.api.check import check
from subptx.api.module import Module
from subptx.api.optimize import optimize
from subptx.errors import Error
from subptx.model.loops import Setting
from subptx.module import Cubin
from subptx.opt.optimizer import Optimizer
from subptx.tuner.results import Rejection
from subptx.tuner.rewritings import Rewriting, compile_rewriting
from subptx.tuner.subject import Subject
from subptx.tuner.variants import Variant, compile_variant

ORIGINAL = "original"
MOST_SCHEDULES = 12


class Built(NamedTuple):
    """A candidate as it was built."""

    label: str
    parent: str = ""  # what our passes made it from; a compiler variant has none
    cubin: bytes = b""  # empty if it was rejected
    rejected: str = ""  # why, in words
    outcome: str = ""  # and as a Rejection

    def reject(self, outcome: Rejection, reason: str) -> "Built":
        """The candidate without its code, and with the reason for that."""
        return self._replace(cubin=b"", rejected=reason, outcome=outcome)

    @property
    def proved(self) -> bool:
        """Whether it rests on the original by a static proof alone."""
        return ORIGINAL in (self.label, self.parent)


class Objection(NamedTuple):
    """Why a candidate must not be used."""

    outcome: Rejection
    reason: str


def optimised_label(parent: Built) -> str:
    return f"{parent.label}, optimised"


def schedule_label(parent: Built, number: int = 1) -> str:
    return f"{parent.label}, schedule {number}"


def build_variant(subject: Subject, variant: Variant) -> list[Built]:
    try:
        cubin = compile_variant(subject, variant)
    except Error as error:
        reason = f"does not compile: {str(error).splitlines()[-1]}"
        return [Built(variant.label).reject(Rejection.DOES_NOT_COMPILE, reason)]
    return [_checked(subject, Built(variant.label, cubin=cubin.to_bytes()), None)]


def build_rewriting(subject: Subject, rewriting: Rewriting) -> list[Built]:
    try:
        cubin = compile_rewriting(subject, rewriting)
    except Error as error:
        return [Built(rewriting.label).reject(Rejection.UNSUPPORTED, str(error).splitlines()[-1])]
    return [_checked(subject, Built(rewriting.label, cubin=cubin.to_bytes()), None)]


def build_optimised(subject: Subject, parent: Built) -> list[Built]:
    """What `subptx optimize` makes of a candidate, which it has proved."""
    entry = Built(optimised_label(parent), parent.label)
    result = optimize(parent.cubin, kernels=[subject.name], block_size=subject.threads, jobs=1)
    if not result.kernels[0].changed:
        return [entry.reject(Rejection.UNCHANGED, f"unchanged: {result.kernels[0].reason}")]
    return [entry._replace(cubin=result.module.to_bytes())]


def build_schedules(subject: Subject, parent: Built, seconds: float) -> list[Built]:
    """Schedules that the model cannot choose among. It starts no other after `seconds`."""
    deadline, cubin = time.monotonic() + seconds, Cubin.from_bytes(parent.cubin)
    entries: list[Built] = []
    reason = "there is no other schedule"
    try:
        optimizer = Optimizer.of(cubin, subject.name, Setting(subject.threads))
        for number, kernel in enumerate(optimizer.alternatives(), 1):
            entry = Built(schedule_label(parent, number), parent.label, cubin.replace(kernel).to_bytes())
            entries.append(_checked(subject, entry, parent))
            if number == MOST_SCHEDULES or time.monotonic() > deadline:
                break
    except Error as error:
        reason = str(error)
    none = Built(schedule_label(parent), parent.label)
    return entries or [none.reject(Rejection.UNCHANGED, f"unchanged: {reason}")]


def _checked(subject: Subject, entry: Built, parent: Built | None) -> Built:
    fault = objection(subject, entry, parent)
    return entry.reject(*fault) if fault else entry


def objection(subject: Subject, entry: Built, parent: Built | None) -> Objection | None:
    """Why a candidate must not be used, as far as can be told without running it."""
    try:
        cubin, original, name = Cubin.from_bytes(entry.cubin, entry.label), subject.cubin, subject.name
        if sorted(cubin.names) != sorted(original.names) or any(
            cubin.code(other) != original.code(other) for other in original.names if other != name
        ):
            reason = "changes the file's other kernels, which this launch does not test"
            return Objection(Rejection.INCOMPATIBLE, reason)
        if cubin.resources(name).parameters != original.resources(name).parameters:
            return Objection(Rejection.INCOMPATIBLE, "takes other parameters")
        (verdict,) = check(Module(cubin), against=parent and parent.cubin, kernels=[name], jobs=1).kernels
    except Error as error:
        return Objection(Rejection.UNSUPPORTED, f"cannot be checked: {error}")
    if verdict.findings:
        first = verdict.findings[0]
        return Objection(Rejection.FINDING, f"fails the check: {first.code} at {first.offset:#x}")
    return (
        None
        if verdict.passed
        else Objection(Rejection.UNSUPPORTED, f"cannot be checked: {verdict.unsupported}")
    )
