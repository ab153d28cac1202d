"""The signs of known causes: what the suspect build has more of than the other, for equal work."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from subptx.compare.purposes import Purpose
from subptx.compare.sides import Side, Tally
from subptx.ir import Action, Flow, Imm, NumberType
from subptx.model.findings.accesses import GENERIC_ADVICE, held_loads
from subptx.model.findings.arithmetic import conversion_advice, is_slow_conversion
from subptx.model.findings.registers import role_of, spill_advice
from subptx.model.findings.wgmma import is_injected, serialization_cause
from subptx.model.transfers import transfer_of
from subptx.target.idioms import WGMMA_COUNTER
from subptx.text.instructions import format_operation

SERIALIZED, CONVERSIONS, GENERIC = "wgmma-serialized", "conversions", "generic-access"
_MORE = 1.2  # a count must grow so much to be a change, and not rounding in the measure of work
_LISTED = 4
_MANY_CONVERSIONS = 0.03  # of the instructions
_FLOAT_TEST = 0.4
_APPROXIMATIONS = ("SIN", "COS", "LG2", "TANH")  # the accurate functions do without these


class Sign(NamedTuple):
    """A cause that shows in the code."""

    code: str
    message: str
    facts: list[str]
    ours: list[int]  # the instructions that it is about, in the suspect
    theirs: list[int]
    added: float  # how many more of them run
    reach: float  # how many other instructions each one may bring with it
    advice: str = ""  # in place of the usual for its code
    blamed: Sequence[int] = ()  # those of `ours` to point at, if not all


def figure(value: float) -> str:
    """A count that may be a fraction, since it is for the other side's work."""
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 2):.3g}"


def change(what: str, before: float, after: float) -> str:
    return f"{what}: {figure(before)} to {figure(after)}"


def sentence(advice: str) -> str:
    return f"{advice[0].upper()}{advice[1:]}."


def growth(suspect: Tally, other: Tally, ours: Iterable[int], theirs: Iterable[int]) -> list[str]:
    """The opcodes among these instructions that grew most."""
    counts: list[dict[str, float]] = [defaultdict(float), defaultdict(float)]
    for count, tally, indices in zip(counts, (other, suspect), (theirs, ours), strict=True):
        for index in indices:
            count[tally.side.opcode(index)] += tally.runs[index]
    before, after = counts
    grown = sorted(
        (op for op in after if figure(after[op]) != figure(before[op]) and after[op] > before[op]),
        key=lambda op: before[op] - after[op],
    )
    return [change(opcode, before[opcode], after[opcode]) for opcode in grown[:_LISTED]]


def _more_of(suspect: Tally, other: Tally, purpose: Purpose, message: str, reach: float) -> Iterator[Sign]:
    ours, theirs = suspect.having(purpose), other.having(purpose)
    if suspect.count(ours) > _MORE * other.count(theirs):
        added = suspect.count(ours) - other.count(theirs)
        yield Sign(purpose, message, growth(suspect, other, ours, theirs), ours, theirs, added, reach)


def _local_memory(suspect: Tally, other: Tally) -> Iterator[Sign]:
    before, after = other.side.kernel, suspect.side.kernel
    facts = [change("stack frame, bytes", before.local_bytes, after.local_bytes)]
    kinds = Purpose.SPILL, Purpose.LOCAL_ARRAY
    if suspect.count(suspect.having(*kinds)) <= other.count(other.having(*kinds)):
        return
    for sign in _more_of(suspect, other, Purpose.SPILL, "registers are spilled to local memory", 1):
        side, worst = suspect.side, max(sign.ours, key=suspect.runs.__getitem__)
        room = change("registers", before.registers, after.registers)
        if role := role_of(side.roles, worst):
            theirs = role_of(other.side.roles, max(other.runs, key=other.runs.__getitem__, default=0))
            room = change(
                "the role's setmaxnreg budget",
                (theirs and theirs.budget) or before.registers,
                role.budget or 0,
            )
        advice = sentence(spill_advice(side.model, side.roles, worst))
        yield sign._replace(facts=[*sign.facts, *facts, room], advice=advice)
    for sign in _more_of(
        suspect, other, Purpose.LOCAL_ARRAY, "an array lies in local memory, not in registers", 4
    ):
        yield sign._replace(facts=sign.facts + facts)


