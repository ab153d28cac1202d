"""The simulator's tables, apart from it so that reading its results needs no compiler."""

from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from subptx.ir import SCOREBOARDS
from subptx.model.banks import BANKS
from subptx.model.profile import MAX_QUEUE

Records = NDArray[np.void]


class Cause(StrEnum):
    """What a cycle of a sub-core went to."""

    ISSUE = "issue"
    READ_PORTS = "register-banks"
    WRITE_PORTS = "write-ports"
    UNIT = "unit-busy"
    ARITHMETIC_LATENCY = "stall-count"
    UNIT_LATENCY = "unit-latency"
    MEMORY_QUEUE = "memory-queue"
    SHARED_LATENCY = "on-chip-latency"
    GLOBAL_LATENCY = "global-latency"
    WGMMA = "wgmma-wait"
    BARRIER = "barrier"
    BRANCH = "branch"
    FETCH = "instruction-fetch"


MEANINGS = {
    Cause.ISSUE: "An instruction issued",
    Cause.READ_PORTS: "Its operands needed more reads than the register banks had free",
    Cause.WRITE_PORTS: "Its late results found no free write port",
    Cause.UNIT: "Its unit was still busy",
    Cause.ARITHMETIC_LATENCY: "Its stall count held its warp, and no other was ready",
    Cause.UNIT_LATENCY: "Warps waited for its result from the special-function unit or the like",
    Cause.MEMORY_QUEUE: "The queue for loads and stores was full",
    Cause.SHARED_LATENCY: "Warps waited for its access to shared memory or a cache",
    Cause.GLOBAL_LATENCY: "Warps waited for its access to global memory",
    Cause.WGMMA: "Warps waited for its group of wgmma operations",
    Cause.BARRIER: "Warps waited for each other",
    Cause.BRANCH: "It jumped, and no other warp was ready",
    Cause.FETCH: "The loop is too long for the instruction cache",
}

(
    ISSUE, READ_PORTS, WRITE_PORTS, UNIT, ARITHMETIC_LATENCY, UNIT_LATENCY, MEMORY_QUEUE,
    SHARED_LATENCY, GLOBAL_LATENCY, WGMMA, BARRIER, BRANCH, FETCH,
) = range(len(Cause))  # fmt: skip

NO_PIPE = 0
PIPES = 24
GROUPS = SCOREBOARDS  # the counter of wgmma groups
COUNTERS = SCOREBOARDS + 1
HISTORY = 16  # the most operations that a counted wait can leave in flight
CALENDAR = 256  # results further ahead than this are not booked on a write port
LOADED, STOLEN = 0, BANKS  # columns of the calendar: results that can wait for a port, and that cannot


def _record(names: str, **arrays: tuple[int, ...]) -> np.dtype[np.void]:
    scalars = [(name, np.int64) for name in names.split()]
    return np.dtype([*scalars, *((name, np.int64, shape) for name, shape in arrays.items())])


STEP = _record(
    "stall wait read write keep "  # its control code
    "sources late wide_reads "  # as banks.advance takes them, and the reads of each bank beyond those
    "result_banks loaded "  # a bit for each bank that it writes; the registers that it writes late
    "pipe spare depth interval serial slots "  # serial: each pass takes the interval
    "path latency release "
    "counter allowed "  # it waits until this counter is down to so many
    "party "  # a barrier for so many warps
    "crowded awaited"  # the causes for waiting to issue it, and for its results
)
WARP_STATE = _record(
    "block place step last issued "  # place: its number in its block
    "stalled fetched "
    "ready culprit cause "  # the cycle before which it cannot issue, and why
    "parked resume",  # the barrier that it is at, and what `ready` was
    holds=(COUNTERS,),  # how often each counter was raised
    releases=(COUNTERS, HISTORY),
    holders=(COUNTERS,),
)
SUB_CORE = _record(
    "first count current last idle "  # its warps, and the warp and step that issued last
    "ports cache frozen frozen_by "
    "tick_lag "  # cycles for which the pipeline has stood still, which stall counts do not see
    "results writer reader deadline",  # results: a bit for each bank in each coming cycle
    unread=(BANKS,),
    unwritten=(BANKS,),
    free=(PIPES,),
    entered=(PIPES,),
    starts=(PIPES, MAX_QUEUE),
    calendar=(CALENDAR, 2 * BANKS),
)
SM = _record("now began done warm_up laps logged path_free refill fetch")
