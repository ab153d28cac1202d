"""The instructions that each warp of a block runs in a few trips of a loop.

Threads that part at a branch run one side after the other and meet again, as they do on the GPU.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from subptx.analysis.cfg import Program, reach
from subptx.ir import Action, Address, File, Flow, Name, Operation, Reg, Traits
from subptx.model.accesses import address_of, is_global, is_shared, moves_global_data, passes_of
from subptx.model.backward_slice import steering_instructions
from subptx.model.lanes import BLOCK, DATA, GUESS, Lanes, Mask, Shape, Value
from subptx.semantics.arrays import Words
from subptx.target.machine import WARP

ABSENT = -1
TRIPS = 8  # enough to see what a loop does only now and then
SHORT = 1500  # no further trip is begun in a longer trace
LONGEST = 12_000  # beyond this, inner loops are left
DEEPEST_CALL = 4
SLOW_PATH_BLOCKS = 3


class Doubt(Enum):
    """What the code does not tell."""

    INNER_LOOP = auto()
    SLOW_PATH = auto()
    DATA_BRANCH = auto()
    PARAMETER_BRANCH = auto()
    DATA_ADDRESS = auto()
    OUTSIDE_CALL = auto()
    CACHED = auto()
    FAR = auto()
    IN_L2 = auto()  # some of the FAR ones
    ARRIVED = auto()


class Visit(NamedTuple):
    """One instruction's turn."""

    index: int  # type: ignore[assignment]
    passes: Words  # by warp: ABSENT, 0 if its guard is false, or else the passes that it needs
    taken: Mask | None = None  # by warp: whether it goes on elsewhere than at the next instruction
    cached: bool = False  # a global access that is the same in every block
    addresses: Words | None = None  # of the threads that take part in a global access, unless data decides
    threads: Mask | None = None  # those that take part


@dataclass
class Trace:
    """Some trips of a loop."""

    visits: list[Visit] = field(default_factory=list)
    trips: int = 0
    turns: Counter[int] = field(default_factory=Counter)  # by block, how often threads have run it
    doubts: dict[Doubt, set[int]] = field(
        default_factory=dict
    )  # the instructions that each assumption is about

    def assume(self, what: Doubt, index: int) -> None:
        """Note that the code does not tell."""
        self.doubts.setdefault(what, set()).add(index)


