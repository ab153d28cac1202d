"""Does `check --launch` report the mutants that race through shared memory?

    python -m benchmarks.checker.copy_mutants [PTXAS]

They are those that changed a GPU's output in `mutants.py`, and have no register hazard. They are drawn again,
which needs no GPU, but the ptxas of that run: 13.0.
"""

import json
import sys
import tempfile
from pathlib import Path

import subptx
from benchmarks.checker.mutants import draw, subjects
from subptx.codec import codec_for
from subptx.module import Cubin
from subptx.text.instructions import format_operation
from tools.corpus import ROOT


def mutants_of(cubin: Cubin, name: str) -> dict[str, bytes]:
    """Those of cp.async's commits and waits, by their line in the results."""
    codec, data, found = codec_for(cubin.arch), cubin.to_bytes(), {}
    for index, kind, instruction in draw(cubin, name):
        if "DEPBAR" in instruction.operation.opcode:
            offset, word = codec.offset_of(index), codec.encode([instruction])
            start = cubin.elf.sections[cubin.text_index(name)].offset + offset
            line = f"{name} {offset:#x}: {kind}: {format_operation(instruction.operation)}"
            found[line] = data[:start] + word + data[start + len(word) :]
    return found


def main(ptxas: str | None = None) -> int:
    results = json.loads((ROOT / "benchmarks" / "results" / "mutants.json").read_text())
    listed, reported = results["unreported"]["races_through_memory"], 0
    with tempfile.TemporaryDirectory() as folder:
        for name, (source, launch) in subjects(Path(folder)).items():
            if not (lines := [each for each in listed if each.split()[0] == name]):
                continue
            cubin = subptx.load(source, ptxas=ptxas).cubin
            if not subptx.check(cubin.to_bytes(), launch=launch).passed:
                raise SystemExit(f"{name}: the original does not pass")
            mutants = mutants_of(cubin, name)
            for line in lines:
                if line not in mutants:
                    print(f"{line}: not drawn with this compiler")
                    continue
                (kernel,) = subptx.check(mutants[line], launch=launch).kernels
                reported += bool(kernel.findings)
                print(f"{line}: {kernel.findings[0].code if kernel.findings else 'missed'}")
    print(f"{reported} of {len(listed)} reported")
    return int(reported < len(listed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
