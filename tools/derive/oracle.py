"""Asking nvdisasm what words say.

It takes half a second to start, so learners are generators that yield their questions, and `together`
joins the questions of many into one call.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Generator, Iterable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from subptx.errors import Error
from subptx.ir import MAX_STALL, Operation, Relative
from subptx.target.aliases import without_alias
from subptx.text.instructions import parse_operation
from subptx.text.operands import format_operand
from tools.derive.architectures import Architecture

Result = TypeVar("Result")
Answer = TypeVar("Answer")
Asking = Generator[list[int], list[Answer], Result]

NO_OPCODE = "???opcode"
ILLEGAL = "???"
_BATCH = 200_000
_LINE = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:\{ +)?(.*?)\s*(?:;| \}$)", re.MULTILINE)
_COMPLAINT = re.compile(r"(Unrecognized operation.*)?at address 0x([0-9a-f]+)")
_LAST_NUMBER = re.compile(r"-?0x[0-9a-f]+$")


def together(tasks: Iterable[Asking[Answer, Result]]) -> Asking[Answer, list[Result]]:
    """Run tasks side by side, and return their results in order."""
    running = dict(enumerate(tasks))
    results: dict[int, Result] = {}
    replies: dict[int, list[Answer]] = {}
    while running:
        questions: dict[int, list[int]] = {}
        for number, task in list(running.items()):
            try:
                questions[number] = task.send(replies[number]) if number in replies else next(task)
            except StopIteration as stop:
                results[number] = stop.value
                del running[number]
        if questions:
            answers = iter((yield [word for words in questions.values() for word in words]))
            replies = {number: [next(answers) for _ in words] for number, words in questions.items()}
    return [results[number] for number in sorted(results)]


def drive(task: Asking[Answer, Result], answer: Callable[[list[int]], list[Answer]]) -> Result:
    """Answer a task's questions until it has its result."""
    try:
        question = next(task)
        while True:
            question = task.send(answer(question))
    except StopIteration as stop:
        result: Result = stop.value
        return result


@lru_cache(maxsize=1 << 16)
def read(text: str) -> Operation | None:
    """The operation in a line of nvdisasm's, without alias or reuse flags. None if the word is illegal."""
    if ILLEGAL in text or "INVALID" in text:
        return None
    try:
        return without_alias(parse_operation(text.replace(".reuse", "")))
    except Error:
        return None


class Disassembler:
    """nvdisasm on raw words."""

    def __init__(self, program: Path, architecture: Architecture) -> None:
        self.program = program
        self.architecture = architecture

    def version(self) -> str:
        """Such as "13.5.76"."""
        output = subprocess.run(
            [self.program, "--version"], capture_output=True, text=True, check=True
        ).stdout
        return output.partition(", V")[2].split()[0]

    def __call__(self, words: list[int]) -> list[str]:
        """The text of each word, with code addresses written as Relative, or NO_OPCODE or ILLEGAL."""
        architecture = self.architecture
        if architecture.retired and any(not word >> architecture.control_at & MAX_STALL for word in words):
            # A word that issues together with the next is judged together with it, so give each a NOP.
            nop = architecture.complete(architecture.nop)
            return self._texts([x for word in words for x in (word, nop)])[::2]
        return self._texts(words)

    def _texts(self, words: list[int]) -> list[str]:
        return [text for at in range(0, len(words), _BATCH) for text in self._batch(words[at : at + _BATCH])]

    def _batch(self, words: list[int]) -> list[str]:
        layout, nop = self.architecture.layout, self.architecture.complete(self.architecture.nop)
        mask, fatal = self.architecture.key_mask, self.architecture.fatal_keys
        idle = self.architecture.idle_key_bits
        refused = {at: NO_OPCODE for at, word in enumerate(words) if word & idle or word & mask in fatal}
        words = [nop if index in refused else word for index, word in enumerate(words)]
        while (result := self._run(words)).returncode:  # one illegal word silences all the others
            complaints = _COMPLAINT.findall(result.stderr)
            if all(layout.index_of(int(address, 16)) in refused for _, address in complaints):
                raise Error(f"{self.program}: {result.stderr[:200]}")
            for unknown, address in complaints:
                index = layout.index_of(int(address, 16))
                refused[index] = NO_OPCODE if unknown else ILLEGAL
                words[index] = nop
        texts = [ILLEGAL] * len(words)
        for address, text in _LINE.findall(result.stdout):
            offset = int(address, 16)
            if (index := layout.index_of(offset)) < len(words):
                texts[index] = self._with_relative(text, offset + layout.word_bytes)
        return [refused.get(index, text) for index, text in enumerate(texts)]

    def _run(self, words: list[int]) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "words.bin")
            path.write_bytes(self.architecture.pack(words))
            name = self.architecture.target.replace("sm_", "SM")
            command = [str(self.program), "-b", name, "-ndf", str(path)]
            return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)

    def _with_relative(self, text: str, following: int) -> str:
        if self.architecture.nonsense and self.architecture.nonsense.search(text):
            return ILLEGAL
        mnemonic = text.split(None, 1)[-1] if text.startswith("@") else text
        absolute = self.architecture.absolute_labels.match(mnemonic)
        if not absolute and not self.architecture.relative_labels.match(mnemonic):
            return text
        number = _LAST_NUMBER.search(text)
        if not number:
            return text if absolute else f"{text} {format_operand(Relative(0))}"
        distance = int(number[0], 16) - (following if absolute else 0)
        return text[: number.start()] + format_operand(
            Relative((distance + (1 << 63)) % (1 << 64) - (1 << 63))
        )
