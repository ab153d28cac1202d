"""Loads, stores, atomics and cp.async, as compiled code."""

from subptx.emulator import clocks, shadow
from subptx.emulator.pointers import load8, load_words, store8, store_words
from subptx.emulator.state import BANKS, NONE, PAGE_BITS, STACK_TOP, Group, Machine, Race, Record, Stop
from subptx.jit import compiled, inlined
from subptx.semantics.commands import LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW, Flag, Space
from subptx.semantics.evaluation import lanes_of, placed, run_steps
from subptx.semantics.steps import LANES, Rows
from subptx.semantics.terms import WORD

_OFFSET = (1 << RANK_SHIFT) - 1
_ROW_BYTES = 16
_COPY = int(Group.COPY)


@inlined
def argument(machine: Machine, warp: Record, instruction: Record, index: int) -> Rows:
    return machine.rows[placed(instruction.arguments[index], warp.base)]  # type: ignore[no-any-return]


@compiled
def shared_place(cluster: Record, block: int, offset: int, size: int) -> int:
    """Its place among the shared memory of all the cluster's blocks, or NONE."""
    inside = block < cluster.blocks and cluster.shared_start <= offset <= cluster.shared_bytes - size
    return block << cluster.shared_bits | offset if inside else NONE


@compiled
def locate(
    cluster: Record, regions: Rows, warp: Record, lane: int, address: int, size: int, space: int
) -> tuple[int, int]:
    """The host's address of some bytes, or 0 if they are out of bounds; and their place if they are
    shared."""
    if space == Space.GENERIC.value:
        window = address >> 32
        space = (
            Space.CLUSTER.value if window == SHARED_WINDOW else Space.LOCAL.value * (window == LOCAL_WINDOW)
        )
    if space == Space.SHARED.value or space == Space.CLUSTER.value:
        block = warp.block if space == Space.SHARED.value else (address & WORD) >> RANK_SHIFT
        place = shared_place(cluster, block, address & _OFFSET, size)
        return (cluster.shared + place) * (place != NONE), place
    if space == Space.LOCAL.value:
        depth = STACK_TOP - (address & _OFFSET)
        top = cluster.local + (warp.index * LANES + lane + 1) * cluster.local_bytes
        return (top - depth) * (size <= depth <= cluster.local_bytes), NONE
    if space == Space.CONSTANT.value:
        bank = cluster.banks[(address >> 32) % BANKS]
        return (bank[0] + (address & WORD)) * ((address & WORD) + size <= bank[1]), NONE
    low = cluster.region
    if not regions[low, 0] <= address < regions[low, 1]:
        low, high = 0, len(regions)
        while high - low > 1:
            middle = low + high >> 1
            low, high = (middle, high) if regions[middle, 0] <= address else (low, middle)
        cluster.region = low
    inside = regions[low, 0] <= address <= regions[low, 1] - size
    return (cluster.memory + regions[low, 2] + address - regions[low, 0]) * inside, NONE


@compiled
def fault(cluster: Record, host: int, lane: int, address: int, size: int, space: int) -> int:
    cluster.fault_lane, cluster.fault_address, cluster.fault_size, cluster.fault_space = (
        lane,
        address,
        size,
        space,
    )
    return Stop.MISALIGNED.value if host else Stop.OUT_OF_BOUNDS.value


@compiled
def _mark_written(cluster: Record, host: int) -> bool:
    """Whether it is in global memory."""
    is_global: bool = 0 <= host - cluster.memory < cluster.memory_bytes
    if is_global:
        store8(cluster.dirty + (host - cluster.memory >> PAGE_BITS), 1)
    return is_global


@compiled
def _watch(machine: Machine, warp: Record, lane: int, place: int, size: int, plane: int) -> None:
    """Check a lane's access of the words in `data`. A plane of NONE is a write."""
    cluster = machine.cluster[0]
    who = shadow.by_lane(cluster, warp, lane, warp.pc, place, False)
    if place >> cluster.shared_bits != warp.block:
        shadow.reach_other_block(cluster, machine.shadow, machine.blocks, who, place)
    if plane == NONE:
        shadow.write(cluster, machine.shadow, who, place, size, cluster.data[lane])
    else:
        shadow.read(cluster, machine.shadow, who, place, size, plane, cluster.data[lane])


