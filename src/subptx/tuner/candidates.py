"""The candidates of one search, and the parallel stage that builds them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from subptx.errors import Error
from subptx.module import Cubin
from subptx.tuner import building
from subptx.tuner.building import ORIGINAL, Built, Objection
from subptx.tuner.record import Record
from subptx.tuner.results import Rejection
from subptx.tuner.rewritings import Rewriting, rewritings_of
from subptx.tuner.subject import Subject
from subptx.tuner.variant_rounding import rounding_objection
from subptx.tuner.variants import Variant, variants_of
from subptx.workers import Workers, spread


class BuildTask(NamedTuple):
    function: Callable[..., list[Built]]
    arguments: tuple[Any, ...]  # after the subject


class CandidatePool:
    """Each piece of code is kept once, under the first label that gave it."""

    def __init__(self, subject: Subject, record: Record, workers: Workers) -> None:
        self.subject, self.record, self._workers = subject, record, workers
        self.original = Built(ORIGINAL, cubin=subject.cubin.to_bytes())
        self.registers: dict[str, int] = {}  # by label
        self._labels: dict[tuple[bytes, int, bool], str] = {}
        for entry in (self.original, *record.entries.values()):
            self._duplicate_of(entry)

    @cached_property
    def _variants(self) -> list[Variant]:
        return variants_of(self.subject)

    @cached_property
    def _rewritings(self) -> list[Rewriting]:
        return rewritings_of(self.subject)

    def rounding_objection(self, entry: Built) -> Objection | None:
        """Of a candidate that no pass has made. It takes two more builds, so only a winner is asked."""
        if entry is self.original or any(entry.label == each.label for each in self._rewritings):
            return None  # a rewrite is checked as it is built
        variant = next((each for each in self._variants if each.label == entry.label), None)
        if not variant:
            return Objection(
                Rejection.ROUNDING, "its rounding cannot be checked: it is not built here any more"
            )
        reason = rounding_objection(self.subject, variant, Cubin.from_bytes(entry.cubin))
        return Objection(Rejection.ROUNDING, reason) if reason else None

    def usable(self) -> list[Built]:
        return [entry for entry in self.record.entries.values() if not entry.rejected]

    def parent(self, entry: Built) -> Built | None:
        return self.original if entry.parent == ORIGINAL else self.record.entries.get(entry.parent)

    def compilations(self) -> list[BuildTask]:
        """The variants and rewrites that are still to be built. Variants with several changes come last."""
        variants = [BuildTask(building.build_variant, (each,)) for each in self._variants]
        simple = sum(each.changes < 2 for each in self._variants)
        variants[simple:simple] = [BuildTask(building.build_rewriting, (each,)) for each in self._rewritings]
        return [each for each in variants if each.arguments[0].label not in self.record.entries]

    def optimisations(self, parents: Sequence[Built]) -> list[BuildTask]:
        missing = (each for each in parents if building.optimised_label(each) not in self.record.entries)
        return [BuildTask(building.build_optimised, (parent,)) for parent in missing]

    def schedules(self, parents: Sequence[Built], seconds: float) -> list[BuildTask]:
        missing = (each for each in parents if building.schedule_label(each) not in self.record.entries)
        return [BuildTask(building.build_schedules, (parent, seconds)) for parent in missing]

    def build(self, tasks: Sequence[BuildTask], deadline: float | None) -> Iterator[Built]:
        """Run tasks until the deadline, and record what they give.

        Results are held back until those before them are in, so that code goes by its simplest label.
        """
        waiting: dict[int, list[Built]] = {}
        due = 0
        arguments = [(self.subject, task) for task in tasks]
        try:
            for index, entries in spread(_perform, arguments, self._workers, deadline):
                waiting[index] = entries
                while due in waiting:
                    yield from [self._admit(entry) for entry in waiting.pop(due)]
                    due += 1
        finally:
            rest = [self._admit(entry) for index in sorted(waiting) for entry in waiting[index]]
        yield from rest

    def _admit(self, entry: Built) -> Built:
        if earlier := self._duplicate_of(entry):
            entry = entry.reject(Rejection.DUPLICATE, f"same code as {earlier}")
        self.record.add_entry(entry)
        return entry

    def _duplicate_of(self, entry: Built) -> str | None:
        """An earlier candidate with the same code, and with evidence that is as good."""
        if entry.rejected:
            return None
        try:
            cubin = Cubin.from_bytes(entry.cubin, entry.label)
            code, registers = cubin.code(self.subject.name), cubin.resources(self.subject.name).registers
        except Error as error:
            raise Error(f"the record is damaged; delete it to start again: {error}") from error
        for proved in (True, entry.proved):
            if earlier := self._labels.get((code, registers, proved)):
                return earlier
        self._labels[code, registers, entry.proved] = entry.label
        self.registers[entry.label] = registers
        return None


def _perform(subject: Subject, task: BuildTask) -> list[Built]:
    return task.function(subject, *task.arguments)
