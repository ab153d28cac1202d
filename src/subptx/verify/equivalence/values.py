"""Value numbering of both kernels at once, to a fixed point over their common graph.

A state gives every register of OLD and of NEW a number; registers with the same number hold the same bits.
It starts from "all that the first path shows", and paths that arrive later only take equalities away. So a
mismatch is final when it is met, and a fixed point without one holds on every path.
"""

import heapq
from collections import deque
from collections.abc import Hashable, Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

from subptx.ir import Action, File, Kind
from subptx.verify.cfg import Block
from subptx.verify.equivalence.collectives import collectives_of
from subptx.verify.equivalence.correspondence import Correspondence, Mismatch
from subptx.verify.equivalence.formulas import Formulas
from subptx.verify.equivalence.memory_order import Ordering
from subptx.verify.equivalence.value_numbering import Numbering
from subptx.verify.findings import Code
from subptx.verify.hazards.legality import RESERVED
from subptx.verify.program import Program
from subptx.verify.register_sets import BASE, UNIFORM, bits_of, names_of

State = list[int]
"""NEW's registers, then OLD's, each in the order of a register set's bits."""
_LONGEST_SUM = 128


class _Shared(NamedTuple):
    """The places that other lanes of the warp, running other code, may read and write."""

    uniform: list[int]  # wherever the warp can switch between its divergent parts
    collective: list[int]  # at the bounds of a collective region
    bounds: set[int]  # the first and last instructions of those regions


def prove_values(correspondence: Correspondence) -> None:
    """Raises Mismatch unless every instruction of NEW receives the values that it does in OLD."""
    _FixedPoint(correspondence).solve()


