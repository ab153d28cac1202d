"""The pass that renames registers to remove dependences that come only from sharing a register."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product

from subptx import policy
from subptx.analysis.dependences import feeding_global_loads
from subptx.analysis.webs import Webs
from subptx.ir import Kernel
from subptx.opt.task import Task
from subptx.regalloc.allocator import reallocator

_ADDEND_SLOT = 2


def break_anti_dependences(kernel: Kernel, task: Task) -> Kernel:
    """Keep each running sum in one register, and let loads move up as far as the spare registers allow."""
    spare = task.registers - kernel.registers
    far, near = policy.GLOBAL_LOAD_REACH, min(policy.LEAST_LOAD_REACH + 2 * spare, policy.MOST_LOAD_REACH)
    allocator = reallocator(kernel, task.registers)
    stretches = [range(region.start, region.end) for region in task.regions(allocator.webs.program)]
    if allocator.coalesce(list(_running_sums(allocator.webs, list(chain(*stretches))))):
        kernel = allocator.renamed()
    allocator = reallocator(kernel, task.registers)
    reaches = (far, near), (far, 0), (0, near // 2)  # the most that fits
    fits = any(allocator.separate(_blocking_loads(allocator.webs, stretches, *each)) for each in reaches)
    return allocator.renamed() if fits else kernel


def _running_sums(webs: Webs, indices: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The addend's and the result's webs, where the addend has no other reader among these instructions.

    ptxas lets a sum hop to whichever register has just been freed, which ties each step to the unrelated
    instruction that freed it. A sum that stays in one register leaves the order free.
    """
    readers = Counter(web for index in indices for web in webs.read[index].values())
    for index in indices:
        if webs.program.effects[index].traits.unit == "fma" and len(webs.written[index]) == 1:
            addends = (webs.read[index][a.number] for a in webs.accesses[index] if a.slot == _ADDEND_SLOT)
            yield from product((web for web in addends if readers[web] == 1), webs.written[index].values())


def _blocking_loads(webs: Webs, stretches: Iterable[range], far: int, near: int) -> Iterator[tuple[int, int]]:
    """The pairs of webs that must not share a register if loads are to move up by so many instructions.

    `far` is for loads from global memory and all that they need, and `near` for other late results.
    """
    for stretch in stretches:
        feeding = feeding_global_loads(webs.program, stretch)
        for index in stretch:
            reach = far if index in feeding else near * webs.program.effects[index].traits.variable
            passed = (i for i in range(max(index - reach, stretch.start), index) if i not in feeding)
            used = {web for i in passed for web in webs.read[i].values()}
            yield from product(used, webs.written[index].values())
