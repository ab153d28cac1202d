"""An SM, cycle by cycle: its warps go round a trace, and every cycle of every sub-core gets a cause.

In each cycle the queued pipes start what they can, each sub-core issues, and late results take the write
ports that are left. An idle cycle is blamed on a full pipe if a warp waits for one, and otherwise on what
holds back one of the warps, each in turn.

All the compiled code is in this one file, because numba's cache notices changes to no other.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from subptx.jit import cached_njit
from subptx.model.banks import BANKS, VALUES, advance
from subptx.model.profile import MAX_QUEUE, Core
from subptx.model.records import (
    ARITHMETIC_LATENCY,
    AT,
    BRANCH,
    CELLS,
    DUE,
    FETCH,
    HISTORY,
    ISSUE,
    LEAVES,
    MEETINGS,
    OWNER,
    PASSES,
    READ_PORTS,
    RING,
    UNIT,
    UNSTARTED,
    WGMMA,
    WRITE_PORTS,
    WRITES,
    Records,
)

Record = Any  # a record or an array, as numba sees it
NEVER = 1 << 60
EARLY_READS = 2  # cycles by which reads can precede their instruction
QUIET = 64  # cycles after which nothing is left in the pipeline
STUCK = 1 << 23  # cycles with no issue
FETCH_GROUP = 16
TURN = 16  # the yields after which a warp falls behind the others of its block
BEHIND_WGMMA = 8  # the least stall of a warp while a wgmma of its own waits for the tensor core
HORIZON = 60  # cycles for which ports can be booked ahead
COMING = (1 << HORIZON) - 1
BOTH_BANKS = 3
ALL_CELLS = (1 << CELLS) - 1
VALUE_BITS = VALUES.bit_length()

_UNCOUNTED: dict[str, Any] = {"_nrt": False}  # nothing here allocates, so no reference needs counting
_INTERNAL: dict[str, Any] = _UNCOUNTED | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_helper = njit(None, **_INTERNAL)
_advance = _helper(advance)


@cached_njit(**_UNCOUNTED)
def run(
    core: Core,
    steps: Records,
    passes: NDArray[np.int32],
    warps: Records,
    sub_cores: Records,
    sm: Record,
    blame: NDArray[np.int64],
    log: NDArray[np.int32],
) -> None:
    """Run until every block has ended. What follows the first `sm.warm_up` laps of the trace is counted.

    `passes` is by step and warp of a block. `blame` takes cycles by step and cause, and `log` the first
    sub-core's warp (or -1), step and cause in each counted cycle.
    """
    while sm.running and sm.now - sm.active < STUCK:
        if sm.began < 0 and sm.done >= sm.warm_up:
            sm.began = sm.now
            blame.fill(0)
            sm.progress.fill(0)
            for warp in warps:
                warp.issued = 0
        lead, stride = sm.turn, _stride(sub_cores, sm, len(log))
        for turn in range(len(sub_cores)):
            sub = sub_cores[turn + lead - (len(sub_cores) if turn + lead >= len(sub_cores) else 0)]
            who, at, cause = _cycle(core, steps, passes, warps, sub, sm)
            blame[at, cause] += stride
            if sub.first == 0 and sm.began >= 0 and sm.now - sm.began < len(log):
                entry = log[sm.now - sm.began]
                entry[0], entry[1], entry[2] = who, at, cause
            if sub.waiting | sub.writing:
                sm.stirred = sm.now
            if sub.waiting and _start(core, steps, passes, warps, sub, sm):
                sm.turn = (turn + lead + 1) % len(sub_cores)
            if sub.writing:
                _write_back(core, steps, warps, sub, sm.now)
            sub.before, sub.written = sub.written, 0
            sub.steals, sub.claims[0], sub.claims[1] = sub.steals >> 1, sub.claims[0] >> 1, sub.claims[1] >> 1
        sm.now += stride
        while sm.ended:
            _end_block(warps, sub_cores, sm)


@_helper
def _stride(sub_cores: Record, sm: Record, logged: int) -> int:
    """How many cycles this one stands for: several while every warp sleeps and no timeline is kept."""
    if sm.now < max(sm.active, sm.stirred) + QUIET or 0 <= sm.now - sm.began < logged:
        return 1
    wakes = sm.now + STUCK
    for sub in sub_cores:
        wakes = min(wakes, sub.wakes)
    return int(max((wakes - sm.now) // 4, 1))


@_helper
def _end_block(warps: Record, sub_cores: Record, sm: Record) -> None:
    """A block has made its laps. A new one, which comes last in priority, takes its place if any is left."""
    first = 0
    while sm.progress[warps[first].block] < warps[first].quota:
        first += 1
    block = warps[first].block
    sm.ended, sm.progress[block] = sm.ended - 1, 0
    for sub in sub_cores:
        for _ in range(sub.count):
            for rank in range(sub.count - 1):
                if warps[sub.order[rank]].block == block != warps[sub.order[rank + 1]].block:
                    sub.order[rank], sub.order[rank + 1] = sub.order[rank + 1], sub.order[rank]
    sm.spare -= 1
    if sm.spare < 0:
        sm.running -= 1
        for warp in warps:
            if warp.block == block:
                warp.ready = warp.earliest = NEVER


@_helper
def _cycle(
    core: Core, steps: Record, passes: Record, warps: Record, sub: Record, sm: Record
) -> tuple[int, int, int]:
    """Issue if possible. Returns the warp or -1, and the step and cause that the cycle goes to."""
    now = sm.now
    if sub.later[0] | sub.later[1]:
        if not sub.unread[0] + sub.unread[1]:
            sub.deadline = now
        for bank in range(BANKS):
            sub.unread[bank] += sub.later[bank] & 1
            sub.later[bank] >>= 1
    if sub.frozen:  # the pipeline stands still, and with it the stall counts
        sub.frozen, sub.lag = sub.frozen - 1, sub.lag + 1
        if sub.frozen_by != READ_PORTS:
            _read(sub, 0, 0)
        return -1, sub.frozen_at, sub.frozen_by
    if now >= sub.deadline and (
        (sub.unread[0] and sub.ports & 3 == 3) or (sub.unread[1] and sub.ports >> 8 & 3 == 3)
    ):
        sub.unread[0], sub.unread[1] = max(sub.unread[0] - 1, 0), max(sub.unread[1] - 1, 0)
        sub.lag += 1
        return -1, sub.reader, READ_PORTS
    crowded = -1
    if now >= sub.wakes or sm.stirred >= sub.slept:
        sub.slept, sub.wakes = now, NEVER
        for rank in range(-(sub.current >= 0), sub.count):
            number = sub.current if rank < 0 else sub.order[rank]
            at, ready = warps[number].step, max(warps[number].ready, warps[number].stalled + sub.lag)
            sub.wakes = min(sub.wakes, ready)
            if ready <= now and _has_room(sub, steps[at], now):
                _issue(core, steps, passes, warps, sub, sm, number)
                return number, at, ISSUE
            crowded = at if ready <= now and crowded < 0 else crowded
    _read(sub, 0, 0)
    if crowded >= 0:
        return -1, crowded, steps[crowded].crowded
    warp = warps[sub.first]
    for _ in range(sub.count):  # one at a barrier only waits for the others
        sub.sampled = sub.sampled + 1 if sub.sampled + 1 < sub.count else 0
        if warps[sub.first + sub.sampled].earliest < NEVER:
            warp = warps[sub.first + sub.sampled]
            if warp.parked < 0 or warp.ready <= now:
                break
    return (
        (-1, warp.culprit, warp.cause)
        if warp.ready > warp.stalled + sub.lag
        else (-1, warp.last, ARITHMETIC_LATENCY)
    )


@_helper
def _has_room(sub: Record, step: Record, now: int) -> bool:
    if step.depth:
        ahead = sub.entered[step.pipe] - step.depth
        return bool(ahead < sub.started[step.pipe] and sub.queue[step.pipe, ahead % RING, LEAVES] <= now)
    return bool(max(min(sub.free[step.pipe], sub.free[step.spare]), sub.free[step.also]) + sub.lag <= now)


@_helper
def _read(sub: Record, sources: int, keep: int) -> int:
    """One cycle of the read ports. Those that were left unused serve wide operands."""
    for bank in range(BANKS):
        if sub.unread[bank] and sub.ports >> 8 * bank & 3 != 3:
            sub.unread[bank] -= 1
            sub.ports |= sub.ports + (1 << 8 * bank)
    if not sources | sub.ports:
        return 0
    lost, _, sub.ports, sub.cache = _advance(sub.ports, sub.cache, sources, keep, False)
    return int(lost)


@_helper
def _issue(
    core: Core, steps: Record, passes: Record, warps: Record, sub: Record, sm: Record, chosen: int
) -> None:
    warp, now = warps[chosen], sm.now
    at = warp.step
    step, count = steps[at], passes[at, warp.place] >> 1
    if chosen != sub.current:
        _switch(warps, sub, chosen)
    sub.frozen = _read(sub, step.sources if count else 0, step.keep)
    sub.frozen_at, sub.frozen_by = at, READ_PORTS
    sub.used |= sub.ports >> 16 & ALL_CELLS
    if step.yields:
        sub.cache, sub.used = 0, ALL_CELLS
    if count:
        if step.slots > 1:
            sub.frozen, sub.frozen_by = sub.frozen + step.slots - 1, UNIT
        _use_ports(core, sub, step, at, now)
    _raise(warp, step.read, at)
    _raise(warp, step.write, at)
    _raise(warp, MEETINGS if step.party and count and step.depth else -1, at)
    if step.depth:
        entry = sub.queue[step.pipe, sub.entered[step.pipe] % RING]
        entry[OWNER], entry[AT], entry[PASSES] = chosen, at, count
        sub.entered[step.pipe] += 1
        sub.waiting |= 1 << step.pipe
    else:
        pipe = step.pipe if sub.free[step.pipe] + sub.lag <= now else step.spare
        sub.free[pipe] = sub.free[step.also] = now + step.interval - sub.lag
        sub.free[0] = 0
        _settle(steps, warp, step.read, now + step.release)
        _settle(steps, warp, step.write, now + step.latency)
    if step.read != UNSTARTED and warp.raised[UNSTARTED] > warp.settled[UNSTARTED]:
        warp.earliest, warp.hindrance = now + BEHIND_WGMMA, WGMMA
    warp.stalled, warp.last = now + step.stall - sub.lag, at
    warp.issued, sm.active = warp.issued + 1, now
    if step.yields:
        warp.yields += 1
        if warp.yields >= TURN:
            warp.yields = 0
            _demote(warps, sub, chosen)
    _move_on(core, steps, passes, warp, sm)


@_helper
def _switch(warps: Record, sub: Record, chosen: int) -> None:
    """A warp finds in the reuse cache what it left in the cells that no other has used since."""
    if sub.current >= 0:
        warps[sub.current].cache = sub.cache
    sub.cache = warps[chosen].cache
    for cell in range(CELLS):
        if sub.used >> cell & 1:
            sub.owners[cell] = sub.current
        if sub.owners[cell] != chosen:
            sub.cache &= ~(VALUES << VALUE_BITS * cell)
    sub.current, sub.used = chosen, 0


@_helper
def _demote(warps: Record, sub: Record, chosen: int) -> None:
    """Put a warp behind the others of its block."""
    for rank in range(sub.count - 1):
        if sub.order[rank] == chosen and warps[sub.order[rank + 1]].block == warps[chosen].block:
            sub.order[rank], sub.order[rank + 1] = sub.order[rank + 1], chosen


@_helper
def _use_ports(core: Core, sub: Record, step: Record, at: int, now: int) -> None:
    """Book the reads that `_read` left out, and the write ports, of which a wgmma takes half."""
    if step.even_reads + step.odd_reads and step.late:
        sub.reader = at
        for bank in range(BANKS):
            for _ in range(step.odd_reads if bank else step.even_reads):
                sub.later[bank] |= sub.later[bank] + (1 << core.read_delay) & COMING
    elif step.even_reads:
        sub.reader, sub.deadline = at, now + step.interval - EARLY_READS
        sub.unread[0] += step.even_reads
        sub.unread[1] += step.odd_reads
    if step.steals:
        sub.steals, sub.thief = sub.steals | step.steals << sub.frozen & COMING, at
    if step.late or not step.result_banks:
        return
    sub.written, wait = step.result_banks, 0
    if sub.frozen:
        return
    while sub.steals >> wait & 1 or (now + wait < sub.tensor_until and not now + wait & 2):
        wait += 1
    for bank in range(BANKS):
        wait = max(wait, sub.claims[bank] & (sub.written & sub.before) >> bank & 1)
    if wait:
        sub.frozen, sub.frozen_by = wait, WRITE_PORTS
        sub.frozen_at = sub.tensor_step if now < sub.tensor_until else sub.thief


@_helper
def _start(core: Core, steps: Record, passes: Record, warps: Record, sub: Record, sm: Record) -> bool:
    """Start the oldest operation in each queue if its pipe is free. Says whether one took a shared unit."""
    now, took, pipe = sm.now, False, 0
    while sub.waiting >> pipe + 1:
        pipe += 1
        if not sub.waiting >> pipe & 1 or sub.free[pipe] > now:
            continue
        entry = sub.queue[pipe, sub.started[pipe] % RING]
        if steps[entry[AT]].awaited == WGMMA:
            _take_turns(warps, sub, pipe)
        step, warp, count = steps[entry[AT]], warps[entry[OWNER]], max(entry[PASSES], 1)
        early = step.interval if step.awaited == WGMMA else 0  # it fetches its operands ahead
        if sm.free[step.unit] > now + early or sub.started[pipe] - sub.finished[pipe] >= RING - MAX_QUEUE:
            continue
        if step.unit:
            sm.free[step.unit], took = max(sm.free[step.unit], now) + step.path * count, True
        sub.free[pipe] = now + (max(step.interval, step.per_pass * count) if entry[PASSES] else step.per_pass)
        sub.started[pipe] += 1
        sub.waiting ^= (sub.started[pipe] == sub.entered[pipe]) << pipe
        sub.writing |= 1 << pipe
        entry[LEAVES] = now + step.release - 1
        _settle(steps, warp, step.read, now + step.release)
        _plan_writes(core, sub, step, entry, now + step.latency + step.per_pass * (count - 1), now)
        if step.awaited == WGMMA:
            sub.tensor_until, sub.tensor_step, warp.served = now + step.interval, entry[AT], now
        if step.party and entry[PASSES]:
            _meet(steps, passes, warps, warp, entry[AT], now + step.latency)
    return took


@_helper
def _take_turns(warps: Record, sub: Record, pipe: int) -> None:
    """Bring to the front of a queue the warp that was served longest ago."""
    for place in range(sub.entered[pipe] - 1, sub.started[pipe], -1):
        ahead, behind = sub.queue[pipe, (place - 1) % RING], sub.queue[pipe, place % RING]
        if warps[behind[OWNER]].served < warps[ahead[OWNER]].served:
            for column in (OWNER, AT, PASSES):
                ahead[column], behind[column] = behind[column], ahead[column]


@_helper
def _plan_writes(core: Core, sub: Record, step: Record, entry: Record, done: int, now: int) -> None:
    """A load's registers queue for the write ports, and a special function's take theirs on time."""
    entry[WRITES] = step.loaded if entry[PASSES] and step.unit else 0
    entry[DUE] = done - core.write_lead
    if step.loaded and not step.unit and entry[PASSES] and 0 < entry[DUE] - now < HORIZON:
        sub.thief = entry[AT]
        if step.result_banks == BOTH_BANKS:
            sub.steals |= 1 << entry[DUE] - now
        else:
            sub.claims[step.result_banks >> 1] |= 1 << entry[DUE] - now


@_helper
def _write_back(core: Core, steps: Record, warps: Record, sub: Record, now: int) -> None:
    """In each queue, in order, results take a write port that arithmetic leaves free."""
    pipe = 0
    while sub.writing >> pipe + 1:
        pipe += 1
        if not sub.writing >> pipe & 1:
            continue
        entry = sub.queue[pipe, sub.finished[pipe] % RING]
        step, done = steps[entry[AT]], entry[DUE] + core.write_lead
        if entry[WRITES]:
            if now < entry[DUE]:
                continue
            double = step.paired and entry[PASSES] < step.loaded
            banks = (
                BOTH_BANKS
                if double
                else step.result_banks
                if step.loaded == 1
                else 1 << entry[WRITES] % BANKS
            )
            if sub.written & banks:
                if now - entry[DUE] >= core.write_patience and not sub.frozen:
                    sub.frozen, sub.frozen_at, sub.frozen_by = core.write_stop, entry[AT], WRITE_PORTS
                continue
            if sub.frozen_by == WRITE_PORTS and sub.frozen == core.write_stop - 1 > 0:
                continue
            sub.written |= banks
            entry[WRITES] -= 1 + double
            entry[DUE], done = now + 1, now + core.write_lead
            following = sub.queue[pipe, (sub.finished[pipe] + 1) % RING]
            if entry[WRITES] > 0:
                continue
            if sub.finished[pipe] + 1 < sub.started[pipe]:
                following[DUE] = max(following[DUE], now + 1)
        sub.finished[pipe] += 1
        sub.writing ^= (sub.finished[pipe] == sub.started[pipe]) << pipe
        _settle(steps, warps[entry[OWNER]], step.write, done)


@_helper
def _raise(warp: Record, counter: int, at: int) -> None:
    if counter >= 0:
        warp.raised[counter], warp.holders[counter] = warp.raised[counter] + 1, at


@_helper
def _settle(steps: Record, warp: Record, counter: int, when: int) -> None:
    """It is now known when an operation lets go of a counter."""
    if counter >= 0:
        latest = warp.drops[counter, (warp.settled[counter] - 1) % HISTORY]
        warp.drops[counter, warp.settled[counter] % HISTORY] = max(when, latest)
        warp.settled[counter] += 1
        if warp.ready == NEVER:
            _find_ready(steps, warp)


@_helper
def _await(steps: Record, warp: Record, counter: int, allowed: int) -> None:
    needed = warp.raised[counter] - allowed
    if needed > 0 and warp.settled[counter] - needed < HISTORY:
        when = NEVER if warp.settled[counter] < needed else warp.drops[counter, (needed - 1) % HISTORY]
        if when > warp.ready:
            warp.ready, warp.culprit = when, warp.holders[counter]
            warp.cause = steps[warp.culprit].awaited


@_helper
def _find_ready(steps: Record, warp: Record) -> None:
    """When a warp's next instruction may issue, stall counts and pipes apart."""
    warp.ready, warp.culprit, warp.cause = warp.earliest, warp.last, warp.hindrance
    last, wait, counter = steps[warp.last], steps[warp.step].wait, 0
    if last.counter >= 0:
        _await(steps, warp, last.counter, last.allowed)
    while wait >> counter:
        if wait >> counter & 1:
            _await(steps, warp, counter, 0)
        counter += 1


