"""The last word on a new build: its speed-up as `diff` predicts it, with a launch or without."""

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.api.subjects import Subject
from subptx.compare.kernels import compare_kernels
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.model.loops import Setting
from subptx.module import Cubin
from subptx.opt.optimizer import Judge

_BEYOND_THE_SM = ("dram", "l2")


def judge_of(subject: Subject, setting: Setting) -> tuple[Judge, Setting, str]:
    """With the setting to optimise for, and why the subject's launch could not be emulated, if that is so."""
    by_diff = Judge(lambda build: _by_diff(subject, setting, build))
    if not subject.problem:
        return by_diff, setting, ""
    try:
        with subject.planner(setting) as planner:
            model, lookaheads = planner.model, list(planner.promising())
    except Unsupported as error:
        return by_diff, setting, str(error)

    def speedup(build: Kernel) -> float | None:
        other = subject._replace(cubin=_written(subject, build))
        try:
            after = other.model(Program(other.cubin.kernel(other.name)), setting)
        except Unsupported:
            return None
        return model.timing.total / after.timing.total if after else None

    # Warps that walk through constant memory share its cache only while they keep in step.
    is_bound, keeps_pace = model.bound() in _BEYOND_THE_SM, model.streams_constants()
    judge = Judge(
        speedup, policy.LAUNCH_FINALISTS, policy.LEAST_LAUNCH_GAIN, is_bound, lookaheads, keeps_pace
    )
    return judge, setting._replace(blocks=model.on_busiest), ""


def _by_diff(subject: Subject, setting: Setting, build: Kernel) -> float | None:
    cubin, name = subject.cubin, subject.name
    ratio = compare_kernels(
        (cubin, name), (_written(subject, build), name), (setting, setting), lenient=True
    ).ratio
    return ratio and 1 / ratio


def _written(subject: Subject, build: Kernel) -> Cubin:
    return Cubin.from_bytes(subject.cubin.replace(build).to_bytes(), subject.cubin.source)