@compiled
def _poll(machine: Machine, warp: Record, lanes: int, is_global: bool) -> None:
    """After a load or an atomic that may see another thread's flag."""
    cluster = machine.cluster[0]
    warp.polled, cluster.polls_global = 1, cluster.polls_global | is_global
    if cluster.watching and cluster.fences:
        clocks.acquire(machine.shadow.clocks, warp, lanes, clocks.own_clock(cluster, clocks.FLAGS))


@compiled
def _matrix_lanes(instruction: Record, lanes: int) -> tuple[int, int]:
    """The lanes that give addresses, and the bytes at each."""
    if instruction.flags & Flag.MATRIX.value:
        return (1 << 2 * instruction.size) - 1, _ROW_BYTES
    return lanes, instruction.size


@compiled
def load(machine: Machine, warp: Record, instruction: Record, lanes: int) -> int:
    cluster, addresses, regions = machine.cluster[0], argument(machine, warp, instruction, 0), machine.regions
    data, strong, place = cluster.data, instruction.flags & Flag.STRONG.value, NONE
    sources, size = _matrix_lanes(instruction, lanes)
    warp.time += 1
    for lane in range(LANES):
        if sources >> lane & 1:
            host, place = locate(cluster, regions, warp, lane, addresses[lane], size, instruction.space)
            if addresses[lane] & size - 1 or (not host and instruction.space != Space.CONSTANT.value):
                return fault(cluster, host, lane, addresses[lane], size, instruction.space)
            load_words(host or cluster.zeros, size, data[lane])
            if cluster.watching and place != NONE and not strong:
                _watch(machine, warp, lane, place, size, shadow.READS)
    for word in range(instruction.size + 3 >> 2):
        out = machine.rows[warp.base + cluster.loaded + word]
        if instruction.flags & Flag.MATRIX.value:
            for lane in range(LANES):
                out[lane] = data[8 * word + (lane >> 2), lane & 3]
            warp.met = warp.time
        else:
            for lane in range(LANES):
                out[lane] = data[lane, word]
    if place != NONE and instruction.write != NONE:
        warp.loads[instruction.write] = warp.time
    if strong:
        _poll(machine, warp, lanes, place == NONE)
    return Stop.GO_ON.value


@compiled
def gather(machine: Machine, warp: Record, instruction: Record) -> None:
    """Put the words that each lane stores into `data`."""
    data = machine.cluster[0].data
    for word in range(instruction.size + 3 >> 2):
        values = argument(machine, warp, instruction, 2 + word)
        for lane in range(LANES):
            if instruction.flags & Flag.MATRIX.value:
                data[8 * word + (lane >> 2), lane & 3] = values[lane]
            else:
                data[lane, word] = values[lane]


@compiled
def store(machine: Machine, warp: Record, instruction: Record, lanes: int) -> int:
    cluster, addresses, regions = machine.cluster[0], argument(machine, warp, instruction, 0), machine.regions
    sources, size = _matrix_lanes(instruction, lanes & lanes_of(argument(machine, warp, instruction, 1)))
    gather(machine, warp, instruction)
    warp.time += 1
    cluster.changes += 1
    is_global = False
    for lane in range(LANES):
        if sources >> lane & 1:
            host, place = locate(cluster, regions, warp, lane, addresses[lane], size, instruction.space)
            if not host or addresses[lane] & size - 1:
                return fault(cluster, host, lane, addresses[lane], size, instruction.space)
            if place == NONE:
                is_global |= _mark_written(cluster, host)
                if 0 <= cluster.watchpoint - host < size:
                    cluster.hits, cluster.writer = cluster.hits + 1, warp.index * LANES + lane
            elif cluster.watching:
                # Right after a fence, a store to where atomics work is how a lock is given up.
                unlocks = (
                    warp.fenced == warp.time - 1
                    and machine.shadow.cells[place >> cluster.grain].since[shadow.ATOMICS]
                )
                _watch(machine, warp, lane, place, size, shadow.ATOMICS if unlocks else NONE)
            store_words(host, size, cluster.data[lane])
    if is_global and cluster.watching:
        _note_output(machine, warp, sources)
    return Stop.GO_ON.value


