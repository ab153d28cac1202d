"""Tiny PTX kernels for instructions that a corpus seldom has, so that their forms too have seeds."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from tools.corpus import ROOT
from tools.corpus.retarget import assemble_what_fits
from tools.derive.architectures import Architecture

_TYPES = {"r": "b32", "d": "b64", "h": "b16", "q": "b128"}
_OPERAND = re.compile(r"\$([rdhqp])(?:x(\d+))?")
_CHOICE = re.compile(r"<([^<>]*)>")
SAMPLES = Path(__file__).parent / "samples.txt"


def compile_samples(ptxas: Path, architecture: Architecture) -> Path:
    """A cubin of those samples that ptxas takes for the architecture. One that is there is kept."""
    cubin = ROOT / ".cache" / "samples" / f"{architecture.target}.cubin"
    if not cubin.exists():
        cubin.parent.mkdir(parents=True, exist_ok=True)
        kernels = [_kernel(number, text) for number, text in enumerate(_instructions())]
        header = [
            f".version {architecture.ptx_version}",
            f".target {architecture.target}",
            ".address_size 64",
        ]
        assemble_what_fits(ptxas, architecture.target, "\n".join([*header, *kernels]), cubin)
    return cubin


def _instructions() -> Iterator[str]:
    for line in SAMPLES.read_text().splitlines():
        if line and not line.startswith("#"):
            pieces = _CHOICE.split(line)
            yield from map("".join, product(*(x.split("|") if n % 2 else [x] for n, x in enumerate(pieces))))


def _kernel(number: int, text: str) -> str:
    """A kernel that loads every operand, runs the text, and stores every operand."""
    kinds: list[str] = []

    def allocate(match: re.Match[str]) -> str:
        names = [f"v{len(kinds) + n}" for n in range(int(match[2] or 1))]
        kinds.extend(match[1] * len(names))
        return "{" + ",".join(names) + "}" if match[2] else names[0]

    body = _OPERAND.sub(allocate, text) + ";"
    before = [".reg .b64 a; .reg .b32 t; ld.param.b64 a,[in]; mov.u32 t,%tid.x; mad.wide.u32 a,t,4096,a;"]
    after = []
    for n, kind in enumerate(kinds):
        if kind == "p":
            before.append(f".reg .pred v{n}; ld.global.b32 t,[a+{16 * n}]; setp.ne.u32 v{n},t,0;")
            after.append(f"@v{n} st.global.b32 [a+{16 * n}],t;")
        else:
            before.append(f".reg .{_TYPES[kind]} v{n}; ld.global.{_TYPES[kind]} v{n},[a+{16 * n}];")
            after.append(f"st.global.{_TYPES[kind]} [a+{16 * n}],v{n};")
    if text.startswith("wgmma"):
        before.append("wgmma.fence.sync.aligned;")
        after.insert(0, "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;")
    return f".entry k{number}(.param .b64 in) {{ {' '.join([*before, body, *after])} ret;\n}}"
