"""Live ranges. A web is one register from its writes to all the reads that they reach.

Webs that one wide operand covers form a node of the interference graph, which can only be renamed as a whole.
A guarded write may leave the old value in place, so it continues the web that it overwrites.
"""

from array import array
from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from subptx.analysis.cfg import Program, is_guarded
from subptx.analysis.collectives import collective_registers
from subptx.analysis.liveness import Liveness, Uses
from subptx.analysis.pending import Pending, after_waits, bits
from subptx.ir import IMPLICIT, Access, File


class Partition:
    """Disjoint sets of integers, each known by its lowest member."""

    def __init__(self, size: int = 0) -> None:
        self._parent = list(range(size))

    def add(self) -> int:
        """A new set of one."""
        self._parent.append(len(self._parent))
        return len(self._parent) - 1

    def find(self, member: int) -> int:
        """The lowest member of its set."""
        parent = self._parent
        while parent[member] != member:
            parent[member] = parent[parent[member]]
            member = parent[member]
        return member

    def join(self, first: int, second: int) -> None:
        """Make one set of two."""
        low, high = sorted((self.find(first), self.find(second)))
        self._parent[high] = low

    def numbered(self) -> list[int]:
        """For each member, the number of its set, counting from zero."""
        numbers: dict[int, int] = {}
        return [numbers.setdefault(self.find(member), len(numbers)) for member in range(len(self._parent))]


def span(access: Access) -> range:
    """The numbers of the registers that an access covers."""
    return range(access.number, access.number + access.width)