def _double_precision(suspect: Tally, other: Tally) -> Iterator[Sign]:
    """More of it is no cause by itself: it must be new, take single precision's place, or need converting."""

    def counts(tally: Tally) -> tuple[float, float, float]:
        units = [(index, tally.side.program.effects[index].traits.unit) for index in tally.runs]
        doubles = set(tally.having(Purpose.FP64))
        return (
            tally.count(doubles),
            tally.count(
                index for index in doubles if tally.side.traits(index).action is Action.FLOAT_TO_FLOAT
            ),
            tally.count(index for index, unit in units if unit == "fma"),
        )

    (doubles, conversions, singles), (_, more_conversions, fewer_singles) = counts(other), counts(suspect)
    if not doubles or more_conversions > _MORE * conversions or _MORE * fewer_singles < singles:
        yield from _more_of(suspect, other, Purpose.FP64, "arithmetic is in double precision", 8)


def _precision(suspect: Tally, other: Tally) -> Iterator[Sign]:
    """There are more of the accurate functions' steps, or fewer of the approximations that they replace."""
    ours, theirs = suspect.having(Purpose.PRECISE), other.having(Purpose.PRECISE)
    wide = [index for index in ours if suspect.side.traits(index).action is Action.APPROXIMATE]
    if wide and not other.having(
        Purpose.FP64
    ):  # a division is no more exact than before: it has become a double
        return
    before, after = _care(other, theirs), _care(suspect, ours)
    added = after - before if after > _MORE * before else 0
    facts = growth(suspect, other, ours, theirs)
    before, after = _approximations(other), _approximations(suspect)
    if before > _MORE * after and suspect.count() > other.count():
        added += 2 * (before - after)
        facts.append(change("hardware sines, logarithms and the like", before, after))
    if added:
        facts += _more_calls(suspect, other, "calls of slow paths in the kernel")
        facts.append(change("instructions", other.count(), suspect.count()))
        message = "division, square roots or library functions are the accurate ones"
        yield Sign(Purpose.PRECISE, message, facts, ours, theirs, added, 12)


def _care(tally: Tally, steps: list[int]) -> float:
    """Even the fast functions test for subnormal numbers, so a comparison alone counts for little."""
    traits = {index: tally.side.traits(index) for index in steps}
    tests = {i for i, each in traits.items() if each.action is Action.COMPARE and each.type is NumberType.F32}
    return sum(tally.runs[index] * (_FLOAT_TEST if index in tests else 1) for index in steps)


def _approximations(tally: Tally) -> float:
    effects = tally.side.program.effects
    return tally.count(
        i
        for i in tally.runs
        if effects[i].traits.action is Action.APPROXIMATE and effects[i].modifiers[0] in _APPROXIMATIONS
    )


def _more_calls(suspect: Tally, other: Tally, what: str) -> list[str]:
    before, after = (
        sum(effects.traits.flow is Flow.CALL for effects in tally.side.program.effects)
        for tally in (other, suspect)
    )
    return [change(what, before, after)] * (after > before)


def _conversions(suspect: Tally, other: Tally) -> Iterator[Sign]:
    """Those that no other cause brings with it. One that rounds up begins an integer division."""
    ours, theirs = (
        [
            index
            for index in tally.having(Purpose.PLAIN)
            if is_slow_conversion(tally.side.program.effects[index])
        ]
        for tally in (suspect, other)
    )
    effects, added = suspect.side.program.effects, suspect.count(ours) - other.count(theirs)
    is_many = suspect.count(ours) > _MORE * other.count(theirs) and added >= _MANY_CONVERSIONS * other.count()
    if is_many and all("RP" not in effects[index].modifiers for index in ours):
        advice = sentence(conversion_advice(effects[max(ours, key=lambda index: suspect.cycles([index]))]))
        message = "more conversions go through the slow special-function unit"
        yield Sign(CONVERSIONS, message, growth(suspect, other, ours, theirs), ours, theirs, added, 3, advice)


