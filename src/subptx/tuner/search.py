"""The search: build, try, build on the best, and confirm the winner."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from subptx.api.module import Module
from subptx.errors import Error, Unsupported
from subptx.module import Cubin
from subptx.runtime.builds import Build
from subptx.tuner.building import Entry, objection
from subptx.tuner.results import Candidate, Tuned
from subptx.tuner.stock import Stock, Task
from subptx.tuner.trials import FEWEST_LAUNCHES, Heat, Plan, Rig, Trial

BUDGET = 60.0
HEAT_SIZE = 8  # or fewer, where a slow kernel would make a heat take over a tenth of the budget
FINALISTS = 5
RESCHEDULED = 2  # variants, besides the original, that get other schedules
LEAST_NOISE = 0.002  # two loads of the same code can differ by this much, though the control did not

# Seconds of timing for each build in a heat.
_TRIAL, _FINAL, _CONFIRMATION = 0.015, 0.04, 0.1
# The shares of the time that is left by which a pass must have compiled, tried, optimised and tried again.
_COMPILED, _RANKED, _OPTIMISED, _TRIED = 0.3, 0.45, 0.85, 0.95


class Setting(NamedTuple):
    """Where candidates are measured, and where the winner goes."""

    rig: Rig
    launch: str  # a digest; a record's trials count only for the same launch on the same kind of GPU
    module_with: Callable[[Cubin], Module | None] = Module  # None if the cubin does not fit the file


def check_budget(budget: float) -> None:
    if not 0 < budget < math.inf:
        raise Error(f"the budget must be a number of seconds above 0, not {budget}")


class Search:
    def __init__(self, stock: Stock, setting: Setting, progress: Callable[[str], None] | None = None) -> None:
        self._stock, self._setting, self._subject = stock, setting, stock.subject
        self._say = progress or (lambda _: None)
        self._build = Build.of(self._subject.cubin, self._subject.name)
        self._notes: list[str] = []
        self._comparable = True  # whether equal outputs say anything
        self._conditions = ""
        self._heat_size = HEAT_SIZE

    def run(self, deadline: float) -> Tuned:
        """Search until the monotonic deadline. The final and the confirmation may come after it."""
        self._say("Running the original")
        baseline = self._heat([], _TRIAL)
        self._conditions = f"{baseline.gpu}, {self._setting.launch}"
        affordable = (deadline - time.monotonic()) / 10 / (FEWEST_LAUNCHES * baseline.seconds)
        self._heat_size = max(1, min(HEAT_SIZE, int(affordable)))
        fault = objection(self._subject, self._stock.original, None)
        self._notes += [f"The original {fault}."] if fault else []
        while time.monotonic() < deadline and self._pass(deadline):
            pass
        if fault.startswith("cannot be checked") and not self._stock.usable():
            raise Unsupported(f"{self._build.place}: {fault}")
        return self._conclude(baseline)

    def _pass(self, deadline: float) -> bool:
        """Whether it got anything done."""
        record, start = self._stock.record, time.monotonic()
        before = len(record.entries) + len(record.trials)

        def by(share: float) -> float:
            return start + share * (deadline - start)

        self._make("Compiling variants", self._compilations(), by(_COMPILED))
        self._try(by(_RANKED))
        self._make("Optimising", self._refinements((by(_OPTIMISED) - time.monotonic()) / 2), by(_OPTIMISED))
        self._try(by(_TRIED))
        return len(record.entries) + len(record.trials) > before

    def _compilations(self) -> list[Task]:
        return self._stock.compilations() if self._comparable else []

    def _refinements(self, seconds: float) -> list[Task]:
        """Our passes on the original and on each variant, the fastest first."""
        stock = self._stock
        parents = [stock.original, *(entry for entry in self._ranked() if not entry.parent)]
        best, rest = parents[: 1 + RESCHEDULED], parents[1 + RESCHEDULED :]
        return stock.optimisations(best) + stock.schedules(best, seconds) + stock.optimisations(rest)

    def _make(self, doing: str, tasks: Sequence[Task], deadline: float) -> None:
        self._say(doing)
        for entry in self._stock.build(tasks, deadline):
            self._say(f"{doing}: {entry.label}")

    def _eligible(self) -> list[Entry]:
        return [entry for entry in self._stock.usable() if entry.proved or self._comparable]

    def _trial(self, entry: Entry) -> Trial | None:
        return self._stock.record.trials.get((self._conditions, entry.label))

    def _untried(self) -> list[Entry]:
        return [entry for entry in self._eligible() if not self._trial(entry)]

    def _ranked(self) -> list[Entry]:
        timed = {
            each: trial.speedup for each in self._eligible() if (trial := self._trial(each)) and trial.speedup
        }
        return sorted(timed, key=lambda entry: -timed[entry])

    def _record(self, trial: Trial) -> None:
        self._stock.record.add_trial(self._conditions, trial)

    def _try(self, deadline: float) -> None:
        untried = self._untried()
        size = self._heat_size
        heats = [untried[start : start + size] for start in range(0, len(untried), size)]
        for done, trial in enumerate(self._trials(heats, _TRIAL, deadline), 1):
            self._record(trial)
            self._say(f"Timing candidates: {done} of {len(untried)}")

    def _trials(
        self, heats: list[list[Entry]], seconds: float, deadline: float = math.inf
    ) -> Iterator[Trial]:
        """A heat that fails is run again one by one, to find the culprit."""
        while heats and time.monotonic() < deadline:
            try:
                for heat in self._stream(heats, seconds, deadline):
                    heats = heats[1:]
                    yield from heat.trials
            except Error as error:
                self._heat([], 0)  # raises unless the original still runs
                failed, *heats = heats
                if len(failed) > 1:
                    heats = [[entry] for entry in failed] + heats
                else:
                    yield Trial(failed[0].label, rejected=f"fails to run: {error}")

    def _stream(self, heats: list[list[Entry]], seconds: float, deadline: float) -> Iterator[Heat]:
        builds = [[self._build.variant(entry.label, entry.cubin) for entry in heat] for heat in heats]
        for heat in self._setting.rig(Plan(self._build, builds, seconds, deadline)):
            if self._comparable and not (heat.repeatable and heat.writes):
                self._comparable = False
                cause = "changes no argument" if heat.repeatable else "gives other bits from run to run"
                self._notes.append(f"The original {cause}, so it is tuned by proved changes alone.")
            yield heat

    def _heat(self, entries: list[Entry], seconds: float) -> Heat:
        (heat,) = self._stream([entries], seconds, math.inf)
        return heat

    def _final(self) -> Entry | None:
        """The best of the best, timed together. A proof is worth a loss that is within the noise."""
        ranked = self._ranked()
        proved = [entry for entry in ranked if entry.proved]
        late = sorted(self._untried(), key=lambda entry: not entry.parent)  # built as the time ran out
        places = min(FINALISTS, self._heat_size)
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

    def _speedup(self, entry: Entry) -> float:
        return ((trial := self._trial(entry)) and trial.speedup) or 0.0

    def _conclude(self, baseline: Heat) -> Tuned:
        while winner := self._final():
            self._say("Confirming the winner")
            parent = self._stock.parent(winner)
            module = self._setting.module_with(Cubin.from_bytes(winner.cubin, self._subject.cubin.source))
            if reason := self._static_objection(winner, parent) or (
                "" if module else "does not fit the file"
            ):
                self._record(Trial(winner.label, rejected=reason))
                continue
            variant = None if winner.proved else parent or winner
            heat = self._heat(list(dict.fromkeys([winner, variant or winner])), _CONFIRMATION)
            if heat.trials[0].rejected:
                self._record(heat.trials[0])
            elif winner in self._eligible():
                speedup = heat.trials[0].speedup or 0.0
                if module and speedup > 1 + max(heat.noise, LEAST_NOISE):
                    compiler = (variant and heat.trials[-1].speedup) or 1.0
                    return self._result(module, winner, heat, speedup, compiler)
                self._notes.append(
                    f"The best candidate ({winner.label}) gave {speedup:.3f}x when run afresh."
                )
                baseline = heat
                break
        module = self._setting.module_with(self._subject.cubin)
        assert module
        return self._result(module, self._stock.original, baseline, 1.0, 1.0)

    def _static_objection(self, winner: Entry, parent: Entry | None) -> str:
        """The record may be from an earlier subptx, whose checks were weaker."""
        if winner.parent and not (parent and parent.cubin):
            return "its parent is not in the record"
        return objection(self._subject, winner, parent)

    def _result(self, module: Module, winner: Entry, heat: Heat, speedup: float, compiler: float) -> Tuned:
        if not self._subject.ptx:
            self._notes.append(
                "Compiler variants need a .cu or .ptx file, so only proved changes were tried."
            )
        candidates = map(self._candidate, self._stock.record.entries.values())
        return Tuned(
            module=module,
            name=self._subject.name,
            gpu=heat.gpu,
            winner=winner.label,
            proved=winner.proved,
            speedup=speedup,
            compiler_speedup=compiler,
            noise=max(heat.noise, LEAST_NOISE),
            seconds=heat.seconds,
            complete=not (self._compilations() or self._untried() or self._refinements(0)),
            notes=tuple(self._notes),
            candidates=tuple(sorted(candidates, key=lambda each: -(each.speedup or 0))),
        )

    def _candidate(self, entry: Entry) -> Candidate:
        trial = self._trial(entry) or Trial(entry.label)
        if not (entry.proved or self._comparable):
            trial = Trial(entry.label, rejected="cannot be tested on this launch")
        registers = self._stock.registers.get(entry.label)
        return Candidate(
            entry.label, entry.proved, registers, trial.speedup, entry.rejected or trial.rejected
        )
