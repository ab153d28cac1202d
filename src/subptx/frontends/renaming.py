"""Other names for the kernels in PTX. ptxas compiles some names differently."""

import re

from subptx.errors import Error

_OLD = "{}"
_ENTRY = re.compile(r"(\.entry\s+)([\w$]+)")


def renamed(ptx: str, name: str) -> str:
    """In `name`, {} stands for a kernel's old name. Without it, several kernels each get `name` in front."""
    if not re.fullmatch(r"[A-Za-z_][\w$]*", name.replace(_OLD, "k"), re.ASCII):
        raise Error(f"{name!r} cannot name a kernel: use letters, digits, _ and {_OLD} for the old name")
    if _OLD not in name and len({old for _, old in _ENTRY.findall(ptx)}) > 1:
        name += f"_{_OLD}"
    return _ENTRY.sub(lambda found: found[1] + name.replace(_OLD, found[2]), ptx)
