"""Where a kernel's time goes, as the cycle model sees it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from subptx.analysis.cfg import Program
from subptx.api.block_sizes import BlockSize, block_of, whole_number
from subptx.api.explanations import Explanation as Explanation
from subptx.api.explanations import KernelExplanation as KernelExplanation
from subptx.api.explanations import LaunchExplanation, RoleExplanation, explain_loop, line_costs
from subptx.api.explanations import LoopExplanation as LoopExplanation
from subptx.api.line_info import with_lines
from subptx.api.module import Source, load
from subptx.api.subjects import Subject, refuse_guesses, subjects_of
from subptx.captures.folder import Capture, is_capture
from subptx.codec import codec_for
from subptx.errors import Error, Unsupported, within
from subptx.frontends import remarks
from subptx.model import four_banks
from subptx.model.assumptions import assumptions_of, launch_assumptions
from subptx.model.bottlenecks import limiter_of, warps_needed
from subptx.model.findings import best_of, findings_of
from subptx.model.loops import Model, Setting, Simulation
from subptx.model.main_loop import loop_scene
from subptx.model.occupancy import check_launch, likely_block, occupancy_of
from subptx.model.profile import MAX_CYCLES, read_profile
from subptx.model.roles import Role, roles_of
from subptx.model.spills import local_accesses, spills_of
from subptx.model.survey import LoopKind, Survey, is_wait
from subptx.module.origins import origins_of
from subptx.module.titles import titles_of
from subptx.opencl import RENDERING
from subptx.target import target_for

if TYPE_CHECKING:
    from subptx.api.problems import LaunchLike
    from subptx.model.launches.timing import LaunchModel

MAX_INSTRUCTIONS = 200_000


def explain(
    source: Source | Capture,
    *,
    kernels: Sequence[str] = (),
    launch: "LaunchLike | None" = None,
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

    With `launch`, which is a launch file, a `Launch` or a capture, a few blocks are emulated, and the whole
    launch's time is predicted. A capture as `source` is its own launch.

    Without one, `block_size` is a number of threads or up to three extents, `dynamic_shared` is in bytes, and
    `blocks_per_sm` is for a grid too small to fill the GPU. `global_latency` is in cycles, and `profile` is a
    file from `subptx calibrate`. The rest is as for `optimize`.
    """
    setting = setting_of(block_size, dynamic_shared, blocks_per_sm, global_latency, profile)
    patterns = [kernels] if isinstance(kernels, str) else kernels
    source = source.path if isinstance(source, Capture) else source
    if launch is not None:
        refuse_guesses(setting)
    elif isinstance(source, str | os.PathLike) and is_capture(source) and not setting.describes_launch:
        launch = source
    with remarks.collected() as said:
        options = with_lines(source, options)
        module = load(source, arch=arch, options=options, nvcc=nvcc, ptxas=ptxas, allow_hazards=True)
    if launch is None:
        parts = module.bundle.distinct(patterns)
        chosen = [Subject(part.cubin, name) for part in parts for name in part.names]
    else:
        parts, chosen = [], subjects_of(launch, module.bundle, patterns)
    if not chosen:
        raise Error(f"{module.bundle.source}: it holds no kernel")
    titles = titles_of(name for cubin in {each.cubin for each in chosen} for name in cubin.names)
    results: list[KernelExplanation] = []
    for subject in chosen:
        if progress:
            progress(len(results), len(chosen))
        result = _explain_kernel(subject, subject.setting(setting))
        own = tuple(remark.brief for remark in said if remark.is_about(subject.name))
        gain = best.gain if (best := best_of(result.findings)) else 1
        saving = subject.share and round(subject.share * (1 - 1 / gain), 4)
        results.append(
            replace(result, title=titles[subject.name], remarks=own, share=subject.share, saving=saving)
        )
    results.sort(key=lambda each: (-(each.saving or 0), -(each.share or 0)))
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


def _explain_kernel(subject: Subject, setting: Setting) -> KernelExplanation:
    cubin, name = subject.cubin, subject.name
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
            try:
                launch = subject.model(program, setting)
            except Unsupported as error:
                guessed = _with_times(known, Model(program, setting))
                return replace(guessed, not_emulated=str(error).removeprefix(f"{cubin.source}: "))
            return (
                _with_launch(known, launch, subject)
                if launch
                else _with_times(known, Model(program, setting))
            )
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


def _with_launch(result: KernelExplanation, launch: "LaunchModel", subject: Subject) -> KernelExplanation:
    """Loops that do not run are left out."""
    from subptx.model.launches.scene import launch_findings

    model, program, origins = launch.model, launch.model.program, result._origins
    loops = {loop: part for loop in range(len(program.loops)) if (part := launch.part(loop))}
    kinds = {loop: LoopKind.WAIT if is_wait(program, loop) else LoopKind.WORK for loop in loops}
    main = max((None, *(loop for loop in loops if kinds[loop] is LoopKind.WORK)), key=launch.own_cycles)
    roles = roles_of(Survey(Model(program, model.setting)))
    explained = (
        replace(
            explain_loop(program, origins, part, loop == main, kinds[loop]),
            trips=round(launch.trips(loop), 2),
            share=round(
                sum(sum(launch.whole.blame.get(i, {}).values()) for i in part.indices) / launch.whole.cycles,
                4,
            ),
        )
        for loop, part in sorted(loops.items(), key=lambda each: (each[1].head, -each[1].tail))
    )
    return replace(
        result,
        loops=tuple(explained),
        whole=explain_loop(program, origins, launch.whole, True, LoopKind.WORK) if main is None else None,
        assumptions=tuple(launch_assumptions(launch.gpu.name, launch.sampled, launch.blocks, program)),
        calibrated_on=model.profile.device or None,
        bound=launch.bound(),
        lines=line_costs(origins, launch.whole),
        findings=tuple(launch_findings(launch, roles, origins)),
        roles=tuple(_explain_role(program, x, None if x.loop is None else loops.get(x.loop)) for x in roles),
        launch=LaunchExplanation(
            launch.gpu.name,
            launch.timing.total,
            launch.started,
            launch.sampled,
            round(launch.started / launch.gpu.processors / launch.room, 3),
            round(launch.traffic.dram_bytes),
            round(launch.traffic.l2_bytes),
            {name: round(share, 3) for name, share in launch.busy().items()},
            subject.measured_seconds,
        ),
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
