"""What the wrapper remembers of a cubin."""

from typing import NamedTuple


class Treated(NamedTuple):
    """The new cubin, and the messages about it. They do not name the file, which differs in every build."""

    cubin: bytes | None = None  # None if no kernel changed
    findings: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # of `check`: what may be a bug, but is sometimes meant
    unchecked: tuple[str, ...] = ()  # kernels that are not supported, and why
    cautions: tuple[str, ...] = ()  # of the optimiser, about its own work
    outcomes: tuple[str, ...] = ()  # what became of each kernel
