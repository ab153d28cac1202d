"""Where a kernel's time goes, as the cycle model sees it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from subptx.analysis.cfg import Program
from subptx.api.block_sizes import BlockSize, block_of, whole_number
from subptx.api.explanations import Explanation as Explanation
from subptx.api.explanations import KernelExplanation as KernelExplanation
from subptx.api.explanations import LoopExplanation as LoopExplanation
from subptx.api.explanations import RoleExplanation, explain_loop, line_costs
from subptx.api.line_info import with_lines
from subptx.api.module import Source, load
from subptx.api.triton_metadata import with_triton_metadata
from subptx.codec import codec_for
from subptx.errors import Error, Unsupported, within
from subptx.frontends import remarks
from subptx.model import four_banks
from subptx.model.assumptions import assumptions_of
from subptx.model.bottlenecks import limiter_of, warps_needed
from subptx.model.findings import findings_of
from subptx.model.loops import Model, Setting, Simulation
from subptx.model.main_loop import loop_scene
from subptx.model.occupancy import check_launch, likely_block, occupancy_of
from subptx.model.profile import MAX_CYCLES, read_profile
from subptx.model.roles import Role, roles_of
from subptx.model.spills import local_accesses, spills_of
from subptx.model.survey import LoopKind, Survey
from subptx.module import Cubin
from subptx.module.origins import origins_of
from subptx.module.titles import titles_of
from subptx.opencl import RENDERING
from subptx.target import target_for

MAX_INSTRUCTIONS = 200_000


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
    with remarks.collected() as said:
        options = with_lines(source, options)
        module = load(source, arch=arch, options=options, nvcc=nvcc, ptxas=ptxas, allow_hazards=True)
    parts = module.bundle.distinct([kernels] if isinstance(kernels, str) else kernels)
    chosen = [(part.cubin, name) for part in parts for name in part.names]
    if not chosen:
        raise Error(f"{module.bundle.source}: it holds no kernel")
    titles = titles_of(name for part in parts for name in part.cubin.names)
    results: list[KernelExplanation] = []
    for cubin, name in chosen:
        if progress:
            progress(len(results), len(chosen))
        result = _explain_kernel(cubin, name, with_triton_metadata(setting, cubin, name))
        own = tuple(remark.brief for remark in said if remark.is_about(name))
        results.append(replace(result, title=titles[name], remarks=own))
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
            program = Program(kernel)
            known = replace(
                result, spills=spills_of(program), _program=program, _origins=origins_of(cubin, name)
            )
            if target_for(kernel.arch).timing.dual_issue_apart:
                return _with_counts(known, program)
            return _with_times(known, Model(program, setting))
    except Unsupported as error:
        return replace(result, unsupported=str(error).removeprefix(f"{cubin.source}: {name}: "))


def _with_times(result: KernelExplanation, model: Model) -> KernelExplanation:
    program, origins, survey = model.program, result._origins, Survey(model)
    loops, roles = {each.loop: each for each in model.loops()}, roles_of(survey)
    main = loops.get(survey.main) or model.whole()
    scene, streaming = loop_scene(model, main, roles, origins)
    return replace(
        result,
        loops=tuple(
            explain_loop(program, origins, each, each is main, survey.kind(loop))
            for loop, each in loops.items()
            if loop is not None
        ),
        whole=explain_loop(program, origins, main, True, LoopKind.WORK) if main.loop is None else None,
        warps_needed=warps_needed(model, main),
        assumptions=tuple(assumptions_of(model, [main, *loops.values()])),
        calibrated_on=model.profile.device or None,
        bound=scene.bound,
        streaming_cycles=round(streaming, 2),
        lines=line_costs(origins, scene.simulation),
        findings=tuple(findings_of(scene)),
        roles=tuple(_explain_role(program, role, loops.get(role.loop)) for role in roles),
    )


def _explain_role(program: Program, role: Role, loop: Simulation | None) -> RoleExplanation:
    start = codec_for(program.kernel.arch).offset_of(loop.head) if loop else None
    spills = len(loop.runs.keys() & local_accesses(program).spills) if loop else 0
    return RoleExplanation(role.name, role.warps or None, role.budget, start, spills)


def _with_counts(result: KernelExplanation, program: Program) -> KernelExplanation:
    loops = four_banks.counted_loops(program)
    main = four_banks.main_loop(program, loops)
    explained = tuple(explain_loop(program, result._origins, x, x is main, LoopKind.WORK) for x in loops)
    return replace(
        result,
        loops=explained if program.loops else (),
        whole=None if program.loops else explained[0],
        assumptions=four_banks.ASSUMPTIONS,
        bound=limiter_of(main),
        lines=line_costs(result._origins, main),
    )
