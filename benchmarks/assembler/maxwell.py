"""Maxwell and Pascal, with no GPU: text that comes back, false alarms, removed waits, and the XMAD example.

    python -m tools.corpus --arch sm_90a sm_50 sm_52 sm_53 sm_60 sm_61 sm_62
    python -m benchmarks.assembler.maxwell [ARCH...] [--ptxas PATH]

The checker's rules were written from the corpus. It is tried on other code: the benchmark kernels, CUB's
sort, and random kernels. `python -m tools.derive check` holds the text against nvdisasm's.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import subptx
from examples import fixed_point
from subptx import toolkit
from subptx.api.assembler import assemble
from subptx.ir import RAW, SCOREBOARDS, Instruction, Kernel
from subptx.verify.hazards import find_hazards
from tests.support.random_kernels import random_kernel
from tools.corpus import CORPUS, RETIRED, ROOT, cubins, in_triton
from tools.corpus.__main__ import cuda_to_ptx
from tools.corpus.recipes import Recipe
from tools.corpus.retarget import assemble_what_fits

RANDOM_SEEDS = range(200, 240)
REMOVALS = 4  # for each kernel
NEWER = re.compile(r"(?m)^(?!\.reg).*(redux|f16|dp4a|cp\.async).*")  # lines that Maxwell cannot have
EXAMPLE = ROOT / "examples" / "fixed_point.cu"


def ptx_of(source: Path) -> str:
    """For the oldest target that CUDA 13 has."""
    return cuda_to_ptx(Recipe("", source.stem, source), "sm_75")


def set_aside() -> list[str]:
    """PTX that the rules were not written from."""
    sources = [
        path for path in sorted((ROOT / "benchmarks" / "kernels").glob("*.cu")) if "mma" not in path.stem
    ]
    sort = (CORPUS / "cccl" / "cub_sort.ptx").read_text()
    randoms = (NEWER.sub("", random_kernel(seed).ptx) for seed in RANDOM_SEEDS)
    return [*map(ptx_of, sources), sort, *randoms]


def built(ptxas: Path, arch: str, ptx: str) -> subptx.Module:
    """The kernels that the architecture can have."""
    lines = (".version 7.8" if line.startswith(".version") else line for line in ptx.splitlines())
    with tempfile.TemporaryDirectory() as folder:
        assemble_what_fits(ptxas, arch, "\n".join(lines), Path(folder, "a.cubin"))
        return subptx.load(Path(folder, "a.cubin"))


def without_a_wait(kernel: Kernel) -> Iterator[Kernel]:
    """A few copies, each of which lacks one wait."""
    waits = [
        (position, 1 << number)
        for position, item in enumerate(kernel.body)
        for number in range(SCOREBOARDS)
        if isinstance(item, Instruction) and item.control.wait >> number & 1
    ]
    for position, bit in Random(0).sample(waits, min(REMOVALS, len(waits))):
        body = list(kernel.body)
        control = body[position].control
        body[position] = body[position]._replace(control=control._replace(wait=control.wait ^ bit))
        yield replace(kernel, body=tuple(body))


def measure(arch: str, ptxas: Path, sources: list[str]) -> Counter[str]:
    """The counts for one architecture."""
    counts: Counter[str] = Counter()
    for module in map(subptx.load, cubins(arch)):
        if module.kernels:
            text = module.to_text()
            counts["corpus_kernels"] += len(module.kernels)
            counts["raw_words"] += text.count(RAW)
            counts["files_that_differ"] += assemble(text, "a.sass").cubin.to_bytes() != module.to_bytes()
    for module in (built(ptxas, arch, ptx) for ptx in sources):
        for kernel in map(module.cubin.kernel, module.kernels):
            counts["set_aside_kernels"] += 1
            counts["set_aside_instructions"] += len(kernel.instructions)
            counts["false_alarms"] += len(find_hazards(kernel))
            for mutant in without_a_wait(kernel):
                counts["removed_waits"] += 1
                counts["removed_waits_reported"] += bool(find_hazards(mutant))
    return counts


def main_loop(module: subptx.Module) -> dict[str, object]:
    """What `explain` counts in the example's loop."""
    (kernel,) = subptx.explain(module).kernels
    (loop,) = kernel.loops
    code = module.cubin.kernel(kernel.name).instructions
    products = sum(each.operation[:2] == ("XMAD", ("S16", "S16")) for each in code)
    return {
        "registers": kernel.registers,
        "instructions": loop.instructions,
        "products": products,
        **loop.causes,
    }


def main() -> None:
    """Print the figures as JSON."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("arches", nargs="*", default=RETIRED)
    parser.add_argument("--ptxas", type=Path, default=in_triton("ptxas"), help="of CUDA 12")
    options = parser.parse_args()
    sources = set_aside()
    figures = {arch: measure(arch, options.ptxas, sources) for arch in options.arches}
    ours = subptx.Module(assemble("\n".join(fixed_point.lines()), "fixed_point.sass").cubin)
    example = {"subptx": main_loop(ours), "ptxas": main_loop(built(options.ptxas, "sm_52", ptx_of(EXAMPLE)))}
    release = toolkit.release(options.ptxas)
    print(json.dumps({"format": 1, "ptxas": release, "architectures": figures, "example": example}, indent=1))


if __name__ == "__main__":
    main()
