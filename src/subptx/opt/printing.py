"""For developers: the code after each pass, on standard error, if SUBPTX_PRINT_AFTER asks for it.

The variable holds `all`, or the names of passes with commas between them.
"""

import os
import sys
from collections.abc import Sequence

from subptx.errors import Error
from subptx.ir import Kernel, Label
from subptx.text.instructions import format_instruction
from subptx.text.listing import printable

VARIABLE = "SUBPTX_PRINT_AFTER"
_ALL = "all"


def print_after(name: str, plan: str, kernel: Kernel, known: Sequence[str]) -> None:
    """Print a kernel if the pass that has just made it is wanted. `known` has the names of all passes."""
    wanted = set(os.environ.get(VARIABLE, "").replace(",", " ").split())
    if unknown := sorted(wanted.difference(known, [_ALL])):
        raise Error(f"{VARIABLE}: there is no pass {unknown[0]}; there are {', '.join(known)}, and {_ALL}")
    if name in wanted or _ALL in wanted:
        lines = [f"// {kernel.name} after {name} ({plan}): {kernel.registers} registers"]
        lines += (
            f"{item.name}:" if isinstance(item, Label) else f"    {format_instruction(item, kernel.arch)}"
            for item in kernel.body
        )
        sys.stderr.write("".join(f"{printable(line)}\n" for line in lines))
