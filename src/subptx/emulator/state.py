"""The state of a running cluster, as records and arrays that compiled code and Python share."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.ir import SCOREBOARDS
from subptx.semantics.steps import LANES, Rows, Table

Record = Any
Records = NDArray[Any]
BARRIERS, BANKS, MOST_ARGUMENTS = 16, 18, 9
MOST_MBARRIERS, MOST_REPORTS, GROUPS_KEPT = 512, 256, 64
CODE_START, STACK_TOP = 0x7FFC << 32, 0xFFFDC0
PAGE_BITS = 12
NONE = -1


def _record(numbers: str, **arrays: tuple[Any, Any]) -> np.dtype[Any]:
    fields = [(name, np.int64) for name in numbers.split()]
    return np.dtype([*fields, *((name, *layout) for name, layout in arrays.items())], align=True)


class Waits(IntEnum):
    """What a lane that cannot run waits for."""

    CONVERGENCE = 0
    WARP = 1
    COLLECTIVE = 2
    BARRIER = 3
    CLUSTER = 4
    WARPGROUP = 5


class Stop(IntEnum):
    """Why compiled code returns."""

    GO_ON = 0
    DONE = 1
    IDLE = 2  # a whole round changed no memory, and passed no barrier
    COMMAND = 3  # one for Python
    LIMIT = 4
    OUT_OF_BOUNDS = 5
    MISALIGNED = 6
    BAD_JUMP = 7
    STEP = 8  # a traced warp is about to run an instruction


class Group(IntEnum):
    """Kinds of asynchronous work that are awaited in groups."""

    COPY = 0
    BULK = 1
    WGMMA = 2


class Race(IntEnum):
    """What `shadow` reports. The earlier access is the report's first."""

    READ_AFTER_WRITE = 0
    WRITE_AFTER_READ = 1
    WRITE_AFTER_WRITE = 2
    UNFENCED = 3
    READ_IN_FLIGHT = 4
    UNINITIALIZED = 5
    # Those above matter only if the value is used.
    MBARRIER_NOT_READY = 6
    BLOCK_NOT_STARTED = 7
    BLOCK_EXITED = 8
    SKIPPED_BARRIER = 9
    SPLIT_BARRIER = 10
    MIXED_COLLECTIVE = 11  # also reported when races are not looked for


INSTRUCTION = _record(
    "do guard negated size space flags target product wait write read count"
    " first combine after last",  # its steps: for the arguments, for an atomic's words, and for its writes
    arguments=(np.int64, MOST_ARGUMENTS),  # rows; an atomic's words follow its two
)
WARP = _record(
    "index block base"  # its place in the cluster, its block's rank, and its first row
    " live blocked active pc"  # masks of lanes; the active ones are at pc, and the others at their `pcs`
    " polled yields turn collective cluster_phase last_store traced paused counted"
    " block_barriers"  # how many __syncthreads() it has come to
    " time released met landed fenced",  # see `clocks`
    pcs=(np.int64, LANES),
    waits=(np.int64, LANES),
    awaited=(np.int64, LANES),  # a mask of lanes, a convergence barrier's row, or a barrier's number
    apart=(np.int64, LANES),  # lanes run together only if this is equal
    resume=(np.int64, LANES),  # after a collective region
    arrived=(np.int64, BARRIERS),
    views=(np.int64, LANES),
    issued=(np.int64, len(Group)),
    done=(np.int64, len(Group)),
    groups=(np.int64, len(Group)),
    scoreboard=(np.int64, len(Group)),
    commits=(np.int64, (len(Group), GROUPS_KEPT)),
    loads=(np.int64, SCOREBOARDS),  # the time of the last load that holds each
)
BLOCK = _record(
    "live_warps leaver leaver_store skipped skipper",
    wanted=(np.int64, BARRIERS),  # threads, or 0 for all
    arrived=(np.int64, BARRIERS),  # warps
    members=(np.int64, BARRIERS),  # their mask
    votes=(np.int64, BARRIERS),
    voters=(np.int64, BARRIERS),
    opened_at=(np.int64, BARRIERS),
    opened_by=(np.int64, BARRIERS),
)
CLUSTER = _record(
    "blocks warps_per_block live_warps"
    " memory memory_bytes zeros dirty local local_bytes"  # host addresses, and sizes
    " shared shared_bits shared_start shared_bytes"
    " watchpoint hits writer"  # a host address, how often it was stored to, and by which thread last
    " loaded live_row result_row clock_row"
    " cursor executed limit pause changes seen_changes region polls_global"
    " phase mbarriers overflow fences"
    " counting logged"  # see `counting`
    " fault_lane fault_address fault_size fault_space"
    " watching grain threads reports poison",  # see `shadow`
    banks=(np.int64, (BANKS, 2)),
    mbarrier_places=(np.int64, MOST_MBARRIERS),
    mbarrier_phases=(np.int64, MOST_MBARRIERS),
    data=(np.uint32, (LANES, 4)),  # what each lane moves
    hosts=(np.int64, LANES),
)
CELL = np.dtype(
    [
        *((name, np.int32) for name in ("agent", "time", "pc")),  # of the last write
        *((name, np.int16) for name in ("thread", "conflict")),
        ("since", np.int64, 3),  # for each plane of `notes`, the mask of the slots that are in use
    ],
    align=True,
)
NOTE = np.dtype([(name, np.uint32) for name in ("agent", "lanes", "time", "epoch", "pc", "thread")])
ACCESS = _record("pc warp time lanes space", addresses=(np.int64, LANES))
ISSUED, EXECUTED = range(2)  # the planes of `Machine.counts`
REPORT = _record("race first_pc second_pc first_thread second_thread place count poisoned")


class Shadow(NamedTuple):
    """What is known of the order of accesses. The arrays are empty unless races are looked for."""

    clocks: NDArray[np.int32]
    cells: Records
    notes: Records
    reports: Records
    racy_reads: NDArray[np.int64]


class Machine(NamedTuple):
    code: Records
    steps: Table
    tables: Table
    products: Records
    workspace: Records
    rows: Rows
    cluster: Records  # just one
    blocks: Records
    warps: Records
    regions: Rows  # of global memory, in order: start, end, and offset in the host's copy
    shadow: Shadow
    counts: NDArray[np.int64]  # by plane, warp and instruction; empty unless it is counting
    log: Records  # of accesses, likewise
