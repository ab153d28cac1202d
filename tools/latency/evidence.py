"""The recorded evidence for the timing tables: what ptxas was seen to leave, and what a GPU needed."""

from collections.abc import Iterator

from subptx.target.timing import Cell, Timing
from tools.corpus import ROOT
from tools.latency.mine import Sighting, Sightings
from tools.latency.probes import Probe, effects, meetings
from tools.latency.trials import DISTANCE

MINED = ROOT / "benchmarks" / "results" / "ptxas_distances"
MEASURED = {"sm_90": ROOT / "benchmarks" / "results" / "latencies.tsv"}
"""What `tools.latency.measure` wrote, for the architectures that it has run on."""


def read_sightings(name: str) -> Sightings:
    """The distances that have been seen on an architecture; none if it has no record yet."""
    path, sightings = MINED / f"{name}.tsv", Sightings()
    for line in path.read_text().splitlines()[1:] if path.exists() else ():
        dependence, file, row, column, distance, padded, example = line.split("\t")
        sightings[dependence, file, row, column] = Sighting(int(distance), padded == "padded", example)
    return sightings


def write_sightings(name: str, sightings: Sightings) -> None:
    """Record a row for each cell that was seen."""
    lines = [f"# format 1; {name}; dependence, file, first, second, distance, padded, example"]
    for cell, (distance, padded, example) in sorted(sightings.items()):
        lines.append("\t".join((*cell, str(distance), "padded" if padded else "", example)))
    (MINED / f"{name}.tsv").write_text("\n".join(lines) + "\n")


def measurements(name: str, timing: Timing) -> Iterator[tuple[list[Cell], int]]:
    """For each probe of a distance, the cells that govern it and what the hardware needed."""
    for line in MEASURED[name].read_text().splitlines()[1:] if name in MEASURED else ():
        kind, first, second, *distances = line.split("\t")
        if kind == DISTANCE:
            one, other = effects(first), effects(second)
            cells = [c for a, b in meetings(Probe(first, second)) for c in timing.cells(one, a, other, b)]
            if cells:
                yield cells, max(map(int, distances))
