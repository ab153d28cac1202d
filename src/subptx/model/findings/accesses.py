"""Loads and stores that take longer than their bytes need."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import fmean

from subptx.analysis.cfg import Program
from subptx.ir import Action, Space
from subptx.model.accesses import is_shared
from subptx.model.findings.scene import Finding, Scene, counted
from subptx.model.what_if import WhatIf, as_cached

_NAME_THE_SPACE = "name the space, with ld.global or __builtin_assume(__isGlobal(p))"
GENERIC_ADVICE = f"{_NAME_THE_SPACE}; or make all the loads before the first store"
_CONFLICTING = 1.4  # times the fewest passes
_DIVERGENT = 2  # addresses
_SCATTERED = 1.9  # times the fewest sectors; a row that is merely misaligned takes one more


def bank_conflicts(scene: Scene) -> Iterator[Finding]:
    """Accesses to shared memory in which several threads want different words of one bank."""
    slow = {
        index: pattern
        for index, pattern in scene.patterns.items()
        if is_shared(scene.program.effects[index])
        and scene.traits(index).action is not Action.ATOMIC
        and pattern.passes >= _CONFLICTING * scene.traits(index).words
    }
    if slow:
        fewest = {index: scene.traits(index).words for index in slow}
        ways = fmean(slow[index].passes / fewest[index] for index in scene.by_line(slow)[0])
        yield scene.finding(
            "bank-conflicts",
            f"{ways:.3g}-way bank conflicts in {counted(len(slow), 'access', 'accesses')} to shared memory",
            "pad or swizzle the rows, so that the threads of a warp use different banks",
            slow,
            WhatIf(passes=fewest),
        )


def divergent_constants(scene: Scene) -> Iterator[Finding]:
    """Constant memory serves a warp one address at a time."""
    slow = {
        i: x
        for i, x in scene.patterns.items()
        if scene.traits(i).loads(Space.CONSTANT) and x.passes >= _DIVERGENT
    }
    if slow:
        yield scene.finding(
            "divergent-constants",
            f"{counted(len(slow), 'load')} from constant memory, which serves a warp's "
            f"{fmean(x.passes for x in slow.values()):.3g} addresses one by one",
            "keep the table in shared or global memory",
            slow,
            WhatIf(passes=dict.fromkeys(slow, 1)),
        )


def uncoalesced(scene: Scene) -> Iterator[Finding]:
    """Global accesses that use little of the 32-byte sectors that they touch."""
    slow = {
        index: pattern
        for index, pattern in scene.patterns.items()
        if pattern.sectors >= max(_SCATTERED * pattern.fewest_sectors, pattern.fewest_sectors + 2)
    }
    if slow:
        worst = [slow[index] for index in scene.by_line(slow)[0]]
        touched, needed = fmean(x.sectors for x in worst), fmean(x.fewest_sectors for x in worst)
        yield scene.finding(
            "uncoalesced",
            f"{counted(len(slow), 'uncoalesced access', 'uncoalesced accesses')} to global memory: a warp "
            f"touches {touched:.3g} sectors where {needed:.3g} would hold its bytes",
            "let neighbouring threads take neighbouring addresses, or load a whole struct as one vector",
            slow,
            WhatIf(passes={index: scene.traits(index).words for index in slow}, coalesced=frozenset(slow)),
        )


def held_loads(program: Program, indices: Iterable[int]) -> tuple[list[int], str]:
    """The generic loads that a store keeps from the one before, and the opcodes of such stores."""
    loads = [
        i
        for i in sorted(indices)
        if (traits := program.effects[i].traits).loads(Space.GENERIC) and not traits.strong
    ]
    held, stores = [], set[str]()
    for earlier, load in pairwise(loads):
        between = program.effects[earlier:load]
        own = {each.opcode for each in between if each.traits.action is Action.STORE}
        if own and not any(each.traits.synchronizes for each in between):
            held.append(load)
            stores |= own
    return held, " and ".join(sorted(stores))


def generic(scene: Scene) -> Iterator[Finding]:
    """Accesses through pointers of unknown space. ptxas moves no such load above any store."""
    accesses = scene.having(lambda traits: traits.accesses(Space.GENERIC) and not traits.strong)
    held, stores = held_loads(scene.program, accesses)
    what = counted(len(accesses), "generic access", "generic accesses")
    if held:
        message = f"{what}: each LD may alias the {stores} before it, so only one load is in flight"
        change = WhatIf(fields=dict.fromkeys(held, as_cached(scene.model.profile)))
        yield scene.finding("generic-access", message, GENERIC_ADVICE, accesses, change)
    elif accesses:
        message = f"{what}, whose address space the compiler could not tell"
        yield scene.finding("generic-access", message, _NAME_THE_SPACE, accesses, 1.0)
