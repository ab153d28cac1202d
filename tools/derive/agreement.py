"""Holding the finished decoder, encoder and effects against nvdisasm."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from subptx.codec import codec_for
from subptx.errors import Error, Unsupported
from subptx.ir import CARRY, RAW, Control, File, Instruction, Operation
from subptx.target import target_for
from subptx.target.forms import Form
from subptx.text.instructions import format_instruction, parse_instruction
from tools.derive.architectures import Architecture, bits_of
from tools.derive.lifetimes import Lifetimes, Marks, life_ranges
from tools.derive.oracle import Disassembler, read
from tools.derive.rules import can_be_carried, unmarked
from tools.derive.sampling import random_word
from tools.derive.seeds import code_sections

AGREES = "agrees"
REFUSED = "raw, and illegal"
UNREAD = "raw, though nvdisasm reads it"
FULLER = "prints an operand that nvdisasm leaves out ambiguously"
NO_EFFECTS = "effects unknown"
UNMARKABLE = "has a uniform register below 4 or above 62, which nvdisasm never marks"
WRONG = "WRONG"
_RESERVED_UNIFORMS = 0b1111 | -1 << 63


@dataclass
class Tally:
    """How many instructions had each outcome, with an example for each opcode."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def add(self, outcome: str, opcode: str, example: str, count: int = 1) -> None:
        """Count an outcome."""
        self.counts[outcome] += count
        if outcome not in (AGREES, REFUSED, UNMARKABLE):
            self.examples.setdefault((outcome, opcode), []).append(example)

    def __str__(self) -> str:
        examples = [f"{outcome} ({len(x)}): {x[0]}" for (outcome, _), x in sorted(self.examples.items())]
        return "\n".join(
            examples + [f"{count:>10,} {outcome}" for outcome, count in self.counts.most_common()]
        )


def compare_words(disassemble: Disassembler, words: Counter[int]) -> Tally:
    """Decode, print, parse and encode each word, and compare the text with nvdisasm's."""
    architecture = disassemble.architecture
    instructions = codec_for(architecture.target).decode_words(words)
    tally = Tally()
    for word, instruction, text in zip(words, instructions, disassemble(list(words)), strict=True):
        outcome, ours = _judge(architecture, word, instruction, text)
        tally.add(
            outcome, (read(text) or instruction.operation).opcode, f"{word:032x} {text} | {ours}", words[word]
        )
    return tally


def _judge(architecture: Architecture, word: int, instruction: Instruction, text: str) -> tuple[str, str]:
    arch = architecture.target
    try:
        line = format_instruction(instruction, arch)
        parsed = parse_instruction(line, arch)
        if parsed[:2] != instruction[:2] or codec_for(arch).encode_words([parsed]) != [word]:
            return WRONG, f"{line} does not come back"
    except Error as error:
        return WRONG, str(error)
    if instruction.operation.opcode == RAW:
        return (UNREAD if read(text) else REFUSED), ""
    ours, theirs = (x.replace(" ", "") for x in (line.partition("] ")[2].partition(";")[0], text))
    if ours == theirs:
        return AGREES, line
    return (FULLER if _without_defaults(ours) == _without_defaults(theirs) else WRONG), line


def _without_defaults(text: str) -> str:
    return re.sub(r"[,+](U?PT|U?RZ|0x0)\b", "", text).replace("SNAN", "QNAN")  # Maxwell's prints no SNAN


def random_words(architecture: Architecture, count: int, seed: int) -> Counter[int]:
    """Words of every form with random modifiers, operands, guards and control codes, until so many decode.

    Some have a stray bit.
    """
    tables, codec, random = (
        target_for(architecture.target).tables,
        codec_for(architecture.target),
        Random(seed),
    )
    forms = [form for opcode in tables.opcodes for form in tables.forms(opcode)]
    strays = bits_of(architecture.body_mask)
    words: Counter[int] = Counter()
    while count:
        form, stray = random.choice(forms), random.choice(strays) * (random.random() < 0.1)
        body = _aligned(form, random_word(form, random)) ^ stray
        word = architecture.complete(body, _random_control(form, random), random.getrandbits(4))
        words[word] += 1
        count -= codec.decode_words([word])[0].operation.opcode != RAW
    return words


