"""Running a program with a capture's winners. Where that cannot be done, the program runs as it is."""

import hashlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from subptx.captures.folder import Capture
from subptx.errors import Error
from subptx.files import cache_folder
from subptx.inject.library import cupti_path, library_path
from subptx.inject.supervisor import injected_environment, run_plain
from subptx.programs import probe
from subptx.programs.substitution import Executed, Substituter
from subptx.programs.winners import Platform, Winner, Winners, driver_release, load_winners
from subptx.ptx.geometry import Geometry
from subptx.ptx.guard import Guard


def execute(capture: Capture, command: Sequence[str], stdout: IO[str] | None = None) -> Executed:
    """Raises Error, before the program starts, if the capture is damaged or has not been tuned."""
    winners = load_winners(capture)
    cubins = {each.cubin: capture.code(each.cubin) for own in winners.kernels.values() for each in own}
    if obstacle := _obstacle(winners):
        return Executed(run_plain(command, stdout=stdout), notes=(f"the program ran as it is: {obstacle}",))
    untuned = {(kernel.name, kernel.image) for kernel in capture.kernels}
    return Substituter(winners, lambda winner: cubins[winner.cubin], untuned).run(command, stdout)


def _obstacle(winners: Winners) -> str:
    if not winners.kernels:
        return "no kernel has a winner"
    if (driver := driver_release()) != winners.platform.driver:
        return f"the winners were measured with the driver {winners.platform.driver}, and this is {driver}"
    try:
        injected_environment()
        return _probe(winners.platform)
    except Error as error:
        return str(error)


def _probe(platform: Platform) -> str:
    """Why substitution does not work. A success is remembered for this driver, CUPTI and library."""
    facts = repr((platform, os.path.realpath(cupti_path()), library_path().name))
    passed = cache_folder("inject") / f"works-{hashlib.sha256(facts.encode()).hexdigest()[:16]}"
    if os.path.exists(passed):
        return ""
    winner = Winner("", Guard(), Geometry(over=probe.MERGED, threads=probe.THREADS), (), False, 1.0)
    winners = Winners(platform, {(probe.NAME, hashlib.sha256(probe.ORIGINAL).hexdigest()): (winner,)})
    result = Substituter(winners, lambda _: probe.SUBSTITUTE, set()).run(
        [sys.executable, "-I", probe.__file__]
    )
    if result.exit_status:
        cause = (*result.notes, "this driver and CUPTI do not let a launch be changed")[0]
        return cause.removeprefix("a process ran as it is: ")
    with suppress(OSError):
        passed.touch()
    return ""
