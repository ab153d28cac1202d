"""Computing, at the top of a loop, what a later trip will find in some registers.

The arithmetic that leads to them is copied, once for each trip, onto registers of its own. ptxas then folds
the copies: for a counter, eight additions become one.
"""

from collections.abc import Iterable
from typing import NamedTuple

from subptx.ptx.effects import access_of, is_float, is_global_load, is_pure, is_solitary
from subptx.ptx.flow import Graph, Loop
from subptx.ptx.syntax import Editor, Instruction, Statement, negated

_LONGEST = 96  # instructions in one trip's copy


class Trip(NamedTuple):
    """Copies that work out one trip. They leave the real registers alone."""

    code: list[Statement]
    values: dict[int, dict[str, str]]  # by each position that was asked for: where its sources then are


class Lookahead:
    """The part of one loop that can be run ahead."""

    def __init__(self, graph: Graph, loop: Loop) -> None:
        self.graph, self.loop = graph, loop
        self.instructions = graph.inside(loop)
        dominators = graph.dominators
        # In this order every instruction comes after those that dominate it.
        self._order = {at: (dominators[graph.block_of[at]].bit_count(), at) for at in self.instructions}

    def slice(self, names: Iterable[str]) -> set[int] | None:
        """The loop's instructions that these registers depend on, or None unless all can run ahead."""
        found: set[int] = set()
        work = list(names)
        while work:
            writers = self.graph.writers.get(work.pop(), [])
            for at in (at for at in writers if at in self.instructions and at not in found):
                each = self.instructions[at]
                # A register with one writer is never read in a trip that skips the writer.
                temporary = len(writers) == 1 and not each.guard and self._precedes_its_readers(at)
                sure = temporary or self.graph.runs_every_trip(at, self.loop)
                if not sure or len(found) >= _LONGEST or not self._can_copy(each):
                    return None
                found.add(at)
                work += each.sources
        return found

    def _precedes_its_readers(self, at: int) -> bool:
        graph, results = self.graph, set(self.instructions[at].results)
        readers = (other for other, each in self.instructions.items() if not results.isdisjoint(each.sources))
        block = graph.block_of[at]
        return all(
            graph.dominates(block, graph.block_of[x]) and self._order[at] < self._order[x] for x in readers
        )

    def _can_copy(self, each: Instruction) -> bool:
        access = access_of(each)
        parameters = (parameter.name for parameter in self.graph.function.parameters)
        return (is_pure(each) and not is_float(each)) or bool(
            access and not access.writes and access.base in parameters
        )

    def trips(self, editor: Editor, wanted: dict[int, str], count: int) -> list[Trip]:
        """This trip and the following ones. `wanted` has, by position, a register whose slice exists."""
        needed = self.slice(wanted.values()) or set()
        trips: list[Trip] = []
        names: dict[str, str] = {}
        for _ in range(count):
            trip = Trip([], {})
            for at in sorted(needed | wanted.keys(), key=self._order.__getitem__):
                each = self.instructions[at]
                if at in wanted:
                    trip.values[at] = dict(names)
                if at in needed:
                    results = {name: editor.like(name) for name in each.results}
                    trip.code.extend(
                        editor.move(new, names.get(old, old)) for old, new in results.items() if each.guard
                    )
                    copy = each.renamed(names)
                    operands = each.renamed(results).operands[0], *copy.operands[1:]
                    trip.code.append(copy._replace(operands=operands, origin=0))
                    names |= results
            trips.append(trip)
        return trips

    def continuation(self) -> tuple[int, str] | None:
        """The branch that alone decides whether the loop goes on, and the guard under which it does.

        None unless it ends the trip, and its predicate can be worked out ahead.
        """
        graph, loop = self.graph, self.loop
        stops = any(
            each.opcode in ("ret", "exit", "trap", "brx", "call") for each in self.instructions.values()
        )
        if len(loop.exits) != 1 or len(loop.latches) != 1 or stops:
            return None
        block, (latch,) = loop.exits[0][0], loop.latches
        branch, at = graph.last(block), graph.blocks[block][-1]
        only_jumps = latch == block + 1 and len(graph.blocks[latch]) == 1
        if not branch or not (latch == block or only_jumps) or graph.innermost[block] != loop:
            return None
        stays = graph.labels[branch.operands[0]] in loop.blocks
        known = branch.guard and self.slice([branch.guard.lstrip("!")]) is not None
        return (at, branch.guard if stays else negated(branch.guard)) if known else None

    def own_loads(self) -> dict[int, str]:
        """By position, the address register of each global load here that can be worked out ahead."""
        graph, loads = self.graph, {}
        for at, each in self.instructions.items():
            access = access_of(each) if is_global_load(each) else None
            if access and graph.innermost[graph.block_of[at]] == self.loop and self.slice([access.base]):
                loads[at] = access.base
        return loads

    def movable_loads(self) -> dict[int, str]:
        """Those of `own_loads` that every trip makes, and whose memory cannot change while the loop runs."""
        accesses = [access_of(each) for each in self.instructions.values()]
        stores = any(each and each.writes and each.space not in ("shared", "local") for each in accesses)
        quiet = not stores and all(map(is_solitary, self.instructions.values()))
        return {
            at: base
            for at, base in self.own_loads().items()
            if self.graph.runs_every_trip(at, self.loop) and not self.instructions[at].guard
            if (quiet or "nc" in self.instructions[at].modifiers) and len(self.instructions[at].operands) == 2
        }


def early_load(
    load: Instruction, names: dict[str, str], results: dict[str, str], guard: str = ""
) -> Instruction:
    """A copy of a load, with its address in other registers and its results in others again."""
    return load._replace(
        operands=(load.renamed(results).operands[0], load.renamed(names).operands[1]), guard=guard
    )
