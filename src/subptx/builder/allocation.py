"""Real registers for a Builder's variables, from the optimiser's allocator."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from subptx.analysis.cfg import Program, is_guarded
from subptx.analysis.pressure import registers_in_use
from subptx.analysis.webs import Webs, span
from subptx.builder.values import FIRST_VIRTUAL, Variable, fault
from subptx.ir import ZERO, File, Instruction, Kernel, Reg
from subptx.model.occupancy import register_budget
from subptx.regalloc.allocator import Allocator
from subptx.target import target_for
from subptx.target.effects import alignment
from subptx.target.idioms import copy

_KINDS = {
    File.R: "registers",
    File.UR: "uniform registers",
    File.P: "predicates",
    File.UP: "uniform predicates",
    File.B: "convergence barriers",
}
_BIRTH = -2  # the tag of a write that only marks where a value's life starts


def allocate(kernel: Kernel, variables: Sequence[Variable], most: int) -> Kernel:
    """The kernel in real registers, at most so many, and no more than lets the most warps run."""
    machine = target_for(kernel.arch).machine
    for file in File:
        own = [each for each in variables if each.file is file and each.first >= FIRST_VIRTUAL]
        if own:
            kernel = _File(kernel, own).allocated(most if file is File.R else machine.files[file])
    body = (item for item in kernel.body if not isinstance(item, Instruction) or item.tag != _BIRTH)
    return replace(kernel, body=tuple(body))


def with_births(kernel: Kernel, variables: Sequence[Variable]) -> Kernel:
    """A register whose first write has a guard lives from its declaration, not from the kernel's start.

    A write there says so, until `allocate` takes it out again.
    """
    program = Program(kernel)
    guarded: dict[int, bool] = {}
    for instruction, effects in zip(program.instructions, program.effects, strict=True):
        for access in sorted(effects.accesses, key=lambda access: access.write):
            for number in span(access) if access.file is File.R else ():
                guarded.setdefault(number, access.write and is_guarded(instruction.operation))
    births = defaultdict(list)
    for variable in variables:
        for number in range(variable.first, variable.first + variable.width):
            if variable.file is File.R and number >= FIRST_VIRTUAL and guarded.get(number):
                write = copy(Reg(File.R, number), Reg(File.R, ZERO))
                births[variable.position].append(Instruction(write, tag=_BIRTH))
    body = (each for position, item in enumerate(kernel.body) for each in (*births[position], item))
    return replace(kernel, body=tuple(body))


class _File:
    """The variables of one register file. All the webs of a variable form one node."""

    def __init__(self, kernel: Kernel, variables: Sequence[Variable]) -> None:
        self._kernel, self._variables = kernel, variables
        self._firsts = [variable.first for variable in variables]
        self._file = variables[0].file
        webs = self._webs = Webs(Program(kernel), self._file)
        self._check_written()
        homes = [number if number < FIRST_VIRTUAL else self._owner(number).first for number in webs.numbers]
        firsts, nodes = np.unique(homes, return_inverse=True)
        webs.nodes = nodes.tolist()
        aligns = [1 if first < FIRST_VIRTUAL else alignment(self._owner(first).width) for first in firsts]
        for index, accesses in enumerate(webs.accesses):
            for access in (access for access in accesses if access.align > 1):
                for web in webs.of(index, access):
                    aligns[nodes[web]] = max(aligns[nodes[web]], access.align)
        webs.aligns = aligns
        webs.pinned = {web for web, number in enumerate(webs.numbers) if number < FIRST_VIRTUAL}

    def _owner(self, number: int) -> Variable:
        return self._variables[bisect_right(self._firsts, number) - 1]

    def _check_written(self) -> None:
        webs = self._webs
        unset = set(webs.undefined).difference(*(written.values() for written in webs.written))
        for instruction, read in zip(webs.program.instructions, webs.read, strict=True):
            for number in (
                number for number, web in read.items() if web in unset and number >= FIRST_VIRTUAL
            ):
                name, _, first, width, *_ = self._owner(number)
                part = f"[{number - first}]" * (width > 1)
                raise fault(
                    f"{name}{part} is read before it has a value", self._kernel.lines[instruction.tag]
                )

    def _fullest(self) -> tuple[set[int], int]:
        """The most registers that are in use at once, and the tag of an instruction there."""
        fullest: tuple[set[int], int] = set(), 0
        for index, live in registers_in_use(self._webs):
            tag = self._webs.program.instructions[index].tag
            if len(live) >= len(fullest[0]) and tag != _BIRTH:
                fullest = live, tag
        return fullest

    def allocated(self, most: int) -> Kernel:
        live, tag = self._fullest()
        reserved = target_for(self._kernel.arch).machine.reserved_registers if self._file is File.R else 0
        count = len(live) + reserved
        while self._webs.numbers and count <= most:
            budget = register_budget(replace(self._kernel, registers=count), None) if reserved else most
            count = min(budget, most)
            allocator = Allocator(self._webs, None, count - reserved, keep=())
            if allocator.place_nodes(np.arange(len(self._webs.aligns))):
                return allocator.renamed()
            count += 1
        if not self._webs.numbers:
            return self._kernel
        owners = {self._owner(number) for number in live if number >= FIRST_VIRTUAL}
        names = dict.fromkeys(
            each.name for each in sorted(owners, key=lambda each: (-each.width, each.first))
        )
        raise fault(
            f"out of {_KINDS[self._file]}: {len(live)} are in use here, vectors must be aligned, "
            f"and there are {most - reserved}; in use: "
            f"{', '.join(list(names)[:12])}{', ...' * (len(names) > 12)}",
            self._kernel.lines[tag],
        )
