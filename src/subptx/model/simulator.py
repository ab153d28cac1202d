"""An SM, cycle by cycle: its warps go round a trace, and every cycle of every sub-core gets a cause.

Pipes and the data path serve in order, so an instruction's finishing time is known when it issues. A cycle
in which nothing issues is blamed on what last held back the instruction that ends the pause.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from subptx.ir import SCOREBOARDS
from subptx.model.banks import BANKS, advance
from subptx.model.profile import MAX_QUEUE, Core
from subptx.model.records import (
    ARITHMETIC_LATENCY,
    BARRIER,
    BRANCH,
    CALENDAR,
    FETCH,
    HISTORY,
    ISSUE,
    LOADED,
    NO_PIPE,
    READ_PORTS,
    STOLEN,
    UNIT,
    WRITE_PORTS,
    Records,
)

Record = Any
NEVER = 1 << 60
FETCH_GROUP = 16

_inlined = njit(forceinline=True, _nrt=False, no_cpython_wrapper=True)  # nothing here allocates
_advance = _inlined(advance)


@njit(cache=True, _nrt=False)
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
    """Run until the warps have made `sm.laps` laps of the trace. Those after `sm.warm_up` are counted.

    `passes` is by step and warp of a block. `blame` takes cycles by step and cause, and `log` the first
    sub-core's warp (or -1), step and cause in each counted cycle.
    """
    while sm.done < sm.laps:
        if sm.done >= sm.warm_up and sm.began < 0:
            sm.began = sm.now
            blame.fill(0)
            for warp in warps:
                warp.issued = 0
        for turn in range(len(sub_cores)):
            sub = sub_cores[(turn + sm.now) % len(sub_cores)]
            written = _write_back(core, sub, sm.now)
            if sub.frozen or written or _reads_overdue(sub, sm.now):
                _freeze(sub, warps, sm, blame, log, written)
                continue
            chosen = _choose(sub, steps, warps, sm.now)
            if chosen >= 0:
                _issue(core, steps, passes, warps, sub, sm, blame, log, chosen)
            else:
                sub.idle += 1
                _read(sub, 0, 0, False)
        sm.now += 1


@_inlined
def _charge(
    sub: Record, sm: Record, blame: Record, log: Record, warp: int, step: int, cause: int, cycles: int
) -> None:
    """Account for the sub-core's next cycles that have no cause yet."""
    blame[step, cause] += cycles
    if sub.first == 0 and sm.began >= 0:
        for _ in range(min(cycles, len(log) - sm.logged)):
            log[sm.logged, 0], log[sm.logged, 1], log[sm.logged, 2] = warp, step, cause
            sm.logged += 1


@_inlined
def _write_back(core: Core, sub: Record, now: int) -> bool:
    """Late results take the write ports that arithmetic leaves. Says whether they have to stop issue."""
    day, stops = sub.calendar[now % CALENDAR], False
    for bank in range(BANKS):
        taken = sub.results >> bank & 1
        sub.unwritten[bank] = max(sub.unwritten[bank] + day[LOADED + bank] - 1 + taken, 0)
        stops |= sub.unwritten[bank] > core.write_buffer
        stops |= day[STOLEN + bank] > 0 and taken > 0 and sub.results >> BANKS + bank & 1 > 0
        day[LOADED + bank] = day[STOLEN + bank] = 0
    sub.results >>= BANKS
    return stops


@_inlined
def _reads_overdue(sub: Record, now: int) -> bool:
    return bool(now >= sub.deadline and sub.unread[0] + sub.unread[1] > 0)


@_inlined
def _read(sub: Record, sources: int, keep: int, late: bool) -> int:
    """One cycle of the read ports. Those that were left unused serve wide operands."""
    for bank in range(BANKS):
        if sub.unread[bank] and not sub.ports >> 8 * bank & 1:
            sub.unread[bank] -= 1
    lost, _, sub.ports, sub.cache = _advance(sub.ports, sub.cache, sources, keep, late)
    return int(lost)


