"""The public `tune`, which takes either a capture, or a launch and its source."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from subptx.api.module import Source
from subptx.captures.folder import Capture
from subptx.errors import Error
from subptx.programs.kernel_tuner import Options
from subptx.programs.results import TunedProgram
from subptx.programs.tuning import tune_capture
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.launch import Launch
from subptx.tuner.launches import tune as tune_launch
from subptx.tuner.results import Tuned
from subptx.tuner.search import BUDGET, check_budget


def tune(
    launch: Launch | Capture | str | os.PathLike[str],
    source: Source | None = None,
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
    kernels: Sequence[str] = (),
    proved_only: bool = False,
) -> Tuned | TunedProgram:
    """Search for about `budget` seconds for faster builds that give the same bits.

    Given a launch and its source, it tunes that one kernel, and can resume from the file `record`. Given a
    capture or its folder, it tunes the hot kernels, or the `kernels` named, and keeps the winners there for
    `subptx exec`; `proved_only` then keeps to builds that the static proof covers. Candidates are built by
    `jobs` processes or by `executor`. `progress` is told what is being done. For the rest see `load`.
    """
    if source is not None and not isinstance(launch, Capture):
        if kernels or proved_only:
            raise Error("kernels and proved_only go with a capture; a launch names its own kernel")
        return tune_launch(
            launch,
            source,
            budget=budget,
            record=record,
            timeout=timeout,
            arch=arch,
            options=options,
            nvcc=nvcc,
            ptxas=ptxas,
            jobs=jobs,
            executor=executor,
            progress=progress,
        )
    if isinstance(launch, Launch) or not (isinstance(launch, Capture) or os.path.isdir(launch)):
        raise Error("give the folder of a capture, or a launch and the file that holds its kernel")
    if source is not None or record or arch or options or nvcc:
        raise Error("a capture holds its own code, so it takes no source, record, arch, options or nvcc")
    check_budget(budget)
    capture = launch if isinstance(launch, Capture) else Capture.open(launch)
    settings = Options(
        proved_only, jobs if executor is None else executor, os.fspath(ptxas) if ptxas else None
    )
    patterns = [kernels] if isinstance(kernels, str) else kernels
    return tune_capture(capture, patterns, budget, settings, progress or (lambda _: None))
