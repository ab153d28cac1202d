"""Bring an architecture's timing table into line with the evidence.

    python -m tools.latency.fit ARCH [FILE...]

It looks at the distances that ptxas leaves in generated chains, in the corpus and in any further compiled
files, and adds them to the recorded evidence. A distance then falls to the shortest that was seen, rises to
one that ptxas pads to, and is never below what the hardware needed.

A table that a GPU has confirmed is changed in place. Any other is written anew, as its departures from its
family's table. Its distances that ptxas never shows are guessed from their neighbours, and the corpus's
benchmark, CUB and CUTLASS kernels are set aside, so that the tests can try it on unseen code.
"""

import argparse
import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from subptx.target.facts import facts_named
from subptx.target.tables import DATA
from subptx.target.timing import ANY, DEPENDENCES, Cell, Timing
from tools import corpus
from tools.derive.architectures import ARCHITECTURES
from tools.derive.samples import compile_samples
from tools.latency.evidence import MEASURED, measurements, read_sightings, write_sightings
from tools.latency.mine import GAPS, TOLERATED_STALL, Sighting, Sightings, keep, mine

SET_ASIDE = ("benchmarks", "cccl", "cutlass")
BASES = {
    "sm_75": "turing",
    **dict.fromkeys(("sm_80", "sm_86", "sm_89"), "ampere"),
    "sm_90": "sm_90",
    **dict.fromkeys(("sm_100", "sm_120"), "blackwell"),
    **{"sm_70": "sm_75", "sm_87": "sm_86", "sm_103": "sm_100", "sm_110": "sm_100", "sm_121": "sm_120"},
}
"""The table that each fit starts from: its family's, a close relative's, or its own."""
_CHAINS = 160
_PEERS = 3  # the columns that must agree before another is guessed from them
_REMARKS = {
    TOLERATED_STALL: "# `check` passes these stalls, which some ptxas gave. New code gets min_stall.\n",
    GAPS: "# After these fences, the least distance to each opcode or unit, whatever the registers.\n",
    "raw.R": "# A row is the first access's role, and a column the second's; \"*\" is every other role.\n",
}


class Fit:
    """A timing table that is being changed, with the reason for each change."""

    def __init__(self, base: dict[str, Any]) -> None:
        self.facts = copy.deepcopy(base)
        self.timing = Timing(self.facts)  # it looks its entries up in `facts`, and so follows the changes
        self.changes: Sightings = {}

    def guess(self, sightings: Sightings) -> None:
        """Move whole rows the way that ptxas shows some of their columns to have moved."""
        rows: dict[tuple[str, str, str], dict[str, Sighting]] = defaultdict(dict)
        for (kind, file, row, column), sighting in sorted(sightings.items()):
            if kind in DEPENDENCES:
                rows[kind, file, row][column] = sighting
        for (kind, file, row), seen in rows.items():
            table = self.facts[kind][file]
            changes = _moved_row(table[row], seen) if row in table else _new_row(table[ANY], seen)
            if changes:
                table.setdefault(row, {})
            for column, sighting in changes.items():
                self._put((kind, file, row, column), sighting)

    def follow(self, sightings: Sightings) -> None:
        """Make every cell that was seen agree with ptxas."""
        for cell, sighting in sorted(sightings.items()):
            entry = self._entry(cell)
            if sighting.distance < entry or (sighting.padded and sighting.distance > entry):
                self._put(cell, sighting)

    def cover(self, needs: Iterator[tuple[list[Cell], int]]) -> None:
        """Raise distances to what the hardware needed."""
        for cells, distance in needs:
            if distance > self.timing.entry(longest := max(cells, key=self.timing.entry)):
                self._put(longest, Sighting(distance, False, "the hardware needs it"))

    def _entry(self, cell: Cell) -> float:
        """A gap or stall that the table does not name was seen only because it was less than is asked."""
        kind, _, row, column = cell
        if kind in DEPENDENCES:
            return self.timing.entry(cell)
        table = self.facts.get(kind, {})
        return (table.get(row, {}) if row else table).get(column, float("inf"))

    def _put(self, cell: Cell, sighting: Sighting) -> None:
        kind, file, row, column = cell
        table = self.facts.setdefault(kind, {})
        if file and row not in table[file]:  # a new row starts as the one that stood for it
            table[file][row] = {}
            for name, distance in table[file][ANY].items():
                self._put((kind, file, row, name), Sighting(distance, False, "unchanged"))
        (table[file][row] if file else table.setdefault(row, {}) if row else table)[column] = (
            sighting.distance
        )
        self.changes[cell] = sighting


