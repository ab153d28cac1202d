"""The greedy search for one launch: try a round of recipes, move to the best, and go on while that gains."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from subptx.captures.contents import SavedLaunch
from subptx.captures.replayer import Replayer, code_of
from subptx.captures.trials import Baseline, Effort, Trial, try_builds
from subptx.module import Cubin
from subptx.programs.moves import Moves, Setting
from subptx.ptx.geometry import Geometry
from subptx.tuner.recipes import Candidate, Recipe, build
from subptx.workers import Workers, spread

SEARCHING, COMPARING, CONFIRMING = Effort(2, 0.003), Effort(4, 0.02), Effort(7, 0.05)
STEP = 1.007
"""What one more rewrite must gain to be kept."""
_BATCH = 16
_CONTENDERS = 4  # of a round, that are timed again at greater length
_MOST_ROUNDS = 6


class Timed(NamedTuple):
    candidate: Candidate
    speedup: float

    @property
    def score(self) -> float:
        """Of two that are about as fast, the simpler one wins: it assumes less, and is easier to explain."""
        return float(self.speedup / STEP ** len(self.candidate.changes))


ORIGINAL = Timed(Candidate(Recipe(), proved=True), 1.0)


class Bench:
    """One saved launch, and every candidate that has been timed on it."""

    def __init__(self, replayer: Replayer, cubin: Cubin, name: str, launch: SavedLaunch) -> None:
        self.launch, self._replayer, self._name = launch, replayer, name
        self._subject = replayer.subject(cubin, name, launch)
        self._codes = {(cubin.code(name), cubin.resources(name).registers, Geometry()): ORIGINAL.speedup}
        self.timed: list[Timed] = []
        self.rejections: Counter[str] = Counter()

    def measure(self, candidates: Sequence[Candidate], effort: Effort) -> tuple[list[Trial], Baseline]:
        codes = [code_of(Cubin.from_bytes(x.cubin), self._name, self.launch, x.geometry) for x in candidates]
        return try_builds(self._replayer, self._subject, codes, effort)

    def add(self, candidates: Iterable[Candidate]) -> list[Timed]:
        """Time them in batches as they come. Code that has been timed before is not run again."""
        start, waiting = len(self.timed), iter(candidates)
        while batch := list(islice(waiting, _BATCH)):
            self.rejections.update(each.rejected for each in batch if each.rejected)
            usable = [
                x
                for x in batch
                if x.cubin and x.guard.admits(self.launch.configuration, self.launch.allocation)
            ]
            keys = list(map(self._key, usable))
            fresh = {key: each for key, each in zip(keys, usable, strict=True) if key not in self._codes}
            effort = SEARCHING._replace(best=max(self._codes.values()))
            for key, trial in zip(
                fresh, self.measure(list(fresh.values()), effort)[0] if fresh else (), strict=True
            ):
                self._codes[key] = trial.speedup
                self.rejections.update([trial.rejected] * bool(trial.rejected))
            self.timed += [
                Timed(x, self._codes[key]) for key, x in zip(keys, usable, strict=True) if self._codes[key]
            ]
        return self.timed[start:]

    def _key(self, candidate: Candidate) -> tuple[bytes, int, Geometry]:
        cubin = Cubin.from_bytes(candidate.cubin)
        return cubin.code(self._name), cubin.resources(self._name).registers, candidate.geometry

    def best(self, holder: Timed, challengers: Iterable[Timed]) -> Timed:
        """The first of many short timings is partly luck, so the leaders meet the holder again."""
        leaders = sorted(
            (each for each in challengers if each.score > holder.score), key=lambda each: -each.score
        )
        distinct: dict[object, Candidate] = {}
        for each in leaders:
            distinct.setdefault(self._key(each.candidate), each.candidate)
        rivals = list(distinct.values())[:_CONTENDERS]
        if not rivals:
            return holder
        rivals = [holder.candidate] * (holder is not ORIGINAL) + rivals
        trials = self.measure(rivals, COMPARING)[0]
        again = [Timed(each, trial.speedup) for each, trial in zip(rivals, trials, strict=True)]
        self._codes |= {self._key(each.candidate): each.speedup for each in again}
        return max([ORIGINAL, *again], key=lambda each: each.score)


def search(bench: Bench, setting: Setting, start: Recipe | None, workers: Workers, deadline: float) -> Timed:
    """From `start`, or with None from the first round. Builds go on in the workers while the GPU times."""
    moves, tried, best = Moves(setting), set[Recipe](), ORIGINAL

    def built(recipes: Iterable[Recipe], deadline: float | None) -> Iterator[Candidate]:
        fresh = [each for each in dict.fromkeys(recipes) if each not in tried]
        tried.update(fresh)
        tasks = [(setting.source, setting.context, each) for each in fresh]
        return (candidate for _, candidate in spread(build, tasks, workers, deadline))

    recipes = moves.first() if start is None else [start, *moves.around(start)]
    for number in range(_MOST_ROUNDS):
        earlier, timed = best, bench.add(built(recipes, deadline))
        best = bench.best(best, timed)
        # If nothing gains alone, two rewrites together still may.
        centre = (
            max(timed, key=lambda each: each.speedup, default=best)
            if best is ORIGINAL and not number
            else best
        )
        if time.monotonic() > deadline or (number and best.candidate.recipe == earlier.candidate.recipe):
            break
        recipes = moves.around(centre.candidate.recipe)
    general = best.candidate.recipe.having(parameters=None, grid=None)  # for launches that were not captured
    unguarded = general.having(block=None, pointers=None, merge=None, bounds=None, size=None)
    last = [*moves.simpler(best.candidate.recipe), general, unguarded]
    return bench.best(best, bench.add(built(last, None)))
