"""The build stage's tasks. They need no GPU, and run in any process."""

import time
from typing import NamedTuple

from subptx.api.check import check
from subptx.api.module import Module
from subptx.api.optimize import optimize
from subptx.errors import Error
from subptx.module import Cubin
from subptx.opt.optimizer import alternatives
from subptx.tuner.subject import Subject
from subptx.tuner.variants import Variant, compile_variant

ORIGINAL = "original"
MOST_SCHEDULES = 12


class Built(NamedTuple):
    """A candidate as it was built."""

    label: str
    parent: str = ""  # what our passes made it from; a compiler variant has none
    cubin: bytes = b""  # empty if it was rejected
    rejected: str = ""

    @property
    def proved(self) -> bool:
        """Whether it rests on the original by a static proof alone."""
        return ORIGINAL in (self.label, self.parent)


def optimised_label(parent: Built) -> str:
    return f"{parent.label}, optimised"


def schedule_label(parent: Built, number: int = 1) -> str:
    return f"{parent.label}, schedule {number}"


def build_variant(subject: Subject, variant: Variant) -> list[Built]:
    try:
        cubin = compile_variant(subject, variant)
    except Error as error:
        return [Built(variant.label, rejected=f"does not compile: {str(error).splitlines()[-1]}")]
    return [_checked(subject, Built(variant.label, cubin=cubin.to_bytes()), None)]


def build_optimised(subject: Subject, parent: Built) -> list[Built]:
    """What `subptx optimize` makes of a candidate, which it has proved."""
    entry = Built(optimised_label(parent), parent.label)
    result = optimize(parent.cubin, kernels=[subject.name], block_size=subject.threads, jobs=1)
    if reason := result.kernels[0].reason:
        return [entry._replace(rejected=f"unchanged: {reason}")]
    return [entry._replace(cubin=result.module.to_bytes())]


def build_schedules(subject: Subject, parent: Built, seconds: float) -> list[Built]:
    """Schedules that the model cannot choose among. It starts no other after `seconds`."""
    deadline, cubin = time.monotonic() + seconds, Cubin.from_bytes(parent.cubin)
    entries: list[Built] = []
    reason = "there is no other schedule"
    try:
        for number, kernel in enumerate(alternatives(cubin.kernel(subject.name), subject.threads), 1):
            entry = Built(schedule_label(parent, number), parent.label, cubin.replace(kernel).to_bytes())
            entries.append(_checked(subject, entry, parent))
            if number == MOST_SCHEDULES or time.monotonic() > deadline:
                break
    except Error as error:
        reason = str(error)
    return entries or [Built(schedule_label(parent), parent.label, rejected=f"unchanged: {reason}")]


def _checked(subject: Subject, entry: Built, parent: Built | None) -> Built:
    reason = objection(subject, entry, parent)
    return entry._replace(cubin=b"", rejected=reason) if reason else entry


def objection(subject: Subject, entry: Built, parent: Built | None) -> str:
    """Why a candidate must not be used, as far as can be told without running it."""
    try:
        cubin, original, name = Cubin.from_bytes(entry.cubin, entry.label), subject.cubin, subject.name
        if sorted(cubin.names) != sorted(original.names) or any(
            cubin.code(other) != original.code(other) for other in original.names if other != name
        ):
            return "changes the file's other kernels, which this launch does not test"
        if cubin.resources(name).parameters != original.resources(name).parameters:
            return "takes other parameters"
        (verdict,) = check(Module(cubin), against=parent and parent.cubin, kernels=[name], jobs=1).kernels
    except Error as error:
        return f"cannot be checked: {error}"
    if verdict.findings:
        return f"fails the check: {verdict.findings[0].code} at {verdict.findings[0].offset:#x}"
    return "" if verdict.passed else f"cannot be checked: {verdict.unsupported}"
