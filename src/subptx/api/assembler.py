"""Text as a cubin: unedited kernels go back as they were, and the others are completed and checked."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from subptx.codec import codec_for
from subptx.errors import Error, Unsupported
from subptx.files import read_text
from subptx.ir import Instruction, Kernel
from subptx.module import Cubin
from subptx.module.cubin import CAPMERC_WARNING
from subptx.module.fingerprint import fingerprint
from subptx.module.placement import Placement
from subptx.text.listing import KernelText, Listing, Place, Problems, suggestion
from subptx.text.parser import parse_listing

MAX_TEXT_BYTES = 512 << 20


class Assembly(NamedTuple):
    """What the assembler made, and what it has to say."""

    cubin: Cubin
    warnings: list[str]


def assemble_file(path: Path, allow_hazards: bool = False) -> Assembly:
    """Assemble a `.sass` file."""
    return assemble(read_text(path, MAX_TEXT_BYTES), str(path), allow_hazards)


def assemble(text: str, source: str, allow_hazards: bool = False) -> Assembly:
    """Assemble text, or raise one Error that lists all that is wrong with it."""
    problems = Problems(source)
    listing = parse_listing(text, problems)
    if listing.damaged:  # the kernels would be taken for new ones, and get errors that mislead
        problems.check()
    base = _base(listing, problems)
    unedited, edited = {}, []
    for written in listing.kernels:
        code = _unedited_code(written, base) if base and not problems else None
        if base and code is not None:
            index = base.text_index(written.kernel.name)
            unedited[index] = base.elf.sections[index].holding(code)
        else:
            edited.append(written)
    cubin = base and Cubin(base.elf.with_sections(unedited), source)
    if edited or not cubin:
        cubin = _with_edits(cubin, edited, problems, allow_hazards)
    problems.check()
    return Assembly(cubin, problems.warnings)


def _base(listing: Listing, problems: Problems) -> Cubin | None:
    """The cubin that the text came from, which must have a place for each kernel and no empty place."""
    if listing.container is None:
        for written in listing.kernels:
            if written.fingerprint is not None and not problems:
                remedy = (
                    "`dis -o` writes it; without .original, the kernel is built with no constants or globals"
                )
                problems.add(written.place, f"the .container at the end of the file is missing: {remedy}")
        return None
    base = Cubin(listing.container, problems.source)
    missing = {name for name in base.names if base.text_index(name) in listing.omitted}
    for written in listing.kernels:
        name = written.kernel.name
        if name not in missing:
            hint = suggestion(name, missing) or "; a new kernel needs a file of its own"
            problems.add(written.place, f"the container has no place for {name}{hint}")
        elif written.kernel.arch != base.arch:
            problems.add(written.place, f"the container is for {base.arch}, not for {written.kernel.arch}")
    missing -= {written.kernel.name for written in listing.kernels}
    if missing or len(listing.omitted) > len(listing.kernels):
        problems.add(Place(1), f"the container needs the code of {min(missing, default='another section')}")
    return base


def _unedited_code(written: KernelText, base: Cubin) -> bytes | None:
    """A kernel's code, if it is as `dis` found it. It then needs no check and no new metadata."""
    kernel = written.kernel
    if written.fingerprint is None or written.unscheduled:
        return None
    with suppress(Error):
        placement = Placement(kernel, len(base.code(kernel.name)))
        if not placement.moved and written.origins == placement.origins:
            code = codec_for(kernel.arch).encode(placement.resolved())
            return (
                code if fingerprint(placement.kernel, placement.labels, code) == written.fingerprint else None
            )
    return None


def _with_edits(
    base: Cubin | None, edited: list[KernelText], problems: Problems, allow_hazards: bool
) -> Cubin:
    from subptx.api import completion  # it imports the checker, which unedited text does without

    for written in edited:
        completion.check_lines(written, problems, from_nothing=base is None)
        if base and base.has_capmerc(written.kernel.name):
            problems.warn(written.place, f"{written.kernel.name}: {CAPMERC_WARNING}")
    problems.check()
    kernels = []
    for written in edited:
        with _blaming(written, problems):
            kernel = completion.complete(written, problems)
            if not (allow_hazards or written.allows_hazards):
                completion.check_hazards(written, kernel, problems)
            kernels.append(kernel if base is None else _with_origins(written, kernel, base, problems))
    problems.check()
    return Cubin.from_kernels(kernels, problems.source) if base is None else base.replace(*kernels)


@contextmanager
def _blaming(written: KernelText, problems: Problems) -> Iterator[None]:
    """Turn an error about a whole kernel into a problem at its first line."""
    try:
        yield
    except Unsupported as error:
        problems.check()
        raise Unsupported(
            f"{problems.source}:{written.place.line}: {written.kernel.name}: {error}"
        ) from error
    except Error as error:
        problems.add(written.place, str(error))


def _with_origins(written: KernelText, kernel: Kernel, base: Cubin, problems: Problems) -> Kernel:
    """The kernel with the cubin's own tags in place of positions, so that metadata follows the marks."""
    codec, size = codec_for(kernel.arch), len(base.code(kernel.name))
    count = codec.index_of(size)
    tags = {}
    for position, origin in enumerate(written.origins):
        tags[position] = count + position if origin is None else codec.index_of(origin)
        if origin is not None and (origin >= size or codec.offset_of(tags[position]) != origin):
            problems.add(
                written.place_of(position), f"no instruction lay at @{origin:04x}; a new one has no mark"
            )
    destinations: dict[int, tuple[str, ...]] = {}
    for position, labels in kernel.destinations.items():
        if destinations.setdefault(tags[position], labels) != labels:
            problems.add(
                written.place_of(position), "copies of an indirect branch must have the same targets"
            )
    relocations = base.relocations(kernel.name)
    for tag in sorted(relocations.keys() - tags.values()):
        lost = f"@{codec.offset_of(tag):04x} is gone, and with it the relocation for {relocations[tag]}"
        problems.warn(written.place, lost)
    body = (x._replace(tag=tags.get(x.tag, -1)) if isinstance(x, Instruction) else x for x in kernel.body)
    return replace(kernel, body=tuple(body), destinations=destinations)
