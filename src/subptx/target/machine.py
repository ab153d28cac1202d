"""The resources and rates of an SM. Estimates of speed only: nothing here decides whether code is safe."""

from collections.abc import Mapping
from dataclasses import dataclass

from subptx.errors import Unsupported
from subptx.ir import Effects, File


@dataclass(frozen=True)
class Machine:
    """One architecture's SM."""

    files: Mapping[File, int]  # how many registers a thread can name, without the zero register
    reserved_registers: int  # declared on top of those in use
    register_step: int  # a thread's registers are granted in multiples of this
    lane_registers: int  # the registers of one lane of one sub-core, shared by its warps
    sub_cores: int
    max_warps: int  # on one SM
    max_blocks: int
    max_threads: int  # in one block
    shared_bytes: int
    shared_overhead: int  # taken by each block beside its own
    shared_step: int  # a block's shared memory is granted in multiples of this
    barriers: int  # named barriers on one SM
    issue_interval: Mapping[str, int]  # by unit: cycles between two instructions of a sub-core, if not 1
    result_latency: Mapping[str, int]  # by opcode: the usual cycles until a scoreboard drops
    default_latency: int
    source_latency: int  # the usual cycles until a late operation has read its sources

    def busy_cycles(self, effects: Effects) -> int:
        """How long an instruction occupies its sub-core's share of its unit."""
        if effects.traits.unit == "wgmma":
            shape = next(modifier for modifier in effects.modifiers if modifier.count("x") == 2)
            return int(shape.split("x")[1]) // 2
        return self.issue_interval.get(effects.traits.unit, 1)

    def registers_for(self, threads: int) -> int:
        """The most registers that a kernel can declare and still run blocks of this size."""
        warps = -(-threads // (32 * self.sub_cores))
        return self.lane_registers // warps // self.register_step * self.register_step

    def latency_of(self, opcode: str) -> int:
        """The usual cycles until a late operation is complete."""
        return self.result_latency.get(opcode, self.default_latency)


_HOPPER = Machine(
    files={File.R: 255, File.UR: 63, File.P: 7, File.UP: 7, File.B: 16},
    reserved_registers=2,
    register_step=8,
    lane_registers=512,
    sub_cores=4,
    max_warps=64,
    max_blocks=32,
    max_threads=1024,
    shared_bytes=228 * 1024,
    shared_overhead=1024,
    shared_step=128,
    barriers=64,
    issue_interval={"alu": 2, "imad": 2, "uniform": 2, "xu": 8, "lsu": 4, "half": 2, "fp64": 2, "tensor": 6},
    result_latency={"LDG": 500, "LD": 500, "LDL": 100, "ATOMG": 700, "ATOM": 700, "TEX": 500, "TLD": 500}
    | {"LDS": 36, "LDSM": 36, "LDC": 36, "SHFL": 28},
    default_latency=22,
    source_latency=14,
)
_MACHINES = {"sm_90": _HOPPER, "sm_90a": _HOPPER}


def machine_for(arch: str) -> Machine:
    """The SM of an architecture."""
    if arch not in _MACHINES:
        raise Unsupported(f"there is no model of {arch}; supported: {', '.join(_MACHINES)}")
    return _MACHINES[arch]
