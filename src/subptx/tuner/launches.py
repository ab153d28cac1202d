"""Tuning a kernel from a file, with a launch."""

import hashlib
import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np

from subptx.api.module import CUDA_SUFFIXES, DEFAULT_ARCH, Module, Source, load
from subptx.errors import Error
from subptx.frontends.compilers import Compiler, cuda_to_ptx, read_source
from subptx.module import Cubin
from subptx.runtime.arguments import Array
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.builds import Build
from subptx.runtime.foreign import View
from subptx.runtime.launch import Launch
from subptx.runtime.sandbox import Sandbox
from subptx.tuner.candidates import CandidatePool
from subptx.tuner.record import Record
from subptx.tuner.results import Tuned
from subptx.tuner.search import BUDGET, Search, SearchSetup, check_budget
from subptx.tuner.subject import Ptx, Subject
from subptx.tuner.trials import run_launched


def tune(
    launch: Launch | str | os.PathLike[str],
    source: Source,
    *,
    budget: float = BUDGET,
    record: str | os.PathLike[str] | None = None,
    timeout: float = TIMEOUT,
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[str], None] | None = None,
) -> Tuned:
    """Search for about `budget` seconds for the fastest build of a kernel that gives the same bits.

    A search resumes from the file `record`. Candidates are built by `jobs` processes or by `executor`, and
    run in a child process, where a launch may take `timeout` seconds. `progress` is told what is being done.
    The rest is as for `load`; compiler variants need a `.cu` or `.ptx` file.
    """
    check_budget(budget)
    if not timeout > 0:
        raise Error(f"timeout must be more than 0, not {timeout}")
    deadline = time.monotonic() + budget
    if not isinstance(launch, Launch):
        launch = Launch.from_file(launch)
    module = load(source, arch=arch, options=options, nvcc=nvcc, ptxas=ptxas)
    part = module.editable.one([launch.kernel] if launch.kernel else None)
    build = Build.of(part.cubin, launch.kernel)
    build.check(launch)
    tools = (None if tool is None else os.fspath(tool) for tool in (nvcc, ptxas))
    ptx = _ptx_of(source, Compiler(arch or DEFAULT_ARCH, tuple(options), *tools))
    subject = Subject(part.cubin, build.name, math.prod(launch.block), launch.shared_bytes, ptx, launch.grid)

    def module_with(cubin: Cubin) -> Module | None:
        bundle = module.bundle if cubin is part.cubin else module.bundle.replace(part.number, cubin)
        return Module(bundle) if bundle else None

    history = Record(None if record is None else Path(record), subject.digest())
    pool = CandidatePool(subject, history, jobs if executor is None else executor)
    with Sandbox() as sandbox:
        rig = partial(sandbox.stream, run_launched, launch, timeout)
        return Search(pool, SearchSetup(rig, _launch_digest(launch), module_with), progress).run(deadline)


def _ptx_of(source: Source, compiler: Compiler) -> Ptx | None:
    path = Path(source if isinstance(source, str | os.PathLike) else "")
    if path.suffix.lower() in CUDA_SUFFIXES:
        return Ptx(*cuda_to_ptx(path, compiler))
    return Ptx(read_source(path), compiler) if path.suffix.lower() == ".ptx" else None


def _launch_digest(launch: Launch) -> str:
    digest = hashlib.sha256()

    def add(value: object) -> None:
        if isinstance(value, Array):
            given = isinstance(value.contents, View)
            add([value.name, value.type, value.shape, value.to_numpy() if given else value.contents])
        elif isinstance(value, list | tuple):
            for each in value:
                add(each)
        else:
            digest.update(value.tobytes() if isinstance(value, np.ndarray) else f"{value!r},".encode())

    add([launch.grid, launch.block, launch.cluster, launch.arguments, list(launch.constants.items())])
    return digest.hexdigest()[:16]
