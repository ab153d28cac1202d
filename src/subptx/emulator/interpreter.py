"""Running a cluster's warps, in turns and always in the same order, as compiled code."""

from subptx.emulator import accesses, barriers, clocks, counting, lanes, mbarriers, wgmma
from subptx.emulator.accesses import argument
from subptx.emulator.state import CODE_START, NONE, Group, Machine, Record, Records, Stop, Waits
from subptx.jit import compiled, entry_point
from subptx.semantics import evaluation
from subptx.semantics.commands import Do, Flag
from subptx.semantics.evaluation import lanes_of, placed, run_steps
from subptx.semantics.steps import EVERY_LANE, LANES, Rows
from subptx.semantics.tensor_cores import multiply_registers

_TURN = 4096
"""Instructions after which a warp gives way, at its next backward branch."""
_COMPILED = "accesses barriers clocks counting interpreter lanes mbarriers pointers shadow state wgmma"
_SOURCES = (
    *evaluation.SOURCES,
    *(f"semantics/{name}.py" for name in ("commands", "matrices", "tensor_cores")),
    *(f"emulator/{name}.py" for name in _COMPILED.split()),
)


@entry_point(*_SOURCES)
def run(machine: Machine) -> int:
    """Until there is a reason to stop. `cluster.cursor` is then the warp that it concerns."""
    cluster = machine.cluster[0]
    while cluster.live_warps:
        while cluster.cursor < len(machine.warps):
            stop = _take_turn(machine, machine.warps[cluster.cursor])
            if stop:
                return stop
            cluster.cursor += 1
        cluster.cursor = 0
        if cluster.executed > cluster.limit:
            return Stop.LIMIT.value
        if cluster.changes == cluster.seen_changes:
            return Stop.IDLE.value
        cluster.seen_changes = cluster.changes
        if cluster.executed > cluster.pause:
            return Stop.GO_ON.value
    return Stop.DONE.value


@entry_point(*_SOURCES)
def give_up_converging(machine: Machine) -> bool:
    """For when nothing can go on. Returns whether any lanes were freed."""
    freed = False
    for warp in machine.warps:
        freed |= lanes.give_up_converging(machine, warp)
    return freed


@entry_point(*_SOURCES)
def transfer(machine: Machine, places: Rows, chunks: Records, mbarrier: int, writes: bool) -> None:
    mbarriers.transfer(machine, machine.warps[machine.cluster[0].cursor], places, chunks, mbarrier, writes)


@compiled
def _take_turn(machine: Machine, warp: Record) -> int:
    cluster, code, steps, rows, tables = (
        machine.cluster[0],
        machine.code,
        machine.steps,
        machine.rows,
        machine.tables,
    )
    base, end = warp.base, cluster.executed + _TURN
    while warp.active or lanes.pick(warp):
        if warp.traced:
            warp.paused ^= 1
            if warp.paused:
                return Stop.STEP.value
        pc, active = warp.pc, warp.active
        instruction = code[pc]
        cluster.executed += 1
        instruction.count += 1
        if instruction.wait and cluster.watching:
            clocks.wait(warp, instruction.wait, 0)
        if instruction.guard != NONE:
            active &= lanes_of(rows[placed(instruction.guard, base)]) ^ EVERY_LANE * instruction.negated
        if cluster.counting:
            counting.count(machine, warp, active)
        if active and instruction.do != Do.COMPUTE.value:
            run_steps(steps, instruction.first, instruction.combine, rows, base, active, tables)
            if instruction.do == Do.BRANCH.value:
                taken = active & lanes_of(rows[placed(instruction.arguments[0], base)])
                if taken != active:
                    if taken:
                        lanes.park(warp, taken, instruction.target)
                    warp.pc = pc + 1
                    continue
                warp.pc = instruction.target
                if instruction.target <= pc and (warp.polled or cluster.executed > end):
                    break
                continue
            stop = _command(machine, warp, instruction, active)
            if stop:
                return stop
        if active:
            run_steps(steps, instruction.after, instruction.last, rows, base, active, tables)
        warp.pc = pc + 1
        if instruction.do >= Do.JUMP.value and cluster.executed > end + _TURN:  # a loop of calls or waits
            break
    if warp.yields:
        lanes.give_way(warp)
    warp.polled = warp.yields = 0
    return Stop.GO_ON.value


