"""Happens-before, by vector clocks, as compiled code.

An agent is whatever accesses memory in its own time: a thread, its cp.async, its bulk copies, a warpgroup's
wgmma, or the copies that complete on one mbarrier. A clock says, for each agent, up to which time its
accesses are known to be over. Two more kinds of entry tell how far a thread's stores have passed a proxy
fence, and how far a warp's loads have returned.

Each lane has a view, which is a clock. Lanes that know the same share one. A thread's knowledge of itself is
kept in its warp, and enters a clock when it releases.
"""

from subptx.emulator.state import BARRIERS, GROUPS_KEPT, MOST_MBARRIERS, NONE, Group, Record, Records
from subptx.ir import SCOREBOARDS
from subptx.jit import compiled
from subptx.semantics.rounding import bit_length
from subptx.semantics.steps import LANES

COPIES, BULK_COPIES, FENCED, LANDED, WGMMAS, MBARRIERS = range(1, 7)
"""The kinds of agent after the threads themselves."""
SCRATCH, SECOND_SCRATCH, FLAGS, CLUSTER_OPEN, CLUSTER_PASSED, _FIRST_OF_BLOCKS = range(6)
"""The clocks after the lanes' views. Fences release into FLAGS, and atomics and polls acquire from it."""
EXITED, REMOTE, REMOTE_PCS, REMOTE_THREADS, _OF_A_BLOCK = range(BARRIERS, BARRIERS + 5)
"""A block's clocks after those of its barriers: of its threads that exited, and of other blocks' accesses."""
_COPY, _BULK = int(Group.COPY), int(Group.BULK)


def clock_shape(threads: int, blocks: int) -> tuple[int, int]:
    rows = threads + _FIRST_OF_BLOCKS + blocks * _OF_A_BLOCK + 2 * MOST_MBARRIERS
    return rows, LANDED * threads + 2 * threads // LANES + MOST_MBARRIERS


@compiled
def lowest(mask: int) -> int:
    return bit_length(mask & -mask) - 1


@compiled
def agent_of(cluster: Record, kind: int, index: int) -> int:
    """`index` is a thread for the first kinds, then a warp, and for the last an mbarrier."""
    threads: int = cluster.threads
    return min(kind, LANDED) * threads + max(kind - LANDED, 0) * (threads >> 5) + index


@compiled
def own_clock(cluster: Record, which: int) -> int:
    return cluster.threads + which  # type: ignore[no-any-return]


@compiled
def block_clock(cluster: Record, block: int, which: int) -> int:
    return own_clock(cluster, _FIRST_OF_BLOCKS + block * _OF_A_BLOCK + which)


@compiled
def mbarrier_clock(cluster: Record, mbarrier: int) -> int:
    """That of its open phase. The next is that of the phases that have completed."""
    return block_clock(cluster, cluster.blocks, 2 * mbarrier)


@compiled
def view_of(warp: Record, lane: int) -> int:
    return warp.index * LANES + warp.views[lane]  # type: ignore[no-any-return]


@compiled
def join(clocks: Records, to: int, source: int) -> None:
    a, b = clocks[to], clocks[source]
    for agent in range(len(a)):
        a[agent] = max(a[agent], b[agent])


@compiled
def clear(clocks: Records, row: int) -> None:
    a = clocks[row]
    for agent in range(len(a)):
        a[agent] = 0


@compiled
def _sharing(warp: Record, lane: int) -> int:
    """The lanes that have the same view."""
    mask = 0
    for other in range(LANES):
        mask |= (warp.views[other] == warp.views[lane]) << other
    return mask


@compiled
def publish(cluster: Record, clocks: Records, warp: Record, lanes: int, to: int) -> None:
    """Add to a clock all that some lanes know."""
    left, clock = lanes, clocks[to]
    while left:
        if view_of(warp, lowest(left)) != to:
            join(clocks, to, view_of(warp, lowest(left)))
        left &= ~_sharing(warp, lowest(left))
    for lane in range(LANES):
        if lanes >> lane & 1:
            thread = warp.index * LANES + lane
            clock[thread] = warp.time
            for kind in (_COPY, _BULK):
                agent = agent_of(cluster, COPIES + kind, thread)
                clock[agent] = max(clock[agent], warp.done[kind])
    clock[agent_of(cluster, LANDED, warp.index)] = warp.landed


