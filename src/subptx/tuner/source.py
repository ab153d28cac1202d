"""A kernel's PTX, made ready to rewrite: with the ptxas that built it, and its rounding pinned."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from subptx import frontends, toolkit
from subptx.errors import Error, Unsupported
from subptx.frontends.compilers import assemble_ptx
from subptx.ir import Address, Kernel, Operation
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.ptx.parser import parse
from subptx.ptx.printer import format_instruction, format_module
from subptx.ptx.rewrites.rewrite import Context
from subptx.ptx.rounding import Pinned, leaves_a_choice, pin
from subptx.ptx.syntax import Module
from subptx.ptx.undefined import undefined_read
from subptx.tuner.variants import CUTLASS_MARK, installed_ptxas, without_mark

_RECORDED_OPTIONS = re.compile(
    rb"(?<!\S)(-O|--?(?:opt-level|fmad|maxrregcount|dlcm|dscm|def-load-cache|def-store-cache|regUsageLevel"
    rb"|register-usage-level))[ =]?([a-z0-9]+)(?!\S)"
)
"""Those that shape the code. ptxas notes its command line in the cubin."""
_UNRECORDED_OPTIONS = ((), ("--fmad=false",), ("--regAllocOptLevel=2",))
"""What else is tried: older cubins have no such note, and it leaves out the last of these."""
_ADDRESS_BANK = 4


class Compiler(NamedTuple):
    """One way to run ptxas."""

    ptxas: Path
    release: str
    arch: str
    options: tuple[str, ...] = ()
    cutlass: bool = False  # ptxas schedules a kernel in another way if its name holds that word

    def build(self, module: Module, name: str) -> Cubin:
        """A traced build, in which the kernel has its own name."""
        kernel = module.function(name)
        if self.cutlass and kernel:
            items = (replace(kernel, name=name + CUTLASS_MARK) if x is kernel else x for x in module.items)
            module = replace(module, items=tuple(items))
        return self.assemble(format_module(module, traced=True), name, "-lineinfo")

    def assemble(self, text: str, subject: str, *more: str) -> Cubin:
        settings = frontends.Compiler(self.arch, ("-w", *self.options, *more), ptxas=str(self.ptxas))
        cubin = Cubin.from_bytes(assemble_ptx(text, Path(subject), settings), subject)
        return without_mark(cubin) if self.cutlass else cubin


class Source(NamedTuple):
    """All that a worker needs to build candidates of one kernel."""

    name: str
    pinned: Pinned
    compiler: Compiler  # the one that gives the original code, if any does
    others: tuple[Compiler, ...]  # other releases of ptxas


def same_code(first: Kernel, second: Kernel) -> bool:
    """Whether they differ only in their slots of the bank of addresses, which a whole module shares."""

    def without_slots(operation: Operation) -> Operation:
        slotted = (isinstance(x, Address) and x.selector == _ADDRESS_BANK for x in operation.operands)
        return operation._replace(operands=operation.operands[:1]) if any(slotted) else operation

    ours, theirs = ([without_slots(each.operation) for each in x.instructions] for x in (first, second))
    return ours == theirs


def _compilers(cubin: Cubin, ptxas: str | Path | None, known: Sequence[str] | None) -> Iterator[Compiler]:
    """Every release that the driver can run, the one that the cubin names first."""
    note = Image(cubin.elf).data(".note.nv.tkinfo").replace(b"\0", b" ")
    options = tuple(
        (a + b if a == b"-O" else a + b"=" + b).decode() for a, b in _RECORDED_OPTIONS.findall(note)
    )
    options = options if known is None else shaping(known)
    releases = installed_ptxas(ptxas)
    for release in sorted(releases, key=lambda each: f"release {each},".encode() not in note):
        if int(release.partition(".")[0]) <= (toolkit.driver_cuda() or 99):
            yield Compiler(releases[release], release, cubin.arch, options)


def shaping(options: Sequence[str]) -> tuple[str, ...]:
    """Options of ptxas, without the one that a traced build adds."""
    return tuple(each for each in options if each not in ("-lineinfo", "--generate-line-info"))


def prepare(
    ptx: str, cubin: Cubin, name: str, ptxas: str | Path | None = None, options: Sequence[str] | None = None
) -> Source:
    """Raises Error if the PTX cannot be rewritten. Without `options`, the cubin's note gives them."""
    module, original = parse(ptx, "its PTX").for_kernel(name), cubin.kernel(name)
    if unset := undefined_read(module):
        raise Unsupported(
            f"`{format_instruction(unset)}` reads a variable that is not set, so another build may differ"
        )
    compilers, usable, failure = (
        list(_compilers(cubin, ptxas, options)),
        [],
        f"ptxas was not found: {toolkit.INSTALL_HINT}",
    )
    for more in _UNRECORDED_OPTIONS:
        for compiler in compilers:
            compiler = compiler._replace(options=compiler.options + more)
            try:
                traced = compiler.build(module, name).kernel(name)
            except Error as error:
                failure = str(error).splitlines()[-1]
                continue
            usable.append((compiler, traced))
            if same_code(traced, original):
                return _source(module, name, compiler, traced, compilers)
    if not usable:
        raise Unsupported(f"its PTX does not compile: {failure}")
    if leaves_a_choice(module):
        raise Unsupported("no ptxas here gives the original code, so its rounding is not known; try --ptxas")
    return _source(module, name, *usable[0], compilers)


def context_of(source: Source, kernel: Kernel, pointers: frozenset[int] = frozenset()) -> Context:
    """What rewrites need. `kernel` is a build, which tells where the parameters lie."""
    function = source.pinned.module.function(source.name)
    names = (each.name for each in (function.parameters if function else ()))
    return Context(
        source.pinned.module, dict(zip(names, (x.offset for x in kernel.parameters), strict=True)), pointers
    )


def _source(
    module: Module, name: str, compiler: Compiler, traced: Kernel, compilers: list[Compiler]
) -> Source:
    others = (
        each._replace(options=compiler.options) for each in compilers if each.release != compiler.release
    )
    return Source(name, pin(module, traced), compiler, tuple(others))
