"""Running builds side by side on a GPU."""

import math
import os

from subptx.api.module import Source, load
from subptx.errors import Error
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.builds import Build
from subptx.runtime.comparison import SECONDS, Run, compare
from subptx.runtime.launch import Launch
from subptx.runtime.sandbox import Sandbox


def run(
    launch: Launch | str | os.PathLike[str],
    *sources: Source,
    seconds: float = SECONDS,
    timeout: float = TIMEOUT,
    outputs: bool = False,
) -> Run:
    """Time builds of one kernel for about `seconds`, and compare their outputs with the first build's.

    They run in a child process, on copies of the arrays. A kernel that faults, or takes over `timeout`
    seconds, raises Error. With `outputs`, the result holds the arrays that each build left.
    """
    if not sources:
        raise Error("give at least one build to run")
    if not 0 <= seconds < math.inf or not timeout > 0:
        raise Error(f"seconds must be 0 or more and timeout more than 0, not {seconds} and {timeout}")
    if not isinstance(launch, Launch):
        launch = Launch.from_file(launch)
    builds = [Build.of(load(source).cubin, launch.kernel) for source in sources]
    for build in builds:
        build.check(launch)
    with Sandbox() as sandbox:
        (result,) = sandbox.stream(compare, launch, builds, timeout, seconds, outputs)
    return result
