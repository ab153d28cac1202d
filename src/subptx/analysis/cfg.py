"""The control-flow graph and its loops. Calls within a section are edges like any other."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple, TypeVar

from subptx import policy
from subptx.errors import Unsupported
from subptx.ir import ZERO, Effects, File, Flow, Instruction, Item, Kernel, Label, LabelRef, Operation, Reg
from subptx.target import target_for
from subptx.target.effects import tests_carry

T = TypeVar("T")


class Block(NamedTuple):
    """Instructions that run one after another: indices from start up to, but without, end."""

    start: int
    end: int


def is_guarded(operation: Operation) -> bool:
    """Whether the guard can keep the operation from running."""
    guard = operation.guard
    return guard is not None and (guard.number != ZERO or guard.invert)


def _may_fall_through(operation: Operation, effects: Effects) -> bool:
    # A predicate operand, or the uniform mask of BRA.DIV and BRA.CONV, is a second condition.
    conditions = (o for o in operation.operands if isinstance(o, Reg) and o.file is not File.R)
    tested = any(conditions) or tests_carry(operation)
    return is_guarded(operation) or tested or effects.traits.tests_convergence


def reach(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    """The starts and all that lies beyond them."""
    seen = set(starts)
    work = list(seen)
    while work:
        for node in neighbours(work.pop()):
            if node not in seen:
                seen.add(node)
                work.append(node)
    return seen


class Program:
    """A kernel's instructions by index, with their effects and control flow."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        for item in kernel.body:
            if isinstance(item, Label):
                self.labels[item.name] = len(self.instructions)
            else:
                self.instructions.append(item)
        self.target = target_for(kernel.arch)
        self.effects = self.target.effects_in(kernel)
        cuts = {0, len(self.instructions), *self.labels.values()}
        cuts.update(i + 1 for i, effects in enumerate(self.effects) if effects.traits.flow is not Flow.NEXT)
        self.blocks = [Block(start, end) for start, end in pairwise(sorted(cuts))]
        self._block_at = {block.start: number for number, block in enumerate(self.blocks)}
        self.leaves: set[int] = set()
        """The calls and returns that go to code outside the section, which may use any register."""
        self._local: list[list[int]] = []  # successors, stepping over calls
        self._callees: dict[int, list[int]] = {}
        self.successors: list[list[int]] = []
        for number in range(len(self.blocks)):
            self._connect(number)
        self._connect_returns()
        self.reachable = sorted(reach([0] if self.blocks else [], self.successors.__getitem__))
        self.predecessors: list[list[int]] = [[] for _ in self.blocks]
        for number in self.reachable:
            for successor in self.successors[number]:
                self.predecessors[successor].append(number)

    def _connect(self, number: int) -> None:
        last = self.blocks[number].end - 1
        operation, _, tag = self.instructions[last]
        flow = self.effects[last].traits.flow
        following = [number + 1] if number + 1 < len(self.blocks) else []
        names: Sequence[str] = ()
        if flow in (Flow.BRANCH, Flow.INDIRECT, Flow.CALL):
            names = self.kernel.destinations.get(tag, ())
            if tag not in self.kernel.destinations and flow is not Flow.INDIRECT:
                names = [o.label for o in operation.operands if isinstance(o, LabelRef)]
        targets = [self._block_at[at] for name in names if (at := self.labels[name]) in self._block_at]
        if not names and flow is Flow.CALL:
            self.leaves.add(last)
        elif not names and flow in (Flow.BRANCH, Flow.INDIRECT):
            raise Unsupported(f"the destinations of a {operation.opcode} are not known")
        falls = flow is Flow.NEXT or last in self.leaves or _may_fall_through(operation, self.effects[last])
        self.successors.append(targets + following * falls)
        self._local.append(following if flow is Flow.CALL else list(self.successors[-1]))
        if flow is Flow.CALL:
            self._callees[number] = targets

    def _connect_returns(self) -> None:
        """A return leads to the block after every call that can reach it."""
        returns = {n for n, b in enumerate(self.blocks) if self.effects[b.end - 1].traits.flow is Flow.RETURN}
        sites: dict[int, list[int]] = defaultdict(list)
        for caller, callees in self._callees.items():
            for callee in callees:
                sites[callee] += self._local[caller]
        for callee, after in sites.items():
            for block in returns & reach([callee], lambda n: self._local[n] + self._callees.get(n, [])):
                self.successors[block] += after
        if not self.kernel.entry:
            self.leaves.update(self.blocks[block].end - 1 for block in returns)

    def propagate(self, start: T, through: Callable[[int, T], T], join: Callable[[T, T], T]) -> dict[int, T]:
        """Solve a forward dataflow problem: the state at the start of each block that can be reached."""
        entries = {0: start}
        work = self.reachable[:1]
        while work:
            block = heappop(work)
            state = through(block, entries[block])
            for successor in self.successors[block]:
                joined = join(entries[successor], state) if successor in entries else state
                if joined != entries.get(successor):
                    entries[successor] = joined
                    if successor not in work:
                        heappush(work, successor)
        return entries

    @cached_property
    def loops(self) -> list[set[int]]:
        """The blocks of each loop, without the routines that it calls. Inner loops come last."""
        return list(self.loops_by_head.values())

    @cached_property
    def loops_by_head(self) -> dict[int, set[int]]:
        """`loops` in the same order, each under the block at which a depth-first search enters it.

        A loop holds only blocks that the search found from its head. So even where a loop can be entered
        elsewhere too, two loops are either apart or one inside the other.
        """
        before: list[list[int]] = [[] for _ in self.blocks]
        for number in self.reachable:
            for successor in self._local[number]:
                before[successor].append(number)
        tails, found, last = self._search()

        def body(head: int) -> set[int]:
            def inward(block: int) -> Iterator[int]:
                earlier = before[block] if block != head else ()
                return (each for each in earlier if found[head] <= found[each] <= last[head])

            return reach([head, *tails[head]], inward)

        return dict(sorted(((head, body(head)) for head in tails), key=lambda loop: -len(loop[1])))

    @cached_property
    def nests(self) -> list[tuple[int, ...]]:
        """For each block, the loops around it, from the outside in."""
        nests: list[tuple[int, ...]] = [()] * len(self.blocks)
        for number, loop in enumerate(self.loops):
            for block in loop:
                nests[block] += (number,)
        return nests

    def weight(self, block: int) -> int:
        """A guess at how often a block runs."""
        return int(policy.ASSUMED_TRIPS ** min(len(self.nests[block]), policy.DEEPEST_NEST))

    def _search(self) -> tuple[dict[int, list[int]], dict[int, int], dict[int, int]]:
        """A depth-first search, which numbers blocks as it finds them.

        Gives by loop head the blocks that branch back to it, and by block its number and the last number
        that was given out before the search left it.
        """
        tails: dict[int, list[int]] = defaultdict(list)
        found: dict[int, int] = {}
        last: dict[int, int] = {}
        for root in self.reachable:
            stack: list[tuple[int, Iterator[int]]] = []
            if root not in found:
                found[root] = len(found)
                stack.append((root, iter(self._local[root])))
            while stack:
                block, rest = stack[-1]
                successor = next(rest, None)
                if successor is None:
                    last[stack.pop()[0]] = len(found) - 1
                elif successor not in found:
                    found[successor] = len(found)
                    stack.append((successor, iter(self._local[successor])))
                elif successor not in last:
                    tails[successor].append(block)
        return tails, found, last

    def rebuilt(
        self, instructions: Sequence[Instruction], before: Mapping[int, Sequence[Instruction]] | None = None
    ) -> Kernel:
        """The kernel with other instructions in the same places, and more before some of them."""
        body: list[Item] = []
        index = 0
        for item in self.kernel.body:
            if isinstance(item, Label):
                body.append(item)
                continue
            if before:
                body += before.get(index, ())
            body.append(instructions[index])
            index += 1
        return replace(self.kernel, body=tuple(body))