@_inlined
def _freeze(sub: Record, warps: Records, sm: Record, blame: Record, log: Record, written: bool) -> None:
    """A cycle in which the pipeline stands still, and with it the stall counts."""
    if sub.frozen:
        sub.frozen -= 1
        _charge(sub, sm, blame, log, sub.current, sub.last, sub.frozen_by, 1)
    elif written:
        _charge(sub, sm, blame, log, -1, sub.writer, WRITE_PORTS, 1)
        _read(sub, 0, 0, False)
    else:
        _charge(sub, sm, blame, log, -1, sub.reader, READ_PORTS, 1)
        for bank in range(BANKS):
            sub.unread[bank] = max(sub.unread[bank] - 1, 0)
    sub.tick_lag += 1


@_inlined
def _opens(sub: Record, step: Record, now: int) -> int:
    """The cycle from which an instruction's pipe can take it."""
    if step.depth:
        return int(sub.starts[step.pipe, (sub.entered[step.pipe] - step.depth) % MAX_QUEUE])
    return int(min(sub.free[step.pipe], sub.free[step.spare])) + sub.tick_lag


@_inlined
def _can_issue(sub: Record, steps: Records, warp: Record, now: int) -> bool:
    return (
        warp.ready <= now and warp.stalled + sub.tick_lag <= now and _opens(sub, steps[warp.step], now) <= now
    )


@_inlined
def _choose(sub: Record, steps: Records, warps: Records, now: int) -> int:
    """The warp that issued last if it can go on, or else the youngest that can."""
    if sub.current >= 0 and _can_issue(sub, steps, warps[sub.current], now):
        return int(sub.current)
    for number in range(sub.first + sub.count - 1, sub.first - 1, -1):
        if _can_issue(sub, steps, warps[number], now):
            return number
    return -1


@_inlined
def _issue(
    core: Core,
    steps: Records,
    passes: Record,
    warps: Records,
    sub: Record,
    sm: Record,
    blame: Record,
    log: Record,
    chosen: int,
) -> None:
    warp, now = warps[chosen], sm.now
    at = warp.step
    step, count, jumps = steps[at], passes[at, warp.place] >> 1, passes[at, warp.place] & 1
    if sub.idle:
        stalled = warp.stalled + sub.tick_lag
        culprit, cause = (
            (warp.culprit, warp.cause) if warp.ready > stalled else (warp.last, ARITHMETIC_LATENCY)
        )
        if _opens(sub, step, now) >= max(warp.ready, stalled):
            culprit, cause = at, step.crowded
        _charge(sub, sm, blame, log, -1, culprit, cause, sub.idle)
        sub.idle = 0
    _charge(sub, sm, blame, log, chosen, at, ISSUE, 1)
    if chosen != sub.current:
        sub.cache = 0
    sub.current, sub.last = chosen, at
    sub.frozen, sub.frozen_by = _read(sub, step.sources if count else 0, step.keep, step.late), READ_PORTS
    if step.slots > 1 + sub.frozen:
        sub.frozen, sub.frozen_by = step.slots - 1, UNIT
    start = _occupy(sub, sm, step, count, now)
    if count:
        _use_ports(core, sub, step, at, count, start, now)
    _hold(warp, step.read, start + step.release, at)
    _hold(warp, step.write, start + (step.latency if count else step.release), at)
    warp.stalled, warp.last = now + step.stall - sub.tick_lag, at
    warp.issued += 1
    _move_on(core, steps, passes, warp, sm, jumps)
    if step.party and count:
        _meet(core, steps, passes, warps, chosen, at, now)


