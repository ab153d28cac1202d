"""Kernels as the lines of a `.sass` file."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from operator import add
from typing import NamedTuple

from subptx.ir import Kernel, Parameter
from subptx.target import target_for
from subptx.target.layout import Layout
from subptx.text.kepler import schedule_of
from subptx.text.listing import RESOURCES, VERSION, printable, quoted

INDENT = "    "
MARK_COLUMN = 76
_CONSTANT = re.compile(r"c\[0x0\] ?\[[^]]*?(-?0x[0-9a-f]+)\]")


class Remarks(NamedTuple):
    """What the file knows of a kernel that its IR does not."""

    title: str  # the demangled name
    fingerprint: str
    subroutines: Mapping[str, str]  # by label
    relocations: Mapping[int, str]  # by tag


class Code(NamedTuple):
    """A kernel's body. An instruction's tag is its index."""

    lines: Sequence[str]  # each instruction, as `indented` gives it
    labels: Sequence[tuple[int, str]]  # in order, behind the tags of the instructions that they stand before
    raw: Mapping[int, int]  # by tag, the words that could not be decoded


def format_opening(arch: str) -> Iterator[str]:
    """The first lines of a file."""
    yield f".subptx {VERSION}"
    yield f".arch {arch}"


def format_kernel(kernel: Kernel, code: Code, remarks: Remarks) -> Iterator[str]:
    """A kernel's declarations and code, and where in the source each stretch came from, if it says."""
    yield ""
    if remarks.title != kernel.name:
        yield f"// {printable(remarks.title)}"
    yield f"{'.kernel' if kernel.entry else '.function'} {quoted(kernel.name)}"
    yield from _format_declarations(kernel)
    yield f".original {remarks.fingerprint}"
    yield ""
    if body := _format_body(kernel, code, remarks):
        yield "\n".join(body)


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


def indented(text: str) -> str:
    """An instruction's line, up to the mark that gives its offset."""
    return f"{INDENT}{text.ljust(MARK_COLUMN)} @"


def _format_body(kernel: Kernel, code: Code, remarks: Remarks) -> list[str]:
    layout, base = target_for(kernel.arch).tables.layout, target_for(kernel.arch).abi.parameter_base
    marks = _marks(layout, len(code.lines).bit_length())
    lines = list(map(add, code.lines, marks))
    endings = {tag: f"  // relocated: {printable(symbol)}" for tag, symbol in remarks.relocations.items()}
    for tag, labels in kernel.destinations.items():
        endings[tag] = (f" -> {', '.join(labels)}" if labels else "") + endings.get(tag, "")
    parameter_at = cache(lambda offset: _parameter(kernel.parameters, offset - base))
    for tag in [tag for tag, line in enumerate(lines) if "c[0x0]" in line]:
        endings[tag] = endings.get(tag) or parameter_at(_constant(lines[tag]))
    for tag, word in code.raw.items():
        endings[tag] = endings.get(tag, "") + schedule_of(layout, word)
    for tag, ending in endings.items():
        if 0 <= tag < len(lines):
            lines[tag] += ending
    source = None
    for tag, place in sorted(kernel.lines.items()):
        if place != source and tag < len(lines):
            lines[tag] = f"    // {printable((source := place).file)}:{place.line}\n{lines[tag]}"
    for tag, label in reversed(code.labels):
        name = remarks.subroutines.get(label)
        lines.insert(tag, f"\n{label}:  // {printable(name)}" if name else f"{label}:")
    return lines


@cache
def _marks(layout: Layout, bits: int) -> list[str]:
    """The offsets of the first 2**bits instructions."""
    first = _marks(layout, bits - 1) if bits else []
    return first + [f"{layout.offset_of(index):04x}" for index in range(len(first), 1 << bits)]


def _constant(line: str) -> int:
    found = _CONSTANT.search(line)
    return int(found[1], 16) if found else 0


def _parameter(parameters: tuple[Parameter, ...], offset: int) -> str:
    for index, (start, size) in enumerate(parameters):
        if start <= offset < start + size:
            return f"  // param{index}{offset - start:+#x}" if offset > start else f"  // param{index}"
    return ""
