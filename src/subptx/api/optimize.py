"""Making a module's kernels faster, with a proof that they compute the same bits."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from subptx.api.block_sizes import BlockSize
from subptx.api.explain import setting_of
from subptx.api.judges import judge_of
from subptx.api.module import Module, Source, load
from subptx.api.subjects import Subject, refuse_guesses, subjects_of
from subptx.cache import remembered
from subptx.cache.spreading import spread_remembered
from subptx.codec.encoding import EncodeError
from subptx.errors import Error, Unsupported, within
from subptx.ir import Kernel
from subptx.model.loops import Setting
from subptx.model.occupancy import check_launch
from subptx.module import Cubin
from subptx.module.bundle import LTO_WARNING, Bundle, Part
from subptx.module.cubin import CAPMERC_WARNING
from subptx.module.fitting import fit
from subptx.opt.optimizer import Improvement, Optimizer, Outcome
from subptx.opt.profitability import Prediction
from subptx.target import target_for
from subptx.verify.equivalence.cubins import Comparison
from subptx.verify.equivalence.metadata import Metadata
from subptx.verify.findings import Finding
from subptx.verify.hazards import find_hazards
from subptx.workers import Workers, batches

if TYPE_CHECKING:
    from subptx.api.problems import LaunchLike

T = TypeVar("T")
_Key = tuple[int, str]
"""A kernel in a file: the number of its cubin, and its name."""
_REASONS = {
    Outcome.OPTIMIZED: "",
    Outcome.MEMORY_BOUND: "memory bandwidth bounds it",
    Outcome.LITTLE_TO_GAIN: "it has too little to delete, and loses too little to register banks and waiting",
    Outcome.NO_GAIN: "no gain is predicted",
    Outcome.HAZARD: "it has a hazard already ({}); see `subptx check`",
    Outcome.UNSUPPORTED: "not supported: {}",
    Outcome.NO_ROOM: "the new code does not fit its place in the file; build with `nvcc --no-compress`",
    Outcome.REFUSED: "the proof refused the new code, which is a fault in subptx: {}",
}


class _Request(NamedTuple):
    setting: Setting
    unverified: bool
    seconds: float | None
    force: bool


@dataclass(frozen=True)
class KernelOptimization:
    """What became of one kernel."""

    name: str
    reason: str = ""  # why it was left alone; empty if it was changed
    supported: bool = True
    before: Prediction | None = None
    after: Prediction | None = None
    predicted_speedup: float = 1.0
    findings: tuple[Finding, ...] = ()  # hazards that it already had
    cubin: str = ""  # the file, and for a file of several cubins which one
    warnings: tuple[str, ...] = ()  # why new code may not be as the proof and the prediction say
    outcome: Outcome = Outcome.OPTIMIZED  # a stable code for what `reason` puts in words

    @property
    def changed(self) -> bool:
        """Whether it has new code, which is then proved to compute the same bits."""
        return not self.reason


@dataclass(frozen=True)
class Optimized:
    """The new module, and what became of each selected kernel."""

    module: Module
    kernels: tuple[KernelOptimization, ...]
    skipped: tuple[str, ...] = ()  # the parts of the file that could not be read

    @property
    def exit_status(self) -> int:
        """3 if no selected kernel is supported, else 0."""
        return 0 if any(kernel.supported for kernel in self.kernels) else Unsupported.exit_status


def optimize(
    source: Source,
    *,
    kernels: Sequence[str] = (),
    block_size: BlockSize = None,
    dynamic_shared: int | None = None,
    launch: "LaunchLike | None" = None,
    budget: float | None = None,
    force: bool = False,
    unverified: bool = False,
    profile: str | os.PathLike[str] | None = None,
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Optimized:
    """Faster code that computes the same bits. A kernel that cannot be improved stays byte for byte.

    `kernels` selects by name or glob. `block_size`, a number of threads or up to three extents, promises what
    blocks will be like, which may free more registers. `dynamic_shared` is in bytes. `launch`, which is a
    launch file, a `Launch` or a capture, tells both instead, and lets the model time the whole launch.
    `budget` is about the seconds to spend on each kernel. `force` keeps the best build even where no gain is
    predicted. `unverified` accepts GPUs whose timing was never measured. `profile` is a file from `subptx
    calibrate`, to schedule and predict by. Kernels are shared among `jobs` processes, one for each core by
    default, or among the workers of `executor`. `progress` is called with the kernels done and in all. For
    the rest see `load`.
    """
    setting = setting_of(block_size, dynamic_shared, None, None, profile)
    if budget is not None and not (isinstance(budget, Real) and 0 <= budget < math.inf):
        raise Error(f"the budget must be 0 or more seconds, not {budget!r}")
    bundle = load(source, arch=arch, options=options, nvcc=nvcc, ptxas=ptxas).editable
    patterns = [kernels] if isinstance(kernels, str) else kernels
    request = _Request(setting, unverified, budget, force)
    if launch is None:
        parts, subjects = bundle.select(patterns), dict[_Key, Subject]()
    else:
        refuse_guesses(setting)
        parts, subjects = _launched(bundle, subjects_of(launch, bundle, patterns))
    workers = jobs if executor is None else executor
    keys = [(part.number, name) for part in parts for name in part.names]
    reports: dict[_Key, KernelOptimization] = {}
    improved: dict[_Key, Kernel] = {}
    if progress:
        progress(0, len(keys))
    sources = {part.number: part.cubin.source for part in parts}
    attempts = (
        ((key, _attempt(subjects[key], request)) for key in keys)
        if subjects
        else _each(_attempts, [(part, request) for part in parts], workers)
    )
    sizes = {key[1]: subject.setting(setting).threads for key, subject in subjects.items()}
    for key, (report, kernel) in attempts:
        reports[key] = report = replace(report, cubin=sources[key[0]])
        if kernel:
            improved[key] = kernel
            if bundle.has_lto_ir(key[0]):
                reports[key] = replace(report, warnings=(*report.warnings, f"{bundle.source}: {LTO_WARNING}"))
        if progress:
            progress(len(reports), len(keys))

    def withdraw(key: _Key, outcome: Outcome, detail: str = "") -> None:
        del improved[key]
        old = _concluded(reports[key], outcome, detail)
        reports[key] = replace(old, after=old.before, predicted_speedup=1.0, warnings=())

    while True:
        written, changed = bundle, []
        for number, cubin, names in parts:
            ranked = [name for name in names if (number, name) in improved]
            ranked.sort(key=lambda name: -reports[number, name].predicted_speedup)
            written, kept = fit(written, number, cubin, [improved[number, name] for name in ranked])
            for name in set(ranked).difference(kept):
                withdraw((number, name), Outcome.NO_ROOM)
            if kept:
                changed.append((Part(number, _reread(written, number), kept), cubin))
        objections = {
            key: reason
            for key, reason in _each(
                partial(_objections, block_size=setting.threads, sizes=sizes), changed, workers
            )
            if reason
        }
        if not objections:
            return Optimized(Module(written), tuple(reports[key] for key in keys), bundle.skipped())
        for key, reason in objections.items():
            withdraw(key, Outcome.REFUSED, reason)


def _launched(bundle: Bundle, subjects: Sequence[Subject]) -> tuple[list[Part], dict[_Key, Subject]]:
    """Where a launch's kernels lie in the file. Copies of one for other GPUs are left alone."""
    parts, found = [], dict[_Key, Subject]()
    for number, cubin, names in bundle.select([subject.name for subject in subjects]):
        own = {
            (number, each.name): each._replace(cubin=cubin)
            for each in subjects
            if each.name in names and cubin.code(each.name) == each.cubin.code(each.name)
        }
        parts += [Part(number, cubin, [name for _, name in own])] if own else []
        found |= own
    return parts, found


