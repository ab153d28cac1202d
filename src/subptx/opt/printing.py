"""For developers: the code after each pass, on standard error, if SUBPTX_PRINT_AFTER asks for it.

The variable holds `all`, or the names of passes with commas between them.
"""

import os
import sys
from collections.abc import Sequence

from subptx.errors import Error
from subptx.ir import Kernel, Label
from subptx.ssa.code import Code
from subptx.ssa.printing import lines_of
from subptx.text.instructions import format_instruction
from subptx.text.listing import printable

VARIABLE = "SUBPTX_PRINT_AFTER"
_ALL = "all"


def _wanted() -> set[str]:
    return set(os.environ.get(VARIABLE, "").replace(",", " ").split())


def check_wanted(known: Sequence[str]) -> None:
    """Refuse a name that is not among those of all passes."""
    if unknown := sorted(_wanted().difference(known, [_ALL])):
        raise Error(f"{VARIABLE}: there is no pass {unknown[0]}; there are {', '.join(known)}, and {_ALL}")


def print_after(name: str, plan: str, code: Kernel | Code) -> None:
    """Print code if the pass that has just made it is wanted."""
    if _wanted().isdisjoint((name, _ALL)):
        return
    if isinstance(code, Code):
        lines = [f"// {code.program.kernel.name} after {name} ({plan})", *lines_of(code)]
    else:
        lines = [f"// {code.name} after {name} ({plan}): {code.registers} registers"]
        lines += (
            f"{item.name}:" if isinstance(item, Label) else f"    {format_instruction(item, code.arch)}"
            for item in code.body
        )
    sys.stderr.write("".join(f"{printable(line)}\n" for line in lines))