def _generic(suspect: Tally, other: Tally) -> Iterator[Sign]:
    """A generic load stays behind any store, and that store may wait for the load before."""
    (ours, stores), (theirs, _) = (held_loads(tally.side.program, tally.runs) for tally in (suspect, other))
    if suspect.count(ours) > _MORE * other.count(theirs):
        facts = [change("generic loads that follow a store", other.count(theirs), suspect.count(ours))]
        message = f"generic loads (LD) may alias the {stores} between them, so only one is in flight"
        yield Sign(GENERIC, message, facts, ours, theirs, suspect.count(), 0, sentence(GENERIC_ADVICE))


def _bounds(suspect: Tally, other: Tally) -> Iterator[Sign]:
    def guarded(tally: Tally) -> float:
        return tally.count(i for i in tally.runs if tally.side.program.instructions[i].operation.guard)

    for sign in _more_of(
        suspect, other, Purpose.BOUNDS, "indices are tested or clamped before they are used", 5
    ):
        before, after = guarded(other), guarded(suspect)
        yield sign._replace(
            facts=sign.facts + [change("predicated instructions", before, after)] * (after > before)
        )


def _accesses(suspect: Tally, other: Tally) -> Iterator[Sign]:
    """Accesses that are narrower, or that take more passes for their width."""
    ours, theirs = _by_kind(suspect), _by_kind(other)
    for kind in sorted(ours.keys() & theirs.keys()):
        after, before = (_Traffic.of(*each) for each in ((suspect, ours[kind]), (other, theirs[kind])))
        known = suspect.side.unknown.isdisjoint(ours[kind]) and other.side.unknown.isdisjoint(theirs[kind])
        if (
            after.accesses > _MORE * before.accesses
            and _MORE * after.bytes / after.accesses < before.bytes / before.accesses
        ):
            facts = [f"{kind}s: {before.widths} to {after.widths}"]
            message, added = "memory is accessed in narrower pieces", after.accesses - before.accesses
            yield Sign(Purpose.ACCESS, message, facts, ours[kind], theirs[kind], added, 6)
        elif known and after.passes > _MORE**2 * before.passes * max(after.bytes / before.bytes, 1):
            trouble = "bank conflicts" if "shared" in kind else "scattered addresses"
            facts = [change(f"passes of {kind}s", before.passes, after.passes)]
            message = f"each pass over memory serves fewer threads, because of {trouble}"
            yield Sign(
                Purpose.ACCESS, message, facts, ours[kind], theirs[kind], after.passes - before.passes, 0
            )


class _Traffic(NamedTuple):
    accesses: float
    bytes: float
    passes: float
    widths: str

    @classmethod
    def of(cls, tally: Tally, indices: Sequence[int]) -> "_Traffic":
        sizes: dict[int, float] = defaultdict(float)
        for index in indices:
            transfer = transfer_of(tally.side.program.effects[index])
            sizes[transfer.bytes if transfer else 0] += tally.runs[index]
        return cls(
            sum(sizes.values()),
            sum(size * count for size, count in sizes.items()),
            sum(tally.runs[index] * tally.passes.get(index, 1) for index in indices),
            " and ".join(f"{figure(sizes[size])} of {8 * size} bits" for size in sorted(sizes, reverse=True)),
        )


def _by_kind(tally: Tally) -> dict[str, list[int]]:
    kinds = defaultdict(list)
    for index in tally.having(Purpose.ACCESS):
        if transfer := transfer_of(tally.side.program.effects[index]):
            kinds[transfer.kind].append(index)
    return kinds


def _allowed(tally: Tally, index: int) -> int | None:
    """For a counted wait, how many groups it leaves in flight."""
    operation = tally.side.program.instructions[index].operation
    if not tally.side.traits(index).is_counted_wait:
        return None
    return next((operand.value for operand in operation.operands if isinstance(operand, Imm)), 0)


def _wgmmas(tally: Tally) -> tuple[list[int], list[int], float]:
    """The wgmmas, the waits for them, and how many are awaited before the next can start."""
    program = tally.side.program
    products = [i for i in sorted(tally.runs) if program.effects[i].traits.action is Action.WGMMA]
    waits = [i for i in tally.having(Purpose.WAIT) if program.effects[i].traits.warpgroup]
    drains = [i for i in waits if _allowed(tally, i) == 0]
    following = zip(products, [*products[1:], math.inf], strict=False)
    closing = (
        (i, end) for i, end in following if WGMMA_COUNTER in program.instructions[i].operation.operands
    )
    return products, waits, tally.count(i for i, end in closing if any(i < wait < end for wait in drains))


