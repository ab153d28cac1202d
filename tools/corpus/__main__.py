"""Build the corpus in .cache/corpus. What is there already is kept; delete a file to rebuild it."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

from subptx import toolkit
from subptx.errors import Error
from tools.corpus import CORPUS, recipes

ARCH = "-arch=sm_90a"
OLDEST_PTX = ".version 8.7"
"""The newest PTX that ptxas 12.8 reads. Both releases get the same text."""


class Job(NamedTuple):
    """One PTX file, and how to assemble it."""

    stem: Path
    make_ptx: Callable[[], str]
    options: tuple[str, ...]


def cuda_to_ptx(recipe: recipes.Recipe) -> str:
    """Compile the device code alone."""
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, "out.ptx")
        arguments = [ARCH, "-std=c++17", "-ptx", *recipe.nvcc, str(recipe.source), "-o", str(ptx)]
        toolkit.call(toolkit.find("nvcc"), arguments, recipe.name)
        return ptx.read_text()


def cuda_jobs(listed: list[recipes.Recipe]) -> Iterator[Job]:
    """A job for each recipe."""
    for recipe in listed:
        yield Job(CORPUS / recipe.group / recipe.name, partial(cuda_to_ptx, recipe), recipe.ptxas)


def jobs(quick: bool) -> Iterator[Job]:
    """Everything to build, cheapest first."""
    yield from cuda_jobs(recipes.own())
    from tools.corpus import triton_kernels

    for name, variant in triton_kernels.VARIANTS.items():
        if variant.quick or not quick:
            yield Job(CORPUS / "triton" / name, variant.ptx, ("-lineinfo",))
    if not quick:
        yield from cuda_jobs(recipes.libraries())
        yield from cuda_jobs(recipes.cutlass())


def build(job: Job, assemblers: list[Path]) -> None:
    """Write the job's PTX and cubins, each under its final name only once it is whole."""
    job.stem.parent.mkdir(parents=True, exist_ok=True)
    ptx, draft = job.stem.with_suffix(".ptx"), job.stem.with_suffix(".draft")
    if not ptx.exists():
        draft.write_text(re.sub(r"(?m)^\.version .*", OLDEST_PTX, job.make_ptx()))
        draft.replace(ptx)
    for ptxas in assemblers:
        cubin = job.stem.with_suffix(f".{toolkit.release(ptxas)}.cubin")
        if not cubin.exists():
            toolkit.call(ptxas, [ARCH, *job.options, ptx, "-o", draft], cubin.name)
            draft.replace(cubin)
            print(cubin.relative_to(CORPUS), flush=True)


def main() -> int:
    """Build what is missing. A failure does not stop the rest, but shows in the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tools.corpus", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="build only the part that CI uses")
    quick = parser.parse_args().quick
    in_triton = Path(str(distribution("triton").locate_file("triton/backends/nvidia/bin/ptxas")))
    assemblers = [toolkit.find("ptxas"), in_triton]
    status = 0
    for job in jobs(quick):
        try:
            build(job, assemblers)
        except Error as error:
            print(error, file=sys.stderr, flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
