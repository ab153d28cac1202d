"""Putting as many new kernels into a file as their cubin's place there has room for."""

from collections.abc import Sequence

from subptx.ir import Kernel
from subptx.module.bundle import Bundle
from subptx.module.cubin import Cubin

_ATTEMPTS = 32
"""Each may compress the whole cubin."""


def fit(bundle: Bundle, number: int, cubin: Cubin, kernels: Sequence[Kernel]) -> tuple[Bundle, list[str]]:
    """The file with those of the kernels that fit, the first preferred, and their names."""
    best = bundle
    kept: list[Kernel] = []
    groups = [kernels] if kernels else []
    for _ in range(_ATTEMPTS):
        if not groups:
            break
        group = groups.pop()
        if edited := bundle.replace(number, cubin.replace(*kept, *group)):
            best = edited
            kept += group
        elif half := len(group) // 2:
            groups += group[half:], group[:half]
    return best, [kernel.name for kernel in kept]
