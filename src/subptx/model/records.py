"""The simulator's tables, apart from it so that reading its results needs no compiler."""

from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from subptx.ir import SCOREBOARDS
from subptx.model.banks import BANKS, SLOTS
from subptx.model.profile import MAX_PIPES, MAX_QUEUE

Records = NDArray[np.void]


class CycleCause(StrEnum):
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
    CycleCause.ISSUE: "An instruction issued",
    CycleCause.READ_PORTS: "Its operands needed more reads than the register banks had free",
    CycleCause.WRITE_PORTS: "Its late results found no free write port",
    CycleCause.UNIT: "Its unit was still busy",
    CycleCause.ARITHMETIC_LATENCY: "Its stall count held its warp, and no other was ready",
    CycleCause.UNIT_LATENCY: "Warps waited for its result from the special-function unit or the like",
    CycleCause.MEMORY_QUEUE: "The queue for loads and stores was full",
    CycleCause.SHARED_LATENCY: "Warps waited for its access to shared memory or a cache",
    CycleCause.GLOBAL_LATENCY: "Warps waited for its access to global memory",
    CycleCause.WGMMA: "Warps waited for its group of wgmma operations",
    CycleCause.BARRIER: "Warps waited for each other",
    CycleCause.BRANCH: "It jumped, and no other warp was ready",
    CycleCause.FETCH: "The loop is too long for the instruction cache",
}

(
    ISSUE, READ_PORTS, WRITE_PORTS, UNIT, ARITHMETIC_LATENCY, UNIT_LATENCY, MEMORY_QUEUE,
    SHARED_LATENCY, GLOBAL_LATENCY, WGMMA, BARRIER, BRANCH, FETCH,
) = range(len(CycleCause))  # fmt: skip

NO_UNIT, DATA_PATH, SIDE_PATH = range(3)  # what the sub-cores share
GROUPS = SCOREBOARDS  # the counter of wgmma groups
MEETINGS = SCOREBOARDS + 1  # the counter of barriers
UNSTARTED = SCOREBOARDS + 2  # the counter of wgmmas that still wait for the tensor core
COUNTERS = SCOREBOARDS + 3
HISTORY = 16  # the most operations that a counted wait can leave in flight
RING = 2 * MAX_QUEUE  # operations that wait for a pipe, or for a write port after it
CELLS = BANKS * SLOTS  # of the reuse cache
MOST_BLOCKS = 64
MOST_WARPS = 32  # on one sub-core


def _record(names: str, **arrays: tuple[int, ...]) -> np.dtype[np.void]:
    scalars = [(name, np.int64) for name in names.split()]
    return np.dtype([*scalars, *((name, np.int64, shape) for name, shape in arrays.items())], align=True)


STEP = _record(
    "stall yields wait read write keep "  # its control code
    "sources late even_reads odd_reads "  # as banks.advance takes them, and the reads beyond those
    "result_banks steals "  # a bit for each bank that it writes; for each later cycle that it takes both
    "loaded paired "  # the registers that it writes late; whether fewer passes would bring two at a time
    "pipe spare also depth interval per_pass slots "  # as in profile.Cost; depth is its pipe's queue
    "unit path latency release "  # path: its cycles on the shared unit, for each pass
    "counter allowed "  # it waits until this counter is down to so many
    "party "  # a barrier for so many warps
    "crowded awaited"  # the causes for waiting to issue it, and for its results
)
WARP_STATE = _record(
    "block place quota "  # its number in its block, and the laps that they make between them
    "step last issued yields "
    "cache "  # what it last left in the reuse cache
    "served "  # when the tensor core last started a wgmma of its
    "stalled fetched "  # in the time of stall counts; when its latest group of instructions came
    "earliest hindrance "  # the cycle before which it has no instruction, and why
    "ready culprit cause "  # the cycle before which it cannot issue, and why
    "parked",  # the barrier that it is at
    raised=(COUNTERS,),  # how often each counter was raised
    settled=(COUNTERS,),  # for how many of those it is known when it drops
    drops=(COUNTERS, HISTORY),
    holders=(COUNTERS,),
)
SUB_CORE = _record(
    "first count current sampled "  # its warps, the one that issued last, and the one last blamed
    "slept wakes "  # when it last found no warp ready, and when one will be unless something stirs
    "ports cache frozen frozen_by frozen_at "
    "used "  # the cells that the current warp has used
    "lag "  # cycles for which the pipeline has stood still, which stall counts do not see
    "written before "  # the banks that arithmetic writes in this cycle and the last
    "steals thief "  # a bit for each coming cycle in which a slower unit takes the write ports
    "tensor_until tensor_step "  # a wgmma takes half of them
    "reader deadline "  # of the reads that are left over
    "waiting writing",  # a bit for each pipe with operations that have not started, or not written
    order=(MOST_WARPS,),  # its warps by priority
    owners=(CELLS,),
    later=(BANKS,),  # a bit for each coming cycle in which a late operation wants to read
    unread=(BANKS,),
    claims=(BANKS,),  # like `steals`, for one bank, and a cycle's delay is no harm
    free=(MAX_PIPES,),
    # For each pipe, a ring of operations, with counts of those that have entered, started and finished.
    entered=(MAX_PIPES,),
    started=(MAX_PIPES,),
    finished=(MAX_PIPES,),
    queue=(MAX_PIPES, RING, 6),
)
OWNER, AT, PASSES, LEAVES, DUE, WRITES = range(6)  # the columns of `queue`
SM = _record(
    "now began active done warm_up "  # cycles (of the latest issue, too), and laps of the trace
    "stirred "  # the last cycle in which a queue held something
    "running spare ended "  # blocks on it, blocks still to come, and those that have just made their laps
    "refill fetch turn",  # what the instruction cache costs; the sub-core that the shared units serve first
    free=(SIDE_PATH + 1,),
    progress=(MOST_BLOCKS,),
)
