"""Each trip of a loop asks the L2 for what a later trip will load.

A prefetch never faults, but one of an address with no memory behind it is slow. So where the end of the loop
can be worked out ahead, the last trips ask for nothing, unless the next run of the loop may start where this
one ends.
"""

from dataclasses import dataclass

from subptx.ptx.effects import access_of
from subptx.ptx.flow import Graph
from subptx.ptx.lookahead import Lookahead
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten, unguarded
from subptx.ptx.syntax import Editor, Function, Instruction, instruction, rename

SECTOR_BYTES = 32
"""The caches fetch this much at a time."""


def prefetch_of(load: Instruction, names: dict[str, str], asked: set[tuple[str, int]]) -> list[Instruction]:
    """The prefetch of a load's address in other registers, unless `asked` shows one for the same sector."""
    access = access_of(load)
    if not access or (key := (names.get(access.base, access.base), access.offset // SECTOR_BYTES)) in asked:
        return []
    asked.add(key)
    return [instruction("prefetch.global.L2", f"[{key[0]}+{access.offset}]")]


@dataclass(frozen=True)
class PrefetchTrips(Rewrite):
    kind = "prefetch for a later trip"
    distance: int
    past_the_end: bool = False

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        graph, editor = Graph(function), Editor(function)
        for loop in graph.loops:
            ahead = Lookahead(graph, loop)
            loads = {
                at: base for at, base in ahead.own_loads().items() if self.selects(graph.instructions[at])
            }
            if loads:
                end = None if self.past_the_end else ahead.continuation()
                wanted = loads | ({end[0]: end[1].lstrip("!")} if end else {})
                trips, asked = ahead.trips(editor, wanted, self.distance + 1), set[tuple[str, int]]()
                comes = rename(end[1], trips[-2].values[end[0]]) if end else ""
                editor.insert(graph.top(loop), (each for trip in trips for each in trip.code))
                for at in loads:
                    prefetches = prefetch_of(graph.instructions[at], trips[-1].values[at], asked)
                    editor.insert(graph.top(loop), (each._replace(guard=comes) for each in prefetches))
        return unguarded(editor.finish())

    def advice(self, function: Function, context: Context) -> str:
        return (
            f"in each loop, prefetch.global.L2 what the trip {self.distance} later "
            f"loads{', even past the last' * self.past_the_end}{self.where(function)}"
        )
