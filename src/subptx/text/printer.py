"""Kernels as the lines of a `.sass` file."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from subptx.ir import RAW, Address, Kernel, Label, Operation, Parameter
from subptx.target import target_for
from subptx.text.instructions import format_instruction
from subptx.text.kepler import schedule_of
from subptx.text.listing import RESOURCES, VERSION, printable, quoted

_MARK_COLUMN = 76


class Remarks(NamedTuple):
    """What the file knows of a kernel that its IR does not."""

    title: str  # the demangled name
    fingerprint: str
    offsets: list[int]  # by tag
    subroutines: Mapping[str, str]  # by label
    relocations: Mapping[int, str]  # by tag


def format_opening(arch: str) -> Iterator[str]:
    """The first lines of a file."""
    yield f".subptx {VERSION}"
    yield f".arch {arch}"


def format_kernel(kernel: Kernel, remarks: Remarks, lines: bool) -> Iterator[str]:
    """A kernel's declarations and code; with `lines`, also where in the source each stretch came from."""
    yield ""
    if remarks.title != kernel.name:
        yield f"// {printable(remarks.title)}"
    yield f"{'.kernel' if kernel.entry else '.function'} {quoted(kernel.name)}"
    yield from _format_declarations(kernel)
    yield f".original {remarks.fingerprint}"
    yield ""
    yield from _format_body(kernel, remarks, lines)


def _format_declarations(kernel: Kernel) -> Iterator[str]:
    base = target_for(kernel.arch).abi.parameter_base
    for index, (offset, size) in enumerate(kernel.parameters):
        yield f".param param{index}, {size}, {offset:#x}  // c[0x0][{base + offset:#x}]"
    for directive, name in RESOURCES.items():
        value = getattr(kernel, name)
        if value and not (name == "max_threads" and value == kernel.required_threads):
            yield f"{directive} {value}"
    for obstacle in kernel.obstacles:
        yield f".immovable {json.dumps(obstacle)}"


def _format_body(kernel: Kernel, remarks: Remarks, lines: bool) -> Iterator[str]:
    arch, offsets, source = kernel.arch, remarks.offsets, None
    base = target_for(arch).abi.parameter_base
    parameter_at = cache(lambda offset: _parameter(kernel.parameters, offset - base))
    endings = {tag: f"  // relocated: {printable(symbol)}" for tag, symbol in remarks.relocations.items()}
    for tag, labels in kernel.destinations.items():
        endings[tag] = (f" -> {', '.join(labels)}" if labels else "") + endings.get(tag, "")
    for item in kernel.body:
        if isinstance(item, Label):
            name = remarks.subroutines.get(item.name)
            yield f"\n{item.name}:  // {printable(name)}" if name else f"{item.name}:"
            continue
        if lines and kernel.lines.get(item.tag, source) != source:
            source = kernel.lines[item.tag]
            yield f"    // {printable(source.file)}:{source.line}"
        text = format_instruction(item, arch)
        ending = endings.get(item.tag) or (
            parameter_at(_constant(item.operation)) if "c[0x0]" in text else ""
        )
        if item.operation.opcode == RAW:
            ending += schedule_of(target_for(arch).tables.layout, item.operation.hidden)
        yield f"    {text.ljust(_MARK_COLUMN)} @{_mark(offsets[item.tag])}{ending}"


@cache
def _mark(offset: int) -> str:
    return f"{offset:04x}"


def _constant(operation: Operation) -> int:
    return next((x.offset for x in operation.operands if isinstance(x, Address) and x.prefix == "c"), 0)


def _parameter(parameters: tuple[Parameter, ...], offset: int) -> str:
    for index, (start, size) in enumerate(parameters):
        if start <= offset < start + size:
            return f"  // param{index}{offset - start:+#x}" if offset > start else f"  // param{index}"
    return ""
