"""The report of `subptx check`."""

from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from subptx.api.check import CheckResult, KernelCheck
from subptx.errors import Unsupported
from subptx.module.titles import titles_of
from subptx.target import target_for
from subptx.text.listing import printable
from subptx.verify.findings import Code, Emulated, Finding, Site

_COVERAGE = ("blocks", "instructions", "harmless", "compared")
_SHOWN = 20
"""Findings printed for one kernel. JSON has them all."""
_RUNS = 8
"""Straight runs printed for one path."""


def check_lines(result: CheckResult, *, proof: bool) -> Iterator[Text]:
    """Whatever did not pass, was repaired or has a warning, and then a summary."""
    titles = titles_of(x.name for x in result.kernels if not x.passed or x.repaired or x.warnings)
    for (_, reason), group in groupby(result.kernels, lambda kernel: (kernel.file, kernel.unsupported)):
        first, *others = group
        if reason:
            yield _heading(first, titles[first.name] + f" and {len(others)} more" * bool(others))
            yield Text(printable(f"  not supported: {reason}"), "yellow")
        else:
            yield from (
                line
                for kernel in (first, *others)
                for line in _kernel_lines(kernel, titles.get(kernel.name, ""))
            )
    yield Text(_summary(result), "bold green" if result.passed else "bold red")
    if result.passed:
        claim = (
            "it computes what the original does, with no hazard"
            if proof
            else "no register hazard on any path"
        )
        apart = ", but for those in the baseline" * any(kernel.accepted for kernel in result.kernels)
        yield Text(f"Static proof: {claim}{apart}.")
        if emulated := [kernel.emulated for kernel in result.kernels if kernel.emulated]:
            yield from map(Text, _coverage(emulated))
        elif not proof:
            yield Text("Not looked at: most races through memory, which need --launch.")
    if arches := sorted({kernel.arch for kernel in result.kernels if _uncalibrated(kernel)}):
        yield Text(
            f"The timing of {', '.join(arches)} is not calibrated: it rests on what ptxas emits.", "yellow"
        )


def _coverage(emulated: list[Emulated]) -> Iterator[str]:
    blocks = [block for each in emulated for block in each.blocks]
    which = ", ".join(blocks) if len(emulated) == 1 else _counted(len(blocks), "block")
    harmless = sum(each.harmless for each in emulated)
    apart = f", but for {_counted(harmless, 'race')} whose values reach no output" if harmless else ""
    yield f"Emulation: no race or bad access in {which}{apart}."
    compared = all(each.compared for each in emulated)
    if compared and not any(x.code is Code.WRONG_VALUE for each in emulated for x in each.warnings):
        yield "Emulation: the outputs agree with those of a build at -O0."
    values = "" if compared else "; the compiler's values, which need the source or PTX"
    yield f"Not looked at: other blocks and inputs; races through global memory{values}."


def check_fields(result: CheckResult) -> dict[str, object]:
    """What `subptx check --json` prints."""
    kernels = [
        {
            "file": kernel.file,
            "name": kernel.name,
            "arch": kernel.arch,
            "calibrated": not kernel.unsupported and not _uncalibrated(kernel),
            "passed": kernel.passed,
            "unsupported": kernel.unsupported,
            "findings": [_finding_fields(finding) for finding in kernel.findings],
            "repaired": [_finding_fields(finding) for finding in kernel.repaired],
            "warnings": [_finding_fields(warning) for warning in kernel.warnings],
            "accepted": [_finding_fields(finding) for finding in kernel.accepted],
            "emulated": kernel.emulated and {name: getattr(kernel.emulated, name) for name in _COVERAGE},
        }
        for kernel in result.kernels
    ]
    return {"passed": result.passed, "kernels": kernels, "errors": [str(error) for error in result.errors]}


def _uncalibrated(kernel: KernelCheck) -> bool:
    try:
        return not target_for(kernel.arch).timing.measured_on
    except Unsupported:
        return False


