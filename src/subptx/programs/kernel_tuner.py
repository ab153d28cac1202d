"""Tuning one kernel of a capture: the searches, and the checks that a winner must pass on every saved launch.

A kernel gets up to three kinds of version. One serves nearly all its launches. One serves a single shape of
launch, where several shapes share the time. The last assumes nothing, for launches that the capture never
saw.
"""

import time
from functools import cached_property
from math import log, prod
from operator import call
from pathlib import Path
from typing import NamedTuple

from subptx.captures.contents import CapturedKernel, Replayed, Usage, shape_of
from subptx.captures.folder import Capture, store_code
from subptx.captures.replayer import Replayer
from subptx.errors import Error, Unsupported
from subptx.module import Cubin
from subptx.programs import passes
from subptx.programs.bounds import Bound, bound_of, mix_of, shape_on
from subptx.programs.coverage import Measured, overall
from subptx.programs.guards import (
    calls_through_pointers,
    described,
    may_wait_for_blocks,
    occupancy_guard,
    shape_guard,
)
from subptx.programs.moves import Setting
from subptx.programs.results import PROVED, TESTED, TunedKernel, Version
from subptx.programs.search import CONFIRMING, ORIGINAL, SEARCHING, STEP, Bench, Timed, search
from subptx.programs.winners import Winner
from subptx.ptx.guard import Configuration
from subptx.ptx.printer import format_module
from subptx.ptx.rewrites.rewrite import Context
from subptx.tuner.recipes import Candidate, rewritten
from subptx.tuner.source import Source, context_of, prepare
from subptx.verify.hazards import find_hazards
from subptx.workers import Workers, spread

LEAST_GAIN = 1.02
"""A build that gains less, or no more than the noise, is no winner."""
_MOST_LOSS = 0.99  # on another saved launch; past that, the build is kept to launches like its own
_NEARLY_ALL, _OWN_VERSION = 0.9, 0.15  # shares of a kernel's time
_FOR_REWRITES = 0.7  # of the budget, where the passes may gain too
_SCHEDULING_SECONDS = 6  # with less left, other schedules than the model's choice are not tried


class Options(NamedTuple):
    proved_only: bool = False
    workers: Workers = None
    ptxas: str | Path | None = None