def _waits(suspect: Tally, other: Tally) -> Iterator[Sign]:
    (products, ours, awaited), (others, theirs, before) = _wgmmas(suspect), _wgmmas(other)
    if len(products) > 1 and awaited * _MORE > suspect.count(products) and awaited > _MORE * max(before, 1):
        counted = [
            t.count(i for i in w if _allowed(t, i) is not None) for t, w in ((other, theirs), (suspect, ours))
        ]
        facts = [change(f"waits for {figure(suspect.count(products))} wgmmas", *counted)]
        facts += _more_calls(suspect, other, "calls in the kernel")
        why, advice, _ = serialization_cause(suspect.side.program, suspect.side.origins, products)
        message, both = (
            f"each wgmma is awaited before the next one starts{why}",
            (ours + products, theirs + others),
        )
        yield Sign(SERIALIZED, message, facts, *both, awaited - before, 12, sentence(advice))
        return
    signs = list(_more_of(suspect, other, Purpose.WAIT, "there are more barriers, fences or waits", 2))
    ours, theirs = suspect.having(Purpose.WAIT), other.having(Purpose.WAIT)
    before_depths, depths = (
        {index: n for index in waits if (n := _allowed(tally, index)) is not None}
        for tally, waits in ((other, theirs), (suspect, ours))
    )
    for pick in (min, max) if before_depths and depths else ():
        if (now := pick(depths.values())) < (then := pick(before_depths.values())):
            facts = [change("groups left in flight", then, now), *(signs[0].facts if signs else ())]
            added = suspect.count()  # it changes how the whole loop runs
            sign = Sign(
                Purpose.WAIT,
                "a wait leaves less work in flight",
                facts,
                ours + products,
                theirs + others,
                added,
                0,
            )
            signs = [_with_injection(sign, suspect.side, [i for i in depths if depths[i] == now], then)]
            break
    yield from signs or _scoreboards(suspect, other)


def _with_injection(sign: Sign, side: Side, waits: list[int], wanted: int) -> Sign:
    """The sign, with the wait that ptxas added if there is one."""
    for wait in waits:
        if side.traits(wait).warpgroup and is_injected(side.program, side.origins, wait):
            text = format_operation(side.program.instructions[wait].operation)
            return sign._replace(
                message=f"ptxas injected a wait (C7517), `{text}`, which leaves less work in flight",
                advice=f"Write wgmma.wait_group {wanted} before this use of the accumulators.",
                blamed=[wait],
            )
    return sign._replace(
        advice=f"Let the wait leave {wanted} in flight, if their results are not needed yet."
    )


def _scoreboards(suspect: Tally, other: Tally) -> Iterator[Sign]:
    """The sign that both run the same instructions in one order, and the suspect's wait for more."""
    ours, theirs = sorted(suspect.runs), sorted(other.runs)
    if list(map(suspect.side.opcode, ours)) == list(map(other.side.opcode, theirs)):
        before, after = (
            [tally.side.program.instructions[i].control.wait.bit_count() for i in indices]
            for tally, indices in ((other, theirs), (suspect, ours))
        )
        if sum(after) > sum(before):
            more = [index for index, old, new in zip(ours, before, after, strict=True) if new > old]
            facts = [change("waits on scoreboards", sum(before), sum(after))]
            same = [theirs[ours.index(index)] for index in more]
            yield Sign(
                Purpose.WAIT,
                "control codes wait for more scoreboards",
                facts,
                more,
                same,
                suspect.count(),
                0,
                "Let `subptx asm` or `subptx optimize` assign the control codes.",
            )


_FINDERS: tuple[Callable[[Tally, Tally], Iterator[Sign]], ...] = (
    _local_memory, _double_precision, _precision, _conversions, _generic, _bounds, _accesses, _waits,
)  # fmt: skip


def signs_of(suspect: Tally, other: Tally) -> list[Sign]:
    """Each thing that the suspect does and the other does not, or does less."""
    return [sign for finder in _FINDERS for sign in finder(suspect, other)]
