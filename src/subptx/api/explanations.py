"""What `explain` gives, and how the model's results become that."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from subptx.analysis.cfg import Program
from subptx.codec import codec_for
from subptx.ir import SourceLine
from subptx.model.bottlenecks import limiter_of
from subptx.model.findings.scene import Finding
from subptx.model.loops import Simulation
from subptx.model.occupancy import Occupancy
from subptx.model.records import CycleCause
from subptx.model.spills import Spills
from subptx.model.survey import LoopKind
from subptx.module.inlining import Chain, callers_of, own_line
from subptx.module.origins import Origins
from subptx.text.instructions import format_operation

COSTLIEST = 5
_NOTICEABLE = 0.005  # cycles


class InstructionCost(NamedTuple):
    """The cycles of a trip in which nothing issued, and for which one instruction is to blame."""

    offset: int
    text: str
    source: SourceLine | None
    cycles: float
    causes: Mapping[str, float]


class LineCost(NamedTuple):
    """A line of the user's source, with all that is inlined into it from libraries."""

    source: SourceLine
    share: float  # of the main loop's time, or of the launch's
    cause: str  # of most of that
    callers: tuple[SourceLine, ...]  # the calls that most of it was inlined through, from the inside out


class RoleExplanation(NamedTuple):
    """The code that only some warps of a warp-specialised kernel run."""

    name: str  # "consumer", "producer" or "role", numbered where that is needed
    warps: int | None  # in a block, if the code tells
    registers: int | None  # its setmaxnreg budget
    loop: int | None  # the start of its main loop
    spills: int  # instructions, in that loop


class LaunchExplanation(NamedTuple):
    """A whole launch, as predicted from a few emulated blocks."""

    gpu: str
    seconds: float
    blocks: int
    emulated: int  # blocks
    waves: float  # how often the grid fills the GPU
    dram_bytes: int
    l2_bytes: int  # between the SMs and the L2 cache
    busy: Mapping[str, float]  # for each resource, the share of the time; the most first
    measured_seconds: float | None = None  # of a capture's replay


@dataclass(frozen=True)
class LoopExplanation:
    """One trip of a loop. Cycles are a sub-core's elapsed ones over the trips that all its warps complete."""

    start: int
    end: int  # its back branch
    instructions: int
    depth: int  # 1 for an outermost loop
    main: bool  # whether it is the likeliest to take most of the kernel's time
    source: SourceLine | None  # of its back branch
    cycles: float
    limiter: str  # the busiest resource, or a kind of waiting if that costs more than the resource is busy
    floor: float  # the cycles for which the busiest resource is busy
    distance: float  # cycles above the floor
    resources: Mapping[str, float]  # busy cycles, the most first
    causes: Mapping[str, float]  # they add up to `cycles`
    costliest: tuple[InstructionCost, ...]
    _simulation: Simulation = field(repr=False, compare=False)
    kind: str = LoopKind.WORK  # or "wait" for a spin, or "cold" for one that is not expected to run
    trips: float | None = None  # of one warp in all, if the launch is known
    share: float | None = None  # of the SMs' time, likewise, with that of the loops inside it