def _moved_row(known: dict[str, int], seen: dict[str, Sighting]) -> dict[str, Sighting]:
    """Columns that ptxas does not show go with those that it does and that had the same distance."""
    before = {column: known.get(column, known[ANY]) for column in (*known, *seen)}
    shown = {column: x for column, x in seen.items() if x.padded or x.distance <= before[column]}
    after = {column: Sighting(distance, False, "unchanged") for column, distance in before.items()} | shown
    for column in before.keys() - shown.keys():
        peers = sorted((x.distance, name) for name, x in shown.items() if before[name] == before[column])
        if len(peers) >= _PEERS:
            distance, peer = peers[(len(peers) - 1) // 2]
            guessed = Sighting(distance, False, f"as for {peer}")
            after[column] = min(guessed, seen.get(column, guessed))
    rest = after[ANY].distance
    return {column: x for column, x in after.items() if x.distance != known.get(column, rest)}


def _new_row(fallback: dict[str, int], seen: dict[str, Sighting]) -> dict[str, Sighting]:
    """For a role that has no row, unless the fallback holds: its usual padding, and the exceptions."""
    if all(x.distance >= fallback.get(column, fallback[ANY]) and not x.padded for column, x in seen.items()):
        return {}
    padded = sorted(x for x in seen.values() if x.padded)
    if len(padded) >= _PEERS:
        usual = padded[(len(padded) - 1) // 2]
    else:  # too few to tell, so the longest is the safe guess
        usual = max(padded, default=min(seen.values()))
    exceptions = {name: x for name, x in seen.items() if x.distance < usual.distance or x.padded}
    return {ANY: usual} | {name: x for name, x in exceptions.items() if x.distance != usual.distance}


def fitted(name: str, base: dict[str, Any] | None = None) -> Fit:
    """An architecture's table as the recorded evidence has it, starting from `base` or else from BASES."""
    fit, sightings = Fit(base or facts_named(BASES[name], "timing")), read_sightings(name)
    if name not in MEASURED:
        fit.guess(sightings)
    fit.follow(sightings)
    fit.cover(measurements(name, fit.timing))
    return fit


def text_of(name: str, fit: Fit) -> str:
    """What the table's file should hold."""
    if BASES[name] == name:
        text = (DATA / f"{name}.timing.toml").read_text()
        tables = {title: fit.facts[title] for title in (TOLERATED_STALL, "min_stall", GAPS)}
        tables |= {f"{each}.{file}": rows for each in DEPENDENCES for file, rows in fit.facts[each].items()}
        return text[: text.index(_REMARKS[TOLERATED_STALL])] + "\n".join(map(_table, tables, tables.values()))
    names = ", ".join(f'"{each}"' for each in sorted({name, ARCHITECTURES[name].target}))
    lines = ["# Written by tools.latency.fit: where ptxas departs from the family's table.", "format = 1"]
    lines += [f"architectures = [{names}]", f'extends = "{BASES[name]}"']
    title = ""
    for (*path, column), sighting in sorted(fit.changes.items()):
        if title != (own := ".".join(_key(part) for part in path if part)):
            lines += ["", f"[{(title := own)}]"]
        lines.append(f"{_key(column)} = {sighting.distance}  # {sighting.example}")
    return "\n".join(lines) + "\n"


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


def gather(name: str, files: Sequence[Path], afresh: bool) -> None:
    """Mine the chains, the corpus and these files, and record what they show."""
    architecture = ARCHITECTURES[name]
    own = [
        x for x in corpus.cubins(architecture.target) if name in MEASURED or x.parent.name not in SET_ASIDE
    ]
    samples = compile_samples(architecture.tool("ptxas"), architecture)
    sightings = Sightings() if afresh else read_sightings(name)
    for cell, sighting in mine(architecture.target, BASES[name], [*own, samples, *files], _CHAINS).items():
        keep(sightings, cell, sighting)
    write_sightings(name, sightings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("arch", choices=list(BASES))
    parser.add_argument("files", nargs="*", type=Path, help="further cubins, fatbins or libraries from ptxas")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--afresh", action="store_true", help="forget the distances that are recorded")
    source.add_argument(
        "--recorded", action="store_true", help="look at no code, only at the recorded evidence"
    )
    options = parser.parse_intermixed_args()
    if options.recorded and options.files:
        parser.error("--recorded takes no files")
    if not options.recorded:
        gather(options.arch, options.files, options.afresh)
    fit, path = fitted(options.arch), DATA / f"{options.arch}.timing.toml"
    path.write_text(text_of(options.arch, fit))
    print(f"{path}: {len(fit.changes)} cells differ from the table {BASES[options.arch]}")


if __name__ == "__main__":
    main()
