"""The base of the hazard rules: a forward walk over every path from one unfinished instruction."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from subptx.verify.cfg import Block
from subptx.verify.findings import Code, Finding
from subptx.verify.program import Program

State = TypeVar("State", bound=Hashable)
Stack = tuple[int, ...]

FOLLOW = 1
"""A rule with no registers to carry has this one bit for as long as it goes on."""
_STRIDE = 64
"""Walks compare notes at least this often, so that long blocks cost linear time too."""
_DEPTH = 4
"""Calls remembered. A return beyond them goes to every caller, which is safe and bounds recursion."""


class Trail(NamedTuple):
    """The run that a walk is in, and the way that it came."""

    start: int
    stop: int
    previous: "Trail | None"


class Walk(ABC, Generic[State]):
    """A rule that carries a state and a set of registers forward until no register is left.

    No place is visited twice with the same state and register, even from different origins,
    so the state must hold everything that `scan` decides by.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.origin = 0
        self.seen: dict[tuple[int, State, Stack], int] = {}
        self.findings: dict[tuple[int, Code], Finding] = {}
        self._trail = Trail(0, 0, None)

    @abstractmethod
    def scan(self, start: int, stop: int, state: State, registers: int) -> tuple[State, int]:
        """Pass over a straight run, reporting faults. Returns the state and the registers left after it."""

    def follow(self, block: Block, origin: int, state: State, registers: int) -> None:
        """Walk every path from just after `origin`, shorter ones first."""
        self.origin = origin
        work: deque[tuple[Block, int, State, int, Stack, Trail | None]] = deque()
        work.append((block, origin + 1, state, registers, (), None))
        while work:
            block, start, state, registers, stack, previous = work.popleft()
            stop = min(block.stop, start + _STRIDE - start % _STRIDE)
            trail = self._trail = Trail(start if previous else origin, stop, previous)
            state, registers = self.scan(start, stop, state, registers)
            if not registers:
                continue
            for following, place, calls in self._onward(block, stop, stack):
                known = self.seen.get((place, state, calls), 0)
                if registers & ~known:
                    self.seen[place, state, calls] = known | registers
                    work.append((following, place, state, registers & ~known, calls, trail))

    def report(self, index: int, code: Code, message: str, fix: str, shortfall: int = 0) -> None:
        """Record a fault between the origin and an instruction of the run being scanned."""
        known = self.findings.get((index, code))
        if known is None or shortfall > known.shortfall:
            site, origin = self.program.site(index), self.program.site(self.origin)
            finding = Finding(code, message, fix, site, origin, self._path(index), shortfall)
            self.findings[index, code] = finding

    def _onward(self, block: Block, stop: int, stack: Stack) -> Iterator[tuple[Block, int, Stack]]:
        if stop < block.stop:
            yield block, stop, stack
            return
        graph = self.program.graph
        for place in block.jumps:
            yield graph.blocks[place], place, stack
        for place in block.callees:
            yield graph.blocks[place], place, (*stack, stop)[-_DEPTH:]
        if block.returns:
            for place in stack[-1:] or [caller.stop for caller in graph.callers.get(block.start, ())]:
                yield graph.blocks[place], place, stack[:-1]

    def _path(self, end: int) -> tuple[tuple[int, int], ...]:
        runs = [(self._trail.start, end)]
        trail = self._trail.previous
        while trail:
            if trail.stop == runs[-1][0]:
                runs[-1] = (trail.start, runs[-1][1])
            else:
                runs.append((trail.start, trail.stop - 1))
            trail = trail.previous
        return tuple((self.program.offset_of(a), self.program.offset_of(b)) for a, b in reversed(runs))