@compiled
def _command(machine: Machine, warp: Record, instruction: Record, active: int) -> int:
    do = instruction.do
    if machine.cluster[0].counting and Do.LOAD.value <= do <= Do.COPY.value:
        counting.note_access(machine, warp, instruction, active)
    if do == Do.LOAD.value:
        if instruction.flags & Flag.PREFETCH.value:
            return Stop.GO_ON.value
        return accesses.load(machine, warp, instruction, active)
    if do == Do.STORE.value:
        return accesses.store(machine, warp, instruction, active)
    if do == Do.ATOMIC.value:
        return accesses.atomic(machine, warp, instruction, active)
    if do == Do.COPY.value:
        return accesses.copy(machine, warp, instruction, active)
    if do == Do.SEND.value:
        return mbarriers.send(machine, warp, instruction, active)
    if do == Do.ARRIVE.value or do == Do.TEST.value:
        return mbarriers.operate(machine, warp, instruction, active, do == Do.TEST.value)
    if do == Do.WGMMA.value:
        return wgmma.issue(machine, warp, instruction, active)
    if do == Do.JUMP.value:
        return _jump(machine, warp, instruction, active)
    if do >= Do.BULK_COPY.value:
        return Stop.COMMAND.value
    if do <= Do.MATRIX.value:
        warp.met = warp.time
        if do == Do.MATRIX.value:
            multiply_registers(
                machine.workspace[0], machine.products[instruction.product], machine.rows, warp.base
            )
    elif do < Do.ORDER_WARP.value:
        _synchronize(machine, warp, instruction, active)
    else:
        _order(machine, warp, instruction, active)
    return Stop.GO_ON.value


@compiled
def _jump(machine: Machine, warp: Record, instruction: Record, active: int) -> int:
    taken, addresses = (
        active & lanes_of(argument(machine, warp, instruction, 0)),
        argument(machine, warp, instruction, 1),
    )
    for lane in range(LANES):
        if taken >> lane & 1:
            offset = addresses[lane] - CODE_START
            if offset & 15 or not 0 <= offset >> 4 < len(machine.code):
                accesses.fault(machine.cluster[0], 0, lane, addresses[lane], 0, 0)
                return Stop.BAD_JUMP.value
            warp.pcs[lane] = offset >> 4
    warp.active &= ~taken
    if not warp.active:
        warp.turn = clocks.lowest(taken)
    return Stop.GO_ON.value


@compiled
def _synchronize(machine: Machine, warp: Record, instruction: Record, active: int) -> None:
    do, first = instruction.do, argument(machine, warp, instruction, 0)
    if do == Do.EXIT.value:
        if active & lanes_of(first):
            barriers.exit_lanes(machine, warp, active & lanes_of(first))
    elif do == Do.CONVERGE.value:
        if first[clocks.lowest(active)] & warp.live & ~active:
            lanes.block(warp, active, Waits.CONVERGENCE.value, placed(instruction.arguments[0], warp.base))
            lanes.wake(machine, warp)
    elif do == Do.LEAVE.value:
        lanes.leave(first, active & lanes_of(argument(machine, warp, instruction, 1)))
        lanes.wake(machine, warp)
    elif do == Do.SYNC_WARP.value or do == Do.COLLECTIVE.value:
        while active:
            mask, same = first[clocks.lowest(active)], 0
            for lane in range(LANES):
                same |= (first[lane] == mask) << lane
                warp.resume[lane] = (
                    instruction.target
                    if active >> lane & 1 and do == Do.COLLECTIVE.value
                    else warp.resume[lane]
                )
            lanes.block(warp, same & active, Waits.WARP.value + (do == Do.COLLECTIVE.value), mask)
            for lane in range(LANES if instruction.flags & Flag.EXCLUSIVE.value else 0):
                warp.apart[lane] = mask if (same & active) >> lane & 1 else warp.apart[lane]
            active &= ~same
        lanes.wake(machine, warp)
    elif do == Do.END_COLLECTIVE.value:
        lanes.end_collective(machine, warp)
    elif do == Do.BARRIER.value:
        barriers.arrive(machine, warp, instruction, active)
    elif do == Do.CLUSTER_ARRIVE.value:
        barriers.arrive_in_cluster(machine, warp, active)
    else:
        barriers.wait_for_cluster(machine, warp, active)


@compiled
def _order(machine: Machine, warp: Record, instruction: Record, active: int) -> None:
    cluster, do, all_clocks = machine.cluster[0], instruction.do, machine.shadow.clocks
    if do == Do.YIELD.value:
        warp.polled = warp.yields = 1
    elif do == Do.CLOCK.value:
        for lane in range(LANES):
            machine.rows[warp.base + cluster.clock_row, lane] = cluster.executed
    elif not cluster.watching:
        return
    elif do == Do.ORDER_WARP.value:
        clocks.unite(cluster, all_clocks, warp, active)
    elif do == Do.COMMIT.value:
        kind = Group.BULK.value if instruction.flags & Flag.BULK.value else Group.COPY.value
        clocks.commit(warp, kind, max(instruction.write, instruction.read))
    elif do == Do.WAIT_FOR_GROUPS.value:
        clocks.wait(warp, argument(machine, warp, instruction, 0)[0], 0)
        clocks.wait(
            warp, argument(machine, warp, instruction, 1)[0], argument(machine, warp, instruction, 2)[0]
        )
    elif do == Do.WAIT_FOR_WGMMA.value:
        wgmma.wait(machine, warp, argument(machine, warp, instruction, 0)[0])
    elif do == Do.FENCE.value:
        warp.landed = warp.fenced = warp.time
        cluster.fences += 1
        clocks.release(cluster, all_clocks, warp, active, clocks.own_clock(cluster, clocks.FLAGS))
    else:
        warp.landed = warp.time
        clocks.fence_proxy(cluster, all_clocks, warp, active)
