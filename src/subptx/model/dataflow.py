"""Which instruction feeds which: the writers and readers of each live range."""

from bisect import bisect_left
from collections import defaultdict

from subptx.analysis.cfg import Program, is_guarded
from subptx.analysis.webs import Webs
from subptx.ir import Access, Address, File, Flow, Operation


def memory_operand(operation: Operation) -> int | None:
    """The place of the last address that is not a constant's: of a copy, that is the source."""
    places = [n for n, o in enumerate(operation.operands) if isinstance(o, Address) and o.prefix != "c"]
    return places[-1] if places else None


class Dataflow:
    """For each instruction, those that wrote what it reads, and those that read what it writes."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.sources: list[list[tuple[Access, int]]] = [[] for _ in program.instructions]
        self.users: list[list[int]] = [[] for _ in program.instructions]
        self._loop_ends = [program.blocks[max(loop)].end for loop in program.loops]
        for file in (File.R, File.UR, File.P, File.UP):
            self._add(Webs(program, file))

    def _add(self, webs: Webs) -> None:
        writers: dict[int, list[int]] = defaultdict(list)
        for index, written in enumerate(webs.written):
            for web in written.values():
                writers[web].append(index)
        for block in self.program.reachable:
            for index in range(*self.program.blocks[block]):
                for access in (access for access in webs.accesses[index] if not access.write):
                    for writer in self._nearest(writers[webs.read[index][access.number]], block, index):
                        self.sources[index].append((access, writer))
                        self.users[writer].append(index)

    def _nearest(self, writers: list[int], block: int, reader: int) -> list[int]:
        """A few of a web's writers: the last two before a reader, and the last in each loop around it."""
        place = bisect_left(writers, reader)
        before = writers[max(place - 2, 0) : place]
        if before and before[-1] >= self.program.blocks[block].start:
            return before if is_guarded(self.program.instructions[before[-1]].operation) else before[-1:]
        ends = {bisect_left(writers, self._loop_ends[loop]) for loop in self.program.nests[block]}
        return before + [writers[end - 1] for end in sorted(ends) if end > place]

    def conditions(self, index: int) -> list[int]:
        """What set the predicates that an instruction reads."""
        return [writer for access, writer in self.sources[index] if access.file in (File.P, File.UP)]

    def values(self, index: int) -> list[int]:
        """What wrote the other registers that it reads."""
        return [writer for access, writer in self.sources[index] if access.file in (File.R, File.UR)]

    def address(self, index: int) -> list[int]:
        """What wrote the registers of its address, leaving out a descriptor."""
        operation = self.program.instructions[index].operation
        place = memory_operand(operation)
        if place is None:
            return []
        first = getattr(operation.operands[place], "selector", None) is not None
        return [w for access, w in self.sources[index] if access.operand == place and access.part >= first]

    def jumps(self, index: int) -> bool:
        """Whether it can change the flow."""
        return self.program.effects[index].traits.flow is not Flow.NEXT