class Tracer:
    """Finds what the threads hold when they reach each loop, and follows them round it."""

    def __init__(self, program: Program, shape: Shape, longest: int = LONGEST) -> None:
        self.program = program
        self._longest = longest
        self._steering = steering_instructions(program)
        self._lanes = Lanes(shape, program.target.abi)
        self._returning = {
            block - 1
            for block in program.reachable
            if any(self._flow(earlier) is Flow.RETURN for earlier in program.predecessors[block])
        }
        self._has_rows = any(Name("SR_CTAID.Y") in each.operation.operands for each in program.instructions)
        self._rank = {block: rank for rank, block in enumerate(self._ordered())}
        self.heads = list(program.loops_by_head)
        before: dict[int, set[int]] = {block: set() for block in program.reachable}
        for block in program.reachable:
            for after in self._after(block):
                before[after].add(block)
        self._irreducible = {
            head: loop
            for head, loop in program.loops_by_head.items()
            if not all(before[block] <= loop for block in loop - {head})
        }
        self._entries = dict(self._enter())
        self._trace = Trace()

    def _last(self, block: int) -> int:
        return self.program.blocks[block].end - 1

    def _flow(self, block: int) -> Flow:
        return self.program.effects[self._last(block)].traits.flow

    def _is_call(self, block: int) -> bool:
        """Whether it ends in a call that returns. ptxas also uses CALL as a long jump."""
        return block in self._returning and self._flow(block) is Flow.CALL

    def _after(self, block: int) -> list[int]:
        """Where a block leads, stepping over a call."""
        if self._flow(block) is Flow.RETURN:
            return [block + 1] if block + 1 in self.program.successors[block] else []
        return [block + 1] if self._is_call(block) else self.program.successors[block]

    def _ordered(self) -> list[int]:
        """The blocks in an order in which threads meet again: each after all that lead to it."""
        seen: set[int] = set()
        order: list[int] = []
        for root in self.program.reachable:
            finished: list[int] = []
            stack = [(root, False)]
            while stack:
                block, done = stack.pop()
                if done:
                    finished.append(block)
                elif block not in seen:
                    seen.add(block)
                    inner_first = sorted(self._after(block), key=lambda n: (-len(self.program.nests[n]), n))
                    stack += [(block, True), *((after, False) for after in inner_first)]
            order += reversed(finished)
        return order

    def _enter(self) -> Iterator[tuple[int, tuple[Mask, dict[tuple[File, int], Value]]]]:
        """Run each block once. Gives the threads that can reach each loop's head, and their registers."""
        program, lanes = self.program, self._lanes
        masks: dict[int, Mask] = {}
        remaining = set(self.heads)
        for block in self._rank:
            if not remaining:
                return
            mask = masks[block] if block in masks and masks[block].any() else lanes.present
            if block in remaining:
                remaining.remove(block)
                yield block, (mask, dict(lanes.registers))
            looped = GUESS if program.nests[block] else 0
            active = None if mask.all() else mask
            for index in filter(self._steering.__contains__, range(*program.blocks[block])):
                lanes.execute(program.instructions[index].operation, program.effects[index], active, looped)
            ways, doubt = self._ways(block, mask)
            for after in self._after(block):
                share = mask if doubt or looped or self._is_call(block) else ways.get(after, mask & False)
                masks[after] = masks.get(after, share) | share

    def _ways(self, block: int, mask: Mask) -> tuple[dict[int, Mask], int]:
        """The threads that go to each block after this one, and the doubt about that."""
        successors = self.program.successors[block]
        flow, operation = self._flow(block), self.program.instructions[self._last(block)].operation
        if flow is Flow.NEXT or (flow is Flow.CALL and self._last(block) in self.program.leaves):
            return dict.fromkeys(successors, mask), 0
        taken, doubt = mask & ("DIV" not in operation.modifiers), 0
        conditions = (o for o in operation.operands if isinstance(o, Reg) and o.file in (File.P, File.UP))
        for predicate in (operation.guard, *conditions):
            holds, more = self._lanes.holds(predicate)
            taken, doubt = taken & holds, doubt | more
        ways = {block + 1: mask & ~taken} if block + 1 in successors else {}
        if flow in (Flow.EXIT, Flow.RETURN) or not successors:
            return ways, doubt
        if flow is Flow.BRANCH or len(successors) == 1:
            return ways | {successors[0]: ways.get(successors[0], taken) | taken}, doubt
        if flow is Flow.CALL:
            return ways | {successors[0]: taken}, doubt
        selector, more = self._lanes.read(operation.operands[0])
        cases = {case: mask & (selector // 16 % len(successors) == n) for n, case in enumerate(successors)}
        return cases, doubt | more | DATA

    def trace(self, loop: int | None) -> Trace:
        """Some trips of a loop, by its number in Program.loops, or with None one pass through the kernel."""
        if loop is None:
            self._lanes.registers, self._trace = {}, Trace(trips=1)
            self._run(0, self._lanes.present, None, 0)
            return self._trace
        blocks, head = self.program.loops[loop], self.heads[loop]
        mask, registers = self._entries[head]
        self._lanes.registers, trace = dict(registers), Trace()
        self._trace = trace
        while trace.trips < (TRIPS if len(blocks) > 1 else 1) and len(trace.visits) < SHORT:
            trace.trips += 1
            if self._run(head, mask, blocks, 0):
                break
        return trace

    def _run(self, start: int, mask: Mask, loop: set[int] | None, depth: int) -> bool:
        """Follow threads once round a loop, or through a routine. Says whether that was the last trip."""
        waiting, last_trip = {start: mask}, False
        while waiting and len(self._trace.visits) < 2 * LONGEST:
            block = min(waiting, key=self._rank.__getitem__)
            mask = waiting.pop(block)
            self._visit(block, mask)
            ways, doubt = self._ways(block, mask)
            if loop and not self._is_call(block):
                staying = {after: threads for after, threads in ways.items() if after in loop}
                last_trip |= not doubt and not any(threads.any() for threads in staying.values())
                ways = dict.fromkeys(staying, mask) if len(staying) == 1 else staying
            ways = {
                a: threads for a, threads in self._settle(block, mask, ways, doubt).items() if threads.any()
            }
            self._note_jumps(block, mask, ways)
            for after, threads in self._untangled(block, ways, start).items():
                if self._is_call(block) and after != block + 1:
                    if depth < DEEPEST_CALL:
                        self._run(after, threads, None, depth + 1)
                    after = block + 1
                if after in waiting:
                    self._rejoin(after, waiting[after], threads)
                if after != start or not loop:
                    waiting[after] = waiting.get(after, threads) | threads
        return last_trip

    def _rejoin(self, block: int, waiting: Mask, coming: Mask) -> None:
        """Each part of a warp runs the instruction at which they meet."""
        index, parted = self.program.blocks[block].start, _by_warp(waiting) & _by_warp(coming)
        if self.program.effects[index].traits.action is Action.RECONVERGE and parted.any():
            self._trace.visits.append(Visit(index, np.where(parted, 1, ABSENT)))

    def _settle(self, block: int, mask: Mask, ways: dict[int, Mask], doubt: int) -> dict[int, Mask]:
        """Decide a branch that the code leaves open."""
        index, nests = self._last(block), self.program.nests
        if doubt and self._flow(block) is Flow.EXIT and not any(threads.any() for threads in ways.values()):
            return dict.fromkeys(ways, mask)  # a made-up value must not leave the kernel with nothing to do
        if len(ways) < 2:
            return ways
        exits = [after for after in ways if nests[block] and nests[block][-1] not in nests[after]]
        if exits and not self._is_call(block) and (doubt or len(self._trace.visits) > self._longest):
            if any(self._rank[after] <= self._rank[block] for after in ways) or self._is_repeat(block):
                self._trace.assume(Doubt.INNER_LOOP, index)
                return {exits[0]: mask}
            return dict.fromkeys((after for after in ways if after not in exits), mask) or ways
        if doubt & DATA and len(usual := [a for a in ways if not self._is_slow_path(block, a, ways)]) == 1:
            self._trace.assume(Doubt.SLOW_PATH, index)
            return {usual[0]: mask}
        if doubt:
            self._trace.assume(Doubt.DATA_BRANCH if doubt & DATA else Doubt.PARAMETER_BRANCH, index)
        return ways

    def _is_repeat(self, block: int) -> bool:
        return self._trace.turns[block] > self._trace.trips

    def _untangled(self, block: int, ways: dict[int, Mask], start: int) -> dict[int, Mask]:
        """No second trip of an inner loop with several entries, from which threads might find no way out."""
        closing = [after for after in ways if after != start and block in self._irreducible.get(after, ())]
        if closing:
            self._trace.assume(Doubt.INNER_LOOP, self._last(block))
        return {after: threads for after, threads in ways.items() if after not in closing}

    def _is_slow_path(self, block: int, way: int, ways: dict[int, Mask]) -> bool:
        """Whether this way soon calls a routine that the others pass by, as exact division does."""
        if self._is_call(block):
            return way != block + 1

        def onward(start: int) -> list[int]:
            return [after for after in self._after(start) if self._rank[after] > self._rank[start]]

        near = {way}
        for _ in range(SLOW_PATH_BLOCKS - 1):
            near.update(after for start in list(near) for after in onward(start))
        if not any(map(self._is_call, near)):
            return False
        others = reach((a for a in ways if a != way and self._rank[a] > self._rank[block]), onward)
        own = reach([way], onward) - others if self._rank[way] > self._rank[block] else set()
        return len(own) <= SLOW_PATH_BLOCKS and any(map(self._is_call, own))

    def _note_jumps(self, block: int, mask: Mask, ways: dict[int, Mask]) -> None:
        if self._flow(block) is not Flow.NEXT:
            jumping = mask & ~ways[block + 1] if block + 1 in ways else mask
            self._trace.visits[-1] = self._trace.visits[-1]._replace(taken=_by_warp(jumping))

    def _reaches_l2(self, operation: Operation) -> bool:
        """Whether other blocks use the same data: all of them, or a row or column of a grid that has both."""
        address = [operand for operand in operation.operands if isinstance(operand, Address)][-1]
        doubt = self._lanes.read(address).doubt
        return not doubt & DATA and (not doubt & BLOCK or (self._has_rows and doubt & BLOCK != BLOCK))

    def _visit(self, block: int, mask: Mask) -> None:
        program, lanes, trace = self.program, self._lanes, self._trace
        present, active = _by_warp(mask), None if mask.all() else mask
        plain = np.where(present, 1, ABSENT)
        trace.turns[block] += 1
        for index in range(*program.blocks[block]):
            operation, effects = program.instructions[index].operation, program.effects[index]
            passes, cached, threads, addresses = plain, False, mask, None
            if operation.guard:
                threads = mask & lanes.holds(operation.guard)[0]
                passes = np.where(present, _by_warp(threads), ABSENT)
            if address := address_of(operation, effects):
                words, doubt = lanes.read(address)
                passes = np.where(passes > 0, passes_of(effects, words, threads), passes)
                cached = (
                    is_global(effects) and not doubt & (BLOCK | DATA) and not _is_coherent(effects.traits)
                )
                addresses = words[threads] if is_global(effects) and not doubt & DATA else None
                if doubt & DATA and is_shared(effects) and passes.max() > effects.traits.words:
                    trace.assume(Doubt.DATA_ADDRESS, index)
            if moves_global_data(effects):
                trace.assume(Doubt.CACHED if cached else Doubt.FAR, index)
                if not cached and self._reaches_l2(operation):
                    trace.assume(Doubt.IN_L2, index)
            if effects.traits.polls:
                trace.assume(Doubt.ARRIVED, index)
            if index in program.leaves:
                trace.assume(Doubt.OUTSIDE_CALL, index)
            trace.visits.append(Visit(index, passes, None, cached, addresses, threads))
            if index in self._steering:
                lanes.execute(operation, effects, active)


def _is_coherent(traits: Traits) -> bool:
    """Whether it goes past the L1 cache, to be seen by other SMs."""
    return traits.strong and not traits.block_scope


def _by_warp(mask: Mask) -> Mask:
    return np.asarray(mask.reshape(-1, WARP).any(axis=1))
