"""The checks that a search's results must pass, on every saved launch, to become a kernel's versions."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

from subptx.captures.contents import CapturedKernel
from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.module import Cubin
from subptx.programs.guards import may_wait_for_blocks, occupancy_guard, shape_guard
from subptx.programs.search import CONFIRMING, STEP, Bench, Timed
from subptx.tuner.recipes import Candidate
from subptx.verify.hazards import find_hazards

LEAST_GAIN = 1.02
"""A build that gains less, or no more than the noise, is no winner."""
_MOST_LOSS = 0.99  # on another saved launch; past that, the build is kept to launches like its own
_LEAST_SHARE = 1e-3


class Confirmed(NamedTuple):
    candidate: Candidate
    bench: Bench  # that it was found on
    speedups: dict[Bench, float]  # on each that it admits; 0 where it failed

    @property
    def speedup(self) -> float:
        return self.speedups.get(self.bench, 0.0)

    @property
    def shares(self) -> tuple[float, ...]:
        """Each change's part of the gain, in proportion to what was lost without it."""
        timed, changes = {x.candidate.changes: x.speedup for x in self.bench.timed}, self.candidate.changes
        without = (timed.get(changes[:at] + changes[at + 1 :], 1.0) for at in range(len(changes)))
        losses = [max(log(timed.get(changes, 1.0) / each), _LEAST_SHARE) for each in without]
        return tuple(each / sum(losses) for each in losses)


class Confirmation:
    """`reason` says why a result was dropped, unless for its speed. `noise` is the first bench's."""

    def __init__(self, kernel: CapturedKernel, original: Kernel, benches: Sequence[Bench]) -> None:
        self._kernel, self._original, self._benches = kernel, original, benches
        self._may_wait = may_wait_for_blocks(original)
        self.reason, self.noise = "", 0.0

    def guarded(self, bench: Bench, candidate: Candidate) -> Candidate:
        """With the conditions that its register count adds."""
        build = Cubin.from_bytes(candidate.cubin).resources(self._kernel.name)
        guard = occupancy_guard(build, self._original, bench.launch, self._may_wait)
        return candidate._replace(guard=candidate.guard & guard)

    def versions(self, found: Sequence[tuple[Bench, Timed]]) -> list[Confirmed]:
        """Those that gain when timed afresh, unless a later one serves their launches about as well."""
        gaining = {
            (x.candidate.cubin, x.candidate.geometry): (bench, x.candidate)
            for bench, x in found
            if x.speedup >= LEAST_GAIN
        }
        entrants = [
            Confirmed(self.guarded(*each), each[0], {})
            for each in gaining.values()
            if self._is_sound(each[1])
        ]
        noises = {bench: self._measure(bench, entrants) for bench in self._benches if entrants}
        self.noise = noises.get(self._benches[0], 0.0)
        passed = [
            self._narrowed(x)
            for x in entrants
            if all(x.speedups.values()) and x.speedup >= max(LEAST_GAIN, 1 + noises[x.bench])
        ]
        return [
            each for at, each in enumerate(passed) if not any(_serves_for(x, each) for x in passed[at + 1 :])
        ]

    def _is_sound(self, candidate: Candidate) -> bool:
        """ptxas's own code can have hazards too."""
        try:
            findings = find_hazards(Cubin.from_bytes(candidate.cubin).kernel(self._kernel.name))
        except Unsupported as error:
            self.reason = f"its fastest build could not be checked: {error}"
            return False
        self.reason = f"its fastest build has a hazard: {findings[0].code}" if findings else self.reason
        return not findings

    def _measure(self, bench: Bench, entrants: list[Confirmed]) -> float:
        """Returns the noise."""
        launch = bench.launch
        admitted = [x for x in entrants if x.candidate.guard.admits(launch.configuration, launch.allocation)]
        trials, baseline = bench.measure([each.candidate for each in admitted], CONFIRMING)
        for each, trial in zip(admitted, trials, strict=True):
            each.speedups[bench] = trial.speedup
            if trial.rejected:
                self.reason = f"its fastest build failed on another launch: {trial.rejected}"
        return baseline.noise

    def _narrowed(self, version: Confirmed) -> Confirmed:
        candidate, bench, speedups = version
        if min(speedups.values()) >= _MOST_LOSS:
            return version
        guard = candidate.guard & shape_guard(self._kernel, bench.launch)
        kept = {x: speedups[x] for x in speedups if guard.admits(x.launch.configuration, x.launch.allocation)}
        return Confirmed(candidate._replace(guard=guard), bench, kept)


def _serves_for(later: Confirmed, earlier: Confirmed) -> bool:
    """It must assume no more, or launches that were not saved would lose their version."""
    as_fast = all(
        later.speedups.get(bench, 0) * STEP > speedup for bench, speedup in earlier.speedups.items()
    )
    return as_fast and earlier.candidate.guard & later.candidate.guard == earlier.candidate.guard
