"""How many warps share an SM, and how many registers a kernel may take before that number falls."""

from subptx.ir import File, Kernel
from subptx.target.machine import machine_for

WARP = 32
USUAL_BLOCK = 256


def resident_warps(kernel: Kernel, registers: int, threads: int) -> int:
    """The warps on one SM, for blocks of this size and no dynamic shared memory."""
    machine = machine_for(kernel.arch)
    granted = -(-max(registers, 1) // machine.register_step) * machine.register_step
    warps = -(-threads // WARP)
    by_registers = machine.lane_registers // granted * machine.sub_cores
    by_shared = machine.shared_bytes // (kernel.shared_bytes + machine.shared_overhead)
    return warps * min(min(by_registers, machine.max_warps) // warps, by_shared, machine.max_blocks)


def warps_per_sub_core(kernel: Kernel, block_size: int | None) -> int:
    """A guess at how many warps there are to hide each other's latencies."""
    threads = block_size or kernel.required_threads or kernel.max_threads or USUAL_BLOCK
    return max(1, resident_warps(kernel, kernel.registers, threads) // machine_for(kernel.arch).sub_cores)


def register_budget(kernel: Kernel, block_size: int | None) -> int:
    """The highest declared count that loses no warp, at the stated block size or else at any allowed one."""
    machine = machine_for(kernel.arch)
    stated = block_size or kernel.required_threads
    sizes = [stated] if stated else range(WARP, (kernel.max_threads or machine.max_threads) + WARP, WARP)
    ceiling = kernel.max_registers or machine.files[File.R]
    before = [resident_warps(kernel, kernel.registers, threads) for threads in sizes]
    budget = kernel.registers
    while budget < ceiling and before == [resident_warps(kernel, budget + 1, threads) for threads in sizes]:
        budget += 1
    return budget