def _finding_fields(finding: Finding) -> dict[str, object]:
    return {
        "code": finding.code,
        "offset": finding.offset,
        "message": finding.message,
        "fix": finding.fix,
        "site": _site_fields(finding.site),
        "origin": _site_fields(finding.origin),
        "path": finding.path,
    }


def _site_fields(site: Site | None) -> dict[str, object] | None:
    if site is None:
        return None
    return {
        "offset": site.offset,
        "text": site.text,
        "source": site.source and site.source._asdict(),
        "thread": site.thread,
    }


def _heading(kernel: KernelCheck, title: str) -> Text:
    return Text(printable(f"{kernel.file}: {title}"), "bold")


def _kernel_lines(kernel: KernelCheck, title: str) -> Iterator[Text]:
    if kernel.findings or kernel.repaired or kernel.warnings:
        yield _heading(kernel, title)
    for finding in kernel.repaired[:_SHOWN]:
        yield Text(f"  repaired {finding.code} at {finding.offset:#06x}: {finding.message}")
    for finding in kernel.findings[:_SHOWN]:
        yield from _finding_lines(finding, Text(finding.code, "bold red"))
    if (hidden := len(kernel.findings or kernel.repaired) - _SHOWN) > 0:
        yield Text(f"  and {hidden} more, which --json lists")
    for warning in kernel.warnings[:_SHOWN]:
        yield from _finding_lines(warning, Text(f"warning {warning.code}", "bold yellow"))
    if (hidden := len(kernel.warnings) - _SHOWN) > 0:
        yield Text(f"  and {_counted(hidden, 'more warning')}, which --json lists")


def _finding_lines(finding: Finding, label: Text) -> Iterator[Text]:
    first, *others = finding.message.split("\n")
    yield Text.assemble("  ", label, printable(f": {first}"))
    yield from (Text(printable(f"    {line}")) for line in others)
    for site in (finding.origin, finding.site):
        if site:
            yield _site_line(site)
    if finding.path:
        runs = [
            f"{first:#06x}-{last:#06x}" if first != last else f"{first:#06x}" for first, last in finding.path
        ]
        yield Text(
            f"    path: {', '.join(runs if len(runs) <= _RUNS else [*runs[: _RUNS - 1], '...', runs[-1]])}"
        )
    yield Text(f"    fix: {finding.fix}")


def _site_line(site: Site) -> Text:
    source = f"  {site.source.file}:{site.source.line}" if site.source else ""
    return Text.assemble(f"    {site.offset:#06x}  {site.text}", (printable(source), "dim"))


def _summary(result: CheckResult) -> str:
    kernels = result.kernels
    counts = {
        "with findings": sum(bool(kernel.findings) for kernel in kernels),
        "repaired": sum(bool(kernel.repaired) for kernel in kernels),
        "not supported": sum(kernel.unsupported is not None for kernel in kernels),
    }
    parts = [f"{sum(kernel.passed for kernel in kernels)} passed"]
    parts += [f"{count} {words}" for words, count in counts.items() if count]
    skipped = sum(isinstance(error, Unsupported) for error in result.errors)
    unread = f"; {_counted(n, 'file')} could not be read" if (n := len(result.errors) - skipped) else ""
    unread += f"; {_counted(skipped, 'input')} not supported" if skipped else ""
    cubins = _counted(len({kernel.file for kernel in kernels}), "cubin")
    warned = f"; {_counted(n, 'warning')}" if (n := sum(len(kernel.warnings) for kernel in kernels)) else ""
    warned += ", which --strict does not allow" if warned and result.strict else ""
    accepted = f"; {n} accepted by the baseline" if (n := sum(len(x.accepted) for x in kernels)) else ""
    return f"{_counted(len(kernels), 'kernel')} in {cubins}: {', '.join(parts)}{warned}{accepted}{unread}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
