"""The optimiser's passes, in order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from subptx.analysis.dependences import Region, regions_of
from subptx.analysis.flow import Program
from subptx.analysis.pending import Pending
from subptx.analysis.webs import Webs
from subptx.ir import File, Kernel
from subptx.model.estimate import Conditions, Part, estimate_range
from subptx.passes.deferring import defer, deferrals, obstacles
from subptx.passes.order import Effort, Scheduler, Wish
from subptx.passes.registers import Allocator
from subptx.passes.reuse import assign_reuse
from subptx.passes.rewaiting import wait_afresh
from subptx.passes.room import blocking_loads, running_sums
from subptx.passes.rotation import rotate_scoreboards
from subptx.passes.stalls import settle_stalls
from subptx.target.machine import machine_for

MOVES_PER_INSTRUCTION = 2500
MOST_MOVES = 4_000_000
_STACK_POINTER = 1  # debuggers and sanitizers use it even where the kernel does not
_COLD = 256  # code that runs this much less often than the costliest is not worth a search


@dataclass(frozen=True)
class Task:
    """What to search, and within what limits."""

    starts: frozenset[int]  # the regions that may be reordered, by their first instruction
    warps: int  # on a sub-core
    registers: int  # the highest count that the kernel may declare
    seed: int = 0
    doubles: Mapping[int, int] = field(default_factory=dict)

    def regions(self, program: Program) -> list[Region]:
        """Those regions, in a program that still has all its instructions in the same regions."""
        return [region for region in regions_of(program) if region.start in self.starts]


def worth_searching(program: Program, parts: Sequence[Part], conditions: Conditions) -> frozenset[int]:
    """The starts of the regions that lose time to the register banks, where that time matters."""
    losing = [part for part in parts if part.estimate.issue_bound and part.estimate.conflicts]
    if not losing:
        return frozenset()
    costliest = max(losing, key=lambda part: part.weight * part.estimate.conflicts)
    blocks = {block for part in losing if part.weight * _COLD > costliest.weight for block in part.blocks}
    return frozenset(
        region.start
        for region in regions_of(program)
        if region.block in blocks and estimate_range(program, region.start, region.end, conditions.doubles).conflicts
    )


def _allocator(kernel: Kernel, task: Task) -> tuple[Allocator, Pending]:
    program = Program(kernel)
    webs, pending = Webs(program, File.R), Pending(program)
    limit = task.registers - machine_for(kernel.arch).reserved_registers
    allocator = Allocator(webs, pending, limit, keep=webs.undefined)
    allocator.reserve(_STACK_POINTER)
    return allocator, pending


def _effort(regions: Sequence[Region], task: Task, heat: float) -> Effort:
    instructions = sum(region.end - region.start for region in regions)
    return Effort(min(MOVES_PER_INSTRUCTION * instructions, MOST_MOVES), heat, task.seed)


def accumulate_in_place(kernel: Kernel, task: Task) -> Kernel:
    """Keep each running sum in one register, if the registers allow it."""
    allocator, pending = _allocator(kernel, task)
    indices = [index for region in task.regions(pending.program) for index in range(region.start, region.end)]
    return allocator.renamed() if allocator.unite(list(running_sums(allocator.webs, indices))) else kernel


ROOM = [(512, 48), (512, 24), (512, 12), (512, 0), (128, 0), (0, 12)]


def leave_room(kernel: Kernel, task: Task) -> Kernel:
    """Spread results over the spare registers, as far as those go."""
    allocator, pending = _allocator(kernel, task)
    stretches = [range(region.start, region.end) for region in task.regions(pending.program)]
    fits = any(allocator.separate(blocking_loads(allocator.webs, stretches, *room)) for room in ROOM)
    return allocator.renamed() if fits else kernel


def overlap_products(kernel: Kernel, task: Task) -> Kernel:
    """Start wgmma operations before waiting for loads that they do not need."""
    allocator, pending = _allocator(kernel, task)
    found = deferrals(allocator.webs, pending)
    chosen = [each for each in found if allocator.separate(obstacles(allocator.webs, each))]
    return defer(Program(allocator.renamed()), chosen) if chosen else kernel


def rotate(kernel: Kernel, task: Task) -> Kernel:
    """Take the scoreboards in turn."""
    program = Program(kernel)
    return rotate_scoreboards(program, task.regions(program))


def balance_banks(kernel: Kernel, task: Task, heat: float) -> Kernel:
    """Search order and banks together, then rename the registers to suit."""
    program = Program(kernel)
    webs, regions = Webs(program, File.R), task.regions(program)
    scheduler = Scheduler(webs, Pending(program), regions, task.warps, task.doubles, False)
    kernel, wishes = scheduler.run(_effort(regions, task, heat), webs.single_bank_units())
    allocator, _ = _allocator(kernel, task)
    allocator.grant(dict(_by_unit(allocator, wishes)))
    return allocator.renamed()


def _by_unit(allocator: Allocator, wishes: Sequence[Wish]) -> Iterator[tuple[int, tuple[int, int]]]:
    webs = allocator.webs
    indices = {instruction.tag: index for index, instruction in enumerate(webs.program.instructions)}
    for tag, number, write, bank, worth in wishes:
        web = (webs.written if write else webs.read)[indices[tag]][number]
        yield int(allocator.units[web]), (int(bank + allocator.offsets[web]) % 2, worth)


def reorder(kernel: Kernel, task: Task, heat: float, loose: bool = False) -> Kernel:
    """Search the order alone, for the registers as they are."""
    program = Program(kernel)
    regions = task.regions(program)
    scheduler = Scheduler(Webs(program, File.R), Pending(program), regions, task.warps, task.doubles, loose)
    kernel = scheduler.run(_effort(regions, task, heat))[0]
    return wait_afresh(kernel, program) if loose else kernel


Pass = Callable[[Kernel, Task], Kernel]
RENAMING: list[Pass] = [partial(balance_banks, heat=0.2), partial(balance_banks, heat=0.1)]
REORDERING: list[Pass] = [partial(reorder, heat=0.1)]


def plans_for(program: Program) -> list[list[Pass]]:
    """The lists of passes to try, the most promising first."""
    if program.leaves:  # code that we cannot see expects its values in certain registers
        return [REORDERING]
    return [[accumulate_in_place, *RENAMING, *REORDERING], [*RENAMING, *REORDERING]]


def run_plan(kernel: Kernel, task: Task, plan: Sequence[Pass], original: Kernel | None = None) -> Kernel:
    """The kernel after these passes, with its control codes settled."""
    for each in plan:
        kernel = each(kernel, task)
    return assign_reuse(settle_stalls(kernel, original=original))
