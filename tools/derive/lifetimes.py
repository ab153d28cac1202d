"""Asking nvdisasm which registers words read and write.

It marks life ranges only in a cubin, so the words replace the code of a kernel that is made to carry them.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from subptx.errors import Error
from subptx.ir import File
from tools.derive.architectures import Architecture
from tools.derive.seeds import code_sections

Marks = dict[File, tuple[int, int]]
"""By file: the registers that are read and those that are written, as bit sets."""

_CAPACITY = 4_000  # ptxas takes quadratic time
_PADDING = 8
_FILES = {"GPR": File.R, "PRED": File.P, "UGPR": File.UR, "UPRED": File.UP}
_READ = str.maketrans("vx^: ", "11000")
_WRITTEN = str.maketrans("^xv: ", "11000")
_INSTRUCTION = re.compile(r"\s+/\*([0-9a-f]{4,})\*/")


class Lifetimes:
    """nvdisasm's life ranges for raw words, none of which may be illegal or branch."""

    def __init__(self, nvdisasm: Path, ptxas: Path, architecture: Architecture) -> None:
        self._nvdisasm = nvdisasm
        self._architecture = architecture
        header = f".version {architecture.ptx_version}\n.target {architecture.target}\n.address_size 64\n"
        with tempfile.TemporaryDirectory() as directory:
            source, cubin = Path(directory, "carrier.ptx"), Path(directory, "carrier.cubin")
            source.write_text(
                header + ".entry carrier() {\n" + "pmevent 1;\n" * (_CAPACITY + _PADDING) + "ret;\n}\n"
            )
            subprocess.run([ptxas, f"-arch={architecture.target}", source, "-o", cubin], check=True)
            self._carrier = cubin.read_bytes()
            [(self._start, _)] = code_sections(cubin).values()

    def __call__(self, words: list[int]) -> list[Marks]:
        """What each word reads and writes."""
        return [
            marks
            for at in range(0, len(words), _CAPACITY)
            for marks in self._batch(words[at : at + _CAPACITY])
        ]

    def _batch(self, words: list[int]) -> list[Marks]:
        code = self._architecture.pack(words)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "probes.cubin")
            path.write_bytes(self._carrier[: self._start] + code + self._carrier[self._start + len(code) :])
            marks = {offset: marks for _, offset, marks in life_ranges(self._nvdisasm, path)}
        return [marks[self._architecture.layout.offset_of(index)] for index in range(len(words))]


def life_ranges(nvdisasm: Path, cubin: Path) -> Iterator[tuple[str, int, Marks]]:
    """The section, offset and marks of each instruction of a cubin."""
    command = [str(nvdisasm), "-c", "-plr", "-lrm", "narrow", str(cubin)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise Error(f"{nvdisasm}: {result.stderr[:400]}")
    section = ""
    columns: list[tuple[File, int]] = []
    names: list[str] = []
    for line in result.stdout.splitlines():
        text, _, table = line.partition("// |")
        cells = table.split("|")[:-1]
        if instruction := _INSTRUCTION.match(text):
            rows = ((file, cell[start:][::-1]) for (file, start), cell in zip(columns, cells, strict=False))
            yield (
                section,
                int(instruction[1], 16),
                {file: (int(row.translate(_READ), 2), int(row.translate(_WRITTEN), 2)) for file, row in rows},
            )
        elif text.split()[:1] == [".section"]:
            section = text.split()[1].partition(",")[0]
        elif "#" in table:
            columns = [(_FILES[name], cell.index("#") + 2) for name, cell in zip(names, cells, strict=True)]
        elif any(cell.strip() in _FILES for cell in cells):
            names = [cell.strip() for cell in cells]