@_inlined
def _occupy(sub: Record, sm: Record, step: Record, count: int, now: int) -> int:
    """Book an instruction's pipe and the data path. Returns the cycle from which its latency counts."""
    pipe = step.pipe
    if pipe == NO_PIPE:
        return now
    if not step.depth:
        pipe = pipe if sub.free[pipe] + sub.tick_lag <= now else step.spare
        sub.free[pipe] = now + step.interval - sub.tick_lag
        return now
    start = max(now, sub.free[pipe])
    sub.free[pipe] = start + step.interval * (count if step.serial else 1)
    end = start
    if step.path and count:
        start = max(start, sm.path_free)
        sm.path_free = start + step.path * count
        end = sm.path_free - 1
    if step.serial:
        end = max(end, sub.free[pipe] - step.interval)
    sub.starts[pipe, sub.entered[pipe] % MAX_QUEUE] = start
    sub.entered[pipe] += 1
    return int(end)


@_inlined
def _use_ports(core: Core, sub: Record, step: Record, at: int, count: int, start: int, now: int) -> None:
    if step.wide_reads:
        sub.reader, sub.deadline = at, start + step.interval + core.read_patience
        for bank in range(BANKS):
            sub.unread[bank] += step.wide_reads
    if not step.late:
        sub.results |= step.result_banks << BANKS * (core.write_delay + sub.frozen)
    elif step.loaded and start + step.latency - now < CALENDAR:
        sub.writer = at
        span = min(max(count, 1), step.loaded) if step.path else step.loaded
        for part in range(step.loaded):
            day = sub.calendar[
                (start + max(step.latency - step.loaded, 1) + part * span // step.loaded) % CALENDAR
            ]
            day[(LOADED if step.path else STOLEN) + (step.result_banks // 2 + part) % BANKS] += 1


@_inlined
def _hold(warp: Record, counter: int, until: int, at: int) -> None:
    if counter >= 0:
        latest = warp.releases[counter, (warp.holds[counter] - 1) % HISTORY]
        warp.releases[counter, warp.holds[counter] % HISTORY] = max(until, latest)
        warp.holds[counter] += 1
        if until >= latest:
            warp.holders[counter] = at


@_inlined
def _delay(warp: Record, until: int, culprit: int, cause: int) -> None:
    if until > warp.ready:
        warp.ready, warp.culprit, warp.cause = until, culprit, cause


@_inlined
def _move_on(core: Core, steps: Records, passes: Record, warp: Record, sm: Record, jumps: int) -> None:
    """Find a warp's next instruction, and when it may issue."""
    at, done = warp.step, steps[warp.step]
    if jumps:
        _delay(warp, sm.now + core.taken_branch, at, BRANCH)
        _delay(warp, sm.now + core.taken_branch + sm.refill, at, FETCH)
    if done.counter >= 0:
        release = warp.releases[done.counter, (warp.holds[done.counter] - 1 - done.allowed) % HISTORY]
        _delay(warp, release, warp.holders[done.counter], steps[warp.holders[done.counter]].awaited)
    while True:
        warp.step += 1
        if warp.step == len(steps):
            warp.step = 0
            sm.done += 1
        if passes[warp.step, warp.place] >= 0:
            break
    if sm.fetch and warp.issued % FETCH_GROUP == 0:
        _delay(warp, warp.fetched + sm.fetch, warp.step, FETCH)
        warp.fetched = max(sm.now, warp.fetched + sm.fetch)
    for counter in range(SCOREBOARDS):
        if steps[warp.step].wait >> counter & 1:
            holder = warp.holders[counter]
            _delay(
                warp,
                warp.releases[counter, (warp.holds[counter] - 1) % HISTORY],
                holder,
                steps[holder].awaited,
            )


@_inlined
def _meet(core: Core, steps: Records, passes: Record, warps: Records, chosen: int, at: int, now: int) -> None:
    """Hold a warp at a barrier, or if it is the last of its party to come, let all go."""
    comer, party = warps[chosen], steps[at].party
    comer.parked, comer.resume, comer.ready = at, comer.ready, NEVER
    for release in range(2):
        for warp in warps:
            if (
                warp.block == comer.block
                and warp.place // party == comer.place // party
                and passes[at, warp.place] > 1
            ):
                if release:
                    warp.parked, warp.ready = -1, warp.resume
                    _delay(warp, now + core.barrier, at, BARRIER)
                elif warp.parked != at:
                    return
