"""The pass that renames registers, so that the sources of an instruction lie in different banks."""

from collections.abc import Iterator, Sequence

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.webs import Webs
from subptx.ir import File, Kernel
from subptx.opt.task import Task
from subptx.regalloc.allocator import Allocator, reallocator
from subptx.schedule.scheduler import BankHint, Effort, Scheduler


def balance_banks(kernel: Kernel, task: Task) -> Kernel:
    """Search order and banks together, then have the allocator move values to those banks where they fit."""
    program = Program(kernel)
    webs, regions = Webs(program, File.R), task.regions(program)
    effort = Effort(task.moves(regions), policy.TEMPERATURE, task.seed)
    kernel, hints = Scheduler(webs, regions, task.speed, task.warps).run(effort, webs.bank_movable_nodes())
    allocator = reallocator(kernel, task.registers)
    allocator.follow(dict(_by_node(allocator, hints)))
    return allocator.renamed()


def _by_node(allocator: Allocator, hints: Sequence[BankHint]) -> Iterator[tuple[int, tuple[int, int]]]:
    """The hints as the allocator takes them: for a node, the parity of its place and what that is worth."""
    webs = allocator.webs
    indices = {instruction.tag: index for index, instruction in enumerate(webs.program.instructions)}
    for tag, number, write, bank, worth in hints:
        web = (webs.written if write else webs.read)[indices[tag]][number]
        yield int(allocator.nodes[web]), (int(bank + allocator.offsets[web]) % 2, worth)
