"""The optimiser's passes, and the plans that put them in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from subptx.analysis.cfg import Program
from subptx.analysis.collectives import collective_registers, frozen_tags
from subptx.analysis.dependences import Region, regions_of
from subptx.analysis.pending import Pending
from subptx.analysis.webs import Webs
from subptx.ir import File, Kernel
from subptx.opt.break_anti_dependences import blocking_loads, running_sums
from subptx.opt.overlap_wgmma import defer, deferrals, obstacles
from subptx.regalloc.allocator import Allocator
from subptx.schedule.reassign_scoreboards import can_reassign_scoreboards, reassign_scoreboards
from subptx.schedule.reuse import assign_reuse
from subptx.schedule.scheduler import BankHint, Effort, Scheduler
from subptx.schedule.stalls import settle_stalls
from subptx.target import target_for
from subptx.target.abi import STACK_POINTER

MOVES_PER_INSTRUCTION = 2500
_USUAL_MOVES, _MOST_MOVES = 2_000_000, 10_000_000  # a long search gets a third as many for each instruction
_FAR = 512  # a global load should be free to move up by so many instructions,
_LEAST, _NEAR = 16, 160  # and another by a number between these


@dataclass(frozen=True)
class Task:
    """What to search, and within what limits."""

    starts: frozenset[int]  # the regions that may be reordered, by their first instruction
    warps: int  # on a sub-core
    registers: int  # the highest count that the kernel may declare
    seed: int = 0

    def regions(self, program: Program) -> list[Region]:
        """Those regions, in a program that still has all its instructions in the same regions."""
        return [region for region in regions_of(program) if region.start in self.starts]

    def effort(self, regions: Sequence[Region], temperature: float) -> Effort:
        """How long to search them."""
        moves = MOVES_PER_INSTRUCTION * sum(region.end - region.start for region in regions)
        return Effort(min(moves, max(_USUAL_MOVES, moves // 3), _MOST_MOVES), temperature, self.seed)


def _allocator(kernel: Kernel, registers: int) -> tuple[Allocator, Pending]:
    program = Program(kernel)
    webs, pending = Webs(program, File.R), Pending(program)
    limit = registers - target_for(kernel.arch).machine.reserved_registers
    allocator = Allocator(webs, pending, limit, keep=webs.undefined)
    # Debuggers and sanitizers use the stack pointer even where the kernel does not.
    allocator.reserve({STACK_POINTER.number, *collective_registers(program)})
    return allocator, pending


def overlap_products(kernel: Kernel, registers: int) -> Kernel:
    """Start wgmma operations before waiting for loads that they do not need."""
    allocator, pending = _allocator(kernel, registers)
    found = deferrals(allocator.webs, pending)
    chosen = [each for each in found if allocator.separate(obstacles(allocator.webs, each))]
    return defer(Program(allocator.renamed()), chosen) if chosen else kernel


def make_room(kernel: Kernel, task: Task) -> Kernel:
    """Keep each running sum in one register, and let loads move up as far as the spare registers allow."""
    near = min(_NEAR, 2 * (task.registers - kernel.registers) + _LEAST)
    allocator, pending = _allocator(kernel, task.registers)
    stretches = [range(region.start, region.end) for region in task.regions(pending.program)]
    if allocator.coalesce(list(running_sums(allocator.webs, list(chain(*stretches))))):
        kernel = allocator.renamed()
    allocator, _ = _allocator(kernel, task.registers)
    rooms = (_FAR, near), (_FAR, 0), (0, near // 2)
    fits = any(allocator.separate(blocking_loads(allocator.webs, stretches, *room)) for room in rooms)
    return allocator.renamed() if fits else kernel


def balance_banks(kernel: Kernel, task: Task, temperature: float) -> Kernel:
    """Search order and banks together, then rename the registers to suit."""
    program = Program(kernel)
    webs, regions = Webs(program, File.R), task.regions(program)
    scheduler = Scheduler(webs, regions, task.warps)
    kernel, hints = scheduler.run(task.effort(regions, temperature), webs.bank_movable_nodes())
    allocator, _ = _allocator(kernel, task.registers)
    allocator.follow(dict(_by_node(allocator, hints)))
    return allocator.renamed()


def _by_node(allocator: Allocator, hints: Sequence[BankHint]) -> Iterator[tuple[int, tuple[int, int]]]:
    webs = allocator.webs
    indices = {instruction.tag: index for index, instruction in enumerate(webs.program.instructions)}
    for tag, number, write, bank, worth in hints:
        web = (webs.written if write else webs.read)[indices[tag]][number]
        yield int(allocator.nodes[web]), (int(bank + allocator.offsets[web]) % 2, worth)


def reorder(
    kernel: Kernel, task: Task, temperature: float, loosely: bool = False, afresh: bool = False
) -> Kernel:
    """Search the order alone. `loosely` frees loads from their scoreboards, and assigns all those anew.

    `afresh` starts from an order in list_order, and not from the compiler's.
    """
    program = Program(kernel)
    regions = task.regions(program)
    scheduler = Scheduler(Webs(program, File.R), regions, task.warps, loosely)
    kernel = scheduler.run(task.effort(regions, temperature), start=scheduler.list_order() if afresh else ())[
        0
    ]
    return reassign_scoreboards(kernel, program) if loosely else kernel


Plan = Sequence[Callable[[Kernel, Task], Kernel]]
REORDERING: Plan = [partial(reorder, temperature=0.2)]
RENAMING: Plan = [partial(balance_banks, temperature=0.2), partial(reorder, temperature=0.1)]
LOOSENING: Plan = [partial(reorder, temperature=0.2, loosely=True)]
HOISTING: Plan = [make_room, partial(reorder, temperature=0.2, loosely=True, afresh=True)]


def plans_for(program: Program) -> list[Plan]:
    """The plans that suit a kernel, the plainest first."""
    if program.leaves:  # code that we cannot see expects its values in certain registers
        return [REORDERING]
    return (
        [REORDERING, LOOSENING, HOISTING, RENAMING]
        if can_reassign_scoreboards(program)
        else [REORDERING, RENAMING]
    )


def settled(kernel: Kernel, original: Kernel | None) -> Kernel:
    """The kernel with its stalls and reuse flags. `original` is the compiler's, if there is one."""
    frozen = frozen_tags(Program(kernel))
    return assign_reuse(settle_stalls(kernel, frozen, original), frozen)


def run_plan(kernel: Kernel, task: Task, plan: Plan, original: Kernel | None = None) -> Kernel:
    """The kernel after these passes, with its control codes settled."""
    for each in plan:
        kernel = each(kernel, task)
    return settled(kernel, original)
