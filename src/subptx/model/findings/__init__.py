"""What slows a kernel, in the terms in which its author can change it. Each file looks for one kind."""

from collections.abc import Iterable

from subptx.model.findings import accesses, arithmetic, limits, registers, wgmma
from subptx.model.findings.scene import Finding, Scene

WORTH_TRYING = 1.02
"""The least predicted speed-up that a report leads with."""
ALWAYS_NAMED = ("wgmma-serialized", "injected-wait", "hoisted-wait", "spill")
"""Faults that only the machine code shows. They are named whatever they cost."""
_ENOUGH = 1.1  # with no such gain in sight, the report turns to the algorithm

_FINDERS = (
    wgmma.serialization,
    wgmma.early_waits,
    registers.spills,
    registers.local_arrays,
    accesses.bank_conflicts,
    accesses.divergent_constants,
    accesses.uncoalesced,
    accesses.generic,
    arithmetic.conversions,
    arithmetic.invariants,
)


def findings_of(scene: Scene) -> list[Finding]:
    """Faults that matter come first, then remedies for whatever else limits it, and then slight faults."""
    faults = sorted((each for finder in _FINDERS for each in finder(scene)), key=lambda each: -each.gain)
    serious = [each for each in faults if each.gain >= WORTH_TRYING or each.code in ALWAYS_NAMED]
    explained = {offset for each in serious for offset in each.offsets}
    remedies = (each for each in limits.remedies(scene) if explained.isdisjoint(each.offsets))
    first = [*serious, *sorted(remedies, key=lambda each: -each.gain)]
    if all(each.gain < _ENOUGH for each in first):
        first += limits.less_work(scene)
    return first + [each for each in faults if each not in serious]


def best_of(findings: Iterable[Finding]) -> Finding | None:
    """The greatest gain that is to be had with the same algorithm."""
    within_reach = (x for x in findings if x.code != limits.BUSY_UNIT and x.gain >= WORTH_TRYING)
    return max(within_reach, key=lambda each: each.gain, default=None)
