"""python -m tools.derive {seeds,forms,effects,all}: see docs/tables.md."""

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from subptx import toolkit
from subptx.target import storage
from subptx.target.forms import Form
from subptx.target.tables import DATA, INDEX
from tools.derive.architectures import ARCHITECTURES, Architecture
from tools.derive.oracle import Asking, Disassembler, drive, read, together
from tools.derive.seeds import adopt_defaults, read_seeds, refresh_seeds
from tools.derive.sweep import find_keys, learn_key

Answer = TypeVar("Answer")


def derive_forms(disassemble: Disassembler, directory: Path, wanted: re.Pattern[str]) -> None:
    """Learn the encodings of the wanted opcodes. Their effects are left unknown."""
    architecture = disassemble.architecture
    starts = drive(find_keys(architecture), _counting(disassemble))
    compiled: dict[int, list[int]] = defaultdict(list)
    for word in read_seeds(architecture):
        compiled[word & architecture.key_mask].append(word)
    words = dict(sorted(({key: words[0] for key, words in compiled.items()} | starts).items()))
    readings = map(read, disassemble([architecture.complete(word) for word in words.values()]))
    opcodes = {key: reading.opcode for key, reading in zip(words, readings, strict=True) if reading}
    keys = [
        key
        for key, opcode in opcodes.items()
        if wanted.fullmatch(opcode) and opcode not in architecture.graphics
    ]
    learnt: dict[str, list[Form]] = defaultdict(list)

    def learn_and_save(key: int) -> Asking[str, None]:
        forms, left = yield from learn_key(architecture, words[key], compiled[key])
        if left:
            print(
                f"{opcodes[key]}: {len(left)} legal words are in none of {len(forms)} forms, such as {left[0]:#x}"
            )
        for form in forms:
            learnt[form.opcode].append(form)
        for opcode in {form.opcode for form in forms}:
            learnt[opcode].sort(key=lambda form: form.usual & architecture.key_mask)
            (directory / f"{opcode}.json").write_text(storage.dumps(learnt[opcode]))

    drive(together(map(learn_and_save, keys)), _counting(disassemble))


def finish(disassemble: Disassembler, directory: Path) -> None:
    """Apply the seeds to all the tables, and write their index."""
    architecture = disassemble.architecture
    seeds, keys = read_seeds(architecture), {}
    for opcode, forms in _read_tables(directory).items():
        own = {form.usual & architecture.key_mask for form in forms}
        forms = adopt_defaults(forms, [word for word in seeds if word & architecture.key_mask in own])
        (directory / f"{opcode}.json").write_text(storage.dumps(forms))
        keys[opcode] = " ".join(f"{key:x}" for key in sorted(own))
    index = {
        "format": storage.FORMAT,
        "nvdisasm": disassemble.version(),
        **_layout(architecture),
        "opcodes": keys,
    }
    (directory / INDEX).write_text(json.dumps(index, indent=1) + "\n")


def derive_effects(architecture: Architecture, directory: Path, wanted: re.Pattern[str]) -> None:
    """Learn what the forms of the wanted opcodes read and write."""
    from tools.derive.lifetimes import Lifetimes
    from tools.derive.uses import learn_uses

    tables = {opcode: forms for opcode, forms in _read_tables(directory).items() if wanted.fullmatch(opcode)}
    lifetimes = Lifetimes(toolkit.find("nvdisasm"), toolkit.find("ptxas"), architecture)
    drive(
        together(learn_uses(architecture, form) for forms in tables.values() for form in forms),
        _counting(lifetimes),
    )
    for opcode, forms in tables.items():
        (directory / f"{opcode}.json").write_text(storage.dumps(forms))
        if unknown := sum(form.uses is None for form in forms):
            print(f"{opcode}: the effects of {unknown} of {len(forms)} forms are unknown")


def _layout(architecture: Architecture) -> dict[str, object]:
    return {
        "word_bytes": architecture.word_bytes,
        "key_mask": f"{architecture.key_mask:x}",
        "guard_at": architecture.guard_at,
        "control_at": architecture.control_at,
    }


def _read_tables(directory: Path) -> dict[str, list[Form]]:
    paths = [path for path in sorted(directory.glob("*.json")) if path.name != INDEX]
    return {path.stem: storage.loads(path.stem, path.read_text()) for path in paths}


def _counting(oracle: Callable[[list[int]], list[Answer]]) -> Callable[[list[int]], list[Answer]]:
    def ask(words: list[int]) -> list[Answer]:
        print(f"asking about {len(words):,} words", file=sys.stderr)
        return oracle(words)

    return ask


def main() -> None:
    """Run one step, or all that need no corpus."""
    parser = argparse.ArgumentParser(prog="python -m tools.derive", description=__doc__)
    parser.add_argument("step", choices=("seeds", "forms", "effects", "all"))
    parser.add_argument("cubins", nargs="*", type=Path, help="for seeds: cubins, or directories of them")
    parser.add_argument("--arch", choices=ARCHITECTURES, default="sm_90")
    parser.add_argument("--opcodes", type=re.compile, default=re.compile(".*"), help="a regular expression")
    parser.add_argument("--out", type=Path, default=DATA, help="where the architecture's directory is")
    arguments = parser.parse_args()
    architecture = ARCHITECTURES[arguments.arch]
    disassemble = Disassembler(toolkit.find("nvdisasm"), architecture)
    directory = arguments.out / architecture.name
    directory.mkdir(parents=True, exist_ok=True)
    if arguments.step == "seeds":
        cubins = [
            x
            for path in arguments.cubins
            for x in (sorted(path.rglob("*.cubin")) if path.is_dir() else [path])
        ]
        print(f"{refresh_seeds(disassemble, cubins)} seeds")
    if arguments.step in ("forms", "all"):
        derive_forms(disassemble, directory, arguments.opcodes)
    if arguments.step in ("effects", "all"):
        derive_effects(architecture, directory, arguments.opcodes)
    finish(disassemble, directory)


if __name__ == "__main__":
    main()
