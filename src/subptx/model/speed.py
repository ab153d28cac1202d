"""A profile as the scheduler and the quick estimate use it: each instruction's latency, each unit's rate.

The profile has what a lone warp sees, and the simulator works out the queueing itself. These users do not, so
the policy's allowances are added here.
"""

from functools import cache
from typing import NamedTuple

from subptx import policy
from subptx.ir import Action, Effects, Space, Traits
from subptx.model.profile import Cost, Profile, rates_for
from subptx.target import target_for

_UNITS = ("alu", "imad", "uniform", "xu", "lsu", "half", "fp64", "tensor", "fma")
"""The units whose rates can bound a loop. Any other is taken to accept an instruction in every cycle."""
_BEYOND_THE_SM = frozenset({Space.GLOBAL, Space.GENERIC, Space.TEXTURE})


class Latencies(NamedTuple):
    """The usual cycles from a variable-latency operation's issue until each of its scoreboards drops."""

    read: int
    write: int


class Speed:
    """The rates and latencies of one GPU."""

    def __init__(self, arch: str, profile: Profile) -> None:
        profile.require(arch)
        self._profile = profile
        self._latencies: dict[Traits, Latencies] = {}
        sub_cores = target_for(arch).machine.sub_cores
        intervals = {unit: _interval(profile.costs.get(unit, Cost()), sub_cores) for unit in _UNITS}
        self.intervals = {unit: cycles for unit, cycles in intervals.items() if cycles > 1}
        """By unit, the cycles between two instructions of a sub-core, where that is more than 1."""

    def latencies(self, effects: Effects) -> Latencies:
        """How long an instruction holds its scoreboards, among other warps."""
        traits = effects.traits
        if traits not in self._latencies:
            cost = self._profile.cost_of(effects)
            read = cost.release + policy.READ_QUEUEING * bool(cost.data_path)
            self._latencies[traits] = Latencies(read, self._write_latency(traits, cost))
        return self._latencies[traits]

    def busy_cycles(self, effects: Effects) -> int:
        """How long an instruction occupies its sub-core's share of its unit."""
        if effects.traits.action is Action.WGMMA:
            return wgmma_columns(effects.modifiers) // 2
        return self.intervals.get(effects.traits.unit, 1)

    def _write_latency(self, traits: Traits, cost: Cost) -> int:
        core = self._profile.core
        if traits.reads & _BEYOND_THE_SM and not traits.asynchronous:  # no register waits for a copy
            mean = policy.L2_HIT_RATE * core.l2_latency + (1 - policy.L2_HIT_RATE) * core.global_latency
            return round(mean) + policy.LOAD_QUEUEING
        if traits.loads(Space.SHARED, Space.CONSTANT):  # these differ by far less than their queueing does
            return self._profile.costs.get("lsu", cost).latency + policy.LOAD_QUEUEING
        return cost.latency + (policy.LOAD_QUEUEING if traits.action is Action.LOAD else policy.UNIT_QUEUEING)


def speed_for(arch: str, profile: Profile | None = None) -> Speed:
    """From a profile that `subptx calibrate` wrote, or else from the one that ships for the architecture."""
    return Speed(arch, profile) if profile else _shipped(arch)


def wgmma_columns(modifiers: tuple[str, ...]) -> int:
    """The width of a wgmma, which its time grows with: 128 for the shape 64x128x16."""
    return int(next(modifier for modifier in modifiers if modifier.count("x") == 2).split("x")[1])


@cache
def _shipped(arch: str) -> Speed:
    return Speed(arch, rates_for(arch))


def _interval(cost: Cost, sub_cores: int) -> int:
    """A spare pipe doubles the rate, and the path to shared memory serves the sub-cores in turn."""
    return max(cost.interval // (2 if cost.spare else 1), cost.data_path * sub_cores)
