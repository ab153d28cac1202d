"""`subptx asm`."""

from pathlib import Path
from typing import Annotated

import typer

from subptx.cli.options import keep_input
from subptx.cli.output import tell


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE.sass", help="Text from `dis`, or your own.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT", help="The cubin to write.")],
    allow_hazards: Annotated[
        bool, typer.Option("--allow-hazards", help="Do not check control codes.")
    ] = False,
) -> None:
    """Turn text into a cubin: assign missing control codes, check the others, and update the metadata."""
    from subptx.api.assembler import assemble_file
    from subptx.files import write_atomically

    cubin, warnings = assemble_file(file, allow_hazards)
    keep_input(file, output)
    for warning in warnings:
        tell(warning)
    write_atomically(output, cubin.to_bytes())
