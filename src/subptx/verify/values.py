"""Value numbering of both kernels at once, to a fixed point over their common graph.

A state gives every register of OLD and of NEW a number; registers with the same number hold the same bits.
It starts from "all that the first path shows", and paths that arrive later only take equalities away. So a
mismatch is final when it is met, and a fixed point without one holds on every path.
"""

import heapq
from collections.abc import Hashable, Iterable

from subptx.ir import File, Kind
from subptx.verify.findings import Code
from subptx.verify.flow import Block
from subptx.verify.formulas import Formula, Formulas
from subptx.verify.limits import RESERVED, limit_set_by
from subptx.verify.pairing import Difference, Pairing
from subptx.verify.program import Program
from subptx.verify.registers import BASE, names_of

State = list[int]
"""NEW's registers, then OLD's, each in the order of a register set's bits."""


def prove_values(pairing: Pairing) -> None:
    """Raises Difference unless every instruction of NEW receives the values that it does in OLD."""
    _FixedPoint(pairing).solve()


def _renumbered(values: Iterable[Hashable]) -> State:
    """The same equalities, numbered in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(value, len(numbers)) for value in values]


class _FixedPoint:
    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._graph = pairing.new.graph
        self._formulas = Formulas(pairing.new), Formulas(pairing.old)
        sides = pairing.new, pairing.old
        self._size = max(BASE[File.R], *(max(p.reads + p.writes).bit_length() for p in sides))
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
            state = _Run(self._pairing, self._formulas, self._entries[block.start]).through(block)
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
            new = _clobbered(self._pairing.new, caller.callees)
            old = _clobbered(self._pairing.old, self._pairing.blocks[caller.start].callees)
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
                everything = block.leaves or limit_set_by(program.operations[index])
                clobbered |= -1 if everything else program.writes[index]
    return clobbered


class _Run:
    """One symbolic run through a block and its twin. Equal computations get equal numbers."""

    def __init__(self, pairing: Pairing, formulas: tuple[Formulas, Formulas], state: State) -> None:
        self._pairing = pairing
        self._new_formulas, self._old_formulas = formulas
        self._new, self._old = state[: len(state) // 2], state[len(state) // 2 :]
        self._first_free = len(state)
        self._numbers: dict[Hashable, int] = {}

    def through(self, block: Block) -> State:
        """The state after the block."""
        new, twin = self._pairing.new, self._pairing.blocks[block.start]
        theirs = twin.start
        computed: set[int] = set()
        anchors: dict[int, int] = {}
        fresh = True
        for index in range(block.start, block.stop):
            if fresh:
                theirs, computed, anchors = self._old_stretch(theirs, twin.stop)
            kind, formula = new.effects[index].traits.kind, self._new_formulas[index]
            number = self._execute(formula, self._new, self._pairing.twins.get(index))
            if kind is not Kind.PURE and number != anchors[self._pairing.twins[index]]:
                message = (
                    f"its operands differ from those of {self._pairing.describe(self._pairing.twins[index])}"
                )
                raise Difference(Code.DIFFERENT_VALUE, message, new, index)
            if kind is Kind.PURE and not (number in computed or formula.copy or _is_nop(new, index)):
                message = "the original computes no such value in this stretch"
                raise Difference(Code.DIFFERENT_VALUE, message, new, index)
            fresh = kind is Kind.FENCE
            if fresh:
                self._resize(index)
        self._old_stretch(theirs, twin.stop)
        if block.leaves or block.start in new.graph.outer_returns:
            self._leave(block.stop - 1)
        return self._new + self._old

    def _old_stretch(self, start: int, stop: int) -> tuple[int, set[int], dict[int, int]]:
        """Run OLD through its next fence. Returns where it stands, its pure values, and its anchors'."""
        computed, anchors = set(), {}
        for index in range(start, stop):
            kind = self._pairing.old.effects[index].traits.kind
            if kind is Kind.PURE:
                computed.add(self._execute(self._old_formulas[index], self._old, None))
            else:
                anchors[index] = self._execute(self._old_formulas[index], self._old, index)
                if kind is Kind.FENCE:
                    return index + 1, computed, anchors
        return stop, computed, anchors

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, self._first_free + len(self._numbers))

    def _execute(self, formula: Formula, registers: State, anchor: int | None) -> int:
        """Apply an instruction. An anchor's results are its own: two loads of one address may differ."""
        number_of = self._number
        guard = formula.guard and (formula.guard.shape, *[registers[p] for p in formula.guard.places])
        commuting = sorted(
            [number_of((s.shape, *[registers[p] for p in s.places])) for s in formula.commuting]
        )
        inputs = [registers[place] for place in formula.ordered]
        number = number_of((formula.head, anchor, guard, *commuting, *inputs))
        for position, place in enumerate(formula.results):
            value = inputs[0] if formula.copy else number_of(("result", number, position))
            if guard and value != registers[place]:
                value = number_of(("either", guard, value, registers[place]))
            registers[place] = value
        return number

    def _resize(self, index: int) -> None:
        """Registers that a setmaxnreg gives up come back with other contents."""
        if limit := limit_set_by(self._pairing.new.operations[index]):
            for place in range(BASE[File.R] + limit - RESERVED, len(self._new)):
                self._new[place] = self._old[place] = self._number(("lost", index, place))

    def _leave(self, index: int) -> None:
        """Code outside the section may read and write any register."""
        if differing := sum(1 << place for place, value in enumerate(self._new) if value != self._old[place]):
            message = f"code outside the section finds {names_of(differing)} not as the original leaves it"
            raise Difference(Code.DIFFERENT_VALUE, message, self._pairing.new, index)
        self._new, self._old = list(range(len(self._new))), list(range(len(self._new)))


def _is_nop(program: Program, index: int) -> bool:
    return program.operations[index].opcode == "NOP"