def both_ways(pairs: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rows of two numbers with their mirror images, each once, sorted."""
    one, other = pairs.T
    keys = np.sort(np.concatenate((one << 32 | other, other << 32 | one)))
    keys = keys[np.diff(keys, prepend=-1) != 0]  # np.unique hashes, which takes ten times as long
    return np.stack((keys >> 32, keys & 0xFFFFFFFF), axis=1)


def _mask(accesses: Iterable[Access]) -> int:
    mask = 0
    for access in accesses:
        mask |= ((1 << access.width) - 1) << access.number
    return mask


class Webs:
    """The webs of one register file, with what limits their renaming."""

    def __init__(self, program: Program, file: File) -> None:
        self.program = program
        self.file = file
        self.accesses = [[a for a in effects.accesses if a.file is file] for effects in program.effects]
        self.read: list[dict[int, int]] = [{} for _ in program.instructions]
        """For each instruction, the web in each register that it reads."""
        self.written: list[dict[int, int]] = [{} for _ in program.instructions]
        self.numbers: list[int] = []
        """For each web, the register that it is in."""
        self._entries: dict[int, dict[int, int]] = {}
        self._trace(Liveness(program, list(map(self._uses, range(len(self.accesses))))).live_in)
        self.undefined = list(self._entries.get(0, {}).values())
        """The webs that are read before anything has surely written them."""
        self.nodes, self.aligns, self.pinned = self._constrain()

    def of(self, index: int, access: Access) -> list[int]:
        """The webs that an access covers; none in code that cannot be reached."""
        webs = (self.written if access.write else self.read)[index]
        return [webs[number] for number in span(access) if number in webs]

    def _reads(self, index: int) -> list[Access]:
        partial = self._is_partial(index)
        return [access for access in self.accesses[index] if partial or not access.write]

    def _is_partial(self, index: int) -> bool:
        """Whether an instruction may leave the old value of its destination in place, wholly or in part."""
        return is_guarded(self.program.instructions[index].operation) or self.program.effects[index].merges

    def _uses(self, index: int) -> Uses:
        written = _mask(access for access in self.accesses[index] if access.write)
        return Uses(needed=_mask(self._reads(index)), written=written, killed=written)

    def _trace(self, live_in: list[int]) -> None:
        program, pieces = self.program, Partition()
        numbers: list[int] = []

        def start(number: int) -> int:
            numbers.append(number)
            return pieces.add()

        self._entries = {block: {n: start(n) for n in bits(live_in[block])} for block in program.reachable}
        for block in program.reachable:
            current = dict(self._entries[block])
            for index in range(*program.blocks[block]):
                read = self.read[index] = {n: current[n] for a in self._reads(index) for n in span(a)}
                partial = self._is_partial(index)
                writes = (n for a in self.accesses[index] if a.write for n in span(a))
                self.written[index] = {n: read[n] if partial else start(n) for n in writes}
                current.update(self.written[index])
            for successor in program.successors[block]:
                for number, piece in self._entries[successor].items():
                    pieces.join(piece, current[number])
        webs = pieces.numbered()
        for table in (*self.read, *self.written, *self._entries.values()):
            for number, piece in table.items():
                table[number] = webs[piece]
        self.numbers = list(dict(zip(webs, numbers, strict=True)).values())

    def _is_plain(self, index: int) -> bool:
        """Whether the instruction is known to work with its result in any of its sources' registers."""
        is_load = self.program.effects[index].traits.unit == "lsu"
        return is_load or all(access.width == 1 for access in self.accesses[index])

    def _constrain(self) -> tuple[list[int], list[int], set[int]]:
        """Each web's node, each node's alignment, and the webs that must stay where they are."""
        reserved = collective_registers(self.program) if self.file is File.R else ()
        together = Partition(len(self.numbers))
        pinned = {web for web, number in enumerate(self.numbers) if number in reserved}
        aligns: dict[int, int] = {}
        for index, accesses in enumerate(self.accesses):
            named = self.program.instructions[index].tag in self.program.kernel.pinned
            fields: dict[tuple[int, int], int] = {}
            for access in accesses:
                webs = self.of(index, access)
                for web in webs:
                    together.join(fields.setdefault((access.operand, access.part), web), web)
                    aligns[web] = max(aligns.get(web, 1), access.align)
                if named or access.operand == IMPLICIT:
                    pinned.update(webs)
            if not self._is_plain(index):
                for number in self.read[index].keys() & self.written[index].keys():
                    together.join(self.read[index][number], self.written[index][number])
        nodes = together.numbered()
        by_node = [1] * (max(nodes, default=-1) + 1)
        for web, align in aligns.items():
            by_node[nodes[web]] = max(by_node[nodes[web]], align)
        # Code outside the section expects its values in certain registers, and we do not know which.
        return nodes, by_node, set(range(len(nodes))) if self.program.leaves else pinned

    def bank_movable_nodes(self) -> list[list[int]]:
        """The webs of each node that no alignment or pin holds in its bank."""
        held = {self.nodes[web] for web in (*self.pinned, *self.undefined)}
        members: dict[int, list[int]] = {}
        for web, node in enumerate(self.nodes):
            if self.aligns[node] == 1 and node not in held:
                members.setdefault(node, []).append(web)
        return list(members.values())

    def live_out(self, block: int) -> set[int]:
        """The webs whose values are needed after a block."""
        return {web for after in self.program.successors[block] for web in self._entries[after].values()}

    def live_in(self, block: int) -> set[int]:
        """The webs whose values a block receives."""
        return set(self._entries[block].values())

    def live_after(self) -> Iterator[tuple[int, set[int]]]:
        """Each instruction that can run, with the webs that hold a register once it has written its results.

        Each block is walked backwards, and the set is reused from one instruction to the next.
        """
        for block in self.program.reachable:
            live = self.live_out(block)
            for index in reversed(range(*self.program.blocks[block])):
                written = self.written[index].values()
                live.update(written)
                yield index, live
                live.difference_update(written)
                live.update(self.read[index].values())

    def interference(self, pending: Pending | None) -> NDArray[np.int64]:
        """The pairs of webs that cannot share a register, both ways round, sorted.

        With `pending`, a register also stays reserved until the wait for the operation that uses it late.
        """
        first, second = array("q"), array("q")
        for one, other in combinations(self.undefined, 2):
            first.append(one)
            second.append(other)
        reserved = self._reserved(pending) if pending else {}
        for index, live in self.live_after():
            others = array("q", live)
            others.extend(reserved.get(index, ()))
            if not self._is_plain(index):
                others.extend(self.read[index].values())
            for web in self.written[index].values():
                first += array("q", [web]) * len(others)
                second += others
        pairs = np.stack((first, second), axis=1)
        ours, theirs = np.asarray(self.numbers, dtype=np.int64)[pairs].T
        return both_ways(pairs[ours != theirs])  # webs that share a register now may go on doing so

    def _reserved(self, pending: Pending) -> dict[int, set[int]]:
        """For each instruction that writes, the webs that late operations may be using meanwhile."""
        controls = [instruction.control for instruction in self.program.instructions]
        held = [
            [web for access in accesses if access.file is self.file for web in self.of(owner, access)]
            for owner, accesses in zip(pending.owner, pending.accesses, strict=True)
        ]
        holding = sum(1 << bit for bit, webs in enumerate(held) if webs)
        known: dict[int, set[int]] = {}
        reserved = {}
        for index, state in enumerate(pending.solve()):
            if self.written[index]:
                busy = after_waits(state, controls[index].wait)[-1] & holding
                if busy not in known:
                    known[busy] = {web for bit in bits(busy) for web in held[bit]}
                reserved[index] = known[busy]
        return reserved
