"""Checking and optimising one cubin of a build."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby

from subptx.api.check import KernelCheck, accepting, check
from subptx.api.module import Module, load
from subptx.errors import Unsupported
from subptx.module.names import matching, short_name
from subptx.target import target_for
from subptx.verify.findings import Finding
from subptx.workers import collecting_rarely, cores
from subptx.wrapper.settings import Settings, baseline_at
from subptx.wrapper.treated import Treated

_SHOWN = 5
"""Findings printed for one kernel."""


@collecting_rarely()
def treat(cubin: bytes, settings: Settings) -> Treated:
    """A kernel that has a finding, or cannot be checked, stays as the compiler made it."""
    module = load(cubin)
    patterns = [pattern for pattern in settings.kernel if matching(module.kernels, pattern)]
    if not (patterns if settings.kernel else module.kernels):
        return Treated()
    jobs = settings.jobs or max(cores() - int(os.getloadavg()[0]), 1)
    result = check(module, kernels=patterns, jobs=jobs)
    passed = [each.name for each in result.kernels if each.passed]
    verdicts = (accepting(result, baseline_at(settings.baseline)) if settings.baseline else result).kernels
    treated = Treated(
        findings=tuple(line for each in verdicts for line in _lines(each.name, each.findings)),
        warnings=tuple(line for each in verdicts for line in _lines(each.name, each.warnings)),
        unchecked=tuple(_unchecked(verdicts)),
    )
    if settings.check_only or not passed:
        return treated._replace(outcomes=(f"{len(passed)} of {len(verdicts)} kernels passed the check",))
    return _optimized(module, passed, settings._replace(jobs=jobs), treated)


def _optimized(module: Module, names: Sequence[str], settings: Settings, checked: Treated) -> Treated:
    try:
        target_for(module.arch).require_measured(settings.unverified)
    except Unsupported as error:
        return checked._replace(outcomes=(f"only checked: {error}",))
    from subptx.api.optimize import optimize
    from subptx.opt.optimizer import Outcome

    result = optimize(module, kernels=names, unverified=True, jobs=settings.jobs)
    outcomes, cautions = [], [warning for kernel in result.kernels for warning in kernel.warnings]
    for kernel in result.kernels:
        gain = f"optimised, for a predicted {kernel.predicted_speedup:.2f}x"
        outcome = gain if kernel.changed else f"left unchanged: {kernel.reason}"
        outcomes.append(f"{short_name(kernel.name)}: {outcome}")
        cautions += outcomes[-1:] * (kernel.outcome is Outcome.REFUSED)
    cubin = result.module.to_bytes() if any(kernel.changed for kernel in result.kernels) else None
    return checked._replace(cubin=cubin, cautions=tuple(dict.fromkeys(cautions)), outcomes=tuple(outcomes))


def _lines(name: str, findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings[:_SHOWN]:
        line = finding.site and finding.site.source
        place = f"{line.file}:{line.line}" if line else f"{finding.offset:#06x}"
        yield f"{short_name(name)}: {finding.code} at {place}: {finding.message}"
    if len(findings) > _SHOWN:
        yield f"{short_name(name)}: {len(findings) - _SHOWN} more, which `subptx check` lists"


def _unchecked(verdicts: Sequence[KernelCheck]) -> Iterator[str]:
    for reason, (first, *others) in groupby(verdicts, lambda each: each.unsupported):
        if reason:
            more = f" and {len(others)} more" if others else ""
            yield f"{short_name(first.name)}{more}: not checked: {reason}"