def _concluded(report: KernelOptimization, outcome: Outcome, detail: object = "") -> KernelOptimization:
    return replace(report, outcome=outcome, reason=_REASONS[outcome].format(detail))


def _reread(bundle: Bundle, number: int) -> Cubin:
    """The proof starts from the bytes that were written."""
    cubin = bundle.cubin(number)
    return Cubin.from_bytes(cubin.to_bytes(), cubin.source)


def _each(
    work: Callable[..., list[T]], parts: Sequence[tuple[Part, object]], workers: Workers
) -> Iterator[tuple[_Key, T]]:
    """What `work(cubin, names, extra)` gives for each kernel of each (part, extra), as workers finish."""
    total = sum(len(part.names) for part, _ in parts)
    pieces = [(part, names, extra) for part, extra in parts for names in batches(part.names, total)]
    for index, results in spread_remembered(work, [(part.cubin, *rest) for part, *rest in pieces], workers):
        part, names, _ = pieces[index]
        yield from zip(((part.number, name) for name in names), results, strict=True)


def _attempts(
    cubin: Cubin, names: Sequence[str], request: _Request
) -> list[tuple[KernelOptimization, Kernel | None]]:
    return [_attempt(Subject(cubin, name), request) for name in names]


def _attempt(subject: Subject, request: _Request) -> tuple[KernelOptimization, Kernel | None]:
    cubin, name, unverified = subject.cubin, subject.name, request.unverified
    setting = subject.setting(request.setting) if subject.problem else request.setting
    report = KernelOptimization(name)
    try:
        if target_for(cubin.arch).abi.call_stack:
            raise Unsupported(f"the optimiser works on sm_75 and later, not on {cubin.arch}")
        target_for(cubin.arch).require_measured(unverified)
        if setting.profile:
            with within(cubin.source):
                setting.profile.require(cubin.arch)
        kernel = cubin.kernel(name)
        _check_block(cubin, kernel, setting)
        if findings := tuple(find_hazards(kernel)):
            return _concluded(replace(report, findings=findings), Outcome.HAZARD, findings[0].code), None
        patched = frozenset(Metadata(cubin).patches(name))

        judge, known, not_emulated = judge_of(subject, setting)

        def search() -> Improvement:
            return Optimizer(kernel, known, patched, request.seconds).best(judge, request.force)

        result = search() if subject.problem else remembered(("optimize", kernel, request, patched), search)
        if result.kernel:
            cubin.replace(result.kernel)  # a fault shows here, where it costs no other kernel its gain
    except EncodeError as error:
        return _concluded(report, Outcome.REFUSED, error), None
    except Unsupported as error:
        reason = str(error).removeprefix(f"{cubin.source}: ").removeprefix(f"{name}: ")
        return _concluded(replace(report, supported=False), Outcome.UNSUPPORTED, reason), None
    warnings = tuple(_warnings(cubin, name, not_emulated)) if result.kernel else ()
    report = replace(report, before=result.before, after=result.after, predicted_speedup=result.speedup)
    return _concluded(replace(report, warnings=warnings), result.outcome), result.kernel


