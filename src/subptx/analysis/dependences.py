"""What must stay in order within a region: the instructions up to and including the next fence.

A wait is a step of its own. It stands for the moment at which late operations let go of their registers,
so whatever touches those registers depends on it, and it can move like any other step.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.analysis.collectives import frozen_instructions
from subptx.analysis.pending import Pending, State, after_waits, bits
from subptx.analysis.webs import span
from subptx.ir import Access, Effects, File, Kind, Space
from subptx.target import target_for


class MemoryOrder(Enum):
    """What an instruction is to the order of memory accesses."""

    PURE = auto()
    READ_ONLY = auto()  # a load of what nothing writes while the kernel runs
    LOAD = auto()
    STORE = auto()  # and all that is neither of those


def memory_order_of(effects: Effects) -> MemoryOrder:
    """An instruction's order."""
    if effects.traits.kind is Kind.PURE:
        return MemoryOrder.PURE
    if effects.traits.last_use or not effects.traits.loads(Space.GLOBAL, Space.SHARED):
        return MemoryOrder.STORE
    return MemoryOrder.READ_ONLY if effects.traits.read_only else MemoryOrder.LOAD


class Step(NamedTuple):
    """An instruction, or one of its waits."""

    instruction: int
    scoreboard: int | None = None


@dataclass
class Region:
    """Instructions that may be reordered among themselves. A closing fence stays last."""

    block: int
    start: int
    end: int
    steps: list[Step] = field(default_factory=list)
    edges: dict[tuple[int, int], int] = field(default_factory=dict)
    """For each pair of steps that must stay in order, the least distance between them in cycles."""
    awaited: dict[int, list[int]] = field(default_factory=dict)
    """For each waiting step, the bits of `Pending` that it releases."""


def regions_of(program: Program) -> Iterator[Region]:
    """All regions that can be reached and may be reordered, with no steps yet."""
    frozen = frozen_instructions(program)
    for block in program.reachable:
        start, end = program.blocks[block]
        for index in range(start, end):
            if program.effects[index].traits.kind is Kind.FENCE or index == end - 1:
                if index not in frozen:
                    yield Region(block, start, index + 1)
                start = index + 1


def feeding_far_loads(program: Program, stretch: range) -> set[int]:
    """The loads from global memory, and the instructions that compute their addresses and guards."""
    found: set[int] = set()
    needed: set[tuple[File, int]] = set()
    for index in reversed(stretch):
        effects = program.effects[index]
        reads, writes = (
            {(a.file, number) for a in effects.accesses if a.write is write for number in span(a)}
            for write in (False, True)
        )
        if effects.traits.loads(Space.GLOBAL) or writes & needed:
            found.add(index)
            needed = needed - writes | reads
    return found


def overlap(a: Access, b: Access) -> bool:
    """Whether two accesses touch the same register and at least one writes it."""
    shared = a.file is b.file and a.number < b.number + b.width and b.number < a.number + a.width
    return shared and (a.write or b.write)


@lru_cache(maxsize=1 << 16)
def distance(arch: str, first: Effects, second: Effects) -> int:
    """The least sum of stalls from one instruction to a later one, for the registers that they share."""
    timing = target_for(arch).timing
    pairs = ((a, b) for a in first.accesses for b in second.accesses if overlap(a, b))
    return max((timing.distance(first, a, second, b) for a, b in pairs), default=0)


class _Ledger:
    """The last writer and the readers since, of registers and of whatever else is shared like one."""

    def __init__(self) -> None:
        self._writer: dict[Hashable, int] = {}
        self._readers: dict[Hashable, list[int]] = defaultdict(list)

    def enter(self, step: int, uses: Iterable[tuple[Hashable, bool]]) -> set[int]:
        """Record what a step reads (False) and writes (True), and give the steps that it must follow."""
        earlier = set()
        for resource, write in uses:
            earlier.add(self._writer.get(resource, step))
            if write:
                earlier.update(self._readers.pop(resource, ()))
                self._writer[resource] = step
            else:
                self._readers[resource].append(step)
        return earlier - {step}


def _uses(accesses: Iterable[Access]) -> list[tuple[Hashable, bool]]:
    return [((access.file, number), access.write) for access in accesses for number in span(access)]


