"""The history of each cell of shared memory, and the check of each access against it, as compiled code.

A cell is as small as the kernel's smallest access. It remembers its last write, and in `notes` what has
happened since: reads, atomics, and writes of the same value. Each warp has a slot for its notes, so memory
does not grow with time.

Many races do no harm, as when a loop fetches one tile too many. To tell, a launch is run again with some
reports `poisoned`: their reads then get other bits, and a race matters if the outputs change.
"""

from typing import NamedTuple

from subptx.emulator.clocks import (
    BULK_COPIES,
    COPIES,
    FENCED,
    LANDED,
    REMOTE,
    REMOTE_PCS,
    REMOTE_THREADS,
    agent_of,
    block_clock,
    lowest,
    view_of,
)
from subptx.emulator.pointers import load8
from subptx.emulator.state import MOST_REPORTS, NONE, Group, Race, Record, Records, Shadow
from subptx.jit import compiled
from subptx.semantics.steps import LANES, Rows

READS, ATOMICS, SAME_WRITES = range(3)
"""The planes of `notes`."""
ALL_ONES, SCRAMBLED = 1, 2
"""Ways to poison. All ones is a NaN, which a maximum ignores."""
ASYNC_SLOTS = 9
"""After those of the block's warps: one for bulk copies, and one for each warpgroup. Then other blocks have
one each."""
_COPY, _BULK = int(Group.COPY), int(Group.BULK)
_INDEX_MASK = 0x1FF
_ROOM_FOR_DOUBTS = MOST_REPORTS - 16
"""Reports that need no confirming always find a place after these."""


class Access(NamedTuple):
    """Who accesses memory, and what they know."""

    pc: int
    thread: int
    agent: int  # that of the warp's first lane, for the kinds that each thread has
    lane: int  # what to add to `agent`
    time: int
    epoch: int  # accesses between the same two releases need one note
    slot: int
    clock: int  # what it knows
    is_async: bool  # in the proxy of TMA and wgmma; its clock then holds all that it knows
    copied: int
    bulk_copied: int
    met: int


@compiled
def by_lane(cluster: Record, warp: Record, lane: int, pc: int, place: int, copies: bool) -> Access:
    """A thread's own access, or with `copies` its cp.async."""
    first, block = warp.index * LANES, place >> cluster.shared_bits
    slot = warp.index - block * cluster.warps_per_block
    if block != warp.block:
        slot = cluster.warps_per_block + ASYNC_SLOTS + warp.block
    agent, time = (agent_of(cluster, COPIES, first), warp.issued[_COPY]) if copies else (first, warp.time)
    epoch, view = -time if copies else warp.released, view_of(warp, lane)
    return Access(
        pc,
        first + lane,
        agent,
        lane,
        time,
        epoch,
        slot,
        view,
        False,
        warp.done[_COPY],
        warp.done[_BULK],
        warp.met,
    )


@compiled
def by_proxy(pc: int, thread: int, agent: int, time: int, slot: int, view: int) -> Access:
    return Access(pc, thread, agent, 0, time, time, slot, view, True, 0, 0, 0)


@compiled
def report(
    cluster: Record, reports: Records, race: int, first: tuple[int, int], second: tuple[int, int], place: int
) -> int:
    """The index of the report of two instructions. Each access is a pc and a thread."""
    index = 0
    while index < cluster.reports and not (
        reports[index].second_pc == second[0]
        and reports[index].first_pc == first[0]
        and reports[index].race == race
    ):
        index += 1
    if index == cluster.reports and index >= _ROOM_FOR_DOUBTS and race <= Race.UNINITIALIZED.value:
        index = 0  # it stands and falls with the first of its sort
        while reports[index].race > Race.UNINITIALIZED.value and index < _ROOM_FOR_DOUBTS:
            index += 1
    if index == MOST_REPORTS:
        return index - 1
    entry = reports[index]
    if index == cluster.reports:
        cluster.reports += 1
        entry.race, entry.place = race, place
        entry.first_pc, entry.first_thread = first
        entry.second_pc, entry.second_thread = second
    entry.count += 1
    return index


@compiled
def _knows(cluster: Record, clock: Records, who: Access, agent: int, time: int) -> bool:
    if time <= clock[agent]:
        return True
    if who.is_async:
        return False
    return (
        agent == who.thread
        or (agent == agent_of(cluster, COPIES, who.thread) and time <= who.copied)
        or (agent == agent_of(cluster, BULK_COPIES, who.thread) and time <= who.bulk_copied)
    )


@compiled
def _unknown_lanes(cluster: Record, clock: Records, who: Access, note: Record) -> int:
    unknown, left = 0, int(note.lanes)
    while left:
        lane = lowest(left)
        unknown |= (not _knows(cluster, clock, who, note.agent + lane, note.time)) << lane
        left &= left - 1
    return unknown


