"""From SSA form back to a kernel, with as many registers as is asked for.

Control codes are left as they were lifted, so scoreboards and stalls must be assigned afterwards.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from subptx.analysis.pending import bits
from subptx.ir import ZERO, Action, Control, File, Imm, Instruction, Item, Kernel, Label, Operation, Reg
from subptx.regalloc.allocator import fewest_registers
from subptx.regalloc.coalescing import Coalescing, Manner
from subptx.regalloc.copies import FIXED, Line, Variables
from subptx.regalloc.interference import Ints
from subptx.regalloc.placement import Placement
from subptx.ssa.code import Code, Value
from subptx.target.idioms import copy

_RZ, _PT = Reg(File.R, ZERO), Reg(File.P, ZERO)


class Lowering:
    """Some code, which must not change any more."""

    def __init__(self, code: Code) -> None:
        self._code, self._program = code, code.program
        self._machine = code.program.target.machine
        self._variables = Variables(code)
        self._placements: dict[Manner, list[Placement]] = {}
        self.resizes = any(each.traits.action is Action.RESIZE_REGISTERS for each in code.program.effects)
        self.keeps_count = self.resizes or bool(code.departures) or not code.program.kernel.entry
        """Whether it must declare as many registers as before, since other code relies on that."""

    def kernel(self, most: int) -> Kernel | None:
        """The kernel with at most so many declared registers; None if they are too few."""
        if self.keeps_count:
            most = min(most, self._program.kernel.registers)
        limits = np.full(len(self._variables.files), self._machine.files[File.P]), self._limits(most)
        for manner in Manner:
            if manner not in self._placements:
                coalescing = Coalescing(self._variables, manner)
                self._placements[manner] = [
                    Placement(self._variables, coalescing, x) for x in (File.P, File.R)
                ]
            predicates, words = self._placements[manner]
            flags = predicates.registers(limits[0])
            if flags is not None and (numbers := words.registers(limits[1])) is not None:
                kernel = self._written(flags | numbers)
                return kernel if self.resizes or kernel.registers <= most else None
        return None

    def _limits(self, most: int) -> Ints:
        """By variable, the first register that it cannot have. With setmaxnreg, that depends on the
        blocks in which it lives."""
        variables = self._variables
        if not self.resizes:
            return np.full(len(variables.files), most - self._machine.reserved_registers)
        limits = np.full(len(variables.files), self._machine.files[File.R])
        counts = fewest_registers(self._program)
        for block, touched in variables.touched.items():
            own = [each for each in bits(touched) if variables.files[each] is File.R]
            highest = max(
                [
                    counts[block] - self._machine.reserved_registers - 1,
                    self._highest_in(range(*self._program.blocks[block])),
                    *(variables.homes[x] or 0 for x in own),
                ]
            )
            limits[own] = np.minimum(limits[own], highest + 1)
        return limits

    def _highest_in(self, indices: range) -> int:
        accesses = (access for index in indices for access in self._program.effects[index].accesses)
        return max((x.number + x.width - 1 for x in accesses if x.file is File.R), default=0)

    def _written(self, registers: dict[int, int]) -> Kernel:
        program = self._program
        tags = count(max(each.tag for each in program.instructions) + 1)
        blocks: dict[int, list[Instruction]] = {}
        highest = max([0, *(number for file, number in self._code.fixed if file is File.R)])
        highest = max(
            [highest, *(x for each, x in registers.items() if self._variables.files[each] is File.R)]
        )
        for block, (start, end) in enumerate(program.blocks):
            if block in self._variables.lines:
                written = (self._instruction(line, registers, tags) for line in self._variables.lines[block])
                # A block that has lost all its work stays a block.
                blocks[start] = list(filter(None, written)) or [Instruction(copy(_RZ, _RZ), tag=next(tags))]
            else:
                blocks[start], highest = (
                    program.instructions[start:end],
                    max(highest, self._highest_in(range(start, end))),
                )
        body: list[Item] = []
        indices = count()
        for item in program.kernel.body:
            body += [item] if isinstance(item, Label) else blocks.get(next(indices), ())
        needed = highest + 1 + self._machine.reserved_registers
        declared = program.kernel.registers if self.keeps_count else needed
        return replace(program.kernel, body=tuple(body), registers=declared)

    def _instruction(self, line: Line, registers: dict[int, int], tags: Iterator[int]) -> Instruction | None:
        def number(variable: int, value: Value) -> int:
            found = value.home if variable == FIXED else registers[variable]
            assert found is not None
            return found

        if (statement := line.statement) is None:
            source, result = registers[line.reads[0]], registers[line.writes[0]]
            return (
                None
                if source == result
                else Instruction(self._copy(line, source, result), Control(), next(tags))
            )
        guard = statement.guard
        operation = statement.pattern.filled(
            list(map(number, line.reads, statement.sources)),
            list(map(number, line.writes, statement.results)),
            Reg(guard.file, number(line.guard, guard), invert=statement.inverted) if guard else None,
        )
        return Instruction(operation, statement.control, next(tags) if statement.tag < 0 else statement.tag)

    def _copy(self, line: Line, source: int, result: int) -> Operation:
        file = self._variables.files[line.reads[0]]
        if file is File.R:
            return copy(Reg(file, result), Reg(file, source))
        operands = Reg(file, result), _PT, Reg(file, source), _PT, _PT, Imm(0x80), Imm(0)
        return Operation("PLOP3", ("LUT",), operands)