@dataclass(frozen=True)
class KernelExplanation:
    """One kernel. Everything about time is a model's estimate."""

    file: str
    name: str
    arch: str
    registers: int
    shared_bytes: int  # static and dynamic
    local_bytes: int
    block_size: int
    occupancy: Occupancy | None = None
    unsupported: str | None = None  # why the rest is missing
    spills: Spills | None = None
    loops: tuple[LoopExplanation, ...] = ()
    whole: LoopExplanation | None = None  # one warp's pass through the kernel, unless a loop takes most time
    warps_needed: int | None = None  # on an SM, to hide the main loop's latencies; None if too few fit
    assumptions: tuple[str, ...] = ()
    calibrated_on: str | None = None  # the GPU that the profile was measured on
    _program: Program | None = field(default=None, repr=False, compare=False)
    title: str = ""  # a short name, with the template arguments that tell it from the file's other kernels
    bound: str | None = None
    streaming_cycles: float | None = None  # that a trip of the main loop needs if no data is in cache
    lines: tuple[LineCost, ...] = ()  # the costliest first; empty without line information
    findings: tuple[Finding, ...] = ()  # in the order in which to try them
    roles: tuple[RoleExplanation, ...] = ()
    remarks: tuple[str, ...] = ()  # ptxas's C75xx messages, if subptx compiled it
    launch: LaunchExplanation | None = None
    not_emulated: str | None = None  # why a launch that was given could not be used
    share: float | None = None  # of a captured program's GPU time
    saving: float | None = None  # the share of that time which its best finding could save
    _origins: Origins = field(default=Origins(), repr=False, compare=False)

    @property
    def is_simulated(self) -> bool:
        """False where there is no cycle model, and instructions are only counted."""
        return self.launch is not None or self.streaming_cycles is not None

    @property
    def main(self) -> LoopExplanation | None:
        """The code that takes most of the time."""
        return next((loop for loop in (*self.loops, self.whole) if loop and loop.main), None)


@dataclass(frozen=True)
class Explanation:
    """The selected kernels of one file."""

    kernels: tuple[KernelExplanation, ...]
    skipped: tuple[str, ...] = ()  # other architectures, and the parts of the file that could not be read


def _rounded(cycles: Mapping[Any, float]) -> dict[str, float]:
    ranked = sorted(cycles.items(), key=lambda item: -item[1])
    return {str(name): round(value, 2) for name, value in ranked if value >= _NOTICEABLE}


def _costs(program: Program, origins: Origins, loop: Simulation) -> Iterator[InstructionCost]:
    lost = {index: sum(row.values()) - row.get(CycleCause.ISSUE, 0) for index, row in loop.blame.items()}
    for index in sorted(lost, key=lambda index: -lost[index])[:COSTLIEST]:
        if lost[index] >= _NOTICEABLE:
            yield InstructionCost(
                codec_for(program.kernel.arch).offset_of(index),
                format_operation(program.instructions[index].operation),
                origins.line(index),
                round(lost[index], 2),
                _rounded(
                    {cause: value for cause, value in loop.blame[index].items() if cause != CycleCause.ISSUE}
                ),
            )


def explain_loop(
    program: Program, origins: Origins, loop: Simulation, main: bool, kind: LoopKind
) -> LoopExplanation:
    offset_of, floor = codec_for(program.kernel.arch).offset_of, min(loop.floor, loop.cycles)
    return LoopExplanation(
        offset_of(loop.head),
        offset_of(loop.tail),
        len(loop.indices),
        loop.depth,
        main,
        origins.line(loop.tail),
        round(loop.cycles, 2),
        limiter_of(loop),
        round(floor, 2),
        round(loop.cycles - floor, 2),
        _rounded(loop.loads),
        _rounded(loop.causes),
        tuple(_costs(program, origins, loop)),
        loop,
        kind,
    )


def line_costs(origins: Origins, simulation: Simulation) -> tuple[LineCost, ...]:
    """Every cycle is blamed on an instruction, and so on a line."""
    causes: dict[SourceLine, Counter[str]] = defaultdict(Counter)
    chains: dict[SourceLine, Counter[Chain]] = defaultdict(Counter)
    for index, row in simulation.blame.items():
        if chain := origins.chains.get(index):
            line = own_line(chain)
            causes[line].update({str(cause): cycles for cause, cycles in row.items()})
            chains[line].update({callers_of(chain): sum(row.values())})
    return tuple(
        LineCost(
            line,
            round(causes[line].total() / simulation.cycles, 4),
            causes[line].most_common(1)[0][0],
            chains[line].most_common(1)[0][0],
        )
        for line in sorted(filter(causes.get, causes), key=lambda line: -causes[line].total())[:COSTLIEST]
    )
