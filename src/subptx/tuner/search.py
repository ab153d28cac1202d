"""The search: build, try, build on the best, and confirm the winner."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from subptx.api.module import Module
from subptx.errors import Error, Unsupported
from subptx.module import Cubin
from subptx.runtime.builds import Build
from subptx.tuner.building import Built, Objection, objection
from subptx.tuner.candidates import BuildTask, CandidatePool
from subptx.tuner.results import NOT_TIMED, TIMED, Candidate, Rejection, Tuned
from subptx.tuner.trials import FEWEST_LAUNCHES, Batch, Rig, Trial, TrialPlan

BUDGET = 60.0
BATCH_SIZE = 8  # or fewer, where a slow kernel would make a batch take over a tenth of the budget
FINALISTS = 5
RESCHEDULED = 2  # variants, besides the original, that get other schedules
LEAST_NOISE = 0.002  # two loads of the same code can differ by this much, though the control did not

# Seconds of timing for each build in a batch.
_TRIAL, _FINAL, _CONFIRMATION = 0.015, 0.04, 0.1
# The shares of the time that is left by which a pass must have compiled, tried, optimised and tried again.
_COMPILED, _RANKED, _OPTIMISED, _TRIED = 0.3, 0.45, 0.85, 0.95


class SearchSetup(NamedTuple):
    """Where candidates are measured, and where the winner goes."""

    rig: Rig
    launch: str  # a digest; a record's trials count only for the same launch on the same kind of GPU
    module_with: Callable[[Cubin], Module | None] = Module  # None if the cubin does not fit the file


def check_budget(budget: float) -> None:
    if not 0 < budget < math.inf:
        raise Error(f"the budget must be a number of seconds above 0, not {budget}")


class Search:
    """One search for the fastest build of a kernel. `run` carries it out."""

    def __init__(
        self, pool: CandidatePool, setup: SearchSetup, progress: Callable[[str], None] | None = None
    ) -> None:
        self._pool, self._setup, self._subject = pool, setup, pool.subject
        self._say = progress or (lambda _: None)
        self._build = Build.of(self._subject.cubin, self._subject.name)
        self._notes: list[str] = []
        self._comparable = True  # whether equal outputs say anything
        self._conditions = ""
        self._complete = False
        self._batch_size = BATCH_SIZE

    def run(self, deadline: float) -> Tuned:
        """Search until the monotonic deadline. The final and the confirmation may come after it."""
        self._say("Running the original")
        baseline = self._batch([], _TRIAL)
        self._conditions = f"{baseline.gpu}, {self._setup.launch}"
        affordable = (deadline - time.monotonic()) / 10 / (FEWEST_LAUNCHES * baseline.seconds)
        self._batch_size = max(1, min(BATCH_SIZE, int(affordable)))
        fault = objection(self._subject, self._pool.original, None)
        self._notes += [f"The original {fault.reason}."] if fault else []
        while time.monotonic() < deadline and self._pass(deadline):
            pass
        if fault and fault.outcome is Rejection.UNSUPPORTED and not self._pool.usable():
            raise Unsupported(f"{self._build.place}: {fault.reason}")
        # This is judged now, since the final may change which variants rank first.
        self._complete = not (self._compilations() or self._untried() or self._refinements(0))
        return self._conclude(baseline)

    def _pass(self, deadline: float) -> bool:
        """Whether it got anything done."""
        record, start = self._pool.record, time.monotonic()
        before = len(record.entries) + len(record.trials)

        def by(share: float) -> float:
            return start + share * (deadline - start)

        self._make("Compiling variants", self._compilations(), by(_COMPILED))
        self._try(by(_RANKED))
        self._make("Optimising", self._refinements((by(_OPTIMISED) - time.monotonic()) / 2), by(_OPTIMISED))
        self._try(by(_TRIED))
        return len(record.entries) + len(record.trials) > before

    def _compilations(self) -> list[BuildTask]:
        return self._pool.compilations() if self._comparable else []

    def _refinements(self, seconds: float) -> list[BuildTask]:
        """Our passes on the original and on each variant, the fastest first."""
        pool = self._pool
        parents = [pool.original, *(entry for entry in self._ranked() if not entry.parent)]
        best, rest = parents[: 1 + RESCHEDULED], parents[1 + RESCHEDULED :]
        return pool.optimisations(best) + pool.schedules(best, seconds) + pool.optimisations(rest)

    def _make(self, doing: str, tasks: Sequence[BuildTask], deadline: float) -> None:
        self._say(doing)
        for entry in self._pool.build(tasks, deadline):
            self._say(f"{doing}: {entry.label}")

    def _eligible(self) -> list[Built]:
        return [entry for entry in self._pool.usable() if entry.proved or self._comparable]

    def _trial(self, entry: Built) -> Trial | None:
        return self._pool.record.trials.get((self._conditions, entry.label))

    def _untried(self) -> list[Built]:
        return [entry for entry in self._eligible() if not self._trial(entry)]

    def _ranked(self) -> list[Built]:
        timed = {
            each: trial.speedup for each in self._eligible() if (trial := self._trial(each)) and trial.speedup
        }
        return sorted(timed, key=lambda entry: -timed[entry])

    def _record(self, trial: Trial) -> None:
        self._pool.record.add_trial(self._conditions, trial)

    def _try(self, deadline: float) -> None:
        untried = self._untried()
        size = self._batch_size
        batches = [untried[start : start + size] for start in range(0, len(untried), size)]
        for done, trial in enumerate(self._trials(batches, _TRIAL, deadline), 1):
            self._record(trial)
            self._say(f"Timing candidates: {done} of {len(untried)}")

    def _trials(
        self, batches: list[list[Built]], seconds: float, deadline: float = math.inf
    ) -> Iterator[Trial]:
        """A batch that fails is run again one by one, to find the culprit."""
        while batches and time.monotonic() < deadline:
            try:
                for batch in self._stream(batches, seconds, deadline):
                    batches = batches[1:]
                    yield from batch.trials
            except Error as error:
                self._batch([], 0)  # raises unless the original still runs
                failed, *batches = batches
                if len(failed) > 1:
                    batches = [[entry] for entry in failed] + batches
                else:
                    yield Trial(failed[0].label, None, f"fails to run: {error}", Rejection.FAILS_TO_RUN)

    def _stream(self, batches: list[list[Built]], seconds: float, deadline: float) -> Iterator[Batch]:
        builds = [[self._build.variant(entry.label, entry.cubin) for entry in batch] for batch in batches]
        for batch in self._setup.rig(TrialPlan(self._build, builds, seconds, deadline)):
            if self._comparable and not (batch.repeatable and batch.writes):
                self._comparable = False
                cause = "changes no argument" if batch.repeatable else "gives other bits from run to run"
                self._notes.append(f"The original {cause}, so it is tuned by proved changes alone.")
            yield batch

    def _batch(self, entries: list[Built], seconds: float) -> Batch:
        (batch,) = self._stream([entries], seconds, math.inf)
        return batch

    def _final(self) -> Built | None:
        """The best of the best, timed together. A proof is worth a loss that is within the noise."""
        ranked = self._ranked()
        proved = [entry for entry in ranked if entry.proved]
        late = sorted(self._untried(), key=lambda entry: not entry.parent)  # built as the time ran out
        places = min(FINALISTS, self._batch_size)
        finalists = list(dict.fromkeys(ranked[:places] + proved[:1] + late[:places]))
        if not finalists:
            return None
        self._say("Timing the finalists")
        for trial in self._trials([finalists], _FINAL):
            self._record(trial)
        speeds = {each: self._speedup(each) for each in self._ranked() if each in finalists}
        if not speeds:
            return self._final()
        return max(speeds, key=lambda entry: speeds[entry] + LEAST_NOISE * entry.proved)

    def _speedup(self, entry: Built) -> float:
        return ((trial := self._trial(entry)) and trial.speedup) or 0.0

    def _conclude(self, baseline: Batch) -> Tuned:
        while winner := self._final():
            self._say("Confirming the winner")
            parent = self._pool.parent(winner)
            module = self._setup.module_with(Cubin.from_bytes(winner.cubin, self._subject.cubin.source))
            no_room = None if module else Objection(Rejection.NO_ROOM, "does not fit the file")
            if fault := self._static_objection(winner, parent) or no_room:
                self._record(Trial(winner.label, None, fault.reason, fault.outcome))
                continue
            variant = None if winner.proved else parent or winner
            batch = self._batch(list(dict.fromkeys([winner, variant or winner])), _CONFIRMATION)
            if batch.trials[0].rejected:
                self._record(batch.trials[0])
            elif winner in self._eligible():
                speedup = batch.trials[0].speedup or 0.0
                if module and speedup > 1 + max(batch.noise, LEAST_NOISE):
                    compiler = (variant and batch.trials[-1].speedup) or 1.0
                    return self._result(module, winner, batch, speedup, compiler)
                self._notes.append(
                    f"The best candidate ({winner.label}) gave {speedup:.3f}x when run afresh."
                )
                baseline = batch
                break
        module = self._setup.module_with(self._subject.cubin)
        assert module
        return self._result(module, self._pool.original, baseline, 1.0, 1.0)

    def _static_objection(self, winner: Built, parent: Built | None) -> Objection | None:
        """The record may be from an earlier subptx, whose checks were weaker."""
        if winner.parent and not (parent and parent.cubin):
            return Objection(Rejection.OTHER, "its parent is not in the record")
        return objection(self._subject, winner, parent) or self._pool.rounding_objection(parent or winner)

    def _result(self, module: Module, winner: Built, batch: Batch, speedup: float, compiler: float) -> Tuned:
        if not self._subject.ptx:
            self._notes.append(
                "Compiler variants need a .cu or .ptx file, so only proved changes were tried."
            )
        candidates = map(self._candidate, self._pool.record.entries.values())
        return Tuned(
            module=module,
            name=self._subject.name,
            gpu=batch.gpu,
            winner=winner.label,
            proved=winner.proved,
            speedup=speedup,
            compiler_speedup=compiler,
            noise=max(batch.noise, LEAST_NOISE),
            seconds=batch.seconds,
            complete=self._complete,
            notes=tuple(self._notes),
            candidates=tuple(sorted(candidates, key=lambda each: -(each.speedup or 0))),
        )

    def _candidate(self, entry: Built) -> Candidate:
        trial = self._trial(entry) or Trial(entry.label)
        if not (entry.proved or self._comparable):
            trial = Trial(entry.label, None, "cannot be tested on this launch", Rejection.UNTESTABLE)
        registers = self._pool.registers.get(entry.label)
        rejected, outcome = (
            (entry.rejected, entry.outcome) if entry.rejected else (trial.rejected, trial.outcome)
        )
        outcome = (outcome or Rejection.OTHER) if rejected else TIMED if trial.speedup else NOT_TIMED
        return Candidate(entry.label, entry.proved, registers, trial.speedup, rejected, outcome)
