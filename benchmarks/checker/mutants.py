"""Does `subptx check` report every mutant whose output the GPU gets wrong?

    python -m benchmarks.checker.mutants FOLDER [plan] [run] [confirm] [score]

`plan` compiles kernels into FOLDER and draws single changes of their control codes. `run` and `confirm`
need a GPU, and record which change the output. `score` asks the checker, and can be repeated.
"""

import json
import random
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import subptx
from subptx.codec import codec_for
from subptx.ir import SCOREBOARDS, Address, Flow, Imm, Instruction, Kernel, Kind
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.builds import Build
from subptx.runtime.screening import Case, RunOutcome, screen
from subptx.text.instructions import format_operation
from subptx.verify.equivalence import compare
from subptx.verify.findings import Finding
from subptx.verify.hazards import find_hazards
from subptx.verify.program import Program
from subptx.verify.register_sets import mask_of
from tests.support.random_kernels import random_kernel
from tools.corpus import ROOT

RANDOM_KERNELS = 30
EACH_KIND = 60
"""Mutants of one kind that are drawn for one kernel."""
CHANGED = (RunOutcome.DIFFERENT, RunOutcome.FAULT, RunOutcome.HANG)
_COPY_WAITS = ("LDGDEPBAR", "DEPBAR.LE SB0")
"""The commit and the wait of cp.async, which guard shared memory and no register."""


class Mutant(NamedTuple):
    subject: str
    offset: int
    kind: str
    word: str  # the new instruction, in hexadecimal


def _array(kind: str, *shape: int, **more: object) -> dict[str, Any]:
    return {"type": kind, "shape": list(shape), **more}


def _compiled_subjects() -> Iterator[tuple[str, subptx.Launch]]:
    """Ordinary kernels, with launches that take microseconds and still fill several SMs."""
    floats, halves = partial(_array, "float32"), partial(_array, "float16")
    boxed = partial(halves, box=[128, 64], swizzle=128)
    launches: list[tuple[str, Any, int, list[Any]]] = [
        ("sgemm_8x8", (4, 4), 256, [floats(512, 64), floats(64, 512), floats(512, 512), 512, 64]),
        ("hgemm_mma", (4, 4), 256, [halves(512, 256), halves(512, 256), floats(512, 512), 512, 256]),
        ("hgemm_wgmma", (4, 4), 256, [boxed(512, 512), boxed(512, 512), floats(512, 512), 512, 512]),
        ("softmax", 64, 256, [floats(64, 4096), floats(64, 4096)]),
        ("nbody", 16, 256, [floats(4096, 4), floats(512, 4, low=0, high=1), floats(4096, 4), 512, 0.01]),
        ("fft", 16, 128, [floats(32, 2048, 2), floats(32), floats(32, 2048, 2), 2048, 2]),
        ("sha256", 16, 256, [_array("uint32", 8, 4096), _array("uint32", 8, 4096), 4096, 2]),
    ]
    for name, grid, block, arguments in launches:
        shared = 99328 if name == "hgemm_wgmma" else 0
        launch = subptx.Launch(name, grid=grid, block=block, arguments=arguments, shared_bytes=shared)
        yield f"benchmarks/kernels/{name}.cu", launch
    for name in ("wgmma_reload", "wgmma_two_sets", "wgmma_lost_copy"):
        arguments = [halves(1024, 8), halves(256, 8), floats(528, 32, 128), 32]
        yield (
            f"tests/data/hazards/{name}_safe.cubin",
            subptx.Launch(name, grid=528, block=128, arguments=arguments),
        )
    name, arguments = (
        "triton_doubled_matmul",
        [halves(1024, 256), halves(256, 1024), floats(1024, 1024), 1024, 256, 0, 0],
    )
    launch = subptx.Launch(name, grid=(8, 8), block=256, arguments=arguments, shared_bytes=65536)
    yield f"tests/data/hazards/{name}_safe.cubin", launch


def subjects(folder: Path) -> dict[str, tuple[Path, subptx.Launch]]:
    """By name, each kernel's source and launch."""
    found = {str(launch.kernel): (ROOT / source, launch) for source, launch in _compiled_subjects()}
    for kernel in map(random_kernel, range(RANDOM_KERNELS)):
        source = folder / f"{kernel.name}.ptx"
        source.write_text(kernel.ptx)
        found[kernel.name] = source, kernel.launch
    return found