def _renumbered(values: Iterable[Hashable]) -> State:
    """A state with the equalities of these values, numbered in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(value, len(numbers)) for value in values]


class _FixedPoint:
    def __init__(self, correspondence: Correspondence) -> None:
        self._correspondence = correspondence
        self._graph = correspondence.new.graph
        self._formulas = Formulas(correspondence.new), Formulas(correspondence.old)
        sides = correspondence.new, correspondence.old
        self._size = max(BASE[File.R], *(max(p.reads + p.writes).bit_length() for p in sides))
        written = reduce(or_, correspondence.new.writes + correspondence.old.writes)
        regions, registers = collectives_of(correspondence.new)
        bounds = {index for region in regions for index in (region[0], region[-1])}
        self._shared = _Shared(list(bits_of(written & UNIFORM)), list(bits_of(registers)), bounds)
        self._entries: dict[int, State] = {}
        self._exits: dict[int, State] = {}  # of the blocks that call or return
        self._work: list[int] = []
        self._returns: dict[int, list[int]] = {}
        for start, callers in self._graph.callers.items():
            for caller in callers:
                self._returns.setdefault(caller.start, []).append(start)
        self._spared: dict[tuple[int, ...], list[int]] = {}

    def solve(self) -> None:
        self._arrive(0, list(range(self._size)) * 2)
        while self._work:
            block = self._graph.blocks[heapq.heappop(self._work)]
            if self._work and self._work[0] == block.start:
                continue
            state = _Run(
                self._correspondence, self._formulas, self._shared, self._entries[block.start]
            ).through(block)
            for place in (*block.jumps, *block.callees):
                self._arrive(place, state)
            if block.callees or block.returns:
                self._exits[block.start] = state
            for start in self._returns.get(block.start, ()):
                self._return(block, start)
            for caller in self._graph.callers.get(block.start, ()):
                self._return(caller, block.start)

    def _arrive(self, place: int, state: State) -> None:
        known = self._entries.get(place)
        merged = _renumbered(state if known is None else zip(known, state, strict=True))
        if merged != known:
            self._entries[place] = merged
            heapq.heappush(self._work, place)

    def _return(self, caller: Block, returning: int) -> None:
        """What holds at every return, and what held at this call of the registers that it spares."""
        if caller.start not in self._exits or returning not in self._exits:
            return
        before, after = self._exits[caller.start], self._exits[returning]
        leaders: dict[int, int] = {}
        same: dict[int, int] = {}

        def find(value: int) -> int:
            while value in same:
                value = same[value]
            return value

        for place in self._spared_by(caller):
            value, leader = find(after[place]), find(leaders.setdefault(before[place], after[place]))
            if value != leader:
                same[value] = leader
        self._arrive(caller.stop, [find(value) for value in after])

    def _spared_by(self, caller: Block) -> list[int]:
        if caller.callees not in self._spared:
            new = _clobbered(self._correspondence.new, caller.callees)
            old = _clobbered(self._correspondence.old, self._correspondence.blocks[caller.start].callees)
            self._spared[caller.callees] = [
                side * self._size + place
                for side, clobbered in enumerate((new, old))
                for place in range(self._size)
                if not clobbered >> place & 1
            ]
        return self._spared[caller.callees]


def _clobbered(program: Program, callees: tuple[int, ...]) -> int:
    """The registers that a call can change."""
    clobbered, seen, work = 0, set(), list(callees)
    while work:
        block = program.graph.blocks[work.pop()]
        if block.start not in seen:
            seen.add(block.start)
            work += block.successors
            for index in range(block.start, block.stop):
                everything = block.leaves or index in program.resizes
                clobbered |= -1 if everything else program.writes[index]
    return clobbered


class _Run:
    """One symbolic run through a block and its counterpart, a stretch at a time."""

    def __init__(
        self,
        correspondence: Correspondence,
        formulas: tuple[Formulas, Formulas],
        shared: _Shared,
        state: State,
    ) -> None:
        self._correspondence, self._shared = correspondence, shared
        self._new_formulas, self._old_formulas = formulas
        self._new, self._old = state[: len(state) // 2], state[len(state) // 2 :]
        self._numbering = Numbering(len(state))
        self._computed: set[int] = set()  # by OLD's pure instructions since the last fence that holds them
        self._anchors: dict[int, int] = {}  # what each of OLD's did
        self._loads: dict[tuple[int, int], deque[int]] = {}  # OLD's loose loads that have no counterpart yet

    def through(self, block: Block) -> State:
        """The state after the block."""
        new, counterpart = self._correspondence.new, self._correspondence.blocks[block.start]
        theirs = self._old_stretch(counterpart.start, counterpart.stop)
        for index in range(block.start, block.stop):
            self._step(index)
            if (effects := new.effects[index]).traits.kind is Kind.FENCE:
                self._resize(index)
                if not effects.traits.warpgroup:  # which the whole warp reaches together
                    self._expose(index, self._shared.uniform, "the warp's other lanes can find")
                if index in self._shared.bounds:
                    self._expose(index, self._shared.collective, "another collective region can find")
                if not (effects.traits.action is Action.BARRIER or effects.traits.warpgroup):
                    self._computed = set()
                theirs = self._old_stretch(theirs, counterpart.stop)
        if missing := [indices[0] for indices in self._loads.values() if indices]:
            message = f"{self._correspondence.describe(min(missing))} has no match in this block"
            raise Mismatch(Code.DIFFERENT_ORDER, message, new, block.stop - 1)
        if block.stop - 1 in new.departures:
            self._leave(block.stop - 1)
        return self._new + self._old

    def _old_stretch(self, start: int, stop: int) -> int:
        """Run OLD through its next fence. Returns where it then stands."""
        side, execute = self._correspondence.theirs, self._numbering.execute
        self._numbering.longest_sum = _LONGEST_SUM
        index = start - 1
        for index in range(start, stop):
            formula = self._old_formulas[index]
            if side.orderings[index] is Ordering.PURE:
                self._computed.add(execute(formula, self._old))
            elif epoch := side.epochs.get(index):
                key = epoch.others, execute(formula, self._old, index)
                self._loads.setdefault(key, deque()).append(index)
            else:
                self._anchors[index] = execute(formula, self._old, index)
                if self._correspondence.old.effects[index].traits.kind is Kind.FENCE:
                    break
        self._numbering.longest_sum = 4 * _LONGEST_SUM  # room for NEW's partial sums of OLD's longest
        return index + 1

    def _step(self, index: int) -> None:
        correspondence, formula, execute = (
            self._correspondence,
            self._new_formulas[index],
            self._numbering.execute,
        )
        if correspondence.ours.orderings[index] is Ordering.PURE:
            needless = (
                formula.terms is not None or correspondence.new.effects[index].traits.action is Action.NOTHING
            )
            if execute(formula, self._new) not in self._computed and not needless:
                message = "the original computes no such value in this stretch"
                raise Mismatch(Code.DIFFERENT_VALUE, message, correspondence.new, index)
        elif epoch := correspondence.ours.epochs.get(index):
            candidates = self._loads.get((epoch.others, self._numbering.signature(formula, self._new)))
            if not candidates:
                message = "the original makes no such load between the same stores and fences"
                raise Mismatch(Code.DIFFERENT_VALUE, message, correspondence.new, index)
            counterpart = correspondence.counterparts[index] = candidates.popleft()
            execute(formula, self._new, counterpart)
            if epoch.flags < correspondence.theirs.epochs[counterpart].flags:
                message = (
                    f"it overtakes a load that may read a flag, which "
                    f"{correspondence.describe(counterpart)} follows"
                )
                raise Mismatch(Code.DIFFERENT_ORDER, message, correspondence.new, index)
        elif (
            execute(formula, self._new, counterpart := correspondence.counterparts[index])
            != self._anchors[counterpart]
        ):
            message = f"its operands differ from those of {correspondence.describe(counterpart)}"
            raise Mismatch(Code.DIFFERENT_VALUE, message, correspondence.new, index)

    def _resize(self, index: int) -> None:
        """Registers that a setmaxnreg gives up come back with other contents."""
        if limit := self._correspondence.new.resizes.get(index):
            for place in range(BASE[File.R] + limit - RESERVED, len(self._new)):
                self._new[place] = self._old[place] = self._numbering.number(("lost", index, place))

    def _expose(self, index: int, places: list[int], who: str) -> None:
        """Other lanes may now use these registers: they must find what OLD leaves, and may leave anything."""
        if differing := sum(1 << place for place in places if self._new[place] != self._old[place]):
            message = f"{who} {names_of(differing)} here not as the original leaves it"
            raise Mismatch(Code.DIFFERENT_VALUE, message, self._correspondence.new, index)
        for place in places:
            self._new[place] = self._old[place] = self._numbering.number(("shared", index, place))

    def _leave(self, index: int) -> None:
        """Code outside the section may read and write any register."""
        if differing := sum(1 << place for place, value in enumerate(self._new) if value != self._old[place]):
            message = f"code outside the section finds {names_of(differing)} not as the original leaves it"
            raise Mismatch(Code.DIFFERENT_VALUE, message, self._correspondence.new, index)
        self._new, self._old = list(range(len(self._new))), list(range(len(self._new)))
