"""Register allocation: give every live range a register, in the bank that is hinted at where possible.

It serves compiled code, whose registers are a valid start, and virtual registers, which are not.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from subptx.analysis.cfg import Program
from subptx.analysis.collectives import collective_registers
from subptx.analysis.pending import Pending
from subptx.analysis.webs import Partition, Webs, both_ways
from subptx.ir import GUARD, IMPLICIT, Action, File, Imm, Instruction, Kernel, registers_of, with_registers
from subptx.regalloc.interference import NO_HINT, UNPLACED, InterferenceGraph, Ints, starts_of
from subptx.target import target_for
from subptx.target.abi import STACK_POINTER


class Allocator:
    """The registers of one file. Webs that `keep` their registers are never moved."""

    def __init__(self, webs: Webs, pending: Pending | None, limit: int, keep: Iterable[int]) -> None:
        self.webs = webs
        self.numbers = np.array(webs.numbers, dtype=np.int64)
        self.nodes = np.array(webs.nodes, dtype=np.int64)
        self.offsets = self.numbers - self._by_node(self.numbers, np.minimum)[self.nodes]
        self._keep_apart(webs.interference(pending))
        self._limits = _limits(webs, limit)
        self._kept = np.zeros(len(self.numbers), dtype=np.bool_)
        self._kept[[*keep, *webs.pinned]] = True
        self._homes = self._by_node(self.numbers, np.minimum)
        self._aligns = np.array(webs.aligns, dtype=np.int64)
        self.place = self._homes.copy()
        """By node, the register of its lowest web."""

    def reserve(self, numbers: Iterable[int]) -> None:
        """Leave these registers to the webs that have them now, also where none of those is live."""
        pairs = [self._interference]
        for own in (self.numbers == number for number in numbers):
            if own.any():
                self._kept |= own
                others = np.flatnonzero(~own)
                pairs.append(np.stack((others, np.full_like(others, own.argmax())), axis=1))
        self._keep_apart(both_ways(np.concatenate(pairs)))

    def _keep_apart(self, pairs: Ints) -> None:
        self._interference = pairs
        self._neighbour_starts = starts_of(pairs[:, 0], len(self.numbers))
        self._neighbours = np.ascontiguousarray(pairs[:, 1])

    def _by_node(self, values: Ints, combine: np.ufunc) -> Ints:
        result = np.zeros(len(self.webs.aligns), dtype=np.int64)
        result[self.nodes] = values
        combine.at(result, self.nodes, values)
        return result

    def graph(self, hints: Mapping[int, tuple[int, int]] | None = None) -> InterferenceGraph:
        """The input of colouring.py. Hints give, by node, a parity and its worth."""
        members = np.argsort(self.nodes, kind="stable")
        kept = self._by_node(self._kept.astype(np.int64), np.maximum) > 0
        highest = self._by_node(self._limits - 1 - self.offsets, np.minimum)
        hint, worth = np.full_like(self.place, NO_HINT), np.zeros_like(self.place)
        for node, (parity, value) in (hints or {}).items():
            hint[node], worth[node] = parity, value
        return InterferenceGraph(
            starts_of(self.nodes[members], len(self.place)),
            members,
            self.nodes,
            self.offsets,
            self._neighbour_starts,
            self._neighbours,
            np.where(kept, self._homes, self._homes % self._aligns),
            np.where(kept, self._homes, highest),
            self._aligns,
            hint,
            worth,
            min(self.webs.program.kernel.registers, int(self.numbers.max()) + 1),
        )

    def registers(self) -> Ints:
        """By web, the register that it has now."""
        return self.place[self.nodes] + self.offsets

    def place_nodes(self, nodes: Ints, hints: Mapping[int, tuple[int, int]] | None = None) -> bool:
        """Place these nodes, the kept, the wide and the long-lived first. False if they do not fit."""
        from subptx.regalloc.colouring import place_all  # this loads numba, which most kernels never need

        graph = self.graph(hints)
        degree = self._by_node(np.diff(self._neighbour_starts), np.add)[nodes]
        free = graph.highest[nodes] != graph.lowest[nodes]
        order = nodes[np.lexsort((-degree, -graph.align[nodes], free))]
        self.place[nodes] = UNPLACED
        return not len(nodes) or place_all(graph, self.place, order, 20_000 + 8 * len(self.place))

    def follow(self, hints: Mapping[int, tuple[int, int]]) -> None:
        """Move as many nodes as fit to the banks that are hinted at."""
        from subptx.regalloc.colouring import follow_hints

        if hints:
            follow_hints(self.graph(hints), self.place, attempts=6000)

    def coalesce(self, links: Sequence[tuple[int, int]]) -> bool:
        """Give linked webs one register, where they are never live together. False if that does not fit."""
        chains = Partition(len(self.numbers))
        sizes = np.bincount(self.nodes)
        alone = (sizes[self.nodes] == 1) & ~self._kept
        members = {web: [web] for link in links for web in link}
        chain_of = np.arange(len(self.numbers))

        def tie(first: int, second: int) -> bool:
            low, high = sorted((chains.find(first), chains.find(second)))
            smaller, other = (low, high) if len(members[low]) < len(members[high]) else (high, low)
            if low == high or any((chain_of[self._around(web)] == other).any() for web in members[smaller]):
                return False
            chains.join(low, high)
            chain_of[members[high]] = low
            members[low] += members.pop(high)
            return True

        for one, other in links:
            if alone[one] and alone[other]:
                tie(one, other)
        homes = {chain: chain for chain in members}
        # A chain joins part of a vector only if it both leaves and re-enters it, as a loop's sum does.
        ends = Counter(
            (chains.find(one), other)
            for link in links
            for one, other in (link, link[::-1])
            if alone[one] > alone[other]
        )
        for (chain, anchor), count in ends.items():
            if count > 1 and alone[members[chains.find(chain)]].all() and tie(chain, anchor):
                homes[chains.find(anchor)] = anchor
        for chain, webs in members.items():
            self.nodes[webs], self.offsets[webs] = self.nodes[homes[chain]], self.offsets[homes[chain]]
        return self._move(np.unique(self.nodes[self.registers() != self.numbers]))

    def separate(self, wanted: Iterable[tuple[int, int]]) -> bool:
        """Give the second web of each pair another register than the first. False changes nothing."""
        pairs = np.array(list(wanted), np.int64).reshape(-1, 2)
        pairs = pairs[(self.nodes[pairs[:, 0]] != self.nodes[pairs[:, 1]]) & ~self._kept[pairs[:, 1]]]
        registers = self.registers()
        clashing = pairs[registers[pairs[:, 0]] == registers[pairs[:, 1]], 1]
        before = self._interference
        self._keep_apart(both_ways(np.concatenate((before, pairs))))
        if not (fits := self._move(np.unique(self.nodes[clashing]))):
            self._keep_apart(before)
        return fits

    def _move(self, nodes: Ints) -> bool:
        """Place these nodes again, or failing that all. Each keeps its bank if it can."""
        before = self.place.copy()
        hints = {node: (place % 2, 1) for node, place in enumerate(before.tolist())}
        if self.place_nodes(nodes, hints) or self.place_nodes(np.unique(self.nodes), hints):
            self.follow(hints)
            return True
        self.place = before
        return False

    def _around(self, web: int) -> Ints:
        return self._neighbours[self._neighbour_starts[web] : self._neighbour_starts[web + 1]]

    def renamed(self) -> Kernel:
        """The kernel with every web in its present register."""
        webs, registers = self.webs, self.registers().tolist()
        kernel = webs.program.rebuilt([_rename(webs, i, registers) for i in range(len(webs.accesses))])
        if webs.file is not File.R:
            return kernel
        declared = max(registers, default=0) + 1 + target_for(kernel.arch).machine.reserved_registers
        return replace(
            kernel, registers=kernel.registers if _resizes(webs.program) else max(kernel.registers, declared)
        )


def reallocator(kernel: Kernel, registers: int) -> Allocator:
    """An allocator for the R registers of code that has control codes, and may declare so many."""
    program = Program(kernel)
    webs, limit = Webs(program, File.R), registers - program.target.machine.reserved_registers
    allocator = Allocator(webs, Pending(program), limit, keep=webs.undefined)
    # Debuggers and sanitizers use the stack pointer even where the kernel does not.
    allocator.reserve({STACK_POINTER.number, *collective_registers(program)})
    return allocator


def _rename(webs: Webs, index: int, registers: list[int]) -> Instruction:
    instruction = webs.program.instructions[index]
    operation = instruction.operation
    for access in webs.accesses[index]:
        web = (webs.written if access.write else webs.read)[index].get(access.number)
        if web is None or registers[web] == access.number or access.operand == IMPLICIT:
            continue
        shift = registers[web] - access.number
        if access.operand == GUARD and operation.guard:
            operation = operation._replace(guard=operation.guard._replace(number=registers[web]))
            continue
        operands = list(operation.operands)
        parts = list(registers_of(operands[access.operand]))
        named = registers_of(instruction.operation.operands[access.operand])[access.part]
        parts[access.part] = named._replace(number=named.number + shift)
        operands[access.operand] = with_registers(operands[access.operand], parts)
        operation = operation._replace(operands=tuple(operands))
    return instruction._replace(operation=operation)


def _resizes(program: Program) -> dict[int, int]:
    """The setmaxnreg instructions, with the count that each sets."""
    return {
        index: operand.value
        for index, instruction in enumerate(program.instructions)
        if program.effects[index].traits.action is Action.RESIZE_REGISTERS
        for operand in instruction.operation.operands
        if isinstance(operand, Imm)
    }


def fewest_registers(program: Program) -> dict[int, int]:
    """By block, the lowest register count that setmaxnreg may have left anywhere in it."""
    resizes = _resizes(program)

    def counts(block: int, count: int) -> list[int]:
        return [count, *(resizes[index] for index in range(*program.blocks[block]) if index in resizes)]

    entries = program.propagate(program.kernel.registers, lambda block, count: counts(block, count)[-1], min)
    return {block: min(counts(block, count)) for block, count in entries.items()}


def _limits(webs: Webs, limit: int) -> Ints:
    """By web, the first register that it cannot have. After setmaxnreg that depends on where it lives."""
    program = webs.program
    limits = np.full(len(webs.numbers), limit, dtype=np.int64)
    resizes = _resizes(program)
    if not resizes or webs.file is not File.R:
        return limits
    reserved = program.target.machine.reserved_registers
    limits[:] = program.target.machine.files[File.R]

    def through(block: int, count: int) -> int:
        touched = webs.live_in(block)
        for index in range(*program.blocks[block]):
            if index in resizes:
                np.minimum.at(limits, list(touched), count - reserved)
                count = resizes[index]
            touched.update(webs.written[index].values())
        np.minimum.at(limits, list(touched), count - reserved)
        return count

    program.propagate(program.kernel.registers, through, min)
    np.maximum(limits, np.array(webs.numbers) + 1, out=limits)
    return limits
