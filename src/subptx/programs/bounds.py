"""An estimate of what bounds a launch, from its time, its extents and its code. It steers the search."""

from enum import StrEnum
from math import prod
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.captures.contents import SavedLaunch
from subptx.captures.trials import Gpu
from subptx.ir import Action, Kernel, Space
from subptx.model.occupancy import resident_warps, warps_of

_SHORT_SECONDS = 4e-6
_SECONDS_TO_START_A_BLOCK = 0.6e-9  # the least that an H100 was seen to take
_NEAR = 0.7
_FEW_WARPS = 12  # on an SM
_CACHED_BYTES = 32 << 20
_MOSTLY_LOADS = 0.03


class Bound(StrEnum):
    TOO_SHORT = "the launch itself"
    BLOCK_STARTS = "the rate at which blocks start"
    BANDWIDTH = "DRAM bandwidth"
    FEW_WARPS = "too few warps"
    ATOMICS = "atomics"
    LATENCY = "waiting for loads"
    ARITHMETIC = "arithmetic"


class Shape(NamedTuple):
    """How a launch fills the GPU."""

    threads: int  # in a block
    resident: int  # blocks that fit on one SM
    wave: int  # blocks that run at once
    waves: float


class Mix(NamedTuple):
    """Shares of a kernel's instructions, with those in loops counted more."""

    loads: float  # from global memory
    atomics: float


def mix_of(kernel: Kernel) -> Mix:
    program = Program(kernel)
    loads = atomics = total = 0.0
    for block in program.reachable:
        weight = program.weight(block)
        for traits in (program.effects[index].traits for index in range(*program.blocks[block])):
            loads += weight * traits.loads(Space.GLOBAL)
            atomics += weight * (traits.action in (Action.ATOMIC, Action.REDUCTION))
            total += weight
    return Mix(loads / total, atomics / total)


def shape_on(gpu: Gpu, kernel: Kernel, launch: SavedLaunch) -> Shape:
    threads, blocks = prod(launch.configuration.block), prod(launch.configuration.grid)
    warps = resident_warps(kernel, kernel.registers, threads, launch.configuration.shared_bytes)
    resident = max(warps // warps_of(threads), 1)
    return Shape(threads, resident, resident * gpu.processors, blocks / resident / gpu.processors)


def bound_of(gpu: Gpu, shape: Shape, launch: SavedLaunch, seconds: float, mix: Mix) -> Bound:
    """A launch is taken to touch all the memory that it can reach, unless that would be past the peak."""
    rate = launch.bytes / seconds / gpu.bytes_per_second
    tests = {
        Bound.TOO_SHORT: seconds < _SHORT_SECONDS,
        Bound.BANDWIDTH: launch.bytes > _CACHED_BYTES and _NEAR < rate < 1.1,
        Bound.BLOCK_STARTS: prod(launch.configuration.grid) * _SECONDS_TO_START_A_BLOCK > _NEAR * seconds,
        Bound.FEW_WARPS: min(shape.waves, 1) * shape.resident * warps_of(shape.threads) < _FEW_WARPS,
        Bound.ATOMICS: mix.atomics > mix.loads,
        Bound.LATENCY: mix.loads > _MOSTLY_LOADS,
    }
    return next((bound for bound, holds in tests.items() if holds), Bound.ARITHMETIC)
