"""Derive the instruction tables, or check them against nvdisasm: see docs/tables.md."""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from subptx import toolkit
from subptx.module import Cubin
from subptx.target.forms import Form
from subptx.target.tables import DATA
from tools import corpus
from tools.derive import agreement, shelf
from tools.derive.architectures import ARCHITECTURES, Architecture
from tools.derive.inheritance import inherit
from tools.derive.lifetimes import Lifetimes
from tools.derive.oracle import Asking, Disassembler, drive, read, together
from tools.derive.samples import compile_samples
from tools.derive.seeds import cubin_words, read_seeds, refresh_seeds
from tools.derive.sweep import Key, by_key, find_leads, learn_key
from tools.derive.uses import find_descriptors, learn_uses

Answer = TypeVar("Answer")
STEPS = ("seeds", "forms", "effects", "check", "ranges")


def derive_forms(disassemble: Disassembler, forms: list[Form], inherited: list[Form], only: str) -> None:
    """Add the forms of the keys that have none, and of the seeds that none covers."""
    architecture, mask = disassemble.architecture, disassemble.architecture.key_mask

    def key_of(form: Form) -> Key:
        return form.usual & mask if mask else form.opcode

    compiled = drive(by_key(architecture, read_seeds(architecture)), disassemble)
    done = set(map(key_of, forms))
    leads = {key: words[:1] for key, words in compiled.items()}
    leads |= drive(find_leads(architecture), _counting(disassemble))
    leads = dict(sorted(leads.items()))
    for form in inherited:
        leads.get(key_of(form), []).append(form.usual)
    readings = map(read, disassemble([architecture.complete(words[0]) for words in leads.values()]))
    for key, reading in list(zip(leads, readings, strict=True)):
        if not reading or reading.opcode in architecture.graphics or not re.fullmatch(only, reading.opcode):
            del leads[key]
    taken = [form for form in inherited if key_of(form) in leads.keys() - done]
    if taken:
        elder = ARCHITECTURES[architecture.parent]
        same_tool = elder.tool("nvdisasm") == architecture.tool("nvdisasm")
        parent = Disassembler(disassemble.program if same_tool else elder.tool("nvdisasm"), elder)
        forms += (kept := inherit(parent, disassemble, taken))
        print(f"{len(kept)} of {len(taken)} forms are as in {architecture.parent}", flush=True)
        if architecture.retired:  # they differ by whole opcodes, so one that is kept needs no more search
            done |= set(map(key_of, kept)) - set(map(key_of, set(taken).difference(kept)))

    def learn(key: Key) -> Asking[str, None]:
        known = [form for form in forms if key_of(form) == key]
        words = [] if key in done else leads[key]
        new, left = yield from learn_key(architecture, known, words, compiled[key], "" if mask else str(key))
        forms.extend(new)
        if missed := set(left).intersection(compiled[key]):
            print(f"no form covers the seeds {', '.join(map(hex, sorted(missed)))}", flush=True)

    drive(together(map(learn, leads)), _counting(disassemble))


def derive_effects(nvdisasm: Path, architecture: Architecture, forms: list[Form]) -> None:
    """Learn what the forms read and write, where that is not known yet."""
    lifetimes = Lifetimes(nvdisasm, architecture.tool("ptxas"), architecture)
    find_descriptors(architecture, forms)
    drive(together(learn_uses(architecture, x) for x in forms if x.uses is None), _counting(lifetimes))
    for opcode, count in Counter(form.opcode for form in forms if form.uses is None).items():
        print(f"{opcode}: the effects of {count} forms are unknown")


def check(disassemble: Disassembler, cubins: list[Path], count: int) -> None:
    """Print how the tables agree with nvdisasm."""
    architecture = disassemble.architecture
    compiled = Counter(cubin_words(architecture, cubins))
    print("Compiled instructions", agreement.compare_words(disassemble, compiled), sep="\n", flush=True)
    random = agreement.random_words(architecture, count, seed=0)
    print("Random instructions", agreement.compare_words(disassemble, random), sep="\n", flush=True)
    lifetimes = Lifetimes(disassemble.program, architecture.tool("ptxas"), architecture)
    print("Their effects", agreement.compare_effects_of_words(lifetimes, disassemble, list(random)), sep="\n")


def check_ranges(disassemble: Disassembler, cubins: list[Path]) -> None:
    """Print how the effects of compiled code agree with the life ranges in its own kernels."""
    newest = [path for path in cubins if _elf_abi(path) == _elf_abi(cubins[-1]) and "debug" not in path.name]
    print(agreement.compare_effects(disassemble.program, disassemble.architecture, newest))


def _elf_abi(cubin: Path) -> int:
    """nvdisasm marks life ranges only in files of its own generation."""
    return Cubin.from_bytes(cubin.read_bytes()).elf.header.abi


def _counting(oracle: Callable[[list[int]], list[Answer]]) -> Callable[[list[int]], list[Answer]]:
    def ask(words: list[int]) -> list[Answer]:
        print(f"asking about {len(words):,} words", file=sys.stderr)
        return oracle(words)

    return ask


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.derive", description=__doc__)
    parser.add_argument("steps", nargs="+", choices=STEPS)
    parser.add_argument("--arch", choices=ARCHITECTURES, default="sm_90")
    parser.add_argument("--again", metavar="REGEX", help="the opcodes to learn afresh")
    parser.add_argument("--count", type=int, default=100_000, help="how many random instructions to check")
    parser.add_argument("--nvdisasm", help="another one than the installed")
    parser.add_argument("--out", type=Path, default=DATA, help="where the architectures' directories are")
    return parser.parse_args()


def main() -> None:
    """Run some steps. What the tables have already is kept, so an interrupted run can be taken up again."""
    arguments = _arguments()
    architecture, steps = ARCHITECTURES[arguments.arch], arguments.steps
    nvdisasm = toolkit.find("nvdisasm", arguments.nvdisasm or architecture.tool("nvdisasm"))
    disassemble = Disassembler(nvdisasm, architecture)
    directory = arguments.out / architecture.name
    cubins = corpus.cubins(architecture.target)
    if {"seeds", "check", "ranges"}.intersection(steps):
        cubins.append(compile_samples(architecture.tool("ptxas"), architecture))
    if "seeds" in steps:
        print(f"{refresh_seeds(disassemble, cubins)} seeds", flush=True)
    forms = shelf.load(directory)
    try:
        if "forms" in steps:
            forms = [form for form in forms if not re.fullmatch(arguments.again or "", form.opcode)]
            inherited = shelf.load(directory.with_name(architecture.parent)) if architecture.parent else []
            derive_forms(disassemble, forms, inherited, arguments.again or ".*")
        if "effects" in steps:
            for form in forms:
                form.uses = None if re.fullmatch(arguments.again or "", form.opcode) else form.uses
            derive_effects(disassemble.program, architecture, forms)
    finally:
        if forms and {"seeds", "forms", "effects"}.intersection(steps):
            shelf.save(directory, architecture, forms, disassemble.version())
    if "check" in steps:
        check(disassemble, cubins, arguments.count)
    if "ranges" in steps:
        check_ranges(disassemble, cubins)


if __name__ == "__main__":
    main()
