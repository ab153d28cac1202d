"""The scheduler's search, compiled: simulated annealing over order, exchanged sources and banks.

Each position remembers the core's state after it. A move replays from the first position that it changes
until the state is again what it was, which takes a few instructions.
"""

from functools import partial

import numpy as np
from numba import int64, types

from subptx.jit import cached_njit
from subptx.model.banks import BOTH, SLOTS, SOURCE_BITS, advance
from subptx.schedule.annealing_tables import (
    COLLISION,
    CYCLE,
    EXCHANGE,
    FIRST,
    IDLE_COST,
    INTERVAL,
    LAST,
    LATE,
    PIPE,
    PIPES,
    RESULT,
    SORT,
    VALUE,
    WAIT,
    WEB,
    WEIGHT,
    Annealing,
    Ints,
    Schedule,
)

# Columns of the trace, which has a row for each position, and one before the first.
_PORTS, _CACHE, _BUSY, _CYCLES, _COST, _TRACED = range(6)
_BUSY_BITS = int("01111111" * PIPES, 2)
_SETTLE = 5  # a changed stall can matter this many positions on
_REACH = 96
_WRITTEN = 32  # above this bit of the ports: 1 more than the bank that was last written
_RENAME = CYCLE // 32  # the price of a bank that the allocator has yet to follow
_HIT = (
    CYCLE * 3 // 32
)  # what a hit in the reuse cache is worth: it leaves a port free for loads and other warps

_advance = cached_njit("UniTuple(i8, 4)(i8, i8, i8, i8, b1)", forceinline=True)(advance)


# With signatures, numba compiles each function once instead of once for every constant argument.
_LIST, _TABLE = int64[::1], int64[:, ::1]
_FIELDS = [_TABLE, _LIST, _TABLE, _LIST, _TABLE, *[_LIST] * 4]
_ANNEALING = types.NamedTuple(_FIELDS, Annealing)  # type: ignore[no-untyped-call]
_STATE = (_ANNEALING, types.NamedUniTuple(_LIST, len(Schedule._fields), Schedule))  # type: ignore[no-untyped-call]
_compiled = partial(cached_njit, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)
_inner = partial(_compiled, no_cpython_wrapper=True)


@_inner((*_STATE, _TABLE, _TABLE, int64, int64, int64))
def _replay(
    s: Annealing, at: Schedule, trace: Ints, log: Ints, logged: int, low: int, high: int
) -> tuple[int, int]:
    """Redo the trace from `low`, at least to `high`. Returns the change in cost and the log's length."""
    steps, first = s.steps, s.steps[at.order[low], FIRST]
    ports, cache, busy = trace[low, _PORTS], trace[low, _CACHE], trace[low, _BUSY]
    if low == first:
        ports = cache = busy = 0
    change, position = 0, low
    while position < len(steps) and steps[at.order[position], FIRST] == first:
        step = at.order[position]
        cost = cycles = 0
        if steps[step, SORT] != WAIT:
            stall = 0
            for edge in range(s.edge_starts[step], s.edge_starts[step + 1]):
                left, earlier = s.edges[edge, 1] - 1, at.position[s.edges[edge, 0]]
                if position - earlier <= left + 1:
                    for between in range(earlier + 1, position):
                        left -= trace[between + 1, _CYCLES]
                    stall = max(stall, left)
            pipe = 8 * steps[step, PIPE]
            while (busy >> pipe & 255) >> stall:
                stall += 1
            for _ in range(min(stall + 1, 8)):
                busy = busy >> 1 & _BUSY_BITS
            busy |= (1 << steps[step, INTERVAL] - 1) - 1 << pipe
            sources, other = 0, steps[step, EXCHANGE] * at.exchanged[step]
            for slot in range(SLOTS):
                source = other if slot == 0 else 0 if slot == other else slot
                web = steps[step, WEB + source]
                bank = at.bank[web] if web >= 0 else BOTH
                sources |= (steps[step, VALUE + source] << 2 | bank) << SOURCE_BITS * slot
            before, late = ports >> _WRITTEN, steps[step, SORT] == LATE
            lost, hits, ports, cache = _advance(ports, 0 if stall else cache, sources, 7, late)
            written = at.bank[steps[step, RESULT]] + 1 if steps[step, RESULT] >= 0 else 0
            ports |= written << _WRITTEN
            cost = lost * CYCLE + stall * steps[step, IDLE_COST] - hits * _HIT
            if written and written == before and not lost:
                cost += steps[step, COLLISION]
            cycles = stall + 1
        position += 1
        if cycles != trace[position, _CYCLES]:
            high = max(high, position + _SETTLE)
        same = (
            ports == trace[position, _PORTS]
            and cache == trace[position, _CACHE]
            and busy == trace[position, _BUSY]
        )
        log[logged, _TRACED] = position
        for column in range(_TRACED):
            log[logged, column] = trace[position, column]
        logged += 1
        change += cost - trace[position, _COST]
        trace[position, _PORTS], trace[position, _CACHE], trace[position, _BUSY] = ports, cache, busy
        trace[position, _CYCLES], trace[position, _COST] = cycles, cost
        if (same and position > high) or position > high + _REACH:
            break
    return change, logged


