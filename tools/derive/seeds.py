"""Words that compilers emit. They alone tell the usual values of the bits that nvdisasm does not print."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

from subptx.target.forms import USUAL_DESCRIPTOR, Form
from subptx.target.shapes import shape_of
from tools.derive.architectures import Architecture
from tools.derive.oracle import Disassembler, read

DIRECTORY = Path(__file__).parent / "seeds"


def code_sections(path: Path) -> dict[str, tuple[int, bytes]]:
    """The offset and the contents of each text section of a cubin."""
    with path.open("rb") as file:
        sections = (section for section in ELFFile(file).iter_sections() if section.name.startswith(".text."))
        return {section.name: (section["sh_offset"], section.data()) for section in sections}


def cubin_words(architecture: Architecture, cubins: list[Path]) -> Iterator[int]:
    """The words of some cubins."""
    return (
        word
        for path in cubins
        for _, code in code_sections(path).values()
        for word in architecture.unpack(code)
    )


def read_seeds(architecture: Architecture) -> list[int]:
    """The recorded words, without guard and control code."""
    path = DIRECTORY / f"{architecture.name}.txt"
    return [int(line.split()[0], 16) for line in path.read_text().splitlines()] if path.exists() else []


def refresh_seeds(disassemble: Disassembler, cubins: list[Path]) -> int:
    """Record a word for each mnemonic and list of operand kinds that is new. Returns their count."""
    architecture = disassemble.architecture
    counts = Counter(word & architecture.body_mask for word in cubin_words(architecture, cubins))
    words = read_seeds(architecture) + sorted(counts, key=lambda word: (-counts[word], word))
    lines: dict[object, tuple[str, int]] = {}
    for word, text in zip(words, disassemble([architecture.complete(word) for word in words]), strict=True):
        if operation := read(text):
            kinds = [shape_of(operand)[0] for operand in operation.operands]
            lines.setdefault((word & architecture.key_mask, *operation[:2], *kinds), (text, word))
    DIRECTORY.mkdir(exist_ok=True)
    listing = "".join(f"{word:032x} {text}\n" for text, word in sorted(lines.values()))
    (DIRECTORY / f"{architecture.name}.txt").write_text(listing)
    return len(lines)


def adopt_defaults(forms: list[Form], seeds: list[int]) -> list[Form]:
    """One opcode's forms with the compilers' unprinted bits, those that compilers use first."""
    owners = {word: next((form for form in forms if form.covers(word)), None) for word in seeds}
    for form in forms:
        own = [word for word, owner in owners.items() if owner is form]
        votes = Counter(word & form.free for word in own)
        own.sort(key=lambda word: votes[word & form.free])
        form.seen = {**form.seen} | {form.wording(word)[0]: word & ~form.numbers for word in own}
        if own:
            _take_free_bits(form, own[-1], form.free)
    confirmed = [form for form in forms if form.seen]
    guessed = [form for form in forms if not form.seen]
    for form in guessed if confirmed else ():
        sibling = min(confirmed, key=lambda other: _unlikeness(form, other))
        _take_free_bits(form, sibling.usual, form.free & sibling.free)
    for form in forms:
        _take_usual_descriptor(form)
    return confirmed + guessed


def _take_usual_descriptor(form: Form) -> None:
    if form.descriptor:
        rest, bits = ~form.descriptor.mask, form.descriptor.put(USUAL_DESCRIPTOR) or 0
        form.usual = form.usual & rest | bits
        form.seen = {modifiers: word & rest | bits for modifiers, word in form.seen.items()}


def _unlikeness(form: Form, other: Form) -> tuple[int, int]:
    return abs(len(form.slots) - len(other.slots)), (form.free ^ other.free).bit_count()


def _take_free_bits(form: Form, word: int, mask: int) -> None:
    usual = form.usual & ~mask | word & mask
    if form.covers(usual):
        form.usual = usual
