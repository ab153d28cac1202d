"""Shares out the cycles that one build loses in a region.

The simulator blames every cycle on an instruction. A sign, which is a difference in the code such as a new
spill, answers for the cycles of its own instructions, for others that came with them, and for the stalls that
they bring on. What is left goes to the number of instructions, to the register banks and to the schedule.
"""

from collections import defaultdict
from typing import NamedTuple

from subptx.compare.evidence import Sign, change, figure, growth, signs_of
from subptx.compare.purposes import Purpose
from subptx.compare.sides import Tally
from subptx.ir import Space
from subptx.model.records import CycleCause

BANKS, SCHEDULE, OCCUPANCY = "register-banks", "schedule", "occupancy"
_PORTS = CycleCause.READ_PORTS, CycleCause.WRITE_PORTS
_BUSY = CycleCause.ISSUE, CycleCause.UNIT, CycleCause.MEMORY_QUEUE
_WAITING = tuple(stall for stall in CycleCause if stall not in _PORTS + _BUSY)
_SWEEPING = 0.1  # a change to this share of the instructions answers for all new stalls
_LONGER = 0.3  # and so many more of them for all longer chains
_WORDS = {
    CycleCause.UNIT: "waiting for a busy unit",
    CycleCause.MEMORY_QUEUE: "waiting for the memory queue",
    CycleCause.ARITHMETIC_LATENCY: "waiting for arithmetic",
    CycleCause.UNIT_LATENCY: "waiting for slow arithmetic",
    CycleCause.SHARED_LATENCY: "waiting for on-chip memory",
    CycleCause.GLOBAL_LATENCY: "waiting for global memory",
    CycleCause.WGMMA: "waiting for wgmma",
    CycleCause.BARRIER: "waiting at barriers",
    CycleCause.BRANCH: "lost to branches",
    CycleCause.FETCH: "waiting for instructions",
    CycleCause.READ_PORTS: "lost to conflicts among reads",
    CycleCause.WRITE_PORTS: "lost to conflicts among writes",
}


class Charge(NamedTuple):
    """A cause in one region, with its cycles."""

    code: str
    message: str
    facts: list[str]
    culprits: dict[int, float]  # by instruction, a weight for ranking source lines
    gross: float  # the cycles that it would cost if nothing hid it
    cycles: float = 0.0
    advice: str = ""  # in place of the usual for its code


class _Rest(NamedTuple):
    """What the instructions that no sign is about have gained."""

    ours: list[int]
    theirs: list[int]
    added: float  # instructions
    changed: float  # instructions beyond the other side's on the same unit
    work: float  # cycles that come of their number and kind
    banks: float  # cycles at the ports, beyond what their number explains
    waiting: float  # all other cycles


def charges_of(suspect: Tally, other: Tally, unmatched: list[int]) -> list[Charge]:
    """`unmatched` are the suspect's instructions that have no counterpart."""
    signs = signs_of(suspect, other)
    rest = _rest(suspect, other, signs)
    reaches = [sign.added * sign.reach for sign in signs]
    explained = sum(reaches) / max(rest.added, rest.changed, sum(reaches)) if any(reaches) else 0
    sweeping = min(sum(sign.added for sign in signs) / (_SWEEPING * max(other.count(), 1)), 1)
    companions = explained * (max(rest.work, 0) + max(rest.banks, 0)) / (sum(reaches) or 1)
    own = [
        _direct(suspect, other, sign) + companions * reach for sign, reach in zip(signs, reaches, strict=True)
    ]
    stalls = sweeping * max(rest.waiting, 0) / (sum(own) + sum(sign.added for sign in signs) or 1)
    charges = [
        *(
            _charge(sign, suspect, each + stalls * (each + sign.added))
            for sign, each in zip(signs, own, strict=True)
        ),
        _instructions(suspect, other, rest, unmatched, rest.work * (1 - explained)),
        _banks(suspect, other, rest.ours, rest.banks * (1 - explained)),
        _schedule(suspect, other, rest.ours, rest.waiting * (1 - sweeping)),
    ]
    charges = [charge for charge in charges if charge.gross > 0]
    # Stalls that have gone were hiding the new cycles, so what is really lost is shared among all.
    lost = suspect.cycles() - other.cycles() - min(max(rest.work, rest.added), 0) - min(rest.banks, 0)
    scale = min(max(lost, 0) / sum(charge.gross for charge in charges), 1) if charges else 0
    return [charge._replace(cycles=charge.gross * scale) for charge in charges]


def _rest(suspect: Tally, other: Tally, signs: list[Sign]) -> _Rest:
    ours = sorted(suspect.runs.keys() - {index for sign in signs for index in sign.ours})
    theirs = sorted(other.runs.keys() - {index for sign in signs for index in sign.theirs})

    def rise(stalls: tuple[CycleCause, ...], scale: float = 1.0) -> float:
        return suspect.cycles(ours, stalls) - scale * other.cycles(theirs, stalls)

    size = max(other.count(), 1)
    added, changed = suspect.count(ours) - other.count(theirs), _changed(suspect, other, ours, theirs)
    banks = rise(_PORTS, max(suspect.count(ours) / max(other.count(theirs), 1), 1))
    # Busier units are the instructions' doing as far as those changed, and otherwise their order's.
    busier, dearer = rise(_BUSY) - added, min(changed / (_SWEEPING * size), 1)
    work = added + dearer * busier + rise(_PORTS) - banks
    waiting = rise(_WAITING) + (1 - dearer) * busier
    if added > 0:  # more instructions make longer chains, but leave loads as free to overlap
        exposed = max(rise((CycleCause.GLOBAL_LATENCY,), _more_loads(suspect, other)), 0)
        chains = max(waiting - exposed, 0) * min(added / (_LONGER * size), 1)
        work, waiting = work + chains, waiting - chains
    return _Rest(ours, theirs, added, changed, work, banks, waiting)


