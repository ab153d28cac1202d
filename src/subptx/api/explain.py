"""Where a kernel's time goes, as the cycle model sees it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from subptx.analysis.cfg import Program
from subptx.api.block_sizes import BlockSize, block_of, whole_number
from subptx.api.module import Source, load
from subptx.codec import codec_for
from subptx.errors import Error, Unsupported, within
from subptx.ir import Kernel, SourceLine
from subptx.model import four_banks
from subptx.model.assumptions import assumptions_of
from subptx.model.bottlenecks import limiter_of, main_loop, warps_needed
from subptx.model.loops import Model, Setting, Simulation
from subptx.model.occupancy import Occupancy, check_launch, likely_block, occupancy_of
from subptx.model.profile import MAX_CYCLES, read_profile
from subptx.model.records import CycleCause
from subptx.model.spills import Spills, spills_of
from subptx.module import Cubin
from subptx.opencl import RENDERING
from subptx.target import target_for
from subptx.text.instructions import format_operation

COSTLIEST = 5
MAX_INSTRUCTIONS = 200_000
_NOTICEABLE = 0.005  # cycles


class InstructionCost(NamedTuple):
    """The cycles of a trip in which nothing issued, and for which one instruction is to blame."""

    offset: int
    text: str
    source: SourceLine | None
    cycles: float
    causes: Mapping[str, float]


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
    whole: LoopExplanation | None = None  # of a kernel with no loop: one warp's pass through it
    warps_needed: int | None = (
        None  # on an SM, to hide the main loop's latencies; None if it cannot hold them
    )
    assumptions: tuple[str, ...] = ()
    calibrated_on: str | None = None  # the GPU that the profile was measured on
    _program: Program | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Explanation:
    """The selected kernels of one file."""

    kernels: tuple[KernelExplanation, ...]
    skipped: tuple[str, ...] = ()  # other architectures, and the parts of the file that could not be read


def explain(
    source: Source,
    *,
    kernels: Sequence[str] = (),
    block_size: BlockSize = None,
    dynamic_shared: int | None = None,
    blocks_per_sm: int | None = None,
    global_latency: int | None = None,
    profile: str | os.PathLike[str] | None = None,
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Explanation:
    """Simulate each loop of each kernel. This needs no GPU.

    `block_size` is a number of threads or up to three extents, `dynamic_shared` is in bytes and
    `global_latency` in cycles. `blocks_per_sm` is for a grid too small to fill the GPU, and `profile` is a
    file from `subptx calibrate`. The rest is as for `optimize`.
    """
    setting = setting_of(block_size, dynamic_shared, blocks_per_sm, global_latency, profile)
    module = load(source, arch=arch, options=options, nvcc=nvcc, ptxas=ptxas, allow_hazards=True)
    parts = module.bundle.distinct([kernels] if isinstance(kernels, str) else kernels)
    chosen = [(part.cubin, name) for part in parts for name in part.names]
    if not chosen:
        raise Error(f"{module.bundle.source}: it holds no kernel")
    results: list[KernelExplanation] = []
    for cubin, name in chosen:
        if progress:
            progress(len(results), len(chosen))
        results.append(_explain_kernel(cubin, name, setting))
    if module.opencl:
        results = [replace(each, assumptions=(RENDERING, *each.assumptions)) for each in results]
    return Explanation(tuple(results), module.bundle.skipped(parts))


def setting_of(
    block_size: BlockSize,
    dynamic_shared: int | None,
    blocks_per_sm: int | None,
    global_latency: int | None,
    profile: str | os.PathLike[str] | None,
) -> Setting:
    """What a user says about the launch, checked."""
    return Setting(
        block_of(block_size),
        _optional("the dynamic shared memory", dynamic_shared, 0),
        _optional("the blocks on an SM", blocks_per_sm, 1),
        _optional("the global latency", global_latency, 1, MAX_CYCLES),
        None if profile is None else read_profile(Path(profile)),
    )


def _optional(what: str, value: int | None, least: int, *most: int) -> int | None:
    return None if value is None else whole_number(what, value, least, *most)


def _explain_kernel(cubin: Cubin, name: str, setting: Setting) -> KernelExplanation:
    declared, dynamic = cubin.resources(name), setting.dynamic_shared or 0
    result = KernelExplanation(
        cubin.source,
        name,
        cubin.arch,
        declared.registers,
        declared.shared_bytes + dynamic,
        declared.local_bytes,
        0,
    )
    try:
        result = replace(result, block_size=setting.threads or likely_block(declared))
        with within(f"{cubin.source}: {name}"):
            check_launch(declared, result.block_size, dynamic)
        result = replace(result, occupancy=occupancy_of(declared, result.block_size, dynamic))
        if codec_for(cubin.arch).index_of(len(cubin.code(name))) > MAX_INSTRUCTIONS:
            raise Unsupported(f"it has over {MAX_INSTRUCTIONS:,} instructions")
        kernel = cubin.kernel(name)
        with within(f"{cubin.source}: {name}"):
            return _with_times(result, kernel, setting)
    except Unsupported as error:
        return replace(result, unsupported=str(error).removeprefix(f"{cubin.source}: {name}: "))


def _with_times(result: KernelExplanation, kernel: Kernel, setting: Setting) -> KernelExplanation:
    program = Program(kernel)
    if target_for(kernel.arch).timing.dual_issue_apart:
        return _with_counts(result, program)
    model = Model(program, setting)
    loops = model.loops()
    main = main_loop(program, loops) if loops else model.whole()
    return replace(
        result,
        spills=spills_of(program),
        loops=tuple(_explain_loop(program, loop, loop is main) for loop in loops),
        whole=None if loops else _explain_loop(program, main, True),
        warps_needed=warps_needed(model, main),
        assumptions=tuple(assumptions_of(model, loops or [main])),
        calibrated_on=model.profile.device or None,
        _program=program,
    )


def _with_counts(result: KernelExplanation, program: Program) -> KernelExplanation:
    loops = four_banks.counted_loops(program)
    main = main_loop(program, loops)
    explained = tuple(_explain_loop(program, loop, loop is main) for loop in loops)
    return replace(
        result,
        spills=spills_of(program),
        loops=explained if program.loops else (),
        whole=None if program.loops else explained[0],
        assumptions=four_banks.ASSUMPTIONS,
        _program=program,
    )


def _rounded(cycles: Mapping[Any, float]) -> dict[str, float]:
    ranked = sorted(cycles.items(), key=lambda item: -item[1])
    return {str(name): round(value, 2) for name, value in ranked if value >= _NOTICEABLE}


def _costs(program: Program, loop: Simulation) -> Iterator[InstructionCost]:
    lost = {index: sum(row.values()) - row.get(CycleCause.ISSUE, 0) for index, row in loop.blame.items()}
    for index in sorted(lost, key=lambda index: -lost[index])[:COSTLIEST]:
        operation, _, tag = program.instructions[index]
        if lost[index] >= _NOTICEABLE:
            yield InstructionCost(
                codec_for(program.kernel.arch).offset_of(index),
                format_operation(operation),
                program.kernel.lines.get(tag),
                round(lost[index], 2),
                _rounded(
                    {cause: value for cause, value in loop.blame[index].items() if cause != CycleCause.ISSUE}
                ),
            )


def _explain_loop(program: Program, loop: Simulation, main: bool) -> LoopExplanation:
    offset_of, floor = codec_for(program.kernel.arch).offset_of, min(loop.floor, loop.cycles)
    return LoopExplanation(
        offset_of(loop.head),
        offset_of(loop.tail),
        len(loop.indices),
        loop.depth,
        main,
        program.kernel.lines.get(program.instructions[loop.tail].tag),
        round(loop.cycles, 2),
        limiter_of(loop),
        round(floor, 2),
        round(loop.cycles - floor, 2),
        _rounded(loop.loads),
        _rounded(loop.causes),
        tuple(_costs(program, loop)),
        loop,
    )
