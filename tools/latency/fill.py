"""Bring an architecture's timing table into line with the evidence.

    python -m tools.latency.fill TABLE.toml MINED.tsv [MEASURED.tsv]

An entry falls to the shortest distance that ptxas leaves, and rises to one that ptxas pads to. It is never
below what the hardware needed. Entries with no evidence stay, so start a new table from a similar GPU's.
"""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from subptx.target.timing import ANY, DEPENDENCES, Cell, Timing
from tools.latency.mine import GAPS, MIN_STALL, read_sightings
from tools.latency.probes import Probe, effects, meetings
from tools.latency.trials import DISTANCE

_FIRST_WRITTEN = f"[{MIN_STALL}]"
_REMARKS = {
    GAPS: "# After these fences, the least distance to each opcode or unit, whatever the registers.\n",
    "raw.R": "# A row is the first access's role, and a column the second's; \"*\" is every other role.\n",
}


def measured(path: Path, timing: Timing) -> Iterator[tuple[list[Cell], int]]:
    """For each probe of a distance, the cells that govern it and what the hardware needed."""
    for line in path.read_text().splitlines()[1:]:
        kind, first, second, *distances = line.split("\t")
        if kind == DISTANCE:
            one, other = effects(first), effects(second)
            cells = [c for a, b in meetings(Probe(first, second)) for c in timing.cells(one, a, other, b)]
            if cells:
                yield cells, max(map(int, distances))


def fill(facts: dict[str, Any], mined: Path, measurements: Path | None = None) -> list[str]:
    """Change the table in place, and say what changed."""
    timing, changes = Timing(facts), []

    def put(cell: Cell, distance: int, why: str) -> None:
        dependence, file, first, second = cell
        if dependence == MIN_STALL:
            facts[MIN_STALL][first] = distance
        elif dependence == GAPS:
            facts[GAPS].setdefault(first, {})[second] = distance
        else:
            rows = facts[dependence][file]
            rows.setdefault(first, dict(rows[ANY]))[second] = distance
        changes.append(f"{' '.join(cell)} = {distance}: {why}")

    for cell, (distance, padded, example) in read_sightings(mined):
        if cell[0] not in DEPENDENCES or distance < timing.entry(cell):
            put(cell, distance, f"ptxas leaves no more in {example}")
        elif padded and distance > timing.entry(cell):
            put(cell, distance, f"ptxas pads {example}")
    for cells, distance in measured(measurements, timing) if measurements else ():
        if distance > timing.entry(longest := max(cells, key=timing.entry)):
            put(longest, distance, "the hardware needs it")
    return changes


def _key(name: str) -> str:
    return name if name.isidentifier() else f'"{name}"'


def _table(title: str, rows: dict[str, Any]) -> str:
    lines = [f"{_REMARKS.get(title, '')}[{title}]"]
    for name, row in sorted(rows.items(), key=lambda item: (item[0] == ANY, item[0])):
        if isinstance(row, dict):
            cells = sorted(row.items(), key=lambda item: (item[0] == ANY, item[1], item[0]))
            row = "{ " + ", ".join(f"{_key(column)} = {distance}" for column, distance in cells) + " }"
        lines.append(f"{_key(name)} = {row}")
    return "\n".join(lines) + "\n"


def main(table: Path, mined: Path, measurements: Path | None = None) -> None:
    """Rewrite the table's numbers. What stands above them is kept."""
    text = table.read_text()
    facts = tomllib.loads(text)
    print(*fill(facts, mined, measurements), sep="\n")
    tables = {name: facts[name] for name in (MIN_STALL, GAPS)}
    tables |= {f"{each}.{file}": rows for each in DEPENDENCES for file, rows in facts[each].items()}
    table.write_text(text[: text.index(_FIRST_WRITTEN)] + "\n".join(map(_table, tables, tables.values())))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
