"""A build of a source at -O0, to hold the compiler's optimised code against."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from subptx.errors import Error
from subptx.frontends.compilers import Compiler, assemble_ptx, cuda_to_ptx, read_source
from subptx.module import Cubin
from subptx.ptx.parser import parse
from subptx.ptx.printer import format_module
from subptx.ptx.rounding import approximates, leaves_a_choice, pin


class Reference(NamedTuple):
    cubin: Cubin
    rounds_alike: bool  # whether it must give the optimised build's very bits


def unoptimized(path: Path, compiler: Compiler, name: str) -> Reference:
    """Only an optimised build fuses products into sums, so those that it fused are written into the PTX."""
    ptx, back = (
        (read_source(path), compiler) if path.suffix.lower() == ".ptx" else cuda_to_ptx(path, compiler)
    )
    options = [each for each in back.options if not each.startswith(("-O", "--opt-level="))]

    def built(text: str, *words: str) -> Cubin:
        return Cubin.from_bytes(assemble_ptx(text, path, back._replace(options=("-w", *words))), str(path))

    with suppress(Error):
        module = parse(ptx, str(path)).for_kernel(name)
        if not leaves_a_choice(module):
            return Reference(built(ptx, *options, "-O0"), True)
        traced = built(format_module(module, traced=True), *back.options, "-lineinfo").kernel(name)
        pinned = format_module(pin(module, traced).module)
        return Reference(built(pinned, *options, "-O0"), not approximates(module))
    return Reference(built(ptx, *options, "-O0"), False)
