"""PTX that was written for one architecture, assembled for another."""

import re
from pathlib import Path

from subptx import toolkit
from subptx.errors import Error

_ENTRY = re.compile(r"^(?:\.\w+ )?\.entry\b.*?^\}$(?=\s*(?:\Z|^\.|// \.|\.file|\.section))", re.M | re.DOTALL)
_REFUSED_LINE = re.compile(r"line (\d+); (?:error|fatal)")
_VERSIONS = {"sm_103a": "9.0", "sm_110a": "9.0", "sm_121a": "9.0"}
"""The PTX for architectures that are newer than the corpus's."""


def assemble_what_fits(ptxas: Path, arch: str, ptx: str, cubin: Path, options: tuple[str, ...] = ()) -> None:
    """Assemble PTX for an architecture, without the kernels that need what it lacks."""
    source = cubin.with_suffix(".retargeted")
    ptx = re.sub(r"(?m)^\.target \w+", f".target {arch}", ptx)
    if arch in _VERSIONS:
        ptx = re.sub(r"(?m)^\.version 8\..*", f".version {_VERSIONS[arch]}", ptx)
    while True:
        source.write_text(ptx)
        try:
            toolkit.call(ptxas, [f"-arch={arch}", *options, source, "-o", cubin], cubin.name)
            return source.unlink()
        except Error as error:
            fewer = _without_lines(ptx, {int(line) for line in _REFUSED_LINE.findall(str(error))})
            if fewer == ptx:
                raise
            ptx = fewer


def _without_lines(ptx: str, lines: set[int]) -> str:
    def unless_refused(entry: re.Match[str]) -> str:
        first = ptx.count("\n", 0, entry.start()) + 1
        return entry[0] if lines.isdisjoint(range(first, first + entry[0].count("\n") + 1)) else ""

    return _ENTRY.sub(unless_refused, ptx)
