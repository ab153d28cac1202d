"""How fast is `subptx check` on one core, and how do its time and memory grow with a kernel's size?

python -m benchmarks.checker.speed

It needs the corpus, and no GPU. Times are the processor's, from the file's bytes to the verdict.
"""

import json
import platform
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import subptx
from subptx.codec import codec_for
from subptx.ir import Control, Flow, Instruction, Item, Kernel, Label, LabelRef, Operation
from subptx.module import Cubin
from subptx.target import target_for
from subptx.text.instructions import parse_instruction
from tools.corpus import CORPUS, cubins

SIZES = (25_000, 50_000, 100_000, 200_000)
SEEDS = {"loops": "cutlass/simt_gemm.13.5.cubin", "branches": "cccl/cub_sort.13.5.cubin"}
_SETTLE = [
    parse_instruction(text) for text in ("[B012345:R-:W0:Y:S15] LDS R0, [RZ]", "[B0-----:R-:W-:Y:S15] NOP")
]
"""Where a kernel would exit, it may leave loads and stores under way. This waits for them."""


def _copy(kernel: Kernel, number: int) -> list[Item]:
    """The kernel's code with labels of its own, going on to what follows where it would exit."""

    def moved(item: Item) -> Item:
        if isinstance(item, Label):
            return Label(f"{item.name}_{number}")
        operation, control, _ = item
        if operation.opcode == "LDC" and control.write is None:  # a dead load, which the next copy repeats
            control = control._replace(write=0)
        if target_for(kernel.arch).effects(operation).traits.flow is Flow.EXIT:
            operation = Operation("BRA", (), (LabelRef("end"),), operation.guard)
        operands = (
            LabelRef(f"{o.label}_{number}") if isinstance(o, LabelRef) else o for o in operation.operands
        )
        return Instruction(operation._replace(operands=tuple(operands)), control)

    return [*map(moved, (*kernel.body, Label("end"))), *_SETTLE]


def grown(seed: Path, size: int) -> bytes:
    """A cubin in which the seed's largest kernel runs again and again, to about `size` instructions."""
    cubin = subptx.load(seed).cubin
    kernel = cubin.kernel(max(cubin.names, key=lambda name: len(cubin.code(name))))
    body = [item for number in range(size // len(kernel.instructions) + 1) for item in _copy(kernel, number)]
    body.append(Instruction(Operation("EXIT"), Control(stall=5)))
    blank = Kernel("grown", kernel.arch, tuple(body), kernel.registers)
    return Cubin.from_kernels([replace(blank, barriers=kernel.barriers)]).to_bytes()


def _measure(images: list[bytes]) -> dict[str, float]:
    start = time.process_time()
    result = subptx.check(images, jobs=1)
    seconds = time.process_time() - start
    megabytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
    read = map(Cubin.from_bytes, images)
    count = sum(
        codec_for(cubin.arch).index_of(len(cubin.code(name))) for cubin in read for name in cubin.names
    )
    return {
        "instructions": count,
        "kernels": len(result.kernels),
        "passed": sum(kernel.passed for kernel in result.kernels),
        "seconds": round(seconds, 2),
        "per_second": round(count / seconds),
        "megabytes": megabytes,
    }


def measure(images: list[bytes]) -> dict[str, float]:
    """In a new process, so that every cache starts cold."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, images).result()


def main() -> None:
    """Print the figures as JSON."""
    with ProcessPoolExecutor() as pool:
        images = {name: pool.map(partial(grown, CORPUS / seed), SIZES) for name, seed in SEEDS.items()}
    figures = {name: [measure([image]) for image in each] for name, each in images.items()}
    corpus = measure([path.read_bytes() for path in cubins()])
    print(
        json.dumps({"format": 1, "python": platform.python_version(), "corpus": corpus, **figures}, indent=1)
    )


if __name__ == "__main__":
    main()
