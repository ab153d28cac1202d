"""The conditions that a build needs beyond those of its rewrites, and guards in words."""

from collections.abc import Iterator

from subptx.captures.contents import CapturedKernel, SavedLaunch
from subptx.ir import Action, File, Flow, Kernel, Reg, Space
from subptx.model.occupancy import resident_warps
from subptx.ptx.guard import BLOCK, CLUSTER, COOPERATIVE, GRID, MAX_THREADS, PARAMETERS, SHARED_BYTES, Guard
from subptx.target import target_for
from subptx.target.machine import WARP

_PARTS = {
    GRID: "the grid size",
    BLOCK: "the block size",
    SHARED_BYTES: "the dynamic shared memory",
    CLUSTER: "the kind of launch",
    PARAMETERS: "the values of parameters",
}


def calls_through_pointers(kernel: Kernel) -> bool:
    """Calls into the driver, as of printf, go through a register too, but have no destination here."""
    effects = target_for(kernel.arch).effects_in(kernel)
    calls = (
        each for each, own in zip(kernel.instructions, effects, strict=True) if own.traits.flow is Flow.CALL
    )
    indirect = (
        each
        for each in calls
        if any(isinstance(x, Reg) and x.file in (File.R, File.UR) for x in each.operation.operands)
    )
    return any(kernel.destinations.get(each.tag) != () for each in indirect)


def may_wait_for_blocks(kernel: Kernel) -> bool:
    """Whether it reads global memory in a way that can see another block's flag."""
    traits = (each.traits for each in target_for(kernel.arch).effects_in(kernel))
    far = (each for each in traits if each.accesses(Space.GLOBAL, Space.GENERIC))
    return any(each.action is Action.ATOMIC or (each.action is Action.LOAD and each.strong) for each in far)


def occupancy_guard(build: Kernel, original: Kernel, launch: SavedLaunch, may_wait: bool) -> Guard:
    """A build with more registers may fit fewer blocks on the GPU, or no large block at all.

    Blocks that wait for one another must all fit at once, which is known only of the launch that was tried.
    """
    sizes = range(WARP, (original.max_threads or MAX_THREADS) + 1, WARP)
    warps = {size: [resident_warps(original, x.registers, size) for x in (build, original)] for size in sizes}
    fewer = [size for size, (ours, theirs) in warps.items() if ours < theirs]
    if not fewer:
        return Guard()
    guard = Guard(max_threads=min((size - WARP for size in fewer if not warps[size][0]), default=MAX_THREADS))
    if may_wait or launch.configuration.cooperative:
        return guard & Guard.equal(GRID, launch.configuration.to_bytes()[:PARAMETERS])
    return guard & Guard.equal(COOPERATIVE, bytes(4))


def shape_guard(kernel: CapturedKernel, launch: SavedLaunch) -> Guard:
    """Admits only launches that are like this one, but for their pointers."""
    data, guard = (
        launch.configuration.to_bytes(),
        Guard.equal(GRID, launch.configuration.to_bytes()[:PARAMETERS]),
    )
    for offset in set(range(0, len(data) - PARAMETERS, 8)) - kernel.pointers:
        guard &= Guard.equal(PARAMETERS + offset, data[PARAMETERS + offset :][:8])
    return guard


def is_for_one_problem(guard: Guard) -> bool:
    """Whether it holds a launch to the values of parameters, or to the exact size of its grid."""
    exact = (place for place, (mask, _) in guard.bits.items() if mask == 0xFF)
    return any(place >= PARAMETERS or place in range(GRID, BLOCK, 4) for place in exact)


def described(guard: Guard) -> Iterator[str]:
    """What a guard holds a launch to."""
    starts = {max(start for start in _PARTS if start <= place) for place in guard.bits}
    yield from (words for start, words in _PARTS.items() if start in starts)
    if guard.max_threads < MAX_THREADS:
        yield f"at most {guard.max_threads} threads in a block"
    if guard.pointers:
        yield "pointers in different allocations"
