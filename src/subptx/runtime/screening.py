"""Many variants against their originals, where any of them may fault or hang.

A child process is replaced only after a variant ends it, and several children hide one another's starts.
"""

import queue
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from enum import StrEnum
from typing import NamedTuple

from subptx.errors import Error
from subptx.runtime.bench import open_bench
from subptx.runtime.builds import Build
from subptx.runtime.driver import Fault, Hang
from subptx.runtime.launch import Launch
from subptx.runtime.sandbox import Sandbox

BATCH = 32  # variants that are sent to a child at a time


class RunOutcome(StrEnum):
    IDENTICAL = "identical"
    DIFFERENT = "different"
    FAULT = "fault"
    HANG = "hang"
    REFUSED = "refused"  # the driver would not load or launch it
    UNTESTED = "untested"  # the original failed, wrote nothing, or gave other bits on a second run


class Verdict(NamedTuple):
    label: str
    outcome: RunOutcome
    detail: str = ""


class Case(NamedTuple):
    launch: Launch
    original: Build
    variants: Sequence[Build]


def screen(
    cases: Iterable[Case], *, timeout: float = 1.0, repeats: int = 1, workers: int = 4
) -> Iterator[Verdict]:
    """A verdict on every variant, in order. Each is launched until it differs, `repeats` times at most."""
    batches = (
        case._replace(variants=case.variants[start : start + BATCH])
        for case in cases
        for start in range(0, len(case.variants), BATCH)
    )
    idle: queue.SimpleQueue[Sandbox] = queue.SimpleQueue()

    def judge(batch: Case) -> list[Verdict]:
        sandbox = idle.get()
        try:
            return _judge_all(sandbox, batch, timeout, repeats)
        finally:
            idle.put(sandbox)

    with ExitStack() as cleanup:
        for _ in range(workers):
            idle.put(cleanup.enter_context(Sandbox()))
        pool = ThreadPoolExecutor(workers)
        cleanup.callback(pool.shutdown, cancel_futures=True)
        for verdicts in pool.map(judge, batches):
            yield from verdicts


def _judge_all(sandbox: Sandbox, case: Case, timeout: float, repeats: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    while rest := case.variants[len(verdicts) :]:
        original_passed = False
        try:
            for verdict in sandbox.stream(_judge, case._replace(variants=rest), timeout, repeats):
                original_passed = True
                verdicts += [verdict] if verdict else []
        except Error as error:
            if not original_passed:
                return verdicts + [Verdict(build.label, RunOutcome.UNTESTED, str(error)) for build in rest]
            if len(verdicts) < len(case.variants):
                verdicts.append(Verdict(case.variants[len(verdicts)].label, _outcome(error), str(error)))
    return verdicts


def _outcome(error: Error) -> RunOutcome:
    return (
        RunOutcome.HANG
        if isinstance(error, Hang)
        else RunOutcome.FAULT
        if isinstance(error, Fault)
        else RunOutcome.REFUSED
    )


def _judge(case: Case, timeout: float, repeats: int) -> Iterator[Verdict | None]:
    """Runs in the child. Yields None once the original has passed, and then verdicts, perhaps not on all."""
    with open_bench(case.launch, timeout) as bench:
        original = bench.load(case.original)
        bench.run(original)
        bench.keep_reference()
        bench.run(original)
        if not bench.written() or not bench.matches_reference():
            raise Error(f"{case.original.place}: writes nothing, or other bits on every run")
        yield None
        for build in case.variants:
            variant = bench.load(build)
            for _ in range(repeats):
                bench.run(variant)
                if not (same := bench.matches_reference()):
                    break
            bench.unload(variant)
            if not same:
                bench.run(original)
            intact = same or bench.matches_reference()
            yield Verdict(build.label, RunOutcome.IDENTICAL if same else RunOutcome.DIFFERENT)
            if not intact:
                return  # a stray store reached the bench's own copies, so the rest need new ones
