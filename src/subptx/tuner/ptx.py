"""PTX as text."""

import re

_ABOUT_SOURCE = re.compile(r"//.*|^\s*\.(?:loc|file)\s.*|^\s*\.section\s+\.debug(?s:.*)", re.MULTILINE)


def meaning_of(ptx: str) -> list[str]:
    """Its words, less those that only say where the source is."""
    return _ABOUT_SOURCE.sub("", ptx).split()


def redeclared(ptx: str, kernel: str, name: str, registers: int | None) -> str:
    """With another name for one kernel, and perhaps a limit on its registers."""

    def declare(found: re.Match[str]) -> str:
        directives = found[2]
        if registers:
            directives = re.sub(r"\.(maxnreg|minnctapersm)\s+\d+", "", directives)
            directives += f"\n.maxnreg {registers}\n"
        return f"{found[1]}{name}{directives}{{"

    return re.sub(rf"(\.entry\s+){re.escape(kernel)}(?![\w$])([^{{;]*)\{{", declare, ptx)
