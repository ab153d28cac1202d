"""Type NOPs into the text of every runnable test kernel at random places, and compare its output on a GPU.

python -m benchmarks.assembler.padding build FOLDER     # needs the corpus
python -m benchmarks.assembler.padding run FOLDER       # needs a Hopper GPU; exits 1 if any output differed
"""

import argparse
import json
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

import subptx
from benchmarks.assembler.controls import NOT_RUNNABLE, guessed_launch
from benchmarks.optimizer.binaries import gpu_name
from subptx.api.assembler import assemble
from subptx.runtime.builds import Build
from subptx.runtime.screening import Case, RunOutcome, screen
from tools.corpus import cubins

SHARES = (0.05, 0.4)
"""The shares of the lines that get a NOP behind them."""
LINE = re.compile(r"(?m)^(?!.*\.reuse) +\[B.*\n")


def padded(text: str, share: float) -> bytes:
    """The cubin with NOPs."""
    random = Random(len(text))
    edited = LINE.sub(lambda line: line[0] + "NOP ;\n" * (random.random() < share), text)
    return assemble(edited, "padded.sass").cubin.to_bytes()


def build(folder: Path) -> None:
    """Write each original, and its edits."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in cubins():
        if path.parent.name == "own" and not path.name.startswith((*NOT_RUNNABLE, "flow_rdc")):
            shutil.copy(path, folder)
            text = subptx.load(path).to_text()
            for number, share in enumerate(SHARES):
                (folder / f"{path.name}.{number}").write_bytes(padded(text, share))


def cases(folder: Path) -> Iterator[Case]:
    """Each kernel with its edits."""
    for path in sorted(folder.glob("*.cubin")):
        cubin = subptx.load(path).cubin
        edits = {edit.name: edit.read_bytes() for edit in sorted(folder.glob(f"{path.name}.*"))}
        for name in (name for name in cubin.names if cubin.resources(name).entry):
            original = Build.of(cubin, name)
            variants = [original.variant(f"{edit}: {name}", image) for edit, image in edits.items()]
            yield Case(guessed_launch(original), original, variants)


def main() -> int:
    """Build, or run and print JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=("build", "run"))
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    if options.stage == "build":
        build(options.folder)
        return 0
    verdicts = list(screen(cases(options.folder)))
    counts = Counter(verdict.outcome for verdict in verdicts)
    others = {each.label: each.outcome for each in verdicts if each.outcome is not RunOutcome.IDENTICAL}
    print(json.dumps({"format": 1, "gpu": gpu_name(), "compared": counts, "not_identical": others}, indent=1))
    return bool(counts.keys() - {RunOutcome.IDENTICAL, RunOutcome.UNTESTED})


if __name__ == "__main__":
    sys.exit(main())