@_inner((*_STATE, int64, int64, int64, _LIST))
def _rotate(s: Annealing, at: Schedule, low: int, middle: int, high: int, spare: Ints) -> int:
    """Put positions [middle, high) before [low, middle). Returns the change in the cost of weak edges."""
    change = 0
    for sign in (-1, 1):
        for position in range(low, high):
            step = at.order[position]
            for weak_edge in range(s.weak_edge_starts[step], s.weak_edge_starts[step + 1]):
                early, late = s.weak_edges[weak_edge, 0], at.position[s.weak_edges[weak_edge, 1]]
                if early != step or late >= high:  # once for each edge, though both its ends may be here
                    apart = late - (at.position[early] if early >= 0 else s.steps[step, FIRST])
                    change += sign * max(s.weak_edges[weak_edge, 2] - apart, 0) * s.weak_edges[weak_edge, 3]
        if sign < 0:
            for position in range(low, high):
                spare[position - low + (high - middle if position < middle else low - middle)] = at.order[
                    position
                ]
            for position in range(low, high):
                at.order[position] = spare[position - low]
                at.position[at.order[position]] = position
    return change


@_inner((*_STATE, int64))
def _flip(s: Annealing, at: Schedule, node: int) -> None:
    at.flipped[node] ^= 1
    for member in range(s.web_starts[node], s.web_starts[node + 1]):
        at.bank[s.webs[member]] ^= 1


@_compiled((*_STATE, _TABLE, _TABLE, _LIST, _TABLE, _LIST))
def _sweep(s: Annealing, at: Schedule, trace: Ints, log: Ints, spare: Ints, dice: Ints, regret: Ints) -> None:
    """Try one move for each row of dice: a step, two random numbers, and the rise in cost to put up with."""
    steps, nodes = s.steps, len(at.flipped)
    position = 0
    while position < len(steps):
        position += _replay(s, at, trace, log, 0, position, len(steps))[1]
    for roll in range(len(dice)):
        step, kind, luck, tolerance = dice[roll, 0], dice[roll, 1] & 15, dice[roll, 2], dice[roll, 3]
        here, node = at.position[step], -1
        low = middle = high = logged = change = 0
        if kind < 2 and nodes:
            node = luck % nodes
            heaviest = steps[s.uses[s.use_starts[node]], WEIGHT]
            _flip(s, at, node)
            for use in range(s.use_starts[node], s.use_starts[node + 1]):
                here = at.position[s.uses[use]]
                if logged + 2 * _REACH + len(steps) < len(log):
                    part, logged = _replay(s, at, trace, log, logged, here, here)
                    change += part * steps[s.uses[use], WEIGHT]
            change = change // heaviest + (_RENAME if at.flipped[node] else -_RENAME)
            regret[node] = change * heaviest
        else:
            exchanges = kind < 7 and steps[step, EXCHANGE] != 0
            if kind >= 4 or not exchanges:
                length = 1 if kind < 13 else 2 + (luck >> 20) % 7
                distance = 1 + (luck >> 8) % (_REACH >> (luck >> 1) % 6)
                low, middle, high = (here, here + length, here + length + distance)
                if luck & 1:
                    low, middle, high = (here - distance, here, here + length)
                if low < steps[step, FIRST] or high > steps[step, LAST] + 1:
                    continue
                crossed = False
                for position in range(middle, high):
                    later = at.order[position]
                    for edge in range(s.edge_starts[later], s.edge_starts[later + 1]):
                        crossed |= low <= at.position[s.edges[edge, 0]] < middle
                    if crossed:
                        break
                if crossed:
                    continue
                change = _rotate(s, at, low, middle, high, spare)
            at.exchanged[step] ^= exchanges
            part, logged = _replay(
                s, at, trace, log, 0, low if high else here, high + _SETTLE if high else here
            )
            change += part
            if change > tolerance:
                at.exchanged[step] ^= exchanges
        if change > tolerance:
            if node >= 0:
                _flip(s, at, node)
            elif high:
                _rotate(s, at, low, low + high - middle, high, spare)
            for entry in range(logged - 1, -1, -1):
                for column in range(_TRACED):
                    trace[log[entry, _TRACED], column] = log[entry, column]


def anneal(search: Annealing, schedule: Schedule, moves: int, temperature: float, seed: int) -> Ints:
    """Improve the schedule in place. Returns, by node, what having the other bank would cost.

    `temperature` is the one to start from, in cycles. Equal arguments give equal results.
    """
    count, sweeps = len(search.steps), 40
    trace = np.zeros((count + 1, _TRACED), np.int64)
    log = np.zeros((4 * count + 100 * _REACH, _TRACED + 1), np.int64)
    spare, regret = np.zeros(2 * _REACH, np.int64), np.zeros_like(schedule.flipped)
    random = np.random.RandomState(seed)  # this generator's stream is frozen across NumPy's releases
    for current in np.geomspace(temperature * CYCLE, 0.015 * CYCLE, sweeps):
        dice = random.randint(1 << 30, size=(moves // sweeps, 4), dtype=np.int64)
        dice[:, 0] %= count
        dice[:, 3] = random.standard_exponential(len(dice)) * current
        _sweep(search, schedule, trace, log, spare, dice, regret)
    return np.abs(regret)