def changes(instruction: Instruction, dice: random.Random) -> Iterator[tuple[str, Instruction]]:
    """One change of each kind that the instruction allows."""
    operation, control, _ = instruction

    def having(**fields: Any) -> Instruction:  # noqa: ANN401
        return Instruction(operation, control._replace(**fields))

    if waits := [number for number in range(SCOREBOARDS) if control.wait >> number & 1]:
        yield "wait dropped", having(wait=control.wait & ~(1 << dice.choice(waits)))
    if control.stall > 1:
        yield (
            "stall shortened",
            having(stall=dice.choice([control.stall - 1, dice.randrange(1, control.stall)])),
        )
    if held := [field for field in ("read", "write") if getattr(control, field) is not None]:
        field = dice.choice(held)
        others = [number for number in (None, *range(SCOREBOARDS)) if number != getattr(control, field)]
        yield "scoreboard changed", having(**{field: dice.choice(others)})
    if "DEPBAR" in (operation.opcode, *operation.modifiers):
        for more in (1, 2):
            operands = tuple(Imm(o.value + more) if isinstance(o, Imm) else o for o in operation.operands)
            kind = "DEPBAR loosened" if operation.opcode == "DEPBAR" else "wgmma wait loosened"
            yield kind, Instruction(operation._replace(operands=operands), control)


@cache
def _original(folder: Path, subject: str) -> Cubin:
    return subptx.load(folder / f"{subject}.cubin").cubin


def _image(folder: Path, mutant: Mutant) -> bytes:
    cubin, word = _original(folder, mutant.subject), bytes.fromhex(mutant.word)
    start = cubin.elf.sections[cubin.text_index(mutant.subject)].offset + mutant.offset
    data = cubin.to_bytes()
    return data[:start] + word + data[start + len(word) :]


def _kernel(folder: Path, mutant: Mutant) -> Kernel:
    return Cubin.from_bytes(_image(folder, mutant)).kernel(mutant.subject)


def _findings(folder: Path, mutant: Mutant) -> list[Finding]:
    return find_hazards(_kernel(folder, mutant))


def _steering(program: Program, index: int) -> int:
    """The registers that an instruction takes an address or a decision from."""
    effects, operands = program.effects[index], program.operations[index].operands
    if effects.traits.flow is not Flow.NEXT or (
        effects.traits.kind is Kind.FENCE and effects.traits.unit != "wgmma"
    ):
        return program.reads[index]
    addresses = (a for a in effects.accesses if a.operand >= 0 and isinstance(operands[a.operand], Address))
    return sum({mask_of(access) for access in addresses})


def _steering_instructions(program: Program) -> set[int]:
    """The instructions whose results can reach an address or a branch."""
    steering, live, settled = set(), Counter[int](), False
    while not settled:
        settled = True
        for block in reversed(program.graph.blocks.values()):
            needed = 0
            for place in (*block.successors, *(c.stop for c in program.graph.callers.get(block.start, ()))):
                needed |= live[place]
            for index in reversed(range(block.start, block.stop)):
                if program.writes[index] & needed:
                    steering.add(index)
                    needed = (
                        needed & ~(0 if program.guards[index] else program.writes[index])
                        | program.reads[index]
                    )
                needed |= _steering(program, index)
            settled &= live[block.start] == needed
            live[block.start] = needed
    return steering


def draw(cubin: Cubin, subject: str) -> list[tuple[int, str, Instruction]]:
    """Every change of every instruction, with its index and kind, in an order that the name decides."""
    dice, code = random.Random(subject), codec_for(cubin.arch).decode(cubin.code(subject))
    reachable = Program(cubin.kernel(subject)).reachable()
    drawn = [(index, *change) for _, index in reachable for change in changes(code[index], dice)]
    dice.shuffle(drawn)
    return drawn


def _plan_one(folder: Path, subject: str, source: Path) -> list[Mutant]:
    """A fault costs a process, so this skips reported mutants that would corrupt an address or a loop.

    That cannot hide a miss: every mutant that the checker passes is kept.
    """
    subptx.load(source).save(folder / f"{subject}.cubin")
    cubin = _original(folder, subject)
    codec, program = codec_for(cubin.arch), Program(cubin.kernel(subject))
    steering = _steering_instructions(program)

    def would_fault(finding: Finding) -> bool:
        first, second = (codec.index_of((site or finding).offset) for site in (finding.origin, finding.site))
        return bool({first, second} & steering or program.writes[second] & _steering(program, first))

    mutants, counts = [], Counter[str]()
    for index, kind, instruction in draw(cubin, subject):
        if counts[kind] < EACH_KIND:
            counts[kind] += 1
            mutant = Mutant(subject, codec.offset_of(index), kind, codec.encode([instruction]).hex())
            if not any(map(would_fault, _findings(folder, mutant))):
                mutants.append(mutant)
    return mutants


