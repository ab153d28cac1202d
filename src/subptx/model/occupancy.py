"""How many warps share an SM, what limits them, and how many registers a kernel may take before they fall."""

from typing import NamedTuple

from subptx.errors import Error
from subptx.ir import File, Kernel
from subptx.target import target_for
from subptx.target.machine import WARP

USUAL_BLOCK = 256
_SCHEDULERS = 4  # a block's registers are checked as if its warps were spread over so many


class Occupancy(NamedTuple):
    """The blocks that one SM holds at a time."""

    blocks: int
    warps: int
    max_warps: int
    limiters: tuple[str, ...]  # what allows no more: warps, registers, shared memory, barriers or blocks
    registers_to_drop: int | None  # for another block to fit; None if fewer registers would not help
    next_warps: int | None  # the warps that there would be then


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def warps_of(threads: int) -> int:
    """The warps in a block."""
    return -(-threads // WARP)


def _limits(kernel: Kernel, registers: int, threads: int, dynamic_shared: int) -> dict[str, int]:
    """The blocks that each resource has room for."""
    machine, warps = target_for(kernel.arch).machine, warps_of(threads)
    granted = _round_up(max(registers, 1), machine.register_step)
    shared = _round_up(kernel.shared_bytes + dynamic_shared + machine.shared_overhead, machine.shared_step)
    launchable = granted * WARP * _round_up(warps, _SCHEDULERS) <= machine.block_registers
    limits = {
        "warps": machine.max_warps // warps,
        "registers": machine.lane_registers // granted * machine.sub_cores // warps * launchable,
        "blocks": machine.max_blocks,
    }
    if shared:
        allowed = kernel.shared_bytes + dynamic_shared <= machine.block_shared_bytes
        limits["shared memory"] = machine.shared_bytes // shared * allowed
    if machine.barriers and kernel.barriers:
        limits["barriers"] = machine.barriers // kernel.barriers
    return limits


def check_launch(kernel: Kernel, threads: int, dynamic_shared: int) -> None:
    """Refuse a block that the kernel or the GPU cannot take."""
    machine = target_for(kernel.arch).machine
    most = kernel.required_threads or min(kernel.max_threads or machine.max_threads, machine.max_threads)
    if not (kernel.required_threads or 1) <= threads <= most:
        allowed = f"exactly {most}" if kernel.required_threads else f"1 to {most}"
        raise Error(f"it takes {allowed} threads in a block, not {threads}")
    if (shared := kernel.shared_bytes + dynamic_shared) > machine.block_shared_bytes:
        raise Error(f"a block can have {machine.block_shared_bytes:,} bytes of shared memory, not {shared:,}")
    if not resident_warps(kernel, kernel.registers, threads, dynamic_shared):
        raise Error(f"with {kernel.registers} registers each, a block of {threads} threads does not fit")


def resident_warps(kernel: Kernel, registers: int, threads: int, dynamic_shared: int = 0) -> int:
    """The warps on one SM, for blocks of this size."""
    return warps_of(threads) * min(_limits(kernel, registers, threads, dynamic_shared).values())


def occupancy_of(kernel: Kernel, threads: int, dynamic_shared: int = 0) -> Occupancy:
    """The kernel's occupancy, and the way to its next step."""
    limits = _limits(kernel, kernel.registers, threads, dynamic_shared)
    blocks = min(limits.values())
    warps = blocks * warps_of(threads)
    steps = (
        (dropped, more)
        for dropped in range(1, kernel.registers)
        if (more := resident_warps(kernel, kernel.registers - dropped, threads, dynamic_shared)) > warps
    )
    limiters = tuple(name for name, limit in limits.items() if limit == blocks)
    return Occupancy(
        blocks, warps, target_for(kernel.arch).machine.max_warps, limiters, *next(steps, (None, None))
    )


def likely_block(kernel: Kernel) -> int:
    """The block size that the kernel names, or else a usual one."""
    return kernel.required_threads or kernel.max_threads or USUAL_BLOCK


def _running_warps(kernel: Kernel, registers: int, threads: int, shared: int, blocks: int | None) -> int:
    resident = resident_warps(kernel, registers, threads, shared)
    return min(resident, blocks * warps_of(threads)) if blocks else resident


def warps_per_sub_core(
    kernel: Kernel, block_size: int | None, dynamic_shared: int = 0, blocks: int | None = None
) -> int:
    """A guess at how many warps there are to hide each other's latencies. A grid may have only so many
    `blocks` for each SM."""
    threads = block_size or likely_block(kernel)
    warps = _running_warps(kernel, kernel.registers, threads, dynamic_shared, blocks)
    return max(1, warps // target_for(kernel.arch).machine.sub_cores)


def register_budget(
    kernel: Kernel, block_size: int | None, dynamic_shared: int = 0, blocks: int | None = None
) -> int:
    """The highest declared count that loses no warp, at the stated block size or else at any allowed one."""
    machine = target_for(kernel.arch).machine
    stated = block_size or kernel.required_threads
    sizes = [stated] if stated else range(WARP, (kernel.max_threads or machine.max_threads) + WARP, WARP)
    ceiling = kernel.max_registers or machine.files[File.R]

    def warps(registers: int) -> list[int]:
        return [_running_warps(kernel, registers, threads, dynamic_shared, blocks) for threads in sizes]

    budget, before = kernel.registers, warps(kernel.registers)
    while budget < ceiling and before == warps(budget + 1):
        budget += 1
    return budget
