"""Tuning one kernel of a capture.

A kernel gets several versions, from the most particular to the most general: one for each common shape of
launch, one for nearly all its launches, one for other values and grids, and one that assumes nothing.
"""

import time
from math import prod
from operator import call
from pathlib import Path
from typing import NamedTuple

from subptx.api.problems import saved_problem
from subptx.captures.contents import CapturedKernel, Replayed, shape_of
from subptx.captures.folder import Capture, store_code
from subptx.captures.replayer import Replayer
from subptx.captures.trials import Gpu
from subptx.errors import Error, Unsupported
from subptx.programs import passes
from subptx.programs.bounds import Bound, bound_of, mix_of, shape_on
from subptx.programs.confirmation import Confirmation, Confirmed
from subptx.programs.coverage import Measured, overall
from subptx.programs.guards import calls_through_pointers, described, is_for_one_problem
from subptx.programs.moves import Setting
from subptx.programs.results import PROVED, TESTED, TunedKernel, Version
from subptx.programs.search import ORIGINAL, SEARCHING, Bench, Timed, search
from subptx.programs.winners import Winner
from subptx.ptx.guard import Configuration
from subptx.ptx.printer import format_module
from subptx.ptx.rewrites.rewrite import Context
from subptx.tuner.recipes import rewritten
from subptx.tuner.source import Source, context_of, prepare
from subptx.workers import Workers, spread

