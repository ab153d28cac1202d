"""Named barriers, the cluster's barrier, and the exits that they take into account, as compiled code."""

from subptx.emulator import clocks, lanes, shadow
from subptx.emulator.accesses import argument
from subptx.emulator.state import BARRIERS, NONE, Machine, Race, Record, Waits
from subptx.jit import compiled
from subptx.semantics.commands import Flag
from subptx.semantics.evaluation import lanes_of
from subptx.semantics.rounding import count_ones
from subptx.semantics.steps import LANES


@compiled
def arrive(machine: Machine, warp: Record, instruction: Record, active: int) -> None:
    cluster, block, first = machine.cluster[0], machine.blocks[warp.block], clocks.lowest(active)
    number, thread = argument(machine, warp, instruction, 0)[first], warp.index * LANES + first
    block.wanted[number] = argument(machine, warp, instruction, 1)[first]
    if not block.voters[number]:
        block.opened_at[number], block.opened_by[number] = warp.pc, thread
    block.votes[number] += count_ones(active & lanes_of(argument(machine, warp, instruction, 2)))
    block.voters[number] += count_ones(active)
    warp.arrived[number] |= active
    if cluster.watching:
        if block.opened_at[number] != warp.pc and not (number or block.wanted[number] or warp.collective):
            opener = block.opened_at[number], block.opened_by[number]
            shadow.report(
                cluster, machine.shadow.reports, Race.SPLIT_BARRIER.value, opener, (warp.pc, thread), 0
            )
        warp.landed, warp.last_store = warp.time, NONE
        clocks.release(
            cluster, machine.shadow.clocks, warp, active, clocks.block_clock(cluster, warp.block, number)
        )
    if not instruction.flags & Flag.GOES_ON.value:
        lanes.block(warp, active, Waits.BARRIER.value, number)
    _count(machine, warp, number)


@compiled
def _count(machine: Machine, warp: Record, number: int) -> None:
    """A warp counts once all its lanes that have not exited are there."""
    cluster, block = machine.cluster[0], machine.blocks[warp.block]
    if warp.arrived[number] and not warp.live & ~warp.arrived[number]:
        warp.arrived[number] = 0
        warp.block_barriers += not (number or block.wanted[number])
        block.arrived[number] += 1
        block.members[number] |= 1 << warp.index - warp.block * cluster.warps_per_block
        cluster.changes += 1
    if block.arrived[number] and block.arrived[number] >= (
        block.wanted[number] + LANES - 1 >> 5 or block.live_warps
    ):
        _open(machine, warp.block, number)


@compiled
def _open(machine: Machine, rank: int, number: int) -> None:
    cluster, block, all_clocks = machine.cluster[0], machine.blocks[rank], machine.shadow.clocks
    clock, votes = clocks.block_clock(cluster, rank, number), block.votes[number]
    for index in range(cluster.warps_per_block):
        warp = machine.warps[rank * cluster.warps_per_block + index]
        here = lanes.waiting(warp, Waits.BARRIER.value, number) if block.members[number] >> index & 1 else 0
        if here:
            warp.blocked &= ~here
            flags = machine.code[warp.pcs[clocks.lowest(here)] - 1].flags
            result = (
                votes == block.voters[number]
                if flags & Flag.ALL.value
                else min(votes, 1)
                if flags & Flag.ANY.value
                else votes
            )
            for lane in range(LANES):
                machine.rows[warp.base + cluster.result_row, lane] = result
            if cluster.watching:
                clocks.unite(cluster, all_clocks, warp, here)
                clocks.acquire(all_clocks, warp, here, clock)
    if cluster.watching:
        clocks.clear(all_clocks, clock)
        if not block.wanted[number] and block.leaver_store != NONE:
            block.skipped, block.skipper = block.opened_at[number], block.opened_by[number]
    block.arrived[number] = block.members[number] = block.votes[number] = block.voters[number] = 0


@compiled
def arrive_in_cluster(machine: Machine, warp: Record, active: int) -> None:
    cluster = machine.cluster[0]
    if cluster.watching:
        warp.landed = warp.time
        clocks.release(
            cluster, machine.shadow.clocks, warp, active, clocks.own_clock(cluster, clocks.CLUSTER_OPEN)
        )
    warp.cluster_phase = cluster.phase + 1
    _count_in_cluster(machine)


@compiled
def _count_in_cluster(machine: Machine) -> None:
    cluster, arrived = machine.cluster[0], False
    for warp in machine.warps:
        if warp.live and warp.cluster_phase <= cluster.phase:
            return
        arrived |= warp.cluster_phase > cluster.phase
    if arrived:
        cluster.phase += 1
        cluster.changes += 1
        if cluster.watching:
            passed = clocks.own_clock(cluster, clocks.CLUSTER_PASSED)
            clocks.join(machine.shadow.clocks, passed, clocks.own_clock(cluster, clocks.CLUSTER_OPEN))
        for warp in machine.warps:
            _pass_cluster(machine, warp)


@compiled
def wait_for_cluster(machine: Machine, warp: Record, active: int) -> None:
    lanes.block(warp, active, Waits.CLUSTER.value, 0)
    if warp.cluster_phase <= machine.cluster[0].phase:
        _pass_cluster(machine, warp)


@compiled
def _pass_cluster(machine: Machine, warp: Record) -> None:
    cluster, here = machine.cluster[0], lanes.waiting(warp, Waits.CLUSTER.value, 0)
    warp.blocked &= ~here
    if cluster.watching:
        clocks.acquire(machine.shadow.clocks, warp, here, clocks.own_clock(cluster, clocks.CLUSTER_PASSED))


@compiled
def exit_lanes(machine: Machine, warp: Record, active: int) -> None:
    """What a thread did before it exited is over for whoever passes a barrier that no longer waits for it."""
    cluster, block, all_clocks = machine.cluster[0], machine.blocks[warp.block], machine.shadow.clocks
    if cluster.watching:
        warp.landed = warp.time
        for clock in (clocks.EXITED, 0):
            clocks.release(cluster, all_clocks, warp, active, clocks.block_clock(cluster, warp.block, clock))
        clocks.release(cluster, all_clocks, warp, active, clocks.own_clock(cluster, clocks.CLUSTER_OPEN))
        if warp.last_store != NONE and block.skipped == NONE:
            block.leaver, block.leaver_store = warp.index * LANES + clocks.lowest(active), warp.last_store
    warp.live &= ~active
    warp.active &= ~active
    block.live_warps -= not warp.live
    cluster.live_warps -= not warp.live
    cluster.changes += 1
    for lane in range(LANES):
        machine.rows[warp.base + cluster.live_row, lane] = warp.live
    lanes.wake(machine, warp)
    for number in range(BARRIERS):
        if block.voters[number]:
            _count(machine, warp, number)
    if cluster.blocks > 1:
        _count_in_cluster(machine)
        if cluster.watching and not block.live_warps:
            _end_block(machine, warp.block)


@compiled
def _end_block(machine: Machine, rank: int) -> None:
    cluster, all_clocks = machine.cluster[0], machine.shadow.clocks
    known, remote = (
        clocks.block_clock(cluster, rank, clocks.EXITED),
        clocks.block_clock(cluster, rank, clocks.REMOTE),
    )
    for agent in range(all_clocks.shape[1]):
        if all_clocks[remote, agent] > all_clocks[known, agent]:
            access = int(all_clocks[remote + 1, agent]), int(all_clocks[remote + 2, agent])
            place = rank << cluster.shared_bits
            shadow.report(
                cluster, machine.shadow.reports, Race.BLOCK_EXITED.value, (NONE, NONE), access, place
            )
