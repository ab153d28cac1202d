"""Build the corpus in .cache. What is there already is kept; delete a file to rebuild it."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from subptx import toolkit
from subptx.errors import Error
from tools.corpus import CORPUS, DROPPED, HOPPER, OTHERS, RELATIVES, RETIRED, folder_of, in_triton, recipes
from tools.corpus.retarget import assemble_what_fits

OLDEST_PTX = ".version 8.7"
"""The newest PTX that ptxas 12.8 reads. Both releases get the same text."""


class Job(NamedTuple):
    """One PTX file, and how to assemble it."""

    group: str
    name: str
    ptx_arch: str  # the architecture that the PTX is made for
    make_ptx: Callable[[str], str]
    options: tuple[str, ...]


def cuda_to_ptx(recipe: recipes.Recipe, arch: str) -> str:
    """Compile the device code alone."""
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, "out.ptx")
        arguments = [f"-arch={arch}", "-std=c++17", "-ptx", *recipe.nvcc, str(recipe.source), "-o", str(ptx)]
        toolkit.call(toolkit.find("nvcc"), arguments, recipe.name)
        return ptx.read_text()


def cuda_jobs(listed: list[recipes.Recipe], arch: str) -> Iterator[Job]:
    """A job for each recipe. Other architectures mostly borrow Hopper's PTX, which is slow to make."""
    for recipe in listed:
        if arch == HOPPER or recipe.name not in recipes.HOPPER_ONLY:
            native = "sm_75" if arch in RETIRED else RELATIVES.get(arch, arch)
            ptx_arch = native if recipe.name in recipes.NATIVE else HOPPER
            yield Job(recipe.group, recipe.name, ptx_arch, partial(cuda_to_ptx, recipe), recipe.ptxas)


def jobs(arch: str, quick: bool) -> Iterator[Job]:
    """Everything to build, cheapest first."""
    yield from cuda_jobs(recipes.own(), arch)
    if quick and arch != HOPPER:
        return
    if arch in RETIRED:
        yield from cuda_jobs(recipes.libraries() + recipes.cutlass(), arch)
        return
    from tools.corpus import triton_kernels

    native = RELATIVES.get(arch, arch)
    for name, variant in triton_kernels.VARIANTS.items():
        if name in triton_kernels.ELSEWHERE.get(native, (name,)) and (variant.quick or not quick):
            yield Job("triton", name, native, variant.ptx, ("-lineinfo",))
    if not quick:
        yield from cuda_jobs(recipes.libraries() + recipes.cutlass(), arch)
    if arch != HOPPER:
        yield from cuda_jobs(recipes.benchmarks(), arch)


def build(job: Job, arch: str, assemblers: list[Path]) -> None:
    """Write the job's PTX and cubins, each under its final name only once it is whole."""
    ptx = folder_of(job.ptx_arch) / job.group / f"{job.name}.ptx"
    draft = folder_of(arch) / job.group / f"{job.name}.draft"
    for path in (ptx, draft):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not ptx.exists():
        draft.write_text(re.sub(r"(?m)^\.version .*", OLDEST_PTX, job.make_ptx(job.ptx_arch)))
        draft.replace(ptx)
    for ptxas in assemblers:
        cubin = draft.with_suffix(f".{toolkit.release(ptxas)}.cubin")
        if not cubin.exists():
            if job.ptx_arch == arch:
                toolkit.call(ptxas, [f"-arch={arch}", *job.options, ptx, "-o", draft], cubin.name)
            else:
                assemble_what_fits(ptxas, arch, ptx.read_text(), draft, job.options)
            draft.replace(cubin)
            print(cubin.relative_to(CORPUS.parent), flush=True)


def main() -> int:
    """Build what is missing. A failure does not stop the rest, but shows in the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tools.corpus", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="build only the part that CI uses")
    parser.add_argument("--arch", nargs="+", choices=(HOPPER, *OTHERS, *RETIRED), default=[HOPPER])
    arguments = parser.parse_args()
    assemblers = [toolkit.find("ptxas"), in_triton("ptxas")]
    status = 0
    for arch in arguments.arch:
        for job in jobs(arch, arguments.quick):
            both = arch == HOPPER or job.ptx_arch == arch
            try:
                build(
                    job, arch, assemblers[1:] if arch in DROPPED else assemblers if both else assemblers[:1]
                )
            except Error as error:
                print(error, file=sys.stderr, flush=True)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
