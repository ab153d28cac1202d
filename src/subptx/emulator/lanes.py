"""Divergence: which of a warp's lanes run, and how they wait for each other, as compiled code.

One group of lanes runs at a time, until it waits, exits or yields. Lanes that are free to run and are at the
same instruction then form the next.
"""

from subptx.emulator import clocks, shadow
from subptx.emulator.state import Machine, Race, Record, Waits
from subptx.jit import compiled
from subptx.semantics.steps import LANES, Rows


@compiled
def park(warp: Record, lanes: int, pc: int) -> None:
    """Take some of the active lanes aside, to go on at `pc`."""
    for lane in range(LANES):
        warp.pcs[lane] = pc if lanes >> lane & 1 else warp.pcs[lane]
    warp.active &= ~lanes


@compiled
def block(warp: Record, lanes: int, waits: int, awaited: int) -> None:
    """They will go on after the instruction that they are at."""
    park(warp, lanes, warp.pc + 1)
    warp.blocked |= lanes
    for lane in range(LANES):
        if lanes >> lane & 1:
            warp.waits[lane], warp.awaited[lane], warp.apart[lane] = waits, awaited, 0


@compiled
def waiting(warp: Record, waits: int, awaited: int) -> int:
    """The lanes that wait for this."""
    mask = 0
    for lane in range(LANES):
        mask |= (warp.waits[lane] == waits and warp.awaited[lane] == awaited) << lane
    return mask & warp.blocked  # type: ignore[no-any-return]


@compiled
def pick(warp: Record) -> bool:
    """Choose the next lanes to run, if any can. Turns go round the warp."""
    ready = warp.live & ~warp.blocked
    if not ready:
        return False
    warp.turn = clocks.lowest(ready >> warp.turn << warp.turn or ready)
    warp.pc, same = warp.pcs[warp.turn], 0
    for lane in range(LANES):
        same |= (warp.pcs[lane] == warp.pc and warp.apart[lane] == warp.apart[warp.turn]) << lane
    warp.active = same & ready
    return True


@compiled
def give_way(warp: Record) -> None:
    others = warp.live & ~warp.blocked & ~warp.active
    if others and not warp.collective:
        warp.turn = clocks.lowest(others >> warp.turn << warp.turn or others)
        park(warp, warp.active, warp.pc)


@compiled
def leave(members: Rows, lanes: int) -> None:
    """Take lanes out of a convergence barrier, of which each lane has its own copy."""
    for lane in range(LANES):
        members[lane] &= ~lanes


@compiled
def wake(machine: Machine, warp: Record) -> None:
    """Free the lanes that wait for others of the warp, wherever those have all come."""
    left = warp.blocked
    while left:
        lane = clocks.lowest(left)
        waits, awaited = warp.waits[lane], warp.awaited[lane]
        here = waiting(warp, waits, awaited)
        left &= ~here
        if waits == Waits.CONVERGENCE.value:
            members = machine.rows[awaited]
            while here:
                wanted = members[clocks.lowest(here)] & warp.live | here & -here
                warp.blocked &= ~wanted if not wanted & ~here else -1
                here &= ~wanted
        elif waits <= Waits.COLLECTIVE.value and not awaited & warp.live & ~here:
            if waits == Waits.COLLECTIVE.value:
                if warp.collective:
                    continue
                _compare_regions(machine, warp, here)
                park(warp, warp.active, warp.pc + 1)
                warp.collective, warp.turn = here, lane
                park(warp, here, warp.pcs[lane])  # all run the region of one of them
            warp.blocked &= ~here
            if machine.cluster[0].watching:
                clocks.unite(machine.cluster[0], machine.shadow.clocks, warp, here)


@compiled
def _compare_regions(machine: Machine, warp: Record, lanes: int) -> None:
    """It is not known whose collective region the hardware runs, so all must have the same instructions."""
    first, thread = clocks.lowest(lanes), warp.index * LANES
    for lane in range(LANES):
        ours, theirs = warp.pcs[first] - 1, warp.pcs[lane] - 1
        if lanes >> lane & 1 and machine.code[ours].product != machine.code[theirs].product:
            pair = (ours, thread + first), (theirs, thread + lane)
            shadow.report(machine.cluster[0], machine.shadow.reports, Race.MIXED_COLLECTIVE.value, *pair, 0)
            return


@compiled
def end_collective(machine: Machine, warp: Record) -> None:
    for lane in range(LANES):
        warp.pcs[lane] = warp.resume[lane] if warp.active >> lane & 1 else warp.pcs[lane]
    warp.active = warp.collective = 0
    wake(machine, warp)


@compiled
def give_up_converging(machine: Machine, warp: Record) -> bool:
    """Let lanes go on without those that they wait for, as the hardware does once these yield."""
    for lane in range(LANES):
        if warp.blocked >> lane & 1 and warp.waits[lane] == Waits.CONVERGENCE.value:
            here = waiting(warp, Waits.CONVERGENCE.value, warp.awaited[lane])
            leave(machine.rows[warp.awaited[lane]], here)
            warp.blocked &= ~here
            return True
    return False
