"""`subptx dis`."""

import os
import sys
from typing import Annotated

import typer

from subptx.cli.options import File, Kernels, Load, Output, keep_input, with_compiler
from subptx.cli.output import tell_skipped

Lines = Annotated[bool, typer.Option("--lines", help="Show source lines as comments, where FILE has them.")]


@with_compiler
def command(
    load: Load, file: File, output: Output = None, kernels: Kernels = None, lines: Lines = False
) -> None:
    """Print machine code as text, which `asm` turns back into the same cubin."""
    from subptx.api.disassembler import disassemble_parts
    from subptx.files import write_atomically
    from subptx.opencl import RENDERING
    from subptx.report.listing import coloured

    on_screen = output is None and sys.stdout.isatty()
    module = load(file)
    parts = module.bundle.distinct(kernels)
    text = disassemble_parts(parts, lines, whole=not on_screen)
    tell_skipped(module.bundle.skipped(parts))
    if module.opencl:
        text = f"// Note: {RENDERING}.\n{text}"
    if output is not None:
        keep_input(file, output)
        write_atomically(output, text.encode())
        return
    if on_screen:
        text += "\n// The rest of the cubin is not shown. With -o or a pipe it is, and `asm` needs it.\n"
    sys.stdout.buffer.write(
        (coloured(text) if on_screen and not os.environ.get("NO_COLOR") else text).encode()
    )
    sys.stdout.flush()
