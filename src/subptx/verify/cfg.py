"""The checks' own control-flow graph: blocks, their edges, and the subroutines among them."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from subptx.errors import Unsupported
from subptx.ir import (
    ZERO,
    Action,
    Effects,
    File,
    Flow,
    Instruction,
    Kernel,
    Label,
    LabelRef,
    Operation,
    Reg,
    Traits,
)
from subptx.target.effects import tests_carry


class Block(NamedTuple):
    """Instructions from `start` up to `stop`. Other blocks are named by their starts."""

    start: int
    stop: int
    jumps: tuple[int, ...]  # what can follow within the same subroutine, without a call
    callees: tuple[int, ...] = ()  # subroutines that it calls; they return to `stop`
    returns: bool = False
    leaves: bool = False  # it calls code outside the section, which returns to `stop`

    @property
    def successors(self) -> tuple[int, ...]:
        """Every block that it leads to, the one after its call included."""
        return (*self.jumps, *self.callees, self.stop) if self.callees else self.jumps


class Graph:
    """The blocks of a kernel that can be reached, in the order of the code."""

    def __init__(
        self, kernel: Kernel, instructions: Sequence[Instruction], effects: Sequence[Effects]
    ) -> None:
        self._kernel = kernel
        self._instructions = instructions
        self._effects = effects
        self._flows = [each.traits.flow for each in effects]
        self.places = _places(kernel)
        """The index of the instruction after each label."""
        leaders, self._return_addresses = self._named_places()
        self._stops = sorted(leaders | _ends(instructions, effects))
        self.blocks = self._explore()
        self.bodies = {
            callee: self._body(callee) for callee in {c for b in self.blocks.values() for c in b.callees}
        }
        """By subroutine, its blocks, without those of the subroutines that it calls."""
        self.callers: dict[int, list[Block]] = {}
        """By returning block, the blocks whose calls it can end."""
        for block in self.blocks.values():
            for callee in block.callees:
                for start in self.bodies[callee]:
                    if self.blocks[start].returns:
                        self.callers.setdefault(start, []).append(block)
        self.outer_returns = {start for start in self._body(0) if self.blocks[start].returns}
        """The blocks that return out of the section."""
        if kernel.entry and self.outer_returns:
            raise Unsupported("it has a return that matches no call")

    def following(self, block: Block) -> list[int]:
        """The blocks that can run next. A call leads into its callee, and a return to every caller."""
        return [*block.jumps, *block.callees, *(caller.stop for caller in self.callers.get(block.start, ()))]

    def _named_places(self) -> tuple[set[int], set[int]]:
        """The places that instructions name, and those that a MOV or a relocation puts in a register."""
        named = {self.places[label] for labels in self._kernel.destinations.values() for label in labels}
        loaded = set()
        for instruction, flow in zip(self._instructions, self._flows, strict=True):
            operands = instruction.operation.operands
            for operand in operands:
                if type(operand) is LabelRef:
                    named.add(self.places[operand.label])
                    if flow is Flow.NEXT and isinstance(operands[0], Reg) and operands[0].file is not File.B:
                        loaded.add(self.places[operand.label])
        return named, loaded | (set(self.places.values()) - named)

    def _explore(self) -> dict[int, Block]:
        blocks: dict[int, Block] = {}
        work = [0]
        while work:
            start = work.pop()
            if start not in blocks:
                block = blocks[start] = self._block(start)
                work += block.successors
        return dict(sorted(blocks.items()))

    def _block(self, start: int) -> Block:
        following = bisect_right(self._stops, start)
        if following == len(self._stops) or start >= len(self._flows):
            raise Unsupported("execution can run past its last instruction")
        stop = self._stops[following]
        if self._flows[stop - 1] is not Flow.NEXT:
            return self._ended_by_flow(start, stop)
        traps = _is_trap(self._instructions[stop - 1].operation, self._effects[stop - 1].traits)
        return Block(start, stop, () if traps else (stop,))

    def _ended_by_flow(self, start: int, stop: int) -> Block:
        instruction, traits = self._instructions[stop - 1], self._effects[stop - 1].traits
        flow = traits.flow
        onward = (stop,) if _is_conditional(instruction.operation, traits) else ()
        if flow in (Flow.EXIT, Flow.RETURN):
            return Block(start, stop, onward, returns=flow is Flow.RETURN)
        targets = self._targets(instruction, flow)
        if flow is Flow.CALL and not targets:
            return Block(start, stop, (stop,), leaves=True)
        if not targets:
            raise Unsupported(f"the targets of a {instruction.operation.opcode} are not known")
        # ptxas also jumps with CALL; it then loads no return address.
        if flow is Flow.CALL and (stop in self._return_addresses or not traits.may_not_return):
            return Block(start, stop, onward, callees=targets)
        return Block(start, stop, targets + onward)

    def _targets(self, instruction: Instruction, flow: Flow) -> tuple[int, ...]:
        operands = instruction.operation.operands
        through_register = any(isinstance(o, Reg) and o.file in (File.R, File.UR) for o in operands)
        if flow is Flow.INDIRECT or (flow is Flow.CALL and through_register):
            labels = self._kernel.destinations.get(instruction.tag, ())
        else:
            labels = tuple(operand.label for operand in operands if isinstance(operand, LabelRef))
        return tuple(self.places[label] for label in labels)

    def _body(self, entry: int) -> set[int]:
        body: set[int] = set()
        work = [entry]
        while work:
            block = self.blocks[work.pop()]
            if block.start not in body:
                body.add(block.start)
                work += [*block.jumps, *([block.stop] if block.callees else [])]
        return body


def _ends(instructions: Sequence[Instruction], effects: Sequence[Effects]) -> set[int]:
    """The places behind the instructions that may not go on to the next."""
    onward, trap = Flow.NEXT, Action.TRAP
    return {
        place
        for place, (instruction, each) in enumerate(zip(instructions, effects, strict=True), 1)
        if each.traits.flow is not onward
        or (each.traits.action is trap and _is_trap(instruction.operation, each.traits))
    }


def _places(kernel: Kernel) -> dict[str, int]:
    places: dict[str, int] = {}
    for position, item in enumerate(kernel.body):
        if isinstance(item, Label):
            places[item.name] = position - len(places)
    return places


def _is_trap(operation: Operation, traits: Traits) -> bool:
    return traits.action is Action.TRAP and operation.guard is None


def _is_conditional(operation: Operation, traits: Traits) -> bool:
    tests = [
        o
        for o in (operation.guard, *operation.operands)
        if isinstance(o, Reg) and o.file in (File.P, File.UP)
    ]
    if any(test.number != ZERO or test.invert for test in tests):
        return True
    return tests_carry(operation) or traits.tests_convergence
