"""A quick prediction of each block's cycles, from its issue slots, register banks, units and stalls."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.pending import bits
from subptx.ir import Access, Effects, File
from subptx.model.banks import BANKS, advance, sources_of
from subptx.model.speed import Speed

_COLLISION = 0.5  # the cycles that two results in a row for one bank can cost a late result


class Estimate(NamedTuple):
    """One warp's pass through some code."""

    instructions: int = 0
    conflicts: float = 0  # cycles lost to the register banks
    reuse: int = 0  # reads that the reuse cache serves
    idle: int = 0  # cycles in which the warp stalls or waits
    units: Counter[str] = Counter()  # noqa: RUF012 - the cycles for which each unit is busy

    def plus(self, other: "Estimate") -> "Estimate":
        """This code and that."""
        return Estimate(*(a + b for a, b in zip(self, other, strict=True)))  # type: ignore[operator]

    @property
    def issue_bound(self) -> bool:
        """Whether fewer conflicts would make it faster, which they would not while a unit is the limit."""
        return self.instructions + self.conflicts > max(self.units.values(), default=0)

    def cycles(self, warps: int) -> float:
        """The cycles that a sub-core spends on it, when it has this many warps to choose from."""
        busy = max(self.instructions + self.conflicts, *self.units.values(), 0)
        return busy + exposed_share(warps) * max(self.instructions + self.conflicts + self.idle - busy, 0)


def exposed_share(warps: int) -> float:
    """The share of a warp's idle cycles that no other warp fills."""
    return float(max(warps**-policy.HIDING_EXPONENT, policy.LEAST_EXPOSED_SHARE))


class LoopLevel(NamedTuple):
    """A loop without the loops inside it, or all the code that is in no loop."""

    blocks: list[int]
    weight: int  # how often it is taken to run
    estimate: Estimate


def loop_levels(program: Program, speed: Speed) -> list[LoopLevel]:
    """Each loop of a kernel, and the code outside them, with its estimate."""
    nests: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for block in program.reachable:
        nests[program.nests[block]].append(block)
    return [
        LoopLevel(blocks, program.weight(blocks[0]), estimate_blocks(program, speed, blocks))
        for blocks in nests.values()
    ]


def estimate_blocks(program: Program, speed: Speed, blocks: Iterable[int]) -> Estimate:
    """The estimate for one pass through each of some blocks."""
    return reduce(Estimate.plus, (estimate_range(program, speed, *program.blocks[block]) for block in blocks))


def collision_cost(program: Program, start: int, end: int) -> float:
    """What it costs here when two instructions in a row write to one bank.

    Results that arrive late, from loads and special functions, need a cycle in which their bank is free.
    """
    late = (effects for effects in program.effects[start:end] if effects.traits.variable)
    registers = sum(access.width for effects in late for access in effects.accesses if _is_result(access))
    return _COLLISION * min(registers / (end - start), 0.5)


def result_of(effects: Effects) -> Access | None:
    """The one register that an instruction writes after a fixed time, if that is what it does."""
    result = next(filter(_is_result, effects.accesses), None)
    return result if result and result.width == 1 and not effects.traits.variable else None


def _is_result(access: Access) -> bool:
    return access.write and access.file is File.R


def estimate_range(program: Program, speed: Speed, start: int, end: int) -> Estimate:
    """The estimate for instructions that run one after another."""
    collision = collision_cost(program, start, end)
    ports = cache = conflicts = collisions = reuse = clock = 0
    last_bank: int | None = None
    ready: dict[int | None, int] = {}
    units: Counter[str] = Counter()
    for index in range(start, end):
        effects, control = program.effects[index], program.instructions[index].control
        lost, hits, ports, cache = advance(
            ports, cache, sources_of(effects), control.reuse, effects.traits.variable
        )
        if control.yields or control.stall > 1:
            cache = 0  # another warp takes a turn
        result = result_of(effects)
        bank = result.number % BANKS if result else None
        collisions += bank is not None and bank == last_bank and not lost
        conflicts, reuse, last_bank = conflicts + lost, reuse + hits, bank
        units[effects.traits.unit] += speed.busy_cycles(effects)
        issue = max([clock, *(ready.get(scoreboard, 0) for scoreboard in bits(control.wait))])
        for scoreboard, latency in zip((control.read, control.write), speed.latencies(effects), strict=True):
            ready[scoreboard] = max(ready.get(scoreboard, 0), issue + latency)
        clock = issue + max(control.stall, 1)
    return Estimate(end - start, conflicts + collisions * collision, reuse, clock - (end - start), units)