def plan(folder: Path) -> None:
    """Write the cubins and plan.json."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = {name: source for name, (source, _) in subjects(folder).items()}
    with ProcessPoolExecutor() as pool:
        planned = pool.map(partial(_plan_one, folder), sources, sources.values())
        (folder / "plan.json").write_text(json.dumps([mutant for mutants in planned for mutant in mutants]))


def _planned(folder: Path) -> list[Mutant]:
    return [Mutant(*row) for row in json.loads((folder / "plan.json").read_text())]


def _screened(folder: Path, mutants: list[Mutant], workers: int) -> Iterator[str]:
    cases = []
    for name, (_, launch) in subjects(folder).items():
        original = Build.of(_original(folder, name), name)
        variants = [original.variant(hex(m.offset), _image(folder, m)) for m in mutants if m.subject == name]
        cases.append(Case(launch, original, variants))
    for verdict in screen(cases, timeout=1, repeats=3, workers=workers):
        yield " ".join((verdict.outcome, *verdict.detail.split()))


def run(folder: Path) -> None:
    """Write outcomes.txt as they come: the GPU's name, and then a line for each mutant."""
    with (folder / "outcomes.txt").open("w", buffering=1) as file:
        with driver.using(0):
            print(driver.device_name(), file=file)
        for line in _screened(folder, _planned(folder), workers=6):
            print(line, file=file)


def confirm(folder: Path) -> None:
    """One mutant that hangs can time out those that run beside it, so run each of them again alone."""
    gpu, *lines = (folder / "outcomes.txt").read_text().splitlines()
    mutants, hung = _planned(folder), [i for i, line in enumerate(lines) if line.startswith(RunOutcome.HANG)]
    for index, line in zip(hung, _screened(folder, [mutants[i] for i in hung], workers=1), strict=True):
        lines[index] = line
    (folder / "outcomes.txt").write_text("\n".join((gpu, *lines, "")))


def _verdicts(folder: Path, mutant: Mutant, changed: bool) -> tuple[bool, bool]:
    """Whether `check` reports it, and, if it changed the output, whether `check --against` does."""
    if _findings(folder, mutant):
        return True, True
    original = _original(folder, mutant.subject).kernel(mutant.subject)
    return False, changed and bool(compare(_kernel(folder, mutant), original))


def score(folder: Path) -> None:
    """Write score.json: the counts, and every mutant that changed the output and was not reported."""
    gpu, *lines = (folder / "outcomes.txt").read_text().splitlines()
    outcomes = [line.split()[0] for line in lines]
    pairs = zip(_planned(folder), outcomes, strict=False)
    ran = [
        (mutant, outcome in CHANGED)
        for mutant, outcome in pairs
        if outcome in (*CHANGED, RunOutcome.IDENTICAL)
    ]
    with ProcessPoolExecutor() as pool:
        verdicts = list(pool.map(partial(_verdicts, folder), *zip(*ran, strict=True), chunksize=32))
    table: dict[str, Counter[str]] = {}
    missed: dict[str, list[str]] = {"races_through_memory": [], "register_hazards": []}
    for (mutant, changed), (reported, refused) in zip(ran, verdicts, strict=True):
        effect = "changed" if changed else "unchanged"
        counts = {
            "mutants": 1,
            effect: 1,
            f"{effect}_reported": reported,
            "changed_refused_by_proof": changed and refused,
        }
        for kind in ("all", mutant.kind):
            table.setdefault(kind, Counter()).update({key: int(count) for key, count in counts.items()})
        if changed and not reported:
            text = _text(folder, mutant)
            group = "races_through_memory" if text.startswith(_COPY_WAITS) else "register_hazards"
            missed[group].append(f"{mutant.subject} {mutant.offset:#x}: {mutant.kind}: {text}")
    result = {"format": 1, "gpu": gpu, "outcomes": Counter(outcomes), "kinds": table, "unreported": missed}
    (folder / "score.json").write_text(json.dumps(result, indent=1) + "\n")


def _text(folder: Path, mutant: Mutant) -> str:
    kernel = _kernel(folder, mutant)
    return format_operation(kernel.instructions[codec_for(kernel.arch).index_of(mutant.offset)].operation)


if __name__ == "__main__":
    for stage in (plan, run, confirm, score):
        if stage.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            stage(Path(sys.argv[1]))