def _aligned(form: Form, word: int) -> int:
    for (index, part), _, mask, entries in form.uses or ():
        register, registers = form.slots[index].fields[part], max(entries.get(word & mask, (0, 0)))
        if registers > 1 and register.get(word) > 0:
            number = register.get(word) % ((register.zero or 0) - registers.bit_length()) & ~3
            word = word & ~register.mask | (register.put(number) or 0)
    return word


def _random_control(form: Form, random: Random) -> Control:
    stall = random.randrange(16)
    yields = not 1 <= stall <= 11 or random.random() < 0.3
    flags = random.getrandbits(4) & (
        15 if random.random() < 0.1 else 0 if yields else sum(1 << x for x in form.reuse)
    )
    write, read = (random.randrange(6) if random.random() < 0.1 else None for _ in range(2))
    return Control(stall, yields, write, read, random.getrandbits(6), other=flags)


def compare_effects(nvdisasm: Path, architecture: Architecture, cubins: list[Path]) -> Tally:
    """Compare each distinct operation's effects with the life ranges in its own kernel."""
    tally = Tally()
    done: set[Operation] = set()
    for operation, marks in _marked(nvdisasm, architecture, cubins):
        if operation not in done:
            done.add(operation)
            example = f"{format_instruction(Instruction(operation), architecture.target)} {marks}"
            tally.add(judge_effects(architecture, operation, marks), operation.opcode, example)
    return tally


def compare_effects_of_words(lifetimes: Lifetimes, disassemble: Disassembler, words: list[int]) -> Tally:
    """Compare words' effects with their life ranges, but for words that would break the carrier kernel."""
    architecture = disassemble.architecture
    decoded = zip(words, codec_for(architecture.target).decode_words(words), disassemble(words), strict=True)
    operations = {
        word: operation
        for word, (operation, _, _), text in decoded
        if read(text) and operation.opcode != RAW and can_be_carried(operation.opcode)
    }
    tally = Tally()
    for operation, marks in zip(operations.values(), lifetimes(list(operations)), strict=True):
        example = f"{format_instruction(Instruction(operation), architecture.target)} {marks}"
        tally.add(judge_effects(architecture, operation, marks), operation.opcode, example)
    return tally


def _marked(
    nvdisasm: Path, architecture: Architecture, cubins: list[Path]
) -> Iterator[tuple[Operation, Marks]]:
    codec = codec_for(architecture.target)
    for path in cubins:
        sections = {name: codec.decode(code) for name, (_, code) in code_sections(path).items()}
        for section, offset, marks in life_ranges(nvdisasm, path):
            code, index = sections[section], codec.index_of(offset)
            controls = (each.control for each in code[max(index - 1, 0) : index + 1])
            if marks and all(
                control.stall or control.yields for control in controls
            ):  # a pair shares its marks
                yield code[index].operation, marks


def judge_effects(architecture: Architecture, operation: Operation, marks: Marks) -> str:
    """Whether our effects are those that nvdisasm marks, as far as it marks them."""
    try:
        accesses = target_for(architecture.target).effects(operation).accesses
    except Unsupported:
        return NO_EFFECTS
    ours = {(file, write): 0 for file in File for write in (False, True)}
    for access in (x for x in accesses if (x.file, x.number) != (File.P, CARRY)):  # which is never marked
        ours[access.file, access.write] |= (1 << access.width) - 1 << access.number
    if (ours[File.UR, False] | ours[File.UR, True]) & _RESERVED_UNIFORMS:
        return UNMARKABLE
    files = set(File) - {File.B} - unmarked(operation)
    same = all((ours[file, False], ours[file, True]) == marks.get(file, (0, 0)) for file in files)
    return AGREES if same else WRONG