_NEARLY_ALL, _OWN_VERSION = 0.9, 0.15  # shares of a kernel's time
_FOR_REWRITES = 0.7  # of the budget, where the passes may gain too
_SCHEDULING_SECONDS = 6  # with less left, other schedules than the model's choice are not tried
_OF_ONE_SHAPE = dict.fromkeys(("parameters", "block", "grid", "merge", "size"))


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
        self._benches = [Bench(replayer, self._cubin, kernel.name, each) for each in kernel.by_cost()]
        self._prepared: tuple[Source, Context] | None = None
        self._reason = ""

    def tune(self, seconds: float) -> tuple[TunedKernel, tuple[Winner, ...]]:
        """Raises Error with the reason why it cannot be tuned."""
        if calls_through_pointers(self._original):
            raise Unsupported("it calls through pointers, whose values in memory are those of its own code")
        main = self._benches[0]
        baseline, start = main.measure([], SEARCHING)[1], time.monotonic()
        shape = shape_on(baseline.gpu, self._original, main.launch)
        bound = bound_of(baseline.gpu, shape, main.launch, baseline.seconds, mix_of(self._original))
        self._prepare(baseline.repeatable)
        computes = bound in (Bound.ARITHMETIC, Bound.FEW_WARPS) or not self._prepared
        (_, best), *others = self._searches(
            baseline.gpu, bound, start, seconds * (_FOR_REWRITES if computes else 1)
        )
        if computes:
            best = self._with_passes(main, best, max(start + seconds - time.monotonic(), seconds / 4))
        confirmation = Confirmation(self._kernel, self._original, self._benches)
        guards = [(each, confirmation.guarded(main, each.candidate).guard) for each in main.timed]
        unguarded = main.best(ORIGINAL, [each for each, guard in guards if not guard])
        general = main.best(unguarded, [each for each, guard in guards if not is_for_one_problem(guard)])
        versions = confirmation.versions([*others, (main, best), (main, general), (main, unguarded)])
        self._reason = confirmation.reason or self._reason
        return self._result(versions, bound, confirmation.noise), tuple(map(self._winner, versions))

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
        self._prepared = source, context_of(source, self._original, kernel.pointers)

    def _searches(self, gpu: Gpu, bound: Bound, start: float, seconds: float) -> list[tuple[Bench, Timed]]:
        """The first serves nearly all launches, and gets double the time. The others start from its best."""
        if not self._prepared:
            return [(self._benches[0], ORIGINAL)]
        found: list[tuple[Bench, Timed]] = []
        groups = self._groups()
        for parts, (bench, shapes) in enumerate(groups, 2):
            usage = (x for x in self._kernel.usage if shape_of(x.configuration, self._kernel.saved) in shapes)
            launches = [bench.launch.configuration, *(x for each in usage for x in each.configurations)]
            setting = Setting(*self._prepared, launches, shape_on(gpu, self._original, bench.launch), bound)
            first = found[0][1].candidate.recipe.having(**_OF_ONE_SHAPE) if found else None
            deadline = start + seconds * parts / (len(groups) + 1)
            found.append((bench, search(bench, setting, first, self._options.workers, deadline)))
        return found

    def _groups(self) -> list[tuple[Bench, set[Configuration]]]:
        """For each search, its bench and the shapes of launch that its result must serve."""
        seconds, total = self._kernel.seconds_by_shape, self._kernel.seconds
        common, covered = set[Configuration](), 0.0
        for shape in sorted(seconds, key=lambda each: -seconds[each]):
            if covered < _NEARLY_ALL * total:
                common.add(shape)
                covered += seconds[shape]
        groups = [(self._benches[0], common)]
        for bench in self._benches:
            own = shape_of(bench.launch.configuration, self._kernel.saved)
            if seconds[own] >= _OWN_VERSION * total and all({own} != shapes for _, shapes in groups):
                groups.append((bench, {own}))
        return groups

    def _with_passes(self, bench: Bench, best: Timed, seconds: float) -> Timed:
        original = ORIGINAL.candidate._replace(cubin=self._cubin.to_bytes())
        parents = [original, *[best.candidate] * (best is not ORIGINAL)]
        ways = [passes.optimized, *[passes.rescheduled] * (seconds >= _SCHEDULING_SECONDS)]
        threads = prod(bench.launch.configuration.block)
        name = self._kernel.name
        tasks: list[tuple[object, ...]] = [
            (x, parent, name, threads, seconds) for x in ways for parent in parents
        ]
        if not self._prepared:  # otherwise the rewrites of its PTX have tried the like
            problem = saved_problem(self._capture, self._kernel, bench.launch, self._cubin)
            tasks.insert(0, (passes.for_memory, original, name, problem, self._capture.gpu))
        built = spread(call, tasks, self._options.workers, time.monotonic() + seconds)
        return bench.best(best, bench.add(each for _, candidates in built for each in candidates))

    def _result(self, confirmed: list[Confirmed], bound: Bound, noise: float) -> TunedKernel:
        kernel = self._kernel
        measured = [
            Measured(candidate.guard, {kernel.saved.index(x.launch): speedups[x] for x in speedups})
            for candidate, _, speedups in confirmed
        ]
        speedup, served = overall(kernel, measured)
        versions = tuple(map(_version, confirmed, served))
        reason = self._reason or "no build was faster" * (not versions)
        timed = sum(len(bench.timed) for bench in self._benches)
        return TunedKernel(kernel.name, kernel.share, speedup, versions, reason, bound, noise, timed)

    def _winner(self, version: Confirmed) -> Winner:
        candidate, folder, ptx = version.candidate, self._capture.path, ""
        compiler = candidate.recipe.compiler
        if self._prepared and not candidate.guard and passes.PASSES not in candidate.changes:
            module = rewritten(*self._prepared, candidate.recipe)[0]
            if not compiler or compiler._replace(cutlass=False) == self._prepared[0].compiler:
                ptx = store_code(folder, format_module(module).encode(errors="surrogateescape"), ".ptx")
        cubin, cutlass = store_code(folder, candidate.cubin, ".cubin"), bool(compiler and compiler.cutlass)
        _, _, guard, geometry, changes, proved, _ = candidate
        return Winner(cubin, guard, geometry, changes, proved, version.speedup, ptx, cutlass)


def _version(confirmed: Confirmed, coverage: float) -> Version:
    candidate = confirmed.candidate
    return Version(
        tuple(change.kind for change in candidate.changes),
        confirmed.shares,
        tuple(change.advice for change in candidate.changes if change.advice),
        tuple(described(candidate.guard)),
        confirmed.speedup,
        coverage,
        PROVED if candidate.proved else TESTED,
    )