@compiled
def release(cluster: Record, clocks: Records, warp: Record, lanes: int, to: int) -> None:
    warp.released = warp.time
    publish(cluster, clocks, warp, lanes, to)


@compiled
def _own_view(clocks: Records, warp: Record, lanes: int) -> int:
    """The view of some lanes that share one, copied first if any other lane has it too."""
    old = view_of(warp, lowest(lanes))
    if not _sharing(warp, lowest(lanes)) & warp.live & ~lanes:
        return old
    used = 0
    for lane in range(LANES):
        used |= (warp.live >> lane & 1) << warp.views[lane]
    for lane in range(LANES):
        warp.views[lane] = lowest(~used) if lanes >> lane & 1 else warp.views[lane]
    new = view_of(warp, lowest(lanes))
    clear(clocks, new)
    join(clocks, new, old)
    return new


@compiled
def acquire(clocks: Records, warp: Record, lanes: int, source: int) -> None:
    while lanes:
        some = _sharing(warp, lowest(lanes)) & lanes
        join(clocks, _own_view(clocks, warp, some), source)
        lanes &= ~some


@compiled
def unite(cluster: Record, clocks: Records, warp: Record, lanes: int) -> None:
    """Lanes synchronise with each other, and then have one view."""
    first = lowest(lanes)
    release(cluster, clocks, warp, lanes, _own_view(clocks, warp, _sharing(warp, first) & lanes))
    for lane in range(LANES):
        warp.views[lane] = warp.views[first] if lanes >> lane & 1 else warp.views[lane]


@compiled
def fence_proxy(cluster: Record, clocks: Records, warp: Record, lanes: int) -> None:
    """All stores that these lanes know of become visible to asynchronous operations."""
    fenced, left = agent_of(cluster, FENCED, 0), lanes
    while left:
        some = _sharing(warp, lowest(left)) & left
        clock = clocks[_own_view(clocks, warp, some)]
        for thread in range(cluster.threads):
            clock[fenced + thread] = max(clock[fenced + thread], clock[thread])
        for lane in range(LANES):
            if some >> lane & 1:
                clock[fenced + warp.index * LANES + lane] = warp.time
        left &= ~some


@compiled
def learn(clocks: Records, warp: Record, agent: int, time: int) -> None:
    """Tell the whole warp that an agent's accesses are over."""
    for lane in range(LANES):
        clocks[view_of(warp, lane), agent] = max(clocks[view_of(warp, lane), agent], time)


@compiled
def commit(warp: Record, kind: int, scoreboard: int) -> None:
    warp.groups[kind] += 1
    warp.commits[kind, warp.groups[kind] % GROUPS_KEPT] = warp.issued[kind]
    warp.scoreboard[kind] = SCOREBOARDS if scoreboard == NONE else scoreboard  # nothing waits for that one


@compiled
def finish_groups(warp: Record, kind: int, left: int) -> None:
    """All but the last `left` groups are complete."""
    if warp.groups[kind] > left:
        warp.done[kind] = max(warp.done[kind], warp.commits[kind, (warp.groups[kind] - left) % GROUPS_KEPT])


@compiled
def wait(warp: Record, scoreboards: int, left: int) -> None:
    """A wait until scoreboards are down to `left`. Loads from shared memory return in order."""
    for kind in (_COPY, _BULK):
        if scoreboards >> warp.scoreboard[kind] & 1:
            finish_groups(warp, kind, left)
    for scoreboard in range(SCOREBOARDS):
        if scoreboards >> scoreboard & 1:
            warp.landed = max(warp.landed, warp.loads[scoreboard])
