"""The dependence graph of a region: the instructions up to and including the next fence.

Its nodes are steps. Each instruction is one, and so is each wait for a scoreboard: that stands for the moment
at which variable-latency operations let go of their registers, so whatever touches those registers depends on
it, and it can move like any other step.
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

_Uses = list[tuple[Hashable, bool]]
"""Registers, or whatever else is shared like one, each with whether it is written."""


class MemoryOrder(Enum):
    """What an instruction is to the order of memory accesses."""

    PURE = auto()
    READ_ONLY = auto()  # a load of what nothing writes while the kernel runs
    LOAD = auto()
    STORE = auto()  # and whatever else is not pure


def memory_order_of(effects: Effects) -> MemoryOrder:
    """How far an instruction must keep its place among the accesses to memory."""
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


def feeding_global_loads(program: Program, stretch: range) -> set[int]:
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


class _LastUses:
    """The last writer and the readers since, of registers and of whatever else is shared like one."""

    def __init__(self) -> None:
        self._writer: dict[Hashable, int] = {}
        self._readers: dict[Hashable, list[int]] = defaultdict(list)

    def enter(self, step: int, uses: _Uses) -> set[int]:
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


def _uses(accesses: Iterable[Access]) -> _Uses:
    return [((access.file, number), access.write) for access in accesses for number in span(access)]


def build_dependences(region: Region, pending: Pending, states: list[State], keep_scoreboards: bool) -> None:
    """Fill in a region's steps and edges. `states` is what `pending.solve` gives.

    With `keep_scoreboards`, the control codes' own waits are steps, and all that is not pure keeps its order.
    Without, scoreboards are to be assigned afresh: there is a wait wherever a register needs one, and loads
    may pass loads of another MemoryOrder.
    """
    graph = _Graph(region, pending)
    rules = (_KeptScoreboards if keep_scoreboards else _FreshScoreboards)(graph, states)
    for index in range(region.start, region.end):
        rules.add_waits(index)
        graph.add_instruction(index, *rules.constraints(index))


class _Graph:
    """Adds steps to a region, each with an edge from every earlier step that it depends on."""

    def __init__(self, region: Region, pending: Pending) -> None:
        self.region, self.pending, self.program = region, pending, pending.program
        self.step_of: dict[int, int] = {}  # by instruction
        self._last_uses = _LastUses()

    def add_wait(self, wait: Step, released: list[int], real: bool, follows: Iterable[int] = ()) -> int:
        """Add a wait for these bits of `Pending`, and give its step. If `real`, its scoreboard counts."""
        step = len(self.region.steps)
        self.region.steps.append(wait)
        self.region.awaited[step] = released
        held = _uses(access for bit in released for access in self.pending.accesses[bit])
        for earlier in self._last_uses.enter(step, [*held, (wait.scoreboard, True)] if real else held).union(
            follows
        ):
            self.region.edges[earlier, step] = self._delay(self.region.steps[earlier], wait) if real else 0
        return step

    def add_instruction(self, index: int, uses: _Uses, follows: Iterable[int]) -> None:
        """Add an instruction, which uses its registers and these further things, after these steps too."""
        steps, effects, arch = self.region.steps, self.program.effects, self.program.kernel.arch
        step = self.step_of[index] = len(steps)
        steps.append(Step(index))
        for earlier in self._last_uses.enter(step, _uses(effects[index].accesses) + uses).union(follows):
            first, scoreboard = steps[earlier]
            is_wait = scoreboard is not None
            self.region.edges[earlier, step] = (
                0 if is_wait else distance(arch, effects[first], effects[index])
            )

    def _delay(self, earlier: Step, wait: Step) -> int:
        """A scoreboard rises late, so a wait must not come at once."""
        control = self.program.instructions[earlier.instruction].control
        sets_it = earlier.scoreboard is None and wait.scoreboard in (control.read, control.write)
        return self.program.target.timing.scoreboard_delay if sets_it else 0


class _KeptScoreboards:
    """The waits and constraints of code that keeps its scoreboards."""

    def __init__(self, graph: _Graph, states: list[State]) -> None:
        self._graph, self._states = graph, states
        self._own: list[int] = []  # the waits of the instruction at hand
        self._ordering: dict[int, int] = {}  # waits for memory operations, which may be there to order memory

    def add_waits(self, index: int) -> None:
        program, pending, state = self._graph.program, self._graph.pending, self._states[index]
        self._own = []
        for scoreboard in bits(program.instructions[index].control.wait):
            before, state = state[-1], after_waits(state, 1 << scoreboard)
            released = list(bits(before & ~state[-1]))
            self._own.append(self._graph.add_wait(Step(index, scoreboard), released, real=True))
            impure = (b for b in released if program.effects[pending.owner[b]].traits.kind is not Kind.PURE)
            if memory := sum(1 << bit for bit in impure):
                self._ordering[self._own[-1]] = memory

    def constraints(self, index: int) -> tuple[_Uses, list[int]]:
        program, pending = self._graph.program, self._graph.pending
        control, traits = program.instructions[index].control, program.effects[index].traits
        uses: _Uses = [(each, False) for each in (control.read, control.write) if each is not None]
        uses += [(queue, True) for queue in (traits.queue, pending.read_queues[index]) if queue]
        if traits.kind is Kind.PURE:
            return uses, self._own
        due = [wait for wait, memory in self._ordering.items() if memory & ~pending.queue_of(index)]
        for wait in due:
            del self._ordering[wait]
        return [*uses, (Kind.MEMORY, True)], self._own + due


class _FreshScoreboards:
    """The waits and constraints of code whose scoreboards will be assigned afresh."""

    def __init__(self, graph: _Graph, states: list[State]) -> None:
        self._graph = graph
        self._holders: dict[Hashable, dict[int, bool]] = defaultdict(dict)
        """By register, the pending bits that hold it, and whether each writes it."""
        self._hold(bits(states[graph.region.start][-1] & ~graph.pending.grouped))

    def add_waits(self, index: int) -> None:
        graph, pending, holders = self._graph, self._graph.pending, self._holders
        uses = _uses(graph.program.effects[index].accesses)
        needed = {bit for key, write in uses for bit, writes in holders[key].items() if write or writes}
        for bit in sorted(needed - {bit - 1 for bit in needed if bit % 2}):  # what is complete has read
            released = list(range(bit - bit % 2, bit + 1))
            for each, (register, _) in product(released, self._held_by(released)):
                holders[register].pop(each, None)
            issued = graph.step_of.get(pending.owner[bit])
            graph.add_wait(Step(index, 0), released, False, () if issued is None else [issued])
        if (first := pending.first_bit.get(index)) is not None:
            self._hold((first, first + 1))

    def constraints(self, index: int) -> tuple[_Uses, list[int]]:
        order = memory_order_of(self._graph.program.effects[index])
        shared = (
            [] if order is MemoryOrder.PURE else list(MemoryOrder) if order is MemoryOrder.STORE else [order]
        )
        return [(each, True) for each in shared], []

    def _held_by(self, held: Iterable[int]) -> _Uses:
        return _uses(access for bit in held for access in self._graph.pending.accesses[bit])

    def _hold(self, held: Iterable[int]) -> None:
        for bit in held:
            for register, write in self._held_by([bit]):
                self._holders[register][bit] = write
