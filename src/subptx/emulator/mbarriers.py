"""mbarriers, and the asynchronous copies that complete on them, as compiled code.

An mbarrier's eight bytes hold, from bit 1, minus the arrivals that each phase takes; from bit 21, the bytes
still expected; from bit 43, minus the arrivals still missing; and in bit 63 the phase.
"""

from subptx.emulator import clocks, shadow
from subptx.emulator.accesses import argument, fault, gather, locate
from subptx.emulator.pointers import load32, load_words, store32, store_words
from subptx.emulator.state import MOST_MBARRIERS, NONE, Group, Machine, Record, Records, Stop
from subptx.jit import compiled
from subptx.semantics.commands import Flag, Space
from subptx.semantics.steps import LANES, Rows
from subptx.semantics.terms import WORD

_COUNT, _BYTES = (1 << 20) - 1, (1 << 21) - 1
_COPY, _BULK = int(Group.COPY), int(Group.BULK)
CHUNK_BYTES = 16


@compiled
def _number(cluster: Record, place: int) -> int:
    """Each mbarrier gets one at its first use. Past the limit they share the last, and the run is refused."""
    for index in range(cluster.mbarriers):
        if cluster.mbarrier_places[index] == place:
            return index
    cluster.overflow |= cluster.mbarriers == MOST_MBARRIERS
    cluster.mbarriers = min(cluster.mbarriers + 1, MOST_MBARRIERS)
    cluster.mbarrier_places[cluster.mbarriers - 1] = place
    return cluster.mbarriers - 1  # type: ignore[no-any-return]


@compiled
def _state(cluster: Record, place: int) -> int:
    return load32(cluster.shared + place) | load32(cluster.shared + place + 4) << 32  # type: ignore[no-any-return]


@compiled
def _update(
    cluster: Record, all_clocks: Records, place: int, arrivals: int, more_bytes: int, leavers: int
) -> None:
    old = _state(cluster, place)
    each, expected = (old >> 1) + leavers & _COUNT, (old >> 21) + more_bytes & _BYTES
    missing, phase = (old >> 43) + arrivals & _COUNT, old >> 63 & 1
    if not missing and not expected:
        missing, phase = each, phase ^ 1
        if cluster.watching:
            number = _number(cluster, place)
            clock = clocks.mbarrier_clock(cluster, number)
            cluster.mbarrier_phases[number] += 1
            all_clocks[clock, clocks.agent_of(cluster, clocks.MBARRIERS, number)] = cluster.mbarrier_phases[
                number
            ]
            clocks.join(all_clocks, clock + 1, clock)
    new = each << 1 | expected << 21 | missing << 43 | phase << 63
    store32(cluster.shared + place, new)
    store32(cluster.shared + place + 4, new >> 32)
    cluster.changes += 1


@compiled
def _same_address(addresses: Rows, lanes: int) -> int:
    same, first = 0, addresses[clocks.lowest(lanes)]
    for lane in range(LANES):
        same |= (addresses[lane] == first) << lane
    return same & lanes


@compiled
def operate(machine: Machine, warp: Record, instruction: Record, lanes: int, tests: bool) -> int:
    """Arrive, or test a phase. Lanes that name the same mbarrier go together."""
    cluster, addresses = machine.cluster[0], argument(machine, warp, instruction, 0)
    warp.time += 1
    while lanes:
        some, first = _same_address(addresses, lanes), clocks.lowest(lanes)
        host, place = locate(cluster, machine.regions, warp, first, addresses[first], 8, instruction.space)
        if not host or place & 7:
            return fault(cluster, host, first, addresses[first], 8, instruction.space)
        for lane in range(LANES if cluster.watching else 0):
            if some >> lane & 1:
                who = shadow.by_lane(cluster, warp, lane, warp.pc, place, False)
                shadow.use_mbarrier(cluster, machine.shadow, who, place)
                if place >> cluster.shared_bits != warp.block and instruction.flags & Flag.RELEASES.value:
                    shadow.reach_other_block(cluster, machine.shadow, machine.blocks, who, place)
        if tests:
            _test(machine, warp, instruction, some, place)
        else:
            _arrive(machine, warp, instruction, some, place)
        lanes &= ~some
    return Stop.GO_ON.value


@compiled
def _test(machine: Machine, warp: Record, instruction: Record, lanes: int, place: int) -> None:
    cluster, phases, passed = machine.cluster[0], argument(machine, warp, instruction, 2), 0
    for lane in range(LANES):
        if lanes >> lane & 1:
            result = (_state(cluster, place) >> 63 ^ phases[lane]) & 1
            machine.rows[warp.base + cluster.loaded, lane], passed = result, passed | result << lane
    if passed != lanes:
        warp.polled = warp.yields = 1
    if passed and cluster.watching:
        clocks.acquire(
            machine.shadow.clocks, warp, passed, clocks.mbarrier_clock(cluster, _number(cluster, place)) + 1
        )


