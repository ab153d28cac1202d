"""The result of `check` as SARIF 2.1.0, which code hosts show beside the source."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from subptx.api.baseline import Entry
from subptx.api.check import CheckResult, KernelCheck
from subptx.files import write_atomically
from subptx.module.names import demangle, short_name
from subptx.verify.findings import Finding, Site

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_ROOT = "%SRCROOT%"
_CUBIN_NUMBER = re.compile(r"\[\d+:sm_\w+\]$")

_Object = dict[str, object]


def write_sarif(path: Path, result: CheckResult) -> None:
    """Paths under the current folder are relative to it, so run this from the repository's root."""
    results = [each for kernel in result.kernels for each in _results(kernel, result.strict)]
    rules = [
        {"id": code, "shortDescription": {"text": code.replace("-", " ")}}
        for code in sorted({str(each["ruleId"]) for each in results})
    ]
    troubles = [*map(str, result.errors)]
    troubles += (
        f"{x.file}: {x.name}: not supported: {x.unsupported}" for x in result.kernels if x.unsupported
    )
    invocation = {
        "executionSuccessful": not troubles,
        "exitCode": result.exit_status,
        "toolExecutionNotifications": [{"level": "error", "message": _message(text)} for text in troubles],
    }
    run = {
        "tool": {"driver": {"name": "subptx", "version": version("subptx"), "rules": rules}},
        "originalUriBaseIds": {_ROOT: {"uri": Path.cwd().as_uri().rstrip("/") + "/"}},
        "invocations": [invocation],
        "results": results,
    }
    log = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    write_atomically(path, f"{json.dumps(log, indent=1)}\n".encode())


def _results(kernel: KernelCheck, strict: bool) -> Iterator[_Object]:
    seen: Counter[Entry] = Counter()
    for findings, level, accepted in (
        (kernel.accepted, "note", True),
        (kernel.findings, "error", False),
        (kernel.warnings, "error" if strict else "warning", False),
    ):
        for finding in findings:
            seen[key := Entry.of(kernel.name, kernel.arch, finding).loosely()] += 1
            fingerprint = hashlib.sha256(json.dumps([key, seen[key]]).encode()).hexdigest()[:32]
            yield _result(kernel, finding) | {
                "level": level,
                "partialFingerprints": {"subptx/v1": fingerprint},
                "suppressions": [{"kind": "external", "justification": "It is in the baseline."}] * accepted,
            }


def _result(kernel: KernelCheck, finding: Finding) -> _Object:
    text = f"{short_name(kernel.name)} ({kernel.arch}): {finding.message}. Fix: {finding.fix}."
    function = {"fullyQualifiedName": demangle(kernel.name), "decoratedName": kernel.name, "kind": "function"}
    return {
        "ruleId": finding.code,
        "message": _message(text),
        "locations": [_location(kernel, finding.site) | {"logicalLocations": [function]}],
        "relatedLocations": [_location(kernel, finding.origin) | {"id": 1}] if finding.origin else [],
        "properties": {"cubin": kernel.file, "arch": kernel.arch, "offset": finding.offset},
    }


def _location(kernel: KernelCheck, site: Site | None) -> _Object:
    """The source line if the cubin has one, and otherwise the file that was checked."""
    line = site and site.source
    place: _Object = {"artifactLocation": _artifact(Path(line.file) if line else _file_of(kernel))}
    if line and line.line > 0:
        place["region"] = {"startLine": line.line}
    instruction = {"message": _message(f"{site.offset:#06x}  {site.text}")} if site else {}
    return {"physicalLocation": place, **instruction}


def _file_of(kernel: KernelCheck) -> Path:
    """The file on disk: a cubin's name goes on to its place in a library, and that library's in a wheel."""
    path = Path(_CUBIN_NUMBER.sub("", kernel.file))
    return next(filter(os.path.isfile, (path, *path.parents)), path)


def _artifact(path: Path) -> _Object:
    for spelling in (os.path.abspath, os.path.realpath):
        if (whole := Path(spelling(str(path).replace("\0", "?")))).is_relative_to(Path.cwd()):
            return {"uri": quote(os.fsencode(whole.relative_to(Path.cwd()))), "uriBaseId": _ROOT}
    return {"uri": path.absolute().as_uri()}


def _message(text: str) -> _Object:
    """In SARIF's plain text, `[words](place)` is a link."""
    return {"text": text.replace("](", "] (")}
