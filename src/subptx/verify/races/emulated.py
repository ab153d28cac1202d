"""Races and bad accesses, found by emulating a few clusters of a launch.

The emulator reports every pair of accesses to shared memory that happens-before leaves unordered, whether or
not the race strikes. Good code has such pairs too, as when it fetches one tile too many and never uses it.
So a cluster with reports is run again with other bits in the racy reads, and a race is a finding only if that
changes what the cluster stores, prints or does.
"""

from collections.abc import Iterator
from functools import partial

from subptx.emulator import shadow
from subptx.emulator.cluster import Cluster
from subptx.emulator.grid import Grid
from subptx.emulator.problem import Trouble
from subptx.emulator.samples import Sample, edge_clusters, run_sample
from subptx.emulator.state import Race, Record
from subptx.verify.findings import Emulated, Finding
from subptx.verify.races.wording import halt_finding, race_finding
from subptx.workers import Workers, spread

_MOST_CONFIRMED = 4
"""Races of one cluster. Each costs a few runs, and mending one often mends the rest."""
_SPARE_INSTRUCTIONS = 100_000
_WORTH_SHARING = 300_000
"""Warp instructions in a cluster. Fewer are over before other processes could start."""


def find_races(grid: Grid, workers: Workers = None) -> Emulated:
    """A cluster that waits for too much of the grid is left out, unless they all do."""
    first, *others = edge_clusters(grid)
    results = {-1: _check(grid, first)}
    workers = workers if results[-1].instructions > _WORTH_SHARING and isinstance(workers, int | None) else 1
    if not results[-1].findings and not (results[-1].blocks and results[-1].unsupported):
        results |= spread(partial(_check, grid), [(each,) for each in others], workers)
    ordered = [results[index] for index in sorted(results)]
    ran = [each for each in ordered if each.blocks] or ordered
    return Emulated(
        tuple(block for each in ran for block in each.blocks),
        sum(each.instructions for each in ran),
        _distinct(finding for each in ran for finding in each.findings),
        _distinct(warning for each in ran for warning in each.warnings),
        max(each.harmless for each in ran),
        next((each.unsupported for each in ran if each.unsupported), None),
    )


def _distinct(findings: Iterator[Finding]) -> tuple[Finding, ...]:
    """One for each pair of source lines, or of instructions where there are no lines."""
    kept: dict[object, Finding] = {}
    for each in findings:
        places = (site and (site.source or site.offset) for site in (each.site, each.origin))
        kept.setdefault((each.code, *places), each)
    return tuple(kept.values())


def _check(grid: Grid, index: int) -> Emulated:
    sample = run_sample(grid, index, watching=True)
    cluster, halt, unsupported = sample.cluster, sample.outcome.halt, None
    if halt and halt.trouble is Trouble.NEEDS_OTHERS:
        return Emulated(unsupported=f"{cluster.block_name(0)}: {halt.message}")
    reports = cluster.machine.shadow.reports[: cluster.state["reports"]]
    doubtful = [at for at, each in enumerate(reports) if each["race"] <= Race.UNINITIALIZED]
    confirmed = _Confirmation(grid, sample).among(doubtful)
    chosen = [*confirmed, *(at for at in range(len(reports)) if at not in doubtful)]
    splits = [at for at in chosen if reports[at]["race"] == Race.SPLIT_BARRIER]
    # Meeting at different barriers is undefined, but works where every thread comes to as many of them.
    tolerated = splits if not confirmed and not halt and _come_to_as_many(cluster) else []
    copies = (
        [at for at in splits if _is_one_barrier(cluster, reports[at])] if not confirmed and not halt else []
    )
    findings = [race_finding(cluster, reports[at]) for at in chosen if at not in tolerated + copies]
    if halt and (finding := halt_finding(grid.program, halt)):
        findings.append(finding)
    elif halt:
        unsupported = halt.message if halt.trouble is Trouble.LIMIT else f"the emulator lacks {halt.message}"
    warnings = tuple(race_finding(cluster, reports[at]) for at in tolerated if at not in copies)
    harmless = 0 if confirmed else len(doubtful)
    return Emulated(
        (cluster.block_name(0),), sample.executed, tuple(findings), warnings, harmless, unsupported
    )


def _come_to_as_many(cluster: Cluster) -> bool:
    counts = cluster.machine.warps["block_barriers"].reshape(cluster.state["blocks"], -1)
    return bool((counts == counts[:, :1]).all())


def _is_one_barrier(cluster: Cluster, report: Record) -> bool:
    """Whether two barriers come from one source line, as when the compiler unrolls a loop."""
    first, second = (cluster.program.site(int(report[name]))[2] for name in ("first_pc", "second_pc"))
    return first is not None and first == second


class _Confirmation:
    """Runs a cluster again with the reads of some of its reports poisoned."""

    def __init__(self, grid: Grid, sample: Sample) -> None:
        self._grid, self._sample = grid, sample

    def among(self, reports: list[int]) -> list[int]:
        """The first few that matter."""
        for poison in (shadow.ALL_ONES, shadow.SCRAMBLED) if reports else ():
            if self._matter(reports, poison):
                return self._narrowed(reports, poison, _MOST_CONFIRMED)
        return []

    def _narrowed(self, reports: list[int], poison: int, most: int) -> list[int]:
        """Among reports that matter together. If neither half does alone, the second half is blamed."""
        if len(reports) == 1:
            return reports
        first, second = reports[: len(reports) // 2], reports[len(reports) // 2 :]
        found = self._narrowed(first, poison, most) if self._matter(first, poison) else []
        if len(found) < most and (not found or self._matter(second, poison)):
            found += self._narrowed(second, poison, most - len(found))
        return found

    def _matter(self, reports: list[int], poison: int) -> bool:
        sample, known = self._sample, self._sample.cluster.machine.shadow

        def prepare(cluster: Cluster) -> None:
            own = cluster.machine.shadow
            own.reports[:], own.racy_reads[:] = known.reports, known.racy_reads
            own.reports["poisoned"][reports] = 1
            cluster.state["poison"], cluster.state["reports"] = poison, sample.cluster.state["reports"]
            cluster.state["limit"] = min(2 * sample.executed + _SPARE_INSTRUCTIONS, self._grid.limit)

        return not sample.same_effects(run_sample(self._grid, sample.cluster.index, True, prepare))