@_helper
def _move_on(core: Core, steps: Record, passes: Record, warp: Record, sm: Record) -> None:
    """Find a warp's next instruction."""
    if passes[warp.step, warp.place] & 1:
        warp.earliest, warp.hindrance = sm.now + core.taken_branch + sm.refill, FETCH if sm.refill else BRANCH
    if sm.fetch and warp.issued % FETCH_GROUP == 0:
        warp.fetched = max(sm.now, warp.fetched + sm.fetch)
        warp.earliest, warp.hindrance = max(warp.earliest, warp.fetched), FETCH
    while True:
        warp.step += 1
        if warp.step == len(steps):
            warp.step = 0
            sm.done += 1
            sm.progress[warp.block] += 1
            sm.ended += sm.began >= 0 and sm.progress[warp.block] == warp.quota
        if passes[warp.step, warp.place] >= 0:
            break
    _find_ready(steps, warp)


@_helper
def _meet(steps: Record, passes: Record, warps: Record, comer: Record, at: int, when: int) -> None:
    """Note a warp's arrival at a barrier, and if it is the last of its party to come, let all go."""
    party, comer.parked = steps[at].party, at
    for release in range(2):
        for warp in warps:
            together = warp.block == comer.block and warp.place // party == comer.place // party
            if together and passes[at, warp.place] > 1:
                if release:
                    warp.parked = -1
                    _settle(steps, warp, MEETINGS, when)
                elif warp.parked != at:
                    return
