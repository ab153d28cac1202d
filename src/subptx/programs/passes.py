"""subptx's own passes on a candidate. They work on machine code, so a kernel with no PTX gets these alone."""

import time
from contextlib import suppress
from itertools import islice

from subptx.api.optimize import optimize
from subptx.api.subjects import Subject
from subptx.emulator.problem import Problem
from subptx.errors import Error
from subptx.ir import Kernel
from subptx.model.loops import Setting
from subptx.module import Cubin
from subptx.opt.cache_hints import HINTS, with_hint
from subptx.opt.optimizer import Optimizer
from subptx.tuner.recipes import Candidate, Change
from subptx.verify.equivalence.cubins import Comparison

PASSES = Change("subptx's passes", "")
_MOST_SCHEDULES = 6


def _from(parent: Candidate, cubin: bytes) -> Candidate:
    return parent._replace(cubin=cubin, changes=(*parent.changes, PASSES))


def optimized(parent: Candidate, name: str, threads: int, _: float) -> list[Candidate]:
    """What `optimize` makes of it, which is proved against it."""
    result = optimize(parent.cubin, kernels=[name], block_size=parent.geometry.threads or threads, jobs=1)
    return [_from(parent, result.module.to_bytes())] * result.kernels[0].changed


def for_memory(parent: Candidate, name: str, problem: Problem, gpu: str) -> list[Candidate]:
    """Proved builds with cache hints, and with loads that start sooner in a launch like this."""
    cubin, builds = Cubin.from_bytes(parent.cubin), list[Kernel]()
    subject = Subject(cubin, name, problem, gpu)
    setting, kernel = subject.setting(Setting()), cubin.kernel(name)
    with suppress(Error):  # the passes or the emulator do not support it
        optimizer = Optimizer.of(cubin, name, setting)
        builds += filter(None, (with_hint(kernel, *each) for each in HINTS))
        with subject.planner(setting) as planner:
            builds += optimizer.looking_ahead(kernel, planner.possible())
    written = (cubin.replace(each).to_bytes() for each in builds)
    return [_from(parent, x) for x in written if not Comparison(Cubin.from_bytes(x), cubin).kernel(name)]


def rescheduled(parent: Candidate, name: str, threads: int, seconds: float) -> list[Candidate]:
    """Proved schedules that the model cannot choose among. It starts no other after half of `seconds`."""
    deadline, cubin, found = time.monotonic() + seconds / 2, Cubin.from_bytes(parent.cubin), []
    try:
        for kernel in islice(
            Optimizer.of(cubin, name, Setting(parent.geometry.threads or threads)).alternatives(),
            _MOST_SCHEDULES,
        ):
            written = cubin.replace(kernel).to_bytes()
            if not Comparison(Cubin.from_bytes(written), cubin).kernel(name):
                found.append(_from(parent, written))
            if time.monotonic() > deadline:
                break
    except Error:
        pass  # the passes do not support it, as `optimized` finds too
    return found
