"""The shortest distances that ptxas leaves, in dependent chains and in any cubins that are given.

A distance is `padded` if it shows ptxas's own rule: ptxas stalled for just that long with nothing between the
two instructions, and nothing else that the second had to wait for explains the stall.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import subptx
from subptx.codec import codec_for
from subptx.errors import Unsupported
from subptx.ir import Effects, Kernel, Kind
from subptx.target.facts import facts_named
from subptx.target.timing import Cell, Timing
from subptx.verify.hazards.latencies import Distances, Gaps
from subptx.verify.hazards.legality import find_faults
from subptx.verify.program import Program, drains
from subptx.workers import spread
from tools import corpus
from tools.latency.chains import chain

GAPS, TOLERATED_STALL = "gaps", "tolerated_stall"
"""Cells of these kinds appear only where ptxas leaves less than the table that a fit starts from asks."""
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


def keep(sightings: Sightings, cell: Cell, new: Sighting) -> None:
    """Note a sighting if it is shorter than the known one, or as short and the first to be padded."""
    old = sightings.get(cell)
    if old is None or (new.distance, not new.padded) < (old.distance, not old.padded):
        sightings[cell] = new


class _Dependence(NamedTuple):
    """One reason for an instruction to wait."""

    origin: int
    cell: Cell
    elapsed: int


class _Miner(Distances):
    """Finds every dependence between two instructions that are close."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.dependences: dict[int, set[_Dependence]] = defaultdict(set)  # by the second instruction
        self.cycles = [
            _SIGHT_FOR_TENSORS if drains(control) else cycles
            for control, cycles in zip(program.controls, self.cycles, strict=True)
        ]

    def exposure(self, index: int) -> tuple[int, int]:
        tensor = self.program.effects[index].traits.unit == "tensor"
        registers = self.program.reads[index] | self.program.writes[index]
        return _SIGHT_FOR_TENSORS if tensor else _SIGHT, registers

    def is_short(self, origin: int, index: int, shared: int, elapsed: int) -> bool:
        return True

    def meet(self, index: int, shared: int, elapsed: int) -> None:
        first, second = self.program.effects[self.origin], self.program.effects[index]
        for a, b in self.conflicts(index, shared):
            cells = self.program.timing.cells(first, a, second, b)
            self.dependences[index].update(_Dependence(self.origin, cell, elapsed) for cell in cells)


def _is_padded(program: Program, index: int, own: _Dependence, every: set[_Dependence]) -> bool:
    timing, (origin, cell, elapsed) = program.timing, own
    if cell[0] != "raw" or origin >= index or elapsed <= _ISSUE_INTERVAL:
        return False
    if any(start in program.graph.blocks for start in range(origin + 1, index + 1)):
        return False  # before a label, ptxas stalls for whatever might follow
    between = program.effects[origin + 1 : index]  # padding is a NOP, or an addition into URZ
    if any(each.traits.kind is not Kind.PURE or each.accesses for each in between):
        return False
    first, second = program.effects[origin], program.effects[index]
    if elapsed <= max(timing.min_stall(first), timing.gap(first, second)):
        return False
    # Another result of the same instruction, or an earlier instruction's that has no cycle to spare.
    return not any(
        (other.cell[0] == "raw" and other.cell != cell)
        if other.origin == origin
        else other.elapsed <= timing.entry(other.cell)
        for other in every
    )


def sightings_of(kernel: Kernel, base: Timing) -> Sightings:
    """What one kernel shows. Gaps and least stalls are held against `base`."""
    program, sightings = Program(kernel), Sightings()
    miner = _Miner(program)
    miner.run()
    for index, every in sorted(miner.dependences.items()):
        for each in sorted(every):
            if each.cell not in sightings or each.elapsed <= sightings[each.cell].distance:
                example = f"{program.site(each.origin).text}; {program.site(index).text}"
                keep(
                    sightings,
                    each.cell,
                    Sighting(each.elapsed, _is_padded(program, index, each, every), example),
                )
    program.timing = base
    for cell, sighting in _shortfalls(program):
        keep(sightings, cell, sighting)
    return sightings


def _shortfalls(program: Program) -> Iterator[tuple[Cell, Sighting]]:
    index_of, timing = codec_for(program.kernel.arch).index_of, program.timing
    for finding in (*Gaps(program).run(), *find_faults(program)):
        if finding.shortfall and finding.site:
            second = program.effects[index_of(finding.offset)]
            if finding.origin:
                first = program.effects[index_of(finding.origin.offset)]
                cell, needed = (GAPS, "", _name(first), _name(second)), timing.gap(first, second)
            else:
                cell, needed = (TOLERATED_STALL, "", "", second.opcode), timing.tolerated_stall(second)
            yield cell, Sighting(needed - finding.shortfall, False, finding.site.text)


def _name(effects: Effects) -> str:
    """As the table names it: the modifier of a WARPGROUP is what it does."""
    return ".".join((effects.opcode, *effects.modifiers[: effects.opcode == "WARPGROUP"]))


def _sightings_in(source: Path, arch: str, base: str) -> Sightings:
    sightings, timing = Sightings(), Timing(facts_named(base, "timing"))
    wanted = arch if source.suffix == ".ptx" else arch.rstrip("af")  # which selects sm_90 and sm_90a alike
    ptxas = corpus.in_triton("ptxas") if arch in corpus.DROPPED else None
    for _, cubin, names in subptx.load(source, arch=wanted, options=["-w"], ptxas=ptxas).bundle.select():
        for name in names:
            try:
                for cell, sighting in sightings_of(cubin.kernel(name), timing).items():
                    keep(sightings, cell, sighting)
            except Unsupported as error:
                print(f"{source.name}: skipped: {error}", file=sys.stderr)
    return sightings


def mine(arch: str, base: str, files: Sequence[Path], chains: int) -> Sightings:
    """What so many chains show, and files of any kind. `base` names the table that the fit starts from."""
    sightings = Sightings()
    with tempfile.TemporaryDirectory() as folder:
        sources = [Path(folder, f"chain_{seed}.ptx") for seed in range(chains)]
        for seed, source in enumerate(sources):
            source.write_text(chain(arch, seed))
        found = dict(spread(_sightings_in, [(source, arch, base) for source in (*sources, *files)]))
    for _, some in sorted(found.items()):
        for cell, sighting in some.items():
            keep(sightings, cell, sighting)
    return sightings
