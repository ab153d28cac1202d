"""From times to a profile: each parameter gets the value with which the model matches its probes."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.calibration.harness import Probe, kernel_of
from subptx.calibration.probes import CORE, QUEUES, Experiment
from subptx.model.loops import Model, Setting
from subptx.model.profile import Profile

TOLERANCE = 0.15  # a probe that the model misses by more shows a rule that does not hold
_INDIFFERENT = 0.005  # a value stays as it is unless another is better by so much
_FEW = 8  # so many candidates are all tried
_TRIPS = 100


class Outcome(NamedTuple):
    """One experiment. The cycles are for one repeat of the probe that the model fits worst."""

    name: str
    shipped: int | None = None  # the parameter's value before, and after
    value: int | None = None
    measured: float | None = None
    modelled: float | None = None
    skipped: str | None = None  # why it was not measured

    @property
    def error(self) -> float:
        """How far the model is from the GPU, as a share."""
        return abs(self.modelled / self.measured - 1) if self.modelled and self.measured else 0.0


@dataclass(frozen=True)
class Calibration:
    """A profile, and how well the model does with it."""

    profile: Profile
    outcomes: tuple[Outcome, ...]

    @property
    def misses(self) -> list[Outcome]:
        """The experiments that the model does not explain."""
        return [outcome for outcome in self.outcomes if outcome.error > TOLERANCE]


def fit(
    start: Profile, arch: str, experiments: Sequence[Experiment], times: Mapping[Probe, float | str]
) -> Calibration:
    """`times` has each probe's cycles, or why there are none. What was not measured keeps its value."""
    measured = {probe: cycles for probe, cycles in times.items() if not isinstance(cycles, str)}
    programs = {probe: Program(kernel_of(probe, arch, _TRIPS)) for probe in measured}

    def modelled(profile: Profile, probe: Probe) -> float:
        return Model(programs[probe], Setting(probe.threads, blocks=1, profile=profile)).simulate(0).cycles

    def reason(experiment: Experiment) -> str | None:
        return next((str(times[probe]) for probe in experiment.probes if probe not in measured), None)

    def errors(profile: Profile, experiment: Experiment) -> list[float]:
        return [modelled(profile, probe) / measured[probe] - 1 for probe in experiment.probes]

    profile = start
    for experiment in experiments:
        if experiment.candidates and not reason(experiment):
            profile = _best(profile, experiment, errors)

    def outcome(experiment: Experiment) -> Outcome:
        if skipped := reason(experiment):
            return Outcome(experiment.name, skipped=skipped)
        old, new = (_value(each, experiment) if experiment.candidates else None for each in (start, profile))
        outcomes = (
            Outcome(experiment.name, old, new, measured[p] / p.repeats, modelled(profile, p) / p.repeats)
            for p in experiment.probes
        )
        return max(outcomes, key=lambda each: each.error)

    return Calibration(profile, tuple(map(outcome, experiments)))


def _best(
    profile: Profile, experiment: Experiment, errors: Callable[[Profile, Experiment], list[float]]
) -> Profile:
    @cache
    def signed(value: int) -> list[float]:
        return errors(_with(profile, experiment, value), experiment)

    def miss(value: int) -> float:
        return sum(map(abs, signed(value)))

    old, candidates = _value(profile, experiment), experiment.candidates
    if miss(old) <= _INDIFFERENT:
        return profile
    if len(candidates) > _FEW:
        sign = -1 if experiment.table == QUEUES else 1  # only a longer queue makes things faster

        def excess(value: int) -> float:
            return sign * sum(signed(value))

        end = bisect_left(candidates, old) + 1
        while end < len(candidates) and excess(candidates[end - 1]) < 0:  # large values are slow to simulate
            end *= 2
        crossing = bisect_left(candidates[:end], 0.0, key=excess)
        candidates = candidates[max(crossing - 1, 0) : crossing + 1]
    best = min(candidates, key=miss)
    return _with(profile, experiment, best if miss(best) < miss(old) - _INDIFFERENT else old)


def _value(profile: Profile, experiment: Experiment) -> int:
    if experiment.table == QUEUES:
        return profile.queues[experiment.field]
    return int(
        getattr(
            profile.core if experiment.table == CORE else profile.costs[experiment.table], experiment.field
        )
    )


def _with(profile: Profile, experiment: Experiment, value: int) -> Profile:
    return profile.changed({experiment.table: {experiment.field: value}})
