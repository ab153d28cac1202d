"""The scene for a kernel whose launch is not known: its main loop, on made-up parameters."""

from collections import defaultdict

import numpy as np

from subptx.model.accesses import Pattern, is_shared, most_bytes, sectors_of
from subptx.model.bottlenecks import limiter_of
from subptx.model.dataflow import Dataflow
from subptx.model.findings.limits import TENSOR_CORES
from subptx.model.findings.scene import Scene
from subptx.model.loops import Model, Simulation
from subptx.model.roles import Role
from subptx.model.streaming import BYTES_PER_CYCLE, streaming_cycles
from subptx.model.trace import Doubt
from subptx.model.what_if import WhatIf
from subptx.module.origins import Origins

_MULTIPLIES = 0.6
"""Tensor cores that are so busy are the bound. The rest of the time is a matter of overlap with them."""
_STREAMS = 1.5
"""Data may be in cache, so bandwidth is the bound only if it takes so many times the core's cycles."""


def loop_scene(model: Model, main: Simulation, roles: list[Role], origins: Origins) -> tuple[Scene, float]:
    """With the cycles that a trip's bytes need if they all come from device memory."""
    streaming = streaming_cycles(model, Dataflow(model.program), {main.loop: main.runs})
    floor = streaming if streaming >= _STREAMS * main.cycles else 0
    patterns = _patterns(model, main)

    def gain(change: WhatIf) -> float:
        after = model.simulate(main.loop, change=change).cycles if change.is_simulated else main.cycles
        left = min(floor, most_bytes(patterns, main.runs, change.coalesced) / BYTES_PER_CYCLE)
        return max(main.cycles, floor) / max(after * change.time, left)

    busiest = next(iter(main.loads))
    multiplies = busiest in TENSOR_CORES and main.floor >= _MULTIPLIES * main.cycles
    bound = "dram" if floor else busiest if multiplies else limiter_of(main)
    return Scene(model, main, bound, patterns, gain, roles, origins), streaming


def _patterns(model: Model, main: Simulation) -> dict[int, Pattern]:
    """Addresses that come from data are left out, since the model makes them up."""
    effects, guessed = model.program.effects, main.doubts.get(Doubt.DATA_ADDRESS, set())
    sectors = defaultdict(list)
    for visit in model.traced(main.loop)[0].visits:
        if visit.addresses is not None and visit.threads is not None and visit.threads.any():
            addresses = np.zeros(len(visit.threads), np.int64)
            addresses[visit.threads] = visit.addresses
            sectors[visit.index].append(sectors_of(effects[visit.index], addresses, visit.threads))
    patterns = {
        i: Pattern(passes) for i, passes in main.passes.items() if is_shared(effects[i]) and i not in guessed
    }
    return patterns | {
        i: Pattern(main.passes.get(i, 1), *np.mean(rows, axis=0)) for i, rows in sectors.items()
    }
