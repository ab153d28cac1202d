"""Emulating a Triton kernel's first launch before it runs, to find races."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from triton.compiler import CompiledKernel

from subptx.api.check_launch import check_launch
from subptx.api.problems import Posed
from subptx.emulator.problem import LIMIT, Extent
from subptx.errors import Unsupported
from subptx.module import Cubin
from subptx.triton import mode
from subptx.triton.arguments import problem_of
from subptx.triton.postprocess import cause_of, place_of
from subptx.verify.findings import Code, Finding

_OWN_ARGUMENTS = 9
"""Of Triton's launcher, before the kernel's: the grid, the stream, the function, metadata and hooks."""
_CHECKED = "_subptx_checked"


def checking(kernel: CompiledKernel, launch: Callable[..., object]) -> Callable[..., object]:
    """A launcher that first checks the kernel, unless that is done, or a CUDA graph is being recorded."""

    def run(*arguments: Any) -> object:  # noqa: ANN401
        if _CHECKED not in vars(kernel) and all(arguments[:3]) and not _is_recording():
            setattr(kernel, _CHECKED, True)
            for message in _messages(
                kernel, (arguments[0], arguments[1], arguments[2]), arguments[_OWN_ARGUMENTS:]
            ):
                mode.warn(message)
        return launch(*arguments)

    return run


def _is_recording() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_current_stream_capturing())


def _messages(kernel: CompiledKernel, grid: Extent, values: Sequence[object]) -> list[str]:
    """Never raises: whatever goes wrong, the user's program must still run."""
    try:
        findings = _findings(kernel, grid, values)
    except Exception as error:
        return [f"{kernel.name} was not checked for races: {cause_of(error, kernel.name)}"]
    return [
        f"{kernel.name} has a fault ({x.code}, at {place_of(x)}): {x.message}. To mend it, {x.fix}."
        for x in findings
    ]


def _findings(kernel: CompiledKernel, grid: Extent, values: Sequence[object]) -> tuple[Finding, ...]:
    cubin = Cubin.from_bytes(kernel.kernel, "cubin")
    sizes = [(each.offset, each.size) for each in cubin.resources(kernel.name).parameters]
    found = check_launch(Posed(cubin, kernel.name, problem_of(kernel, sizes, grid, values)), LIMIT, 1, None)
    if any(each.code is Code.OUT_OF_BOUNDS for each in found.findings) and "int_to_ptr" in kernel.asm["ttir"]:
        raise Unsupported("it reaches memory that is not among its arguments")
    if found.unsupported and not found.findings:
        raise Unsupported(found.unsupported)
    return found.findings