@compiled
def _unordered(cluster: Record, shadow: Shadow, who: Access, index: int, plane: int, race: int) -> int:
    """The report of a note in this plane that is not ordered before the access, or NONE."""
    found, left, clock = NONE, shadow.cells[index].since[plane], shadow.clocks[who.clock]
    while left:
        note, kind = shadow.notes[plane, lowest(left), index], race
        left &= left - 1
        # Lanes that have met since, as in a shuffle, are past their loads.
        met = plane == READS and note.agent == who.thread & -LANES and note.time <= who.met
        lanes = 0 if met else _unknown_lanes(cluster, clock, who, note)
        if not lanes and plane == READS and who.is_async and note.agent < cluster.threads:
            in_flight = note.time > clock[agent_of(cluster, LANDED, note.agent >> 5)]
            lanes, kind = note.lanes * in_flight, Race.READ_IN_FLIGHT.value
        if lanes:
            first = int(note.pc), note.thread + lowest(lanes)
            found = report(cluster, shadow.reports, kind, first, (who.pc, who.thread), index << cluster.grain)
            if plane == READS and not cluster.poison:
                key = _key(note.agent, note.epoch, index)
                shadow.racy_reads[(key >> 40) % len(shadow.racy_reads)] = key & ~_INDEX_MASK | found + 1
    return found


@compiled
def _key(agent: int, epoch: int, index: int) -> int:
    """Names a warp's reads of a cell between two releases, the same in every run."""
    return (
        (agent * 0x2545F4914F6CDD1D + (epoch & 0xFFFFFFFF)) * 0x5851F42D4C957F2D + index
    ) * 0x1E3779B97F4A7C15


@compiled
def _note(cell: Record, note: Record, who: Access, plane: int) -> None:
    is_new = (
        not cell.since[plane] >> who.slot & 1
        or note.agent != who.agent
        or note.epoch != who.epoch & 0xFFFFFFFF
    )
    note.lanes = (0 if is_new else note.lanes) | 1 << who.lane
    note.agent, note.time, note.epoch, note.pc, note.thread = (
        who.agent,
        who.time,
        who.epoch,
        who.pc,
        who.thread - who.lane,
    )
    cell.since[plane] |= 1 << who.slot


@compiled
def _knows_a_same_write(cluster: Record, shadow: Shadow, who: Access, index: int) -> bool:
    left = shadow.cells[index].since[SAME_WRITES]
    while left:
        note = shadow.notes[SAME_WRITES, lowest(left), index]
        if _unknown_lanes(cluster, shadow.clocks[who.clock], who, note) != note.lanes:
            return True
        left &= left - 1
    return False


@compiled
def _is_unfenced(cluster: Record, clock: Records, who: Access, cell: Record) -> bool:
    return (
        who.is_async
        and cell.agent < cluster.threads
        and cell.time > clock[agent_of(cluster, FENCED, cell.agent)]
    )


@compiled
def _read_cell(cluster: Record, shadow: Shadow, who: Access, index: int, plane: int) -> int:
    """The report of a read that is not the plain case, or NONE."""
    cell, clock, race = shadow.cells[index], shadow.clocks[who.clock], NONE
    if cell.conflict:
        return cell.conflict - 1  # type: ignore[no-any-return]
    if not cell.time:
        race = NONE if cell.since[ATOMICS] else Race.UNINITIALIZED.value
    elif not _knows(cluster, clock, who, cell.agent, cell.time):
        race = NONE if _knows_a_same_write(cluster, shadow, who, index) else Race.READ_AFTER_WRITE.value
    elif _is_unfenced(cluster, clock, who, cell) and not cell.since[SAME_WRITES]:
        race = Race.UNFENCED.value
    if race != NONE:
        first = (int(cell.pc), int(cell.thread)) if cell.time else (NONE, NONE)
        return report(cluster, shadow.reports, race, first, (who.pc, who.thread), index << cluster.grain)
    if plane == ATOMICS:
        _unordered(cluster, shadow, who, index, READS, Race.WRITE_AFTER_READ.value)
        return NONE
    return _unordered(cluster, shadow, who, index, ATOMICS, Race.READ_AFTER_WRITE.value)


