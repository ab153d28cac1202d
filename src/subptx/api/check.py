"""Checking files for hazards, proving one against its original, and repairing."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from subptx.api.module import Module, Source, load
from subptx.errors import Error, Unsupported
from subptx.module import Cubin
from subptx.module.names import matches
from subptx.passes.repair import repair
from subptx.verify.cubins import Comparison
from subptx.verify.findings import Finding
from subptx.verify.hazards import find_hazards

Progress = Callable[[int, int], None]
"""Called with the work done and the work in all: kernels for one file, and files for several."""
_FOUND = 1


@dataclass(frozen=True)
class KernelCheck:
    """The verdict on one kernel."""

    file: str
    name: str
    findings: tuple[Finding, ...] = ()
    unsupported: str | None = None  # why it could not be checked
    repaired: tuple[Finding, ...] = ()  # what it had before `fix`

    @property
    def passed(self) -> bool:
        """Whether it was checked, and nothing was found."""
        return not self.findings and self.unsupported is None


@dataclass(frozen=True)
class CheckResult:
    """The verdicts of one call of `check`."""

    kernels: tuple[KernelCheck, ...]
    errors: tuple[Error, ...] = ()  # of those among several files that could not be read
    module: Module | None = None  # with `fix`, the repaired code, unless a finding remains

    @property
    def exit_status(self) -> int:
        """The lowest of 1 for a finding, 2 for an unreadable file and 3 for unsupported code; else 0."""
        statuses = [error.exit_status for error in self.errors]
        statuses += [_FOUND if k.findings else Unsupported.exit_status for k in self.kernels if not k.passed]
        return min(statuses, default=0)

    @property
    def passed(self) -> bool:
        """Whether everything was checked, and nothing was found."""
        return not self.exit_status


def check(
    source: Source | Sequence[Source],
    *,
    against: Source | None = None,
    fix: bool = False,
    kernels: Sequence[str] = (),
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    jobs: int = 1,
    progress: Progress | None = None,
) -> CheckResult:
    """Find the hazards in a file or Module, in the cubins under a directory, or in a list of these.

    With `against`, also prove that it computes what that original does. With `fix`, repair it first.
    `kernels` selects by name or glob, and `jobs` processes share the files. The rest is as for `load`.
    """
    loader = partial(load, arch=arch, options=options, nvcc=nvcc, ptxas=ptxas)
    sources = [source] if isinstance(source, str | os.PathLike | bytes | bytearray | Module) else list(source)
    checker = Checker(loader, [kernels] if isinstance(kernels, str) else kernels, progress)
    return checker.run(sources, against, fix, jobs)


@dataclass(frozen=True)
class Checker:
    """`check` with any way of loading files."""

    load: Callable[..., Module]
    patterns: Sequence[str]
    progress: Progress | None

    def run(self, sources: Sequence[Source], against: Source | None, fix: bool, jobs: int) -> CheckResult:
        """The trouble with a single file is raised; among several it is recorded, and the rest go on."""
        if fix and against is not None:
            raise Error("--fix cannot go with --against: repair first, then compare")
        if len(sources) == 1 and not _is_directory(sources[0]):
            cubin = self._read(sources[0])
            if against is not None:
                result = self._prove(cubin, self._read(against))
            else:
                result = (self._fix if fix else self._inspect)(cubin, cubin.select(self.patterns))
        elif fix or against is not None:
            raise Error(f"{'--fix' if fix else '--against'} takes one file, not several or a directory")
        else:
            result = self._survey([file for source in sources for file in _files(source)], jobs)
        if not result.kernels and not result.errors:
            places = ", ".join(os.fspath(each) for each in sources if isinstance(each, str | os.PathLike))
            wanted = f"matches {', '.join(self.patterns)}" if self.patterns else "was found"
            raise Error(f"{places or 'the input'}: no kernel {wanted}")
        return result

    def _read(self, source: Source) -> Cubin:
        return self.load(source, allow_hazards=True).cubin

    def _judge(self, file: str, names: Sequence[str], rule: Callable[[str], list[Finding]]) -> CheckResult:
        verdicts = []
        for name in names:
            try:
                verdicts.append(KernelCheck(file, name, tuple(rule(name))))
            except Unsupported as error:
                verdicts.append(
                    KernelCheck(file, name, unsupported=str(error).removeprefix(f"{file}: {name}: "))
                )
            if self.progress:
                self.progress(len(verdicts), len(names))
        return CheckResult(tuple(verdicts))

    def _inspect(self, cubin: Cubin, names: Sequence[str]) -> CheckResult:
        return self._judge(cubin.source, names, lambda name: find_hazards(cubin.kernel(name)))

    def _prove(self, new: Cubin, old: Cubin) -> CheckResult:
        names = new.select(self.patterns) if self.patterns else list(dict.fromkeys(new.names + old.names))
        return self._judge(new.source, names, Comparison(new, old).kernel)

    def _fix(self, cubin: Cubin, names: Sequence[str]) -> CheckResult:
        before = self._inspect(cubin, names).kernels
        repaired = cubin.replace(*(repair(cubin.kernel(each.name)) for each in before if each.findings))
        written = Cubin.from_bytes(repaired.to_bytes(), cubin.source)
        after = self._inspect(written, names).kernels
        if any(each.findings for each in after):
            return CheckResult(before)
        verdicts = tuple(replace(new, repaired=old.findings) for old, new in zip(before, after, strict=True))
        return CheckResult(verdicts, module=Module(written))

    def _survey(self, files: Sequence[Source | Error], jobs: int) -> CheckResult:
        job, workers = replace(self, progress=None)._survey_one, min(jobs, len(files))
        kernels: list[KernelCheck] = []
        errors: list[Error] = []
        with ExitStack() as stack:
            results = (
                stack.enter_context(ProcessPoolExecutor(workers)).map(job, files)
                if workers > 1
                else map(job, files)
            )
            for done, result in enumerate(results, 1):
                kernels += result.kernels
                errors += result.errors
                if self.progress:
                    self.progress(done, len(files))
        return CheckResult(tuple(kernels), tuple(errors))

    def _survey_one(self, file: Source | Error) -> CheckResult:
        if isinstance(file, Error):
            return CheckResult((), (file,))
        try:
            cubin = self._read(file)
            wanted = [name for name in cubin.names if any(matches(name, each) for each in self.patterns)]
            return self._inspect(cubin, wanted if self.patterns else cubin.names)
        except Error as error:
            return CheckResult((), (error,))


def _is_directory(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112 (Path's can raise)


def _files(source: Source) -> Iterator[Source | Error]:
    """The source itself, or the cubins under a directory and an Error for each part that is closed."""
    if isinstance(source, bytes | Module) or not _is_directory(source):
        yield source
        return
    failures: list[OSError] = []
    for folder, folders, names in os.walk(source, onerror=failures.append):
        folders.sort()
        yield from (Path(folder, name) for name in sorted(names) if name.lower().endswith(".cubin"))
    yield from (Error(f"{failure.filename}: {failure.strerror}") for failure in failures)
