"""The pass that sinks arithmetic which waits for global memory below the wgmma operations that follow it.

ptxas moves nothing down across a wgmma fence, so a kernel that loads scales for a product's result leaves the
tensor cores idle until those arrive.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import overlap
from subptx.analysis.pending import Pending, State, after_waits, bits
from subptx.analysis.webs import Webs
from subptx.ir import MAX_STALL, Action, File, Kernel, Kind, Space
from subptx.opt.settle import settle
from subptx.opt.task import Task
from subptx.regalloc.allocator import reallocator
from subptx.schedule.stalls import with_stall
from subptx.verify.equivalence import compare


def overlap_wgmma(kernel: Kernel, task: Task) -> Kernel:
    """Start wgmma operations before waiting for loads that they do not need.

    Every plan starts from the result, so it is proved here, and dropped if the proof refuses it.
    """
    if not delays_wgmma(Program(kernel)):
        return kernel
    allocator = reallocator(kernel, task.registers)
    found = _deferrals(allocator.webs, Pending(allocator.webs.program))
    chosen = [each for each in found if allocator.separate(_clashes(allocator.webs, each))]
    result = settle(_deferred(Program(allocator.renamed()), chosen) if chosen else kernel, task)
    return kernel if compare(result, task.original or kernel, block_size=task.block_size) else result


class _Deferral(NamedTuple):
    """Instructions that are better off just before the wait for a group of products."""

    moved: list[int]
    loads: set[int]  # what they wait for
    wait: int

    def passed(self) -> list[int]:
        """The instructions that they move across."""
        return [index for index in range(self.moved[0], self.wait) if index not in self.moved]


def _groups(program: Program) -> Iterator[tuple[range, int]]:
    """In loops: the arithmetic that leads up to a wgmma fence, and the first wait for a group after it."""
    for block in (block for block in program.reachable if program.nests[block]):
        start, arithmetic = program.blocks[block].start, None
        for index in range(*program.blocks[block]):
            effects = program.effects[index]
            if effects.traits.action is Action.WGMMA_FENCE:
                arithmetic = arithmetic or range(start, index)
            elif effects.traits.action is Action.WAIT_FOR_WGMMA and arithmetic:
                yield arithmetic, index
            if effects.traits.kind is not Kind.PURE:
                start = index + 1
                if effects.traits.action not in (Action.WGMMA, Action.WGMMA_FENCE):
                    arithmetic = None


def delays_wgmma(program: Program) -> bool:
    """Whether a quick look finds wgmma operations behind arithmetic that waits, in a kernel with loads."""
    waits = (program.instructions[i].control.wait for arithmetic, _ in _groups(program) for i in arithmetic)
    return any(waits) and any(effects.traits.loads(Space.GLOBAL) for effects in program.effects)


def _deferral(webs: Webs, pending: Pending, states: list[State], arithmetic: range, wait: int) -> _Deferral:
    program = webs.program
    found, late = _Deferral([], set(), wait), set[int]()
    for index in arithmetic:
        over = states[index][-1] & ~after_waits(states[index], program.instructions[index].control.wait)[-1]
        loads = {pending.owner[bit] for bit in bits(over) if bit % 2}
        loads = {load for load in loads if program.effects[load].traits.loads(Space.GLOBAL)}
        if loads or not late.isdisjoint(webs.read[index].values()):
            found.moved.append(index)
            found.loads.update(loads)
            late.update(*(webs.written[each].values() for each in (index, *loads)))
    for index in found.passed() if found.moved else ():
        theirs = program.effects[index].accesses
        ours = (a for each in found.moved for a in program.effects[each].accesses if a.file is not File.R)
        if not late.isdisjoint(webs.read[index].values()) or any(overlap(*x) for x in product(ours, theirs)):
            return _Deferral([], set(), wait)
    return found


def _deferrals(webs: Webs, pending: Pending) -> list[_Deferral]:
    """What could be put off, if the registers of `_clashes` were apart."""
    groups = list(_groups(webs.program))
    states = pending.solve() if groups else []
    return [each for group in groups if (each := _deferral(webs, pending, states, *group)).moved]


def _clashes(webs: Webs, deferral: _Deferral) -> Iterator[tuple[int, int]]:
    """The pairs of webs that must not share a register."""

    def touched(indices: list[int]) -> set[int]:
        return {
            web for index in indices for table in (webs.read, webs.written) for web in table[index].values()
        }

    return product(touched(deferral.passed()), touched([*deferral.moved, *deferral.loads]))


def _deferred(program: Program, chosen: list[_Deferral]) -> Kernel:
    """Move the instructions with their waits. Each leaves its stall behind, so that no distance shrinks."""
    instructions = list(program.instructions)
    for each in chosen:
        for index in reversed(each.moved):
            before = instructions[index - 1].control
            stall = min(before.stall + instructions[index].control.stall, MAX_STALL)
            instructions[index - 1] = instructions[index - 1]._replace(control=with_stall(before, stall))
        instructions[each.moved[0] : each.wait] = [instructions[i] for i in (*each.passed(), *each.moved)]
    return program.rebuilt(instructions)
