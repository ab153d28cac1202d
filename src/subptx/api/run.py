"""Running builds side by side, on a GPU or in the emulator."""

import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

from subptx import opencl
from subptx.api.module import Module, Source, load
from subptx.captures.comparison import compare_on
from subptx.captures.folder import Capture, is_capture
from subptx.errors import Error, Unsupported, within
from subptx.runtime.apis import compare_apis
from subptx.runtime.bench import TIMEOUT
from subptx.runtime.builds import Build
from subptx.runtime.comparison import SECONDS, Caveat, Run, compare
from subptx.runtime.energy import measure_energy
from subptx.runtime.launch import Launch
from subptx.runtime.sandbox import Sandbox

_LOOSE = re.compile(r"\b(?:div\.full|sqrt\.approx|rcp\.approx)\b")


def run(
    launch: Launch | Capture | str | os.PathLike[str],
    *sources: Source,
    seconds: float = SECONDS,
    timeout: float = TIMEOUT,
    outputs: bool = False,
    energy: bool = False,
    kernel: str | None = None,
    cpu: bool = False,
    limit: int | None = None,
    jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Time builds of one kernel for about `seconds`, and compare their outputs with the first build's.

    They run in a child process, on copies of the arrays. A kernel that faults, or takes over `timeout`
    seconds, raises Error. With `outputs`, the result holds the arrays that each build left. With `energy`,
    each build also runs without a pause for two seconds, while NVML measures power and clock. In place of a
    launch, a capture gives the costliest saved launch of its `kernel`.

    With `cpu` they run in the emulator, on `jobs` cores, and are not timed. A cluster may then run `limit`
    warp instructions, and `progress` is told how many clusters are done, and of how many.
    """
    if not sources:
        raise Error("give at least one build to run")
    if not 0 <= seconds < math.inf or not timeout > 0:
        raise Error(f"seconds must be 0 or more and timeout more than 0, not {seconds} and {timeout}")
    if cpu:
        from subptx.api.emulate import emulate
        from subptx.api.problems import limit_of, opened

        if energy:
            raise Error("--energy needs a GPU, and cannot go with --cpu")
        settings, most = opened(launch, kernel), limit_of(limit)
        return emulate(settings, [load(each) for each in sources], kernel, outputs, most, jobs, progress)
    if limit is not None:
        raise Error("--limit goes with --cpu")
    if isinstance(launch, Capture) or (not isinstance(launch, Launch) and is_capture(launch)):
        if outputs or energy:
            raise Error("outputs and energy need a launch, and not a capture")
        capture = launch if isinstance(launch, Capture) else Capture.open(launch)
        return compare_on(capture, kernel, [load(source).editable for source in sources], seconds)
    launch = copy(launch) if isinstance(launch, Launch) else Launch.from_file(launch)
    launch.kernel = kernel or launch.kernel
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*{opencl.RENDERING}")  # what runs is the driver's own code
        modules = [load(source) for source in sources]
    if energy and any(module.opencl for module in modules):
        raise Unsupported("energy is measured for CUDA builds only")
    with Sandbox() as sandbox:
        result = run_in(sandbox, launch, modules, timeout, seconds, outputs)
        if energy:
            found = sandbox.stream(
                measure_energy, launch, [_build(each, launch) for each in modules], timeout
            )
            kernels = (replace(kernel, energy=own) for kernel, own in zip(result.kernels, found, strict=True))
            result = replace(result, kernels=tuple(kernels))
    return result


def _build(module: Module, launch: Launch) -> Build:
    return Build.of(module.bundle.one([launch.kernel] if launch.kernel else None).cubin, launch.kernel)


def run_in(
    sandbox: Sandbox, launch: Launch, modules: Sequence[Module], timeout: float, seconds: float, outputs: bool
) -> Run:
    """`run`, in a child process that can serve many."""
    builds, rounded, caveats = [], [], []
    for module in modules:
        build = _build(module, launch)
        builds.append(build.for_opencl(module.opencl.ptx) if module.opencl else build)
        builds[-1].check(launch)
    mixed = len({build.api for build in builds}) > 1
    for module, build in zip(modules, builds, strict=True):
        if mixed and module.opencl and (loose := _loose_operations(module.opencl.ptx, build.name)):
            strict = _correctly_rounded(module.opencl, build)
            rounded += [strict] if strict else []
            if strict or module.opencl.source is None:
                remedy = "It is timed again with" if strict else "To match it, build the source with"
                message = (
                    f"{build.label} uses {' and '.join(sorted(loose))}, as OpenCL allows, where CUDA rounds "
                    f"correctly by default. {remedy} {opencl.CORRECT_ROUNDING}."
                )
                caveats.append(Caveat("loose-math", message))
        if mixed and module.opencl and (warning := opencl.misalignment(module.opencl.ptx)):
            caveats.append(Caveat("local-alignment", f"{build.label}: {warning}."))
    job = compare_apis if any(module.opencl for module in modules) else compare
    (result,) = sandbox.stream(job, launch, builds + rounded, timeout, seconds, outputs)
    return replace(result, caveats=(*caveats, *result.caveats))


def _loose_operations(ptx: str, name: str) -> Counter[str]:
    """The approximate divisions and square roots in one kernel of the PTX, and in the device functions."""
    pieces = re.split(r"(?=\.(?:entry|func)\b)", ptx)
    own = (piece for piece in pieces if re.match(rf"\.func|\.entry\s+{re.escape(name)}\s*\(", piece))
    return Counter(found for piece in own for found in _LOOSE.findall(piece))


def _correctly_rounded(code: opencl.Code, build: Build) -> Build | None:
    """The build with correct rounding, if there is a source and that changes anything."""
    if code.source is None or opencl.CORRECT_ROUNDING in code.options:
        return None
    with within(build.label):
        ptx = opencl.compile_source(code.source, [*code.options, opencl.CORRECT_ROUNDING]).ptx
    if _loose_operations(ptx, build.name) == _loose_operations(code.ptx, build.name):
        return None
    return build.variant(f"{build.label}, correctly rounded", ptx.encode())
