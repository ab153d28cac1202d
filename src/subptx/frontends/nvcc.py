"""Calling nvcc. It runs its stages through a shell, and does not protect file names from that."""

import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from subptx import toolkit
from subptx.errors import Error
from subptx.frontends import remarks

_UNQUOTED = re.compile(r'[$`"\\\n]')
"""What a shell acts on between double quotes, which is how nvcc writes a source's name."""
_PLAIN_FOLDER = re.compile(r"[\w/.+-]*")
_SUBSTITUTION = re.compile(r"`|\$\(")
_RESPELLED = {"--generate-line-info": "-lineinfo", "--compile-only": "-c", "--fmad false": "--fmad=false"}
"""A tuning record is tied to its options as they are spelled here."""


def compile_source(
    nvcc: Path,
    source: str,
    path: Path,
    arch: str,
    options: Sequence[str],
    product: Literal["-ptx", "-cubin"],
    listener: remarks.Listener | None = None,
) -> bytes:
    """Compile the file at `path`, whose text is `source`, as CUDA C++ whatever its suffix."""
    _check(options)
    with tempfile.TemporaryDirectory() as folder:
        file, extra = path.absolute(), list[str]()
        if _UNQUOTED.search(f"{file}{os.path.realpath(file)}"):
            file, extra = _stand_in(source, file, Path(folder))
        words = [f"-arch={arch}", product, "-x=cu", *extra, *options]
        return remarks.build(nvcc, words, file, str(path), listener)


def ptxas_options(nvcc: Path, arch: str, options: Sequence[str], subject: str) -> list[str]:
    """The options that nvcc would give ptxas, which it tells in a dry run."""
    _check(options)
    plan = toolkit.call(nvcc, ["--dryrun", f"-arch={arch}", "-cubin", "-x=cu", *options, os.devnull], subject)
    found = re.search(r'(?m)^#\$ \S*ptxas"? (.*) "[^"]*\.ptx" ', plan.stderr)
    if not found:
        raise Error(f"{subject}: with the options {' '.join(options)}, nvcc would not run ptxas")
    line = found[1].replace(" -maxrregcount=", " --maxrregcount=")
    for theirs, ours in _RESPELLED.items():
        line = line.replace(theirs, ours)
    return [word for word in shlex.split(line) if word not in (f"-arch={arch}", "-m64")]


def _check(options: Sequence[str]) -> None:
    for option in filter(_SUBSTITUTION.search, options):
        raise Error(f"the option {option} cannot go to nvcc, whose shell would run part of it as a command")


def _stand_in(source: str, path: Path, folder: Path) -> tuple[Path, list[str]]:
    """A copy under a harmless name, and the options with which it finds the headers beside the original."""
    copy, headers = folder / "subptx_source.cu", path.parent
    copy.write_text(f'#line 1 "{toolkit.line_table_name(path)}"\n{source}', "utf-8", "surrogateescape")
    if not _PLAIN_FOLDER.fullmatch(str(headers)):
        headers = folder / "headers"
        headers.symlink_to(path.parent)
    return copy, [f"-Xcompiler=-iquote,{headers}"]
