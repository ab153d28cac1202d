"""Checking files for hazards, proving one against its original, and repairing."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard, cast

from subptx.api.baseline import Baseline
from subptx.api.block_sizes import BlockSize, threads_of
from subptx.api.module import Module, Source, load
from subptx.cache.spreading import spread_remembered
from subptx.errors import Error, Unsupported
from subptx.ir import Kernel
from subptx.module import Cubin
from subptx.module.bundle import LTO_WARNING, Bundle, Part
from subptx.module.search import compiled_files
from subptx.schedule.repair import repair_cubin
from subptx.target import target_for
from subptx.verify.equivalence.cubins import Comparison
from subptx.verify.equivalence.resources import differing
from subptx.verify.findings import Code, Emulated, Finding
from subptx.verify.hazards import find_hazards
from subptx.verify.races.static import find_warnings
from subptx.workers import Workers, batches, collecting_rarely, spread

if TYPE_CHECKING:  # a check with no launch starts faster without it
    from subptx.api.problems import LaunchLike

Progress = Callable[[int, int], None]
"""Called with the work done and the work in all: kernels for one file, and files for several."""
_FOUND = 1
_ILLEGAL = (Code.MISALIGNED, Code.ILLEGAL_CONTROL, Code.YIELD_TRAP)
"""Findings about a word that cannot be decoded, and so cannot be emulated."""
_WORTH_SHARING = 200_000
"""Bytes of code. Less is checked before other processes could start."""


@dataclass(frozen=True)
class KernelCheck:
    """The verdict on one kernel."""

    file: str
    name: str
    arch: str
    findings: tuple[Finding, ...] = ()
    unsupported: str | None = None  # why it could not be checked
    repaired: tuple[Finding, ...] = ()  # what it had before `fix`
    warnings: tuple[Finding, ...] = ()  # what may be a bug, but is sometimes meant
    emulated: Emulated | None = None  # what a launch covered, where one was given for it
    accepted: tuple[Finding, ...] = ()  # the findings and warnings that a baseline lists

    @property
    def passed(self) -> bool:
        """Whether it was checked, and has no finding. Warnings and what is accepted do not count."""
        return not self.findings and self.unsupported is None


@dataclass(frozen=True)
class CheckResult:
    """The verdicts of one call of `check`."""

    kernels: tuple[KernelCheck, ...]
    errors: tuple[Error, ...] = ()  # of files, or parts of files, that could not be read
    module: Module | None = None  # with `fix`, the repaired code, unless a finding remains
    strict: bool = False  # whether a warning counts as a finding in `exit_status` and `passed`

    @property
    def exit_status(self) -> int:
        """The lowest of 1 for a finding, 2 for an unreadable file and 3 for unsupported code; else 0."""
        statuses = [error.exit_status for error in self.errors]
        statuses += [_FOUND if k.findings else Unsupported.exit_status for k in self.kernels if not k.passed]
        statuses += [_FOUND for kernel in self.kernels if self.strict and kernel.warnings]
        return min(statuses, default=0)

    @property
    def passed(self) -> bool:
        """Whether everything was checked, and nothing was found."""
        return not self.exit_status


def accepting(result: CheckResult, baseline: Baseline) -> CheckResult:
    """The result with the findings and warnings that a baseline lists set aside."""

    def judged(kernel: KernelCheck) -> KernelCheck:
        if any(finding.code in _ILLEGAL for finding in kernel.findings):
            return kernel  # the rest of it may not have been checked
        every, count = kernel.findings + kernel.warnings, len(kernel.findings)
        listed = baseline.accepts(kernel.name, kernel.arch, every)
        new = [not each for each in listed]
        return replace(
            kernel,
            findings=tuple(compress(kernel.findings, new)),
            warnings=tuple(compress(kernel.warnings, new[count:])),
            accepted=tuple(compress(every, listed)),
        )

    return replace(result, kernels=tuple(map(judged, result.kernels)))


def check(
    source: Source | Sequence[Source],
    *,
    against: Source | None = None,
    fix: bool = False,
    unverified: bool = False,
    kernels: Sequence[str] = (),
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    block_size: BlockSize = None,
    strict: bool = False,
    launch: "LaunchLike | None" = None,
    limit: int | None = None,
    baseline: str | os.PathLike[str] | None = None,
) -> CheckResult:
    """Find the hazards in a file or Module, in the compiled files under a directory, or in a list of these.

    With `against`, also prove that it computes what that original does; `block_size` then promises that no
    block has more threads, as it does to `optimize`. With `fix`, repair it first, which
    needs `unverified` for a GPU whose timing was never measured. `kernels` selects by name or glob. The work
    is shared among `jobs` processes, one for each core by default, or among the workers of `executor`. With
    `strict`, a warning fails the check as a finding does. With a `launch` or a capture, a few blocks are also
    emulated, each for at most `limit` warp instructions, to find races. `baseline` names a file of accepted
    findings, from `subptx check --write-baseline`. For the rest see `load`.
    """
    settings: dict[str, Any] = {"arch": arch, "options": options, "nvcc": nvcc, "ptxas": ptxas}
    loader = partial(load, **settings)
    sources = list(source) if isinstance(source, list | tuple) else [cast("Source", source)]
    patterns = [kernels] if isinstance(kernels, str) else kernels
    workers = jobs if executor is None else executor
    checker = Checker(loader, patterns, workers, progress, threads_of(block_size), strict)
    if baseline is not None:
        require_gate(fix or against is not None or launch is not None)
    listed = None if baseline is None else Baseline.read(Path(baseline))
    if launch is not None:
        return checker.run_launch(sources, launch, limit, lambda _: settings, fix or against is not None)
    if limit is not None:
        raise Error("--limit goes with --launch")
    result = checker.run(sources, against, fix, unverified)
    return accepting(result, listed) if listed else result


def require_gate(does_more: bool) -> None:
    """A proof or an emulation can stop at its first finding, so accepting that would pass what is unseen."""
    if does_more:
        raise Error("a baseline cannot go with --fix, --against or --launch")


@dataclass(frozen=True)
class Checker:
    """`check` with any way of loading files."""

    load: Callable[..., Module]
    patterns: Sequence[str]
    workers: Workers
    progress: Progress | None = None
    block_size: int | None = None
    strict: bool = False

    @collecting_rarely()
    def run(
        self, sources: Sequence[Source], against: Source | None, fix: bool, unverified: bool
    ) -> CheckResult:
        """The trouble with a single file is raised; among several it is recorded, and the rest go on."""
        if fix and against is not None:
            raise Error("--fix cannot go with --against: a repair adds waits that the original lacks")
        if self.strict and against is not None:
            raise Error("--strict cannot go with --against: the proof gives no warnings")
        if self.block_size is not None and against is None:
            raise Error("--block-size goes with --against")
        if len(sources) != 1 or _is_directory(sources[0]):
            if fix or against is not None:
                raise Error(f"{'--fix' if fix else '--against'} takes one file, not several or a directory")
            result = self._survey(sources)
        elif fix:
            result = self._fix(self._read(sources[0]).editable, unverified)
        elif against is not None:
            result = self._prove(self._read(sources[0]).bundle, self._read(against).bundle)
        else:
            result = self._check(self._read(sources[0]).bundle, must_match=True)
        if not result.kernels and not result.errors:
            places = ", ".join(os.fspath(each) for each in sources if isinstance(each, str | os.PathLike))
            wanted = f"matches {', '.join(self.patterns)}" if self.patterns else "was found"
            raise Error(f"{places or 'the input'}: no kernel {wanted}")
        return replace(result, strict=self.strict)

    def run_launch(
        self,
        sources: Sequence[Source],
        launch: "LaunchLike",
        limit: int | None,
        settings_of: Callable[[Path], dict[str, Any]],
        edits: bool,
    ) -> CheckResult:
        """Check the kernels that a launch runs, and emulate them. `settings_of` gives keywords for `load`."""
        from subptx.api import check_launch, problems
        from subptx.captures.folder import is_capture
        from subptx.runtime.launch import Launch

        if edits or self.block_size is not None:
            raise Error("--launch cannot go with --fix, --against or --block-size")
        if len(sources) != 1 or (_is_directory(sources[0]) and not is_capture(sources[0])):
            raise Error("--launch takes one file or capture, not several or a directory")
        most, opened = problems.limit_of(limit), problems.opened(launch)
        if isinstance(opened, Launch) and self.patterns:
            if len(self.patterns) > 1:
                raise Error("a launch file runs one kernel; give -k once")
            opened.kernel = self.patterns[0]
        origin = None
        if isinstance(sources[0], str | os.PathLike):
            origin = check_launch.origin_of(Path(sources[0]), settings_of(Path(sources[0])))
        module = self.load(sources[0], options=origin.options) if origin else self._read(sources[0])
        posed, verdicts = list(problems.problems_for(opened, module.editable, self.patterns)), []
        for each in posed:
            (verdict,) = _verdicts(each.cubin, [each.name])
            if not any(finding.code in _ILLEGAL for finding in verdict.findings):
                verdict = _joined(verdict, check_launch.check_launch(each, most, self.workers, origin))
            verdicts.append(verdict)
            if self.progress:
                self.progress(len(verdicts), len(posed))
        return CheckResult(tuple(verdicts), strict=self.strict)

    def _read(self, source: Source) -> Module:
        return self.load(source, allow_hazards=True)

    def _check(self, bundle: Bundle, must_match: bool) -> CheckResult:
        return CheckResult(self._inspect(bundle.select(self.patterns, must_match)), _skipped(bundle))

    def _inspect(self, parts: Sequence[Part], originals: Sequence[Cubin] = ()) -> tuple[KernelCheck, ...]:
        total = sum(len(part.names) for part in parts)
        tasks: list[tuple[Any, ...]] = [
            (part.cubin, names, *originals[position : position + 1])
            for position, part in enumerate(parts)
            for names in batches(part.names, total)
        ]
        size = sum(len(part.cubin.code(name)) for part in parts for name in part.names)
        alone = size < _WORTH_SHARING and not isinstance(self.workers, Executor)
        verdicts: dict[int, list[KernelCheck]] = {}
        for index, some in spread_remembered(
            partial(_verdicts, block_size=self.block_size), tasks, 1 if alone else self.workers
        ):
            verdicts[index] = [replace(verdict, file=tasks[index][0].source) for verdict in some]
            if self.progress:
                self.progress(sum(map(len, verdicts.values())), total)
        return tuple(verdict for index in range(len(tasks)) for verdict in verdicts[index])

    def _prove(self, new: Bundle, old: Bundle) -> CheckResult:
        parts, others = new.select(self.patterns), old.select(self.patterns, strict=False)
        paired, originals, strays = [], [], []
        for part in parts:
            if original := _original_of(part, others):
                others.remove(original)
                paired.append(part)
                originals.append(original.cubin)
                strays.append(
                    original._replace(names=[name for name in original.names if name not in part.cubin.names])
                )
            else:
                strays.append(part)
        finding = differing("the set of kernels")
        lacking = [
            KernelCheck(part.cubin.source, name, part.cubin.arch, (finding,))
            for part in (*strays, *others)
            for name in part.names
        ]
        return CheckResult((*self._inspect(paired, originals), *lacking), _skipped(new, old))

    def _fix(self, bundle: Bundle, unverified: bool) -> CheckResult:
        parts = bundle.select(self.patterns)
        before = self._inspect(parts)
        faulty = {(each.file, each.name) for each in before if each.findings}
        for number, cubin, names in parts:
            if chosen := [name for name in names if (cubin.source, name) in faulty]:
                target_for(cubin.arch).require_measured(unverified)
                edited = bundle.replace(number, repair_cubin(cubin, chosen))
                if edited is None:
                    raise Unsupported(f"{cubin.source}: the repaired code does not fit its place in the file")
                if bundle.has_lto_ir(number):
                    warnings.warn(f"{bundle.source}: the repair may be lost: {LTO_WARNING}", stacklevel=1)
                bundle = edited
        after = self._inspect([_reread(part) for part in bundle.select(self.patterns)]) if faulty else before
        if any(each.findings for each in after) or not any(each.passed for each in after):
            return CheckResult(before, _skipped(bundle))
        verdicts = tuple(replace(new, repaired=old.findings) for old, new in zip(before, after, strict=True))
        return CheckResult(verdicts, _skipped(bundle), Module(bundle))

    def _survey(self, sources: Sequence[Source]) -> CheckResult:
        files: list[Source | Error] = []
        for source in sources:
            files += compiled_files(source) if _is_directory(source) else [source]
        job = Checker(self.load, self.patterns, workers=1)._survey_one
        results: dict[int, CheckResult] = {}
        for index, outcome in spread(job, [(file,) for file in files], self.workers):
            results[index] = outcome
            if self.progress:
                self.progress(len(results), len(files))
        ordered = [results[index] for index in range(len(files))]
        kernels = tuple(kernel for result in ordered for kernel in result.kernels)
        return CheckResult(kernels, tuple(error for result in ordered for error in result.errors))

    def _survey_one(self, file: Source | Error) -> CheckResult:
        """One of several files, whose trouble must not stop the others."""
        if isinstance(file, Error):
            return CheckResult((), (file,))
        try:
            return self._check(self._read(file).bundle, must_match=False)
        except Error as error:
            return CheckResult((), (error,))


@collecting_rarely()
def _verdicts(
    cubin: Cubin, names: Sequence[str], original: Cubin | None = None, block_size: int | None = None
) -> list[KernelCheck]:
    comparison = Comparison(cubin, original, block_size) if original else None
    verdicts = []
    for name in names:
        verdict = KernelCheck(cubin.source, name, cubin.arch)
        try:
            if comparison:
                verdict = replace(verdict, findings=tuple(comparison.kernel(name)))
            else:
                kernel = cubin.kernel(name)
                findings = tuple(find_hazards(kernel, uninitialized=True))
                verdict = replace(verdict, findings=findings, warnings=_warnings(kernel))
            verdicts.append(verdict)
        except Unsupported as error:
            reason = str(error).removeprefix(f"{cubin.source}: ").removeprefix(f"{name}: ")
            verdicts.append(replace(verdict, unsupported=reason))
    return verdicts


def _joined(verdict: KernelCheck, found: Emulated) -> KernelCheck:
    findings, warned = verdict.findings + found.findings, verdict.warnings + found.warnings
    unsupported = verdict.unsupported or (None if findings else found.unsupported)
    return replace(verdict, findings=findings, warnings=warned, unsupported=unsupported, emulated=found)


def _warnings(kernel: Kernel) -> tuple[Finding, ...]:
    try:
        return tuple(find_warnings(kernel))
    except Unsupported:  # it holds an illegal word, which is a finding already
        return ()


def _skipped(*bundles: Bundle) -> tuple[Error, ...]:
    return tuple(Unsupported(message) for bundle in bundles for message in bundle.skipped())


def _original_of(part: Part, others: Sequence[Part]) -> Part | None:
    """The first cubin that has one of the same kernels, and by preference the same architecture."""
    sharing = [other for other in others if not set(other.names).isdisjoint(part.names)]
    return min(sharing, key=lambda other: other.cubin.arch != part.cubin.arch, default=None)


def _reread(part: Part) -> Part:
    """The second check starts from the bytes that will be written."""
    return part._replace(cubin=Cubin.from_bytes(part.cubin.to_bytes(), part.cubin.source))


def _is_directory(source: Source) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)