@compiled
def read(
    cluster: Record, shadow: Shadow, who: Access, place: int, size: int, plane: int, words: Rows
) -> None:
    """Note a read or an atomic of up to 16 bytes, and poison the words that it gets if that is asked for."""
    clock, grain = shadow.clocks[who.clock], cluster.grain
    for index in range(place >> grain, (place + size - 1 >> grain) + 1):
        cell, found = shadow.cells[index], NONE
        is_plain = 0 < cell.time <= clock[cell.agent] and not (cell.conflict | cell.since[ATOMICS - plane])
        if not is_plain or _is_unfenced(cluster, clock, who, cell):
            found = _read_cell(cluster, shadow, who, index, plane)
        _note(cell, shadow.notes[plane, who.slot, index], who, plane)
        if cluster.poison:
            key = _key(who.agent, who.epoch, index)
            known = shadow.racy_reads[(key >> 40) % len(shadow.racy_reads)]
            later = (known & _INDEX_MASK) - 1 if (known ^ key) & ~_INDEX_MASK == 0 else NONE
            if (found != NONE and shadow.reports[found].poisoned) or (
                later != NONE and shadow.reports[later].poisoned
            ):
                at = (index << grain) - place
                bits = (1 << (8 << grain)) - 1 << 8 * (at & 3)
                word = words[at >> 2]
                words[at >> 2] = word | bits if cluster.poison == ALL_ONES else word ^ bits & 0x47474747


@compiled
def write(cluster: Record, shadow: Shadow, who: Access, place: int, size: int, words: Rows) -> None:
    """Note a write of up to 16 bytes, before it is made."""
    clock, grain = shadow.clocks[who.clock], cluster.grain
    for index in range(place >> grain, (place + size - 1 >> grain) + 1):
        cell, conflict = shadow.cells[index], NONE
        is_ordered = _knows(cluster, clock, who, cell.agent, cell.time)
        is_unfenced = not cell.since[READS] and _is_unfenced(cluster, clock, who, cell)
        if not is_ordered or is_unfenced or cell.since[SAME_WRITES]:
            same = not cell.conflict and not cell.since[ATOMICS]
            for at in range((index << grain) - place, (index + 1 << grain) - place):
                same &= load8(cluster.shared + place + at) == words[at >> 2] >> 8 * (at & 3) & 255
            if same and not is_unfenced:
                _note(cell, shadow.notes[SAME_WRITES, who.slot, index], who, SAME_WRITES)
                continue
            race = Race.UNFENCED.value if is_ordered else Race.WRITE_AFTER_WRITE.value
            if is_ordered and not is_unfenced:
                conflict = _unordered(cluster, shadow, who, index, SAME_WRITES, Race.WRITE_AFTER_WRITE.value)
            elif not same:
                first = int(cell.pc), int(cell.thread)
                conflict = report(cluster, shadow.reports, race, first, (who.pc, who.thread), index << grain)
        if cell.since[READS]:
            _unordered(cluster, shadow, who, index, READS, Race.WRITE_AFTER_READ.value)
        if cell.since[ATOMICS]:
            conflict = max(
                conflict, _unordered(cluster, shadow, who, index, ATOMICS, Race.WRITE_AFTER_WRITE.value)
            )
        cell.agent, cell.time, cell.pc, cell.thread = who.agent + who.lane, who.time, who.pc, who.thread
        cell.conflict = conflict + 1
        cell.since[READS] = cell.since[ATOMICS] = cell.since[SAME_WRITES] = 0


@compiled
def use_mbarrier(cluster: Record, shadow: Shadow, who: Access, place: int) -> None:
    """Its initialisation must come first."""
    index = place >> cluster.grain
    cell = shadow.cells[index]
    is_ready = cell.time and _knows(cluster, shadow.clocks[who.clock], who, cell.agent, cell.time)
    if not is_ready and not _knows_a_same_write(cluster, shadow, who, index):
        first = (int(cell.pc), int(cell.thread)) if cell.time else (NONE, NONE)
        report(cluster, shadow.reports, Race.MBARRIER_NOT_READY.value, first, (who.pc, who.thread), place)


@compiled
def reach_other_block(cluster: Record, shadow: Shadow, blocks: Records, who: Access, place: int) -> None:
    """It must be known to have started, and must not exit until it knows of this access."""
    block, clocks, agent = place >> cluster.shared_bits, shadow.clocks, who.agent + who.lane
    if not blocks[block].live_warps:
        report(cluster, shadow.reports, Race.BLOCK_EXITED.value, (NONE, NONE), (who.pc, who.thread), place)
    elif not clocks[block_clock(cluster, block, REMOTE), agent]:
        threads, known = cluster.warps_per_block * LANES, 0
        for thread in range(block * threads, (block + 1) * threads):
            known |= clocks[who.clock, thread]
        if not known:
            report(
                cluster,
                shadow.reports,
                Race.BLOCK_NOT_STARTED.value,
                (NONE, NONE),
                (who.pc, who.thread),
                place,
            )
    clocks[block_clock(cluster, block, REMOTE), agent] = who.time
    clocks[block_clock(cluster, block, REMOTE_PCS), agent] = who.pc
    clocks[block_clock(cluster, block, REMOTE_THREADS), agent] = who.thread
