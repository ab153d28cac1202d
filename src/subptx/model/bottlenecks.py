"""What limits a loop, and how many warps would hide its latencies."""

from bisect import bisect_left

from subptx.model.loops import Model, Simulation
from subptx.model.records import CycleCause

CLOSE = 1.05  # latencies are hidden when more warps would gain less than this
_SATURATED = 0.75
_WAITS = {
    CycleCause.ARITHMETIC_LATENCY: "latency",
    CycleCause.UNIT_LATENCY: "latency",
    CycleCause.SHARED_LATENCY: "latency",
    CycleCause.BRANCH: "latency",
    CycleCause.WGMMA: "latency",
    CycleCause.GLOBAL_LATENCY: "global-latency",
    CycleCause.BARRIER: "barrier",
    CycleCause.FETCH: "instruction-fetch",
    CycleCause.READ_PORTS: "register-banks",
}


def waiting_of(loop: Simulation) -> str | None:
    """The kind of waiting that costs most."""
    waits: dict[str, float] = {}
    for cause, cycles in loop.causes.items():
        if cause in _WAITS:
            waits[_WAITS[cause]] = waits.get(_WAITS[cause], 0) + cycles
    return max(waits, key=waits.__getitem__, default=None)


def limiter_of(loop: Simulation) -> str:
    """The busiest resource, or where even that is often idle, what keeps it so."""
    return (loop.floor < _SATURATED * loop.cycles and waiting_of(loop)) or next(iter(loop.loads))


def warps_needed(model: Model, loop: Simulation) -> int | None:
    """The fewest warps on an SM that run a loop about as fast as the most do. None if those are too few."""
    machine = model.program.target.machine
    counts = range(machine.sub_cores, machine.max_warps + 1, machine.sub_cores)
    full = model.simulate(loop.loop, warps=counts[-1])
    if limiter_of(full).endswith("latency") and full.cycles > loop.floor / _SATURATED:
        fewer = model.simulate(loop.loop, warps=counts[-1] * 3 // 4)
        if fewer.cycles > CLOSE * full.cycles:
            return None

    def hidden(warps: int) -> bool:
        return model.simulate(loop.loop, warps=warps).cycles <= CLOSE * full.cycles

    return counts[bisect_left(counts[:-1], True, key=hidden)]