class KernelTuner:
    def __init__(
        self, capture: Capture, kernel: CapturedKernel, replayer: Replayer, options: Options
    ) -> None:
        self._capture, self._kernel, self._options = capture, kernel, options
        self._cubin = capture.cubin(kernel)
        self._original = self._cubin.kernel(kernel.name)
        self._seconds = kernel.seconds_by_shape
        self._benches = [Bench(replayer, self._cubin, kernel.name, each) for each in kernel.by_cost()]
        self._source: Source | None = None
        self._context: Context | None = None
        self._reason = ""

    def _shape(self, usage: Usage) -> Configuration | None:
        return usage.configuration and shape_of(usage.configuration, self._kernel.saved)

    def tune(self, seconds: float) -> tuple[TunedKernel, tuple[Winner, ...]]:
        """Raises Error with the reason why it cannot be tuned."""
        if calls_through_pointers(self._original):
            raise Unsupported("it calls through pointers, whose values in memory are those of its own code")
        main = self._benches[0]
        baseline = main.measure([], SEARCHING)[1]
        start = time.monotonic()
        shapes = [shape_on(baseline.gpu, self._original, each.launch) for each in self._benches]
        bound = bound_of(baseline.gpu, shapes[0], main.launch, baseline.seconds, mix_of(self._original))
        self._prepare(baseline.repeatable)
        computes = bound in (Bound.ARITHMETIC, Bound.FEW_WARPS) or not self._source
        found: list[tuple[Bench, Timed]] = [(main, ORIGINAL)]
        if self._source and self._context:
            groups = self._groups()
            for number, (index, launches) in enumerate(groups, 1):
                setting = Setting(self._source, self._context, launches, shapes[index], bound)
                deadline = start + seconds * (_FOR_REWRITES if computes else 1) * (number + 1) / (
                    len(groups) + 1
                )
                first = found[0][1].candidate.recipe.having(
                    parameters=None, block=None, grid=None, merge=None, size=None
                )
                best = search(
                    self._benches[index],
                    setting,
                    first if number > 1 else None,
                    self._options.workers,
                    deadline,
                )
                found = [(main, best)] if number == 1 else [*found, (self._benches[index], best)]
        if computes:
            found[0] = (
                main,
                self._with_passes(main, found[0][1], max(start + seconds - time.monotonic(), seconds / 4)),
            )
        unguarded = main.best(
            ORIGINAL, [each for each in main.timed if not self._guarded(main, each.candidate).guard]
        )
        return self._result([*found[1:], found[0], (main, unguarded)], bound)

    def _prepare(self, repeatable: bool) -> None:
        kernel = self._kernel
        try:
            if self._options.proved_only:
                return
            if not repeatable or any(each.replayed is Replayed.UNREPEATABLE for each in kernel.saved):
                raise Unsupported("it leaves other bits on each run, so only proved builds were tried")
            if not kernel.ptx:
                raise Unsupported("it has no PTX, so only subptx's passes were tried")
            ptx = self._capture.code(kernel.ptx).decode(errors="surrogateescape")
            source = prepare(ptx, self._cubin, kernel.name, self._options.ptxas)
        except Error as error:
            self._reason = str(error)
            return
        self._source, self._context = source, context_of(source, self._original, kernel.pointers)

    def _groups(self) -> list[tuple[int, list[Configuration]]]:
        """For each search, the bench and the launches that its result must serve."""
        kernel, total, covered = self._kernel, self._kernel.seconds, 0.0
        common = set[Configuration | None]()
        for shape, seconds in sorted(self._seconds.items(), key=lambda item: -item[1]):
            if covered < _NEARLY_ALL * total:
                common.add(shape)
                covered += seconds
        groups = [(0, common)]
        for index, bench in enumerate(self._benches):
            own = {shape_of(bench.launch.configuration, kernel.saved)}
            if self._seconds[min(own)] >= _OWN_VERSION * total and all(own != shapes for _, shapes in groups):
                groups.append((index, {*own}))
        return [
            (
                index,
                [
                    self._benches[index].launch.configuration,
                    *(x.configuration for x in kernel.usage if x.configuration and self._shape(x) in shapes),
                ],
            )
            for index, shapes in groups
        ]

    def _with_passes(self, bench: Bench, best: Timed, seconds: float) -> Timed:
        original = ORIGINAL.candidate._replace(cubin=self._cubin.to_bytes())
        parents = [original, *[best.candidate] * (best is not ORIGINAL)]
        ways = [passes.optimized, *[passes.rescheduled] * (seconds >= _SCHEDULING_SECONDS)]
        tasks = [
            (way, parent, self._kernel.name, prod(bench.launch.configuration.block), seconds)
            for way in ways
            for parent in parents
        ]
        built = spread(call, tasks, self._options.workers, time.monotonic() + seconds)
        return bench.best(best, bench.add(each for _, candidates in built for each in candidates))

    def _guarded(self, bench: Bench, candidate: Candidate) -> Candidate:
        build = Cubin.from_bytes(candidate.cubin).resources(self._kernel.name)
        guard = occupancy_guard(build, self._original, bench.launch, self._may_wait)
        return candidate._replace(guard=candidate.guard & guard)

    @cached_property
    def _may_wait(self) -> bool:
        return may_wait_for_blocks(self._original)

    def _sound(self, candidate: Candidate) -> bool:
        """ptxas's own code can have hazards too."""
        try:
            return not find_hazards(Cubin.from_bytes(candidate.cubin).kernel(self._kernel.name))
        except Unsupported as error:
            self._reason = f"its fastest build could not be checked: {error}"
            return False

    def _confirmed(
        self, found: list[tuple[Bench, Timed]]
    ) -> tuple[list[tuple[Candidate, dict[Bench, float], float]], float]:
        """Those that gain when timed afresh, and match on every launch that they admit. Also the noise."""
        kept = {
            id(x.candidate): (bench, self._guarded(bench, x.candidate))
            for bench, x in found
            if x.speedup >= LEAST_GAIN
        }
        entrants = [(bench, each, dict[Bench, float]()) for bench, each in kept.values() if self._sound(each)]
        noises = {}
        for bench in self._benches if entrants else ():
            launch = bench.launch
            admitted = [
                each for each in entrants if each[1].guard.admits(launch.configuration, launch.allocation)
            ]
            trials, baseline = bench.measure([each for _, each, _ in admitted], CONFIRMING)
            noises[bench] = baseline.noise
            for (_, _, speedups), trial in zip(admitted, trials, strict=True):
                speedups[bench] = trial.speedup
                self._reason = (
                    f"its fastest build failed on another launch: {trial.rejected}"
                    if trial.rejected
                    else self._reason
                )
        confirmed = []
        for bench, candidate, speedups in entrants:
            if all(speedups.values()) and speedups.get(bench, 0) >= max(LEAST_GAIN, 1 + noises[bench]):
                if min(speedups.values()) < _MOST_LOSS:
                    candidate = candidate._replace(
                        guard=candidate.guard & shape_guard(self._kernel, bench.launch)
                    )
                confirmed.append((candidate, speedups, speedups[bench]))
        return confirmed, noises.get(self._benches[0], 0.0)

    def _result(
        self, found: list[tuple[Bench, Timed]], bound: Bound
    ) -> tuple[TunedKernel, tuple[Winner, ...]]:
        confirmed, noise = self._confirmed(found)
        # A version is dropped if a later one serves its launch about as well.
        confirmed = [
            (candidate, speedups, gain)
            for index, (candidate, speedups, gain) in enumerate(confirmed)
            if not any(
                all(later.get(x, 0) * STEP > speedups[x] for x in speedups)
                for _, later, _ in confirmed[index + 1 :]
            )
        ]
        kernel = self._kernel
        measured = [
            Measured(each.guard, {kernel.saved.index(x.launch): speedups[x] for x in speedups})
            for each, speedups, _ in confirmed
        ]
        speedup, served = overall(kernel, measured)
        versions = tuple(
            Version(
                tuple(change.kind for change in each.changes),
                self._shares(each),
                tuple(change.advice for change in each.changes if change.advice),
                tuple(described(each.guard)),
                gain,
                coverage,
                PROVED if each.proved else TESTED,
            )
            for (each, _, gain), coverage in zip(confirmed, served, strict=True)
        )
        reason = self._reason or "no build was faster" * (not versions)
        timed = sum(len(bench.timed) for bench in self._benches)
        result = TunedKernel(kernel.name, kernel.share, speedup, versions, reason, bound, noise, timed)
        return result, tuple(self._winner(each, gain) for each, _, gain in confirmed)

    def _shares(self, candidate: Candidate) -> tuple[float, ...]:
        """Each change's part of the gain, in proportion to what was lost without it."""
        timed = {
            each.candidate.changes: each.speedup for bench in self._benches[::-1] for each in bench.timed
        }
        whole, changes = timed.get(candidate.changes, 1.0), candidate.changes
        losses = [
            max(log(whole / timed.get(changes[:at] + changes[at + 1 :], 1.0)), 1e-3)
            for at in range(len(changes))
        ]
        return tuple(each / sum(losses) for each in losses)

    def _winner(self, candidate: Candidate, speedup: float) -> Winner:
        folder, compiler, ptx = self._capture.path, candidate.recipe.compiler, ""
        plain = not candidate.guard and passes.PASSES not in candidate.changes
        if (
            self._source
            and self._context
            and plain
            and (compiler or self._source.compiler)._replace(cutlass=False) == self._source.compiler
        ):
            module = rewritten(self._source, self._context, candidate.recipe)[0]
            ptx = store_code(folder, format_module(module).encode(errors="surrogateescape"), ".ptx")
        cubin = store_code(folder, candidate.cubin, ".cubin")
        cutlass = bool(compiler and compiler.cutlass)
        return Winner(
            cubin,
            candidate.guard,
            candidate.geometry,
            candidate.changes,
            candidate.proved,
            speedup,
            ptx,
            cutlass,
        )