@compiled
def _note_output(machine: Machine, warp: Record, lanes: int) -> None:
    """If a thread that never came to a barrier ended with this store too, it went round the barrier."""
    block = machine.blocks[warp.block]
    warp.last_store = warp.pc
    if block.skipped != NONE and block.leaver_store == warp.pc:
        first, second = (warp.pc, block.leaver), (block.skipped, block.skipper)
        shadow.report(
            machine.cluster[0], machine.shadow.reports, Race.SKIPPED_BARRIER.value, first, second, 0
        )


@compiled
def atomic(machine: Machine, warp: Record, instruction: Record, lanes: int) -> int:
    """Lanes go in order. Those with different addresses are computed together."""
    cluster, addresses, size = machine.cluster[0], argument(machine, warp, instruction, 0), instruction.size
    left, words, place = lanes & lanes_of(argument(machine, warp, instruction, 1)), size >> 2, NONE
    warp.time += 1
    while left:
        batch = 0
        for lane in range(LANES):
            repeats = False
            for other in range(lane if left >> lane & 1 else 0):
                repeats |= batch >> other & 1 == 1 and addresses[other] == addresses[lane]
            if left >> lane & 1 and not repeats:
                host, place = locate(
                    cluster, machine.regions, warp, lane, addresses[lane], size, instruction.space
                )
                if not host or addresses[lane] & size - 1:
                    return fault(cluster, host, lane, addresses[lane], size, instruction.space)
                batch, cluster.hosts[lane] = batch | 1 << lane, host
                load_words(host, size, cluster.data[lane])
                if cluster.watching and place != NONE:
                    _watch(machine, warp, lane, place, size, shadow.ATOMICS)
                for word in range(words):
                    machine.rows[warp.base + cluster.loaded + word, lane] = cluster.data[lane, word]
        run_steps(
            machine.steps,
            instruction.combine,
            instruction.after,
            machine.rows,
            warp.base,
            batch,
            machine.tables,
        )
        gather(machine, warp, instruction)
        for lane in range(LANES):
            if batch >> lane & 1:
                for word in range(words):
                    cluster.changes += (
                        cluster.data[lane, word] != machine.rows[warp.base + cluster.loaded + word, lane]
                    )
                _mark_written(cluster, cluster.hosts[lane])
                store_words(cluster.hosts[lane], size, cluster.data[lane])
        left &= ~batch
    _poll(machine, warp, lanes, place == NONE)
    return Stop.GO_ON.value


@compiled
def copy(machine: Machine, warp: Record, instruction: Record, lanes: int) -> int:
    """The data moves at once. Only the clocks know that it may not have."""
    cluster, addresses, size = machine.cluster[0], argument(machine, warp, instruction, 0), instruction.size
    sources, counts = argument(machine, warp, instruction, 2), argument(machine, warp, instruction, 3)
    warp.issued[_COPY] += 1
    cluster.changes += 1
    for lane in range(LANES):
        if lanes >> lane & 1:
            count, words = counts[lane], cluster.data[lane]
            source, _ = locate(cluster, machine.regions, warp, lane, sources[lane], count, Space.GLOBAL.value)
            if count and (not source or sources[lane] & size - 1):
                return fault(cluster, source, lane, sources[lane], size, Space.GLOBAL.value)
            host, place = locate(
                cluster, machine.regions, warp, lane, addresses[lane], size, instruction.space
            )
            if not host or addresses[lane] & size - 1:
                return fault(cluster, host, lane, addresses[lane], size, instruction.space)
            load_words(source if count == size else cluster.zeros, size, words)
            for at in range(count if count < size else 0):
                words[at >> 2] |= load8(source + at) << 8 * (at & 3)
            if cluster.watching:
                who = shadow.by_lane(cluster, warp, lane, warp.pc, place, True)
                shadow.write(cluster, machine.shadow, who, place, size, words)
            store_words(host, size, words)
    return Stop.GO_ON.value
