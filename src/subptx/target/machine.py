"""The sizes of an SM: its registers, warps and shared memory. Its speed is in `model.profile`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from subptx.errors import Unsupported
from subptx.ir import File

WARP = 32
"""The threads in a warp."""


@dataclass(frozen=True)
class Machine:
    """One architecture's SM."""

    files: Mapping[File, int]  # how many registers a thread can name, without the zero register
    reserved_registers: int  # declared on top of those in use
    register_step: int  # a thread's registers are granted in multiples of this
    lane_registers: int  # the registers of one lane of one sub-core, shared by its warps
    block_registers: int  # the most that one block can hold
    sub_cores: int
    max_warps: int  # on one SM
    max_blocks: int
    max_threads: int  # in one block
    shared_bytes: int
    block_shared_bytes: int  # the most that one block can ask for
    shared_overhead: int  # taken by each block beside its own
    shared_step: int  # a block's shared memory is granted in multiples of this
    barriers: int | None  # named barriers on one SM, where they can run out

    def registers_for(self, threads: int) -> int:
        """The most registers that a kernel can declare and still run blocks of this size."""
        warps = -(-threads // (32 * self.sub_cores))
        return self.lane_registers // warps // self.register_step * self.register_step


_K = 1024
_HOPPER = Machine(
    files={File.R: 255, File.UR: 63, File.P: 7, File.UP: 7, File.B: 16},
    reserved_registers=2,
    register_step=8,
    lane_registers=512,
    block_registers=64 * _K,
    sub_cores=4,
    max_warps=64,
    max_blocks=32,
    max_threads=1024,
    shared_bytes=228 * _K,
    block_shared_bytes=227 * _K,
    shared_overhead=_K,
    shared_step=128,
    barriers=64,
)
_BLACKWELL = replace(_HOPPER, files={**_HOPPER.files, File.UR: 80})
_SM_120 = replace(
    _BLACKWELL,
    max_warps=48,
    max_blocks=24,
    barriers=24,
    shared_bytes=100 * _K,
    block_shared_bytes=99 * _K,
)
_SM_110 = replace(_SM_120, shared_bytes=228 * _K, block_shared_bytes=227 * _K)
_SM_89 = replace(_SM_120, files=_HOPPER.files, barriers=None)
_SM_86 = replace(_SM_89, max_blocks=16)
_SM_80 = replace(
    _HOPPER,
    barriers=None,
    shared_bytes=164 * _K,
    block_shared_bytes=163 * _K,
)
_VOLTA = replace(_SM_80, shared_bytes=96 * _K, block_shared_bytes=96 * _K, shared_overhead=0, shared_step=256)
_TURING = replace(
    _VOLTA,
    max_warps=32,
    max_blocks=16,
    shared_bytes=64 * _K,
    block_shared_bytes=64 * _K,
)
_MAXWELL = replace(
    _VOLTA,
    files={File.R: 255, File.P: 7},
    reserved_registers=0,
    shared_bytes=64 * _K,
    block_shared_bytes=48 * _K,
)
_KEPLER = replace(_MAXWELL, max_blocks=16, shared_bytes=48 * _K)
_MACHINES = {
    "sm_30": replace(_KEPLER, files={File.R: 63, File.P: 7}),
    "sm_32": replace(_KEPLER, block_registers=32 * _K),
    "sm_35": _KEPLER,
    "sm_37": replace(_KEPLER, lane_registers=1024, shared_bytes=112 * _K),
    "sm_50": _MAXWELL,
    "sm_52": replace(_MAXWELL, shared_bytes=96 * _K),
    "sm_53": replace(_MAXWELL, block_registers=32 * _K),
    "sm_60": replace(_MAXWELL, sub_cores=2, lane_registers=1024),
    "sm_61": replace(_MAXWELL, shared_bytes=96 * _K),
    "sm_62": replace(_MAXWELL, block_registers=32 * _K),
    "sm_70": _VOLTA,
    "sm_72": _VOLTA,
    "sm_75": _TURING,
    "sm_80": _SM_80,
    "sm_86": _SM_86,
    "sm_87": replace(_SM_86, shared_bytes=164 * _K, block_shared_bytes=163 * _K),
    "sm_88": _SM_86,
    "sm_89": _SM_89,
    "sm_90": _HOPPER,
    "sm_100": _BLACKWELL,
    "sm_101": _SM_110,
    "sm_103": replace(_BLACKWELL, barriers=32),
    "sm_110": _SM_110,
    "sm_120": _SM_120,
    "sm_121": _SM_120,
}


def machine_for(arch: str) -> Machine:
    """The SM of an architecture. Only Hopper's is confirmed on hardware."""
    if (machine := _MACHINES.get(arch.rstrip("af"))) is None:
        raise Unsupported(f"there is no model of {arch}; supported: {', '.join(_MACHINES)}")
    return machine