@compiled
def _arrive(machine: Machine, warp: Record, instruction: Record, lanes: int, place: int) -> None:
    cluster, all_clocks = machine.cluster[0], machine.shadow.clocks
    arrivals, more_bytes = argument(machine, warp, instruction, 2), argument(machine, warp, instruction, 3)
    leavers, loaded = argument(machine, warp, instruction, 4), warp.base + cluster.loaded
    if cluster.watching and instruction.flags & Flag.RELEASES.value:
        clock, done = clocks.mbarrier_clock(cluster, _number(cluster, place)), warp.done[_COPY]
        warp.done[_COPY] = warp.issued[_COPY] if instruction.flags & Flag.WITH_COPIES.value else done
        clocks.release(cluster, all_clocks, warp, lanes, clock)
        warp.done[_COPY] = done
    for lane in range(LANES):
        if lanes >> lane & 1:
            state = _state(cluster, place)
            machine.rows[loaded, lane], machine.rows[loaded + 1, lane] = state & WORD, state >> 32 & WORD
            _update(cluster, all_clocks, place, arrivals[lane], more_bytes[lane], leavers[lane])


@compiled
def _completing_on(cluster: Record, mbarrier: int) -> tuple[int, int]:
    """The agent and the time of the copies that the open phase counts."""
    number = _number(cluster, mbarrier)
    return clocks.agent_of(cluster, clocks.MBARRIERS, number), cluster.mbarrier_phases[number] + 1


@compiled
def send(machine: Machine, warp: Record, instruction: Record, lanes: int) -> int:
    """st.async."""
    cluster, addresses, size = machine.cluster[0], argument(machine, warp, instruction, 0), instruction.size
    mbarriers = argument(machine, warp, instruction, 6)
    gather(machine, warp, instruction)
    for lane in range(LANES):
        if lanes >> lane & 1:
            host, place = locate(
                cluster, machine.regions, warp, lane, addresses[lane], size, instruction.space
            )
            if not host or place & size - 1:
                return fault(cluster, host, lane, addresses[lane], size, instruction.space)
            found, mbarrier = locate(
                cluster, machine.regions, warp, lane, mbarriers[lane], 8, Space.CLUSTER.value
            )
            if not found or mbarrier & 7:
                return fault(cluster, found, lane, mbarriers[lane], 8, instruction.space)
            if cluster.watching:
                own, (agent, time) = (
                    shadow.by_lane(cluster, warp, lane, warp.pc, place, False),
                    _completing_on(cluster, mbarrier),
                )
                who = shadow.Access(
                    own.pc,
                    own.thread,
                    agent,
                    0,
                    time,
                    time,
                    own.slot,
                    own.clock,
                    False,
                    own.copied,
                    own.bulk_copied,
                    own.met,
                )
                shadow.use_mbarrier(cluster, machine.shadow, who, mbarrier)
                shadow.write(cluster, machine.shadow, who, place, size, cluster.data[lane])
            store_words(host, size, cluster.data[lane])
            _update(cluster, machine.shadow.clocks, mbarrier, 0, -size, 0)
    return Stop.GO_ON.value


@compiled
def transfer(
    machine: Machine, warp: Record, places: Rows, chunks: Records, mbarrier: int, writes: bool
) -> None:
    """A bulk copy's access to shared memory, in chunks. With no mbarrier, it is awaited as part of a
    group."""
    cluster, all_clocks, thread = (
        machine.cluster[0],
        machine.shadow.clocks,
        warp.index * LANES + clocks.lowest(warp.active),
    )
    view = clocks.own_clock(cluster, clocks.SCRATCH)
    warp.issued[_BULK] += mbarrier == NONE
    agent, time = clocks.agent_of(cluster, clocks.BULK_COPIES, thread), warp.issued[_BULK]
    if cluster.watching and mbarrier != NONE:
        agent, time = _completing_on(cluster, mbarrier)
    who = shadow.by_proxy(warp.pc, thread, agent, time, cluster.warps_per_block, view)
    if cluster.watching:
        clocks.clear(all_clocks, view)
        clocks.publish(cluster, all_clocks, warp, warp.active, view)
        if mbarrier != NONE:
            shadow.use_mbarrier(cluster, machine.shadow, who, mbarrier)
        if writes and mbarrier >> cluster.shared_bits != warp.block:
            shadow.reach_other_block(cluster, machine.shadow, machine.blocks, who, mbarrier)
    for index in range(len(places)):
        if writes:
            if cluster.watching:
                shadow.write(cluster, machine.shadow, who, places[index], CHUNK_BYTES, chunks[index])
            store_words(cluster.shared + places[index], CHUNK_BYTES, chunks[index])
        else:
            load_words(cluster.shared + places[index], CHUNK_BYTES, chunks[index])
            if cluster.watching:
                shadow.read(
                    cluster, machine.shadow, who, places[index], CHUNK_BYTES, shadow.READS, chunks[index]
                )
    cluster.changes += 1
    if writes:
        _update(cluster, all_clocks, mbarrier, 0, -CHUNK_BYTES * len(places), 0)
