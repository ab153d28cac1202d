"""Compiler variants: other ways to turn a kernel's PTX into a cubin."""

import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from subptx import toolkit
from subptx.container.elf import STRTAB
from subptx.errors import Error
from subptx.frontends.compilers import assemble_ptx
from subptx.ir import File
from subptx.model.occupancy import resident_warps
from subptx.module import Cubin
from subptx.target import target_for
from subptx.tuner.ptx import redeclared
from subptx.tuner.subject import Subject

USAGE_LEVELS = (0, 10)  # the levels between give the code of one of these, or of the default
FEWEST_REGISTERS = 24
CUTLASS_MARK = "_cutlass_subptx"
"""ptxas schedules a kernel in another way if its name holds "cutlass"."""
_IN_PACKAGES = ("nvidia/*/bin/ptxas", "triton/backends/nvidia/bin/ptxas*", "torch/bin/ptxas")
_TOOLKITS = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
_USAGE_OPTIONS = ("--register-usage-level", "-regUsageLevel")


class Variant(NamedTuple):
    ptxas: Path
    release: str
    cutlass: bool
    usage: int | None
    limit: int | None

    @property
    def changes(self) -> int:
        return self.cutlass + (self.usage is not None) + bool(self.limit)

    @property
    def options(self) -> tuple[str, ...]:
        """What it adds to those of ptxas."""
        return () if self.usage is None else (f"{_USAGE_OPTIONS[0]}={self.usage}",)

    @property
    def label(self) -> str:
        parts = (
            f"ptxas {self.release}",
            self.cutlass and '"cutlass" name',
            self.usage is not None and f"usage level {self.usage}",
            self.limit and f"limit of {self.limit} registers",
        )
        return ", ".join(part for part in parts if isinstance(part, str))


def installed_ptxas(own: str | Path | None) -> dict[str, Path]:
    """One of each release: the kernel's own first, and then the newest."""
    found: dict[str, Path] = {}
    for path in _places(own):
        with suppress(Error, OSError):
            if path.is_file():
                found.setdefault(toolkit.release(path.absolute()), path.absolute())
    first, rest = list(found)[:1], list(found)[1:]
    rest.sort(key=lambda release: tuple(map(int, release.split("."))), reverse=True)
    return {release: found[release] for release in first + rest}


def _places(own: str | Path | None) -> Iterator[Path]:
    with suppress(Error):
        yield toolkit.find("ptxas", own)
    yield from (Path(os.environ[name], "bin", "ptxas") for name in _TOOLKITS if name in os.environ)
    yield from (Path(folder, "ptxas") for folder in os.get_exec_path() if folder)
    yield from sorted(Path("/usr/local").glob("cuda*/bin/ptxas"))
    for folder, pattern in itertools.product(filter(None, sys.path), _IN_PACKAGES):
        yield from sorted(Path(folder).glob(pattern))


def variants_of(subject: Subject) -> list[Variant]:
    """Every combination, those with the fewest changes first."""
    if not subject.ptx:
        return []
    has_usage = any(option.startswith(_USAGE_OPTIONS) for option in subject.ptx.compiler.options)
    # A kernel that hands registers from warp to warp would wait for ever if it started with fewer.
    limits = [] if "setmaxnreg" in subject.ptx.text else _register_limits(subject)
    tools = {name: path for name, path in installed_ptxas(subject.ptx.compiler.ptxas).items() if _runs(name)}
    variants = [
        Variant(path, release, cutlass, usage, limit)
        for limit in (None, *limits)
        for usage in (None, *(() if has_usage else USAGE_LEVELS))
        for cutlass in (False, True)
        for release, path in tools.items()
    ]
    return sorted(variants, key=lambda each: each.changes)


def _runs(release: str) -> bool:
    """Whether the driver can run what a release of ptxas builds. If not, a warning says so."""
    try:
        toolkit.check_driver(int(release.partition(".")[0]))
    except Error as error:
        warnings.warn(f"ptxas {release} is left out of the search: {error}", stacklevel=1)
        return False
    return True


def _register_limits(subject: Subject) -> list[int]:
    """The most registers that allow one step more of occupancy, as much as now, and one step less."""
    kernel = subject.cubin.resources(subject.name)

    def warps(registers: int) -> int:
        return resident_warps(kernel, registers, subject.threads, subject.shared_bytes)

    most = {
        warps(count): count
        for count in range(FEWEST_REGISTERS, target_for(kernel.arch).machine.files[File.R] + 1)
    }
    now = warps(kernel.registers)
    more, fewer = [each for each in most if each > now], [each for each in most if 0 < each < now]
    return [most[each] for each in (*more[-1:], now, *fewer[:1]) if each in most]


def compile_variant(subject: Subject, variant: Variant) -> Cubin:
    """The variant's cubin, in which the kernel has its own name."""
    assert subject.ptx
    text, compiler = subject.ptx
    text = redeclared(text, subject.name, subject.name + CUTLASS_MARK * variant.cutlass, variant.limit)
    compiler = compiler._replace(ptxas=variant.ptxas, options=compiler.options + variant.options)
    cubin = Cubin.from_bytes(assemble_ptx(text, subject.path, compiler), subject.cubin.source)
    return without_mark(cubin) if variant.cutlass else cubin


def without_mark(cubin: Cubin) -> Cubin:
    """Each name becomes shorter where it lies, so no offset changes."""

    def shortened(string: bytes) -> bytes:
        return string.replace(CUTLASS_MARK.encode(), b"").ljust(len(string), b"\0")

    sections = tuple(
        each.holding(b"\0".join(map(shortened, each.data.split(b"\0")))) if each.type == STRTAB else each
        for each in cubin.elf.sections
    )
    return Cubin(replace(cubin.elf, sections=sections), cubin.source)
