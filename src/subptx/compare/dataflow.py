"""Which instruction feeds which. This follows the order of the code, which is near enough for evidence."""

from collections.abc import Iterator

from subptx.analysis.cfg import Program, is_guarded
from subptx.ir import Access, Address, File, Flow, Operation

_Register = tuple[File, int]


def _registers(access: Access) -> Iterator[_Register]:
    return ((access.file, access.number + part) for part in range(access.width))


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
        heads = {min(loop): loop for loop in reversed(program.loops)}
        writers: dict[_Register, tuple[int, ...]] = {}
        for number, block in enumerate(program.blocks):
            if number in heads:
                for register, index in self._last_writers(heads[number]).items():
                    writers[register] = (*writers.get(register, ()), index)
            for index in range(*block):
                self._step(index, writers)

    def _last_writers(self, loop: set[int]) -> dict[_Register, int]:
        blocks, effects = self.program.blocks, self.program.effects
        indices = (index for block in sorted(loop) for index in range(*blocks[block]))
        return {r: i for i in indices for a in effects[i].accesses if a.write for r in _registers(a)}

    def _step(self, index: int, writers: dict[_Register, tuple[int, ...]]) -> None:
        accesses = self.program.effects[index].accesses
        for access in accesses:
            if not access.write:
                for writer in writers.get((access.file, access.number), ()):
                    self.sources[index].append((access, writer))
                    self.users[writer].append(index)
        guarded = is_guarded(self.program.instructions[index].operation)
        for access in accesses:
            if access.write:
                for register in _registers(access):
                    writers[register] = (*writers.get(register, ())[-1:], index) if guarded else (index,)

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