def connect(region: Region, pending: Pending, states: list[State]) -> None:
    """Fill in a region's steps and the edges between them."""
    program, steps, edges = pending.program, region.steps, region.edges
    arch, ledger = program.kernel.arch, _Ledger()
    delay = target_for(arch).timing.scoreboard_delay
    ordering: dict[int, int] = {}  # waits for memory operations, which may be there to order memory
    for index in range(region.start, region.end):
        control, effects = program.instructions[index].control, program.effects[index]
        state, first_wait = states[index], len(steps)
        for scoreboard in bits(control.wait):
            before, state = state[-1], after_waits(state, 1 << scoreboard)
            step, released = len(steps), list(bits(before & ~state[-1]))
            steps.append(Step(index, scoreboard))
            region.awaited[step] = released
            uses = _uses(access for bit in released for access in pending.accesses[bit])
            for earlier in ledger.enter(step, [*uses, (scoreboard, True)]):
                other = program.instructions[steps[earlier].instruction].control
                sets_it = steps[earlier].scoreboard is None and scoreboard in (other.read, other.write)
                edges[earlier, step] = delay if sets_it else 0
            impure = (b for b in released if program.effects[pending.owner[b]].traits.kind is not Kind.PURE)
            if memory := sum(1 << bit for bit in impure):
                ordering[step] = memory

        step = len(steps)
        steps.append(Step(index))
        uses = _uses(effects.accesses) + [(s, False) for s in (control.read, control.write) if s is not None]
        uses += [(queue, True) for queue in (effects.traits.queue, pending.read_queues[index]) if queue]
        follows = set(range(first_wait, step))
        if effects.traits.kind is not Kind.PURE:
            uses.append((Kind.MEMORY, True))
            for wait in [wait for wait, memory in ordering.items() if memory & ~pending.queue_of(index)]:
                follows.add(wait)
                del ordering[wait]
        for earlier in follows | ledger.enter(step, uses):
            first, scoreboard_of_first = steps[earlier]
            is_wait = scoreboard_of_first is not None
            edges[earlier, step] = 0 if is_wait else distance(arch, program.effects[first], effects)


def connect_loosely(region: Region, pending: Pending, states: list[State]) -> None:
    """The same, for code whose scoreboards will be assigned afresh. Its waits only say what is awaited."""
    program, steps, edges = pending.program, region.steps, region.edges
    ledger = _Ledger()
    issued: dict[int, int] = {}  # the step of each instruction
    users: dict[Hashable, dict[int, bool]] = defaultdict(dict)  # by register: pending bits, and if they write

    def hold(bit: int) -> None:
        for register, write in _uses(pending.accesses[bit]):
            users[register][bit] = write

    for bit in bits(states[region.start][-1] & ~pending.grouped):
        hold(bit)
    for index in range(region.start, region.end):
        effects = program.effects[index]
        uses = _uses(effects.accesses)
        needed = {bit for key, write in uses for bit, writes in users[key].items() if write or writes}
        for bit in sorted(needed - {bit - 1 for bit in needed if bit % 2}):
            step, over = len(steps), list(range(bit - bit % 2, bit + 1))
            steps.append(Step(index, 0))
            region.awaited[step] = over
            held = _uses(access for each in over for access in pending.accesses[each])
            for register, each in product(dict(held), over):
                users[register].pop(each, None)
            for earlier in ledger.enter(step, held) | {issued.get(pending.owner[bit], step)} - {step}:
                edges[earlier, step] = 0
        step = issued[index] = len(steps)
        steps.append(Step(index))
        if (order := memory_order_of(effects)) is not MemoryOrder.PURE:
            uses += [(each, True) for each in (MemoryOrder if order is MemoryOrder.STORE else [order])]
        for earlier in ledger.enter(step, uses):
            first, is_wait = steps[earlier].instruction, steps[earlier].scoreboard is not None
            edges[earlier, step] = (
                0 if is_wait else distance(program.kernel.arch, program.effects[first], effects)
            )
        if index in pending.first_bit:
            hold(pending.first_bit[index])
            hold(pending.first_bit[index] + 1)