def _warnings(cubin: Cubin, name: str, not_emulated: str) -> Iterator[str]:
    if not_emulated:
        yield f"only its launch's block size was used, since it cannot be emulated: {not_emulated}"
    if not target_for(cubin.arch).timing.measured_on:
        yield f"the timing of {cubin.arch} is not calibrated; compare the outputs with `subptx run`"
    if cubin.has_capmerc(name):
        yield CAPMERC_WARNING


def _check_block(cubin: Cubin, kernel: Kernel, setting: Setting) -> None:
    block_size = setting.threads
    most = kernel.required_threads or kernel.max_threads or target_for(kernel.arch).machine.max_threads
    if block_size is not None and not (kernel.required_threads or 1) <= block_size <= most:
        allowed = f"exactly {most}" if kernel.required_threads else f"1 to {most}"
        raise Error(f"{cubin.source}: {kernel.name} takes {allowed} threads in a block, not {block_size}")
    if setting.dynamic_shared:
        with within(f"{cubin.source}: {kernel.name}"):
            check_launch(kernel, block_size or kernel.required_threads or 1, setting.dynamic_shared)


def _objections(
    new: Cubin, names: Sequence[str], old: Cubin, block_size: int | None, sizes: Mapping[str, int | None]
) -> list[str]:
    """`sizes` has the block sizes that launches promise, by kernel."""
    comparison = cache(lambda size: Comparison(new, old, size))
    return [_objection(comparison(sizes.get(name, block_size)), name) for name in names]


def _objection(comparison: Comparison, name: str) -> str:
    try:
        return next((f"{each.message} (at {each.offset:#x})" for each in comparison.kernel(name)), "")
    except Unsupported as error:
        return str(error)
