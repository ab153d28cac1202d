"""The shortest distances that ptxas leaves, in dependent chains and in any cubins that are named.

    python -m tools.latency.mine ARCH OUT.tsv [CUBIN...]

A row is `padded` if ptxas stalled for just that long with nothing between the two, which shows its own rule.
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import subptx
from subptx.codec import codec_for
from subptx.errors import Unsupported
from subptx.ir import Effects, Kernel, Kind
from subptx.target.timing import Cell
from subptx.verify.hazards.latencies import Distances, Gaps
from subptx.verify.hazards.legality import find_faults
from subptx.verify.program import Program, drains
from subptx.workers import spread
from tools.latency.chains import chain

CHAINS = 160
GAPS, MIN_STALL = "gaps", "min_stall"
"""Rows of these kinds appear only where ptxas leaves less than the table asks."""
_SIGHT, _SIGHT_FOR_TENSORS = 17, 48
"""How many cycles ahead to look."""
_ISSUE_INTERVAL = 2
"""A stall up to this long may only be pacing a half-width unit."""


class Sighting(NamedTuple):
    """The shortest distance that was seen in a cell."""

    distance: int
    padded: bool
    example: str


Sightings = dict[Cell, Sighting]


def _keep(sightings: Sightings, cell: Cell, new: Sighting) -> None:
    old = sightings.get(cell)
    if old is None or (new.distance, not new.padded) < (old.distance, not old.padded):
        sightings[cell] = new


class _Miner(Distances):
    def __init__(self, kernel: Kernel, sightings: Sightings) -> None:
        super().__init__(Program(kernel))
        self._sightings = sightings
        self.cycles = [
            _SIGHT_FOR_TENSORS if drains(control) else cycles
            for control, cycles in zip(self.program.controls, self.cycles, strict=True)
        ]

    def exposure(self, index: int) -> tuple[int, int]:
        tensor = self.program.effects[index].traits.unit == "tensor"
        return _SIGHT_FOR_TENSORS if tensor else _SIGHT, self.program.reads[index] | self.program.writes[
            index
        ]

    def is_short(self, origin: int, index: int, shared: int, elapsed: int) -> bool:
        return True

    def meet(self, index: int, shared: int, elapsed: int) -> None:
        program, origin = self.program, self.origin
        first, second = program.effects[origin], program.effects[index]
        cells = {
            cell
            for a, b in self.conflicts(index, shared)
            for cell in program.timing.cells(first, a, second, b)
        }
        between = program.effects[origin + 1 : index]  # padding is a NOP, or an addition into URZ
        adjacent = origin < index and all(x.traits.kind is Kind.PURE and not x.accesses for x in between)
        for cell in cells:
            if cell not in self._sightings or elapsed <= self._sightings[cell].distance:
                padded = (
                    adjacent and elapsed > _ISSUE_INTERVAL and sum(each[0] == "raw" for each in cells) == 1
                )
                example = f"{program.site(origin).text}; {program.site(index).text}"
                _keep(self._sightings, cell, Sighting(elapsed, padded and cell[0] == "raw", example))


def _note_shortfalls(program: Program, sightings: Sightings) -> None:
    index_of, timing = codec_for(program.kernel.arch).index_of, program.timing
    for finding in (*Gaps(program).run(), *find_faults(program)):
        if finding.shortfall and finding.site:
            second = program.effects[index_of(finding.offset)]
            if finding.origin:
                first = program.effects[index_of(finding.origin.offset)]
                cell, needed = (GAPS, "", _name(first), _name(second)), timing.gap(first, second)
            else:
                cell, needed = (MIN_STALL, "", _name(second), ""), timing.tolerated_stall(second)
            _keep(sightings, cell, Sighting(needed - finding.shortfall, False, finding.site.text))


def _name(effects: Effects) -> str:
    """As the table names it: the modifier of a WARPGROUP is what it does."""
    return ".".join((effects.opcode, *effects.modifiers[: effects.opcode == "WARPGROUP"]))


def sightings_in(source: Path, arch: str) -> Sightings:
    """From one file of any kind."""
    sightings: Sightings = {}
    for _, cubin, names in subptx.load(source, arch=arch, options=["-w"]).bundle.select():
        for name in names:
            try:
                miner = _Miner(cubin.kernel(name), sightings)
                miner.run()
                _note_shortfalls(miner.program, sightings)
            except Unsupported as error:
                print(f"{source.name}: skipped: {error}", file=sys.stderr)
    return sightings


def mine(arch: str, cubins: Sequence[Path], chains: int = CHAINS) -> Sightings:
    """From the cubins, and from so many chains."""
    sightings: Sightings = {}
    with tempfile.TemporaryDirectory() as folder:
        sources = [Path(folder, f"chain_{seed}.ptx") for seed in range(chains)]
        for seed, source in enumerate(sources):
            source.write_text(chain(arch, seed))
        found = dict(spread(sightings_in, [(source, arch) for source in (*sources, *cubins)]))
    for _, some in sorted(found.items()):
        for cell, sighting in some.items():
            _keep(sightings, cell, sighting)
    return sightings


def read_sightings(path: Path) -> Iterator[tuple[Cell, Sighting]]:
    """The rows of a file that `main` wrote."""
    for line in path.read_text().splitlines()[1:]:
        dependence, file, row, column, distance, padded, example = line.split("\t")
        yield (dependence, file, row, column), Sighting(int(distance), padded == "padded", example)


def main(arch: str, output: str, *cubins: str) -> None:
    """Write a row for each cell that was seen."""
    lines = [f"# format 1; {arch}; dependence, file, first, second, distance, padded, example"]
    for cell, (distance, padded, example) in sorted(mine(arch, [Path(each) for each in cubins]).items()):
        lines.append("\t".join((*cell, str(distance), "padded" if padded else "", example)))
    Path(output).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
