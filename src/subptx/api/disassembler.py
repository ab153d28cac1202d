"""A cubin as text."""

from collections.abc import Iterator, Sequence

from subptx.errors import Unsupported, within
from subptx.ir import RAW
from subptx.module import Cubin
from subptx.module.bundle import Part
from subptx.module.direct_text import direct_text_for
from subptx.module.fingerprint import fingerprint
from subptx.module.names import demangle
from subptx.target import target_for
from subptx.target.abi import START
from subptx.text.instructions import format_instruction
from subptx.text.opaque import format_container
from subptx.text.printer import Code, Remarks, format_kernel, format_opening, indented


def disassemble_parts(parts: Sequence[Part], lines: bool = False, whole: bool = True) -> str:
    """The text of the selected kernels. That of several cubins is for reading only."""
    if len(parts) == 1:
        return disassemble(parts[0].cubin, parts[0].names, lines, whole)
    texts, refusals = [], []
    for _, cubin, names in parts:
        try:
            texts.append(f"// {cubin.source!a}\n{disassemble(cubin, names, lines, whole=False)}")
        except Unsupported as error:
            refusals.append(error)
    if not texts:
        raise refusals[0]
    notes = [f"// {len(parts)} cubins, for reading only. For `asm`, select one with -k and --arch.\n"]
    notes += (f"// Not shown: {str(error)!a}\n" for error in refusals)
    return "\n".join(notes + texts)


def disassemble(cubin: Cubin, kernels: Sequence[str] = (), lines: bool = False, whole: bool = True) -> str:
    """The text of a cubin. Kernels that are not selected stay bytes in its container.

    Unless `whole`, the container is left out, and the text is for reading only.
    """
    with within(cubin.source):
        target_for(cubin.arch).require_readable()
    names = cubin.select(kernels)
    parts = ["\n".join(format_opening(cubin.arch))]
    parts += ("\n".join(_kernel_lines(cubin, name, lines)) for name in names)
    if whole:
        parts += ("", "\n".join(format_container(cubin.elf, set(map(cubin.text_index, names)))))
    return "\n".join((*parts, ""))


def _kernel_lines(cubin: Cubin, name: str, lines: bool) -> Iterator[str]:
    arch, words = cubin.arch, cubin.words(name)
    texts = direct_text_for(arch).lines(words)
    notable = [index for index, text in enumerate(texts) if not text]
    kernel, lifted = cubin.outline(name, words, lines, notable)
    raw = {}
    for index in lifted.edited.union(notable):
        instruction = lifted.instruction(index)
        texts[index] = indented(format_instruction(instruction, arch))
        if instruction.operation.opcode == RAW:
            raw[index] = words[index]
    labels, place_of = lifted.labels(), target_for(arch).tables.layout.place_of
    places = {label: place_of(index) for index, label in labels} | {START: 0}
    remarks = Remarks(
        title=demangle(name),
        fingerprint=fingerprint(kernel, places, cubin.code(name)),
        subroutines=cubin.subroutines(name),
        relocations=cubin.relocations(name),
    )
    return format_kernel(kernel, Code(texts, labels, raw), remarks)