def _direct(suspect: Tally, other: Tally, sign: Sign) -> float:
    """The cycles of a sign's own instructions, each of which takes at least one."""
    blamed = suspect.cycles(sign.ours) - other.cycles(sign.theirs)
    return max(blamed, suspect.count(sign.ours) - other.count(sign.theirs), 0)


def _instructions(suspect: Tally, other: Tally, rest: _Rest, unmatched: list[int], gross: float) -> Charge:
    facts = [
        change("instructions", other.count(), suspect.count()),
        *growth(suspect, other, rest.ours, rest.theirs),
    ]
    message = (
        "more instructions are issued" if rest.added > rest.changed / 2 else "other instructions are used"
    )
    culprits = {index: suspect.cycles([index]) for index in set(unmatched).intersection(rest.ours)}
    return Charge(Purpose.PLAIN, message, facts, culprits, gross)


def _changed(suspect: Tally, other: Tally, ours: list[int], theirs: list[int]) -> float:
    """How many instructions there are beyond the other side's of the same kind."""
    surplus: dict[object, float] = defaultdict(float)
    for tally, indices, sign in (suspect, ours, 1), (other, theirs, -1):
        for index in indices:
            effects = tally.side.program.effects[index]
            surplus[effects.traits.unit, "WIDE" in effects.modifiers] += sign * tally.runs[index]
    return sum(max(count, 0) for count in surplus.values())


def _more_loads(suspect: Tally, other: Tally) -> float:
    before, after = (
        t.count(
            i
            for i in t.runs
            if CycleCause.GLOBAL_LATENCY in t.blame[i] or t.side.traits(i).loads(Space.GLOBAL)
        )
        for t in (other, suspect)
    )
    return max(after / before, 1) if before else 1


def _charge(sign: Sign, suspect: Tally, gross: float) -> Charge:
    return Charge(
        sign.code,
        sign.message,
        sign.facts,
        {i: suspect.cycles([i]) for i in sign.blamed or sign.ours},
        gross,
        advice=sign.advice,
    )


def _stalls(suspect: Tally, other: Tally, stalls: tuple[CycleCause, ...]) -> list[str]:
    """The two kinds of stall that rose most."""
    pairs = {stall: (other.cycles(None, [stall]), suspect.cycles(None, [stall])) for stall in stalls}
    risen = sorted((s for s in pairs if pairs[s][1] > pairs[s][0]), key=lambda s: pairs[s][0] - pairs[s][1])
    least = (pairs[risen[0]][1] - pairs[risen[0]][0]) / 5 if risen else 0
    return [
        change(f"cycles {_WORDS.get(s, s)}", *pairs[s])
        for s in risen[:2]
        if pairs[s][1] - pairs[s][0] > least
    ]


def _banks(suspect: Tally, other: Tally, ours: list[int], gross: float) -> Charge:
    before, after = (
        sum(
            runs * tally.side.program.instructions[i].control.reuse.bit_count()
            for i, runs in tally.runs.items()
        )
        for tally in (other, suspect)
    )
    facts = _stalls(suspect, other, _PORTS) + [change("reuse flags", before, after)] * (after < before)
    culprits = {index: cycles for index in ours if (cycles := suspect.cycles([index], _PORTS))}
    return Charge(BANKS, "more operands clash in the register banks", facts, culprits, gross)


def _schedule(suspect: Tally, other: Tally, ours: list[int], gross: float) -> Charge:
    before, after = (
        sum(runs * tally.side.program.instructions[i].control.stall for i, runs in tally.runs.items())
        for tally in (other, suspect)
    )
    stalls = (*_WAITING, CycleCause.UNIT, CycleCause.MEMORY_QUEUE)
    facts = _stalls(suspect, other, stalls) + [change("sum of stall counts", before, after)] * (
        after > before
    )
    facts.append(f"instructions: {figure(other.count())} and {figure(suspect.count())}")
    culprits = {index: cycles for index in ours if (cycles := suspect.cycles([index], stalls))}
    opcodes = [[tally.side.opcode(index) for index in sorted(tally.runs)] for tally in (suspect, other)]
    controls = [
        [t.side.program.instructions[index].control for index in sorted(t.runs)] for t in (suspect, other)
    ]
    if opcodes[0] == opcodes[1] and controls[0] != controls[1]:
        advice = "Let `subptx asm` or `subptx optimize` assign the control codes."
        return Charge(
            SCHEDULE, "control codes hold the warps for longer", facts, culprits, gross, advice=advice
        )
    return Charge(SCHEDULE, "the order of the instructions hides less latency", facts, culprits, gross)
