"""Each block asks the L2 for what a later block will load.

A short block loads, waits, stores and ends, which leaves too few bytes in flight to keep DRAM busy. The
arithmetic from the block's index to each address is copied in place, and run on the index of the later block.
"""

from dataclasses import dataclass
from typing import Self

from subptx.ptx.effects import access_of, is_global_load, is_pure
from subptx.ptx.flow import Graph
from subptx.ptx.guard import Extent
from subptx.ptx.rewrites.prefetch_trips import prefetch_of
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten, unguarded
from subptx.ptx.syntax import Editor, Function, Statement, instruction

_INDEX = "%ctaid"


@dataclass(frozen=True)
class PrefetchBlocks(Rewrite):
    kind = "prefetch for a later block"
    steps: tuple[int, ...]  # along x, and y and z if the grid has those; what overflows carries to the next

    @classmethod
    def ahead(cls, distance: int, grid: Extent) -> Self:
        """For the block that starts so many later."""
        x, y, z = grid
        return cls(
            (distance % x, distance // x % y, distance // (x * y))[: 3 if z > 1 else 2 if y > 1 else 1]
        )

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        graph, editor = Graph(function), Editor(function)
        varying, unknown = _depending_on_block(graph)
        loads = {
            at: access.base
            for at, each in graph.instructions.items()
            if is_global_load(each) and self.selects(each) and (access := access_of(each))
            if access.base in varying and access.base not in unknown
        }
        if not loads:
            return None
        needed, work = set[str](), list(loads.values())
        while work:
            if (name := work.pop()) in varying and name not in needed and name != _INDEX:
                needed.add(name)
                work += (source for at in graph.writers[name] for source in graph.instructions[at].sources)
        names = {name: editor.like(name) for name in sorted(needed)}
        indices, exists = self._later_block(editor)
        asked: dict[int, set[tuple[str, int]]] = {}
        for at, each in graph.instructions.items():
            if at in loads:
                prefetches = prefetch_of(each, names, asked.setdefault(graph.block_of[at], set()))
                editor.insert(at, (x._replace(guard=exists) for x in prefetches))
            if needed.intersection(each.results):
                spare = {name: editor.like(name) for name in each.results if name not in names}
                copy = each.renamed(names | spare)._replace(origin=0)
                copy = copy._replace(operands=tuple(indices.get(x, x) for x in copy.operands))
                # What does not depend on the block, such as a loaded value, is the same for the later one.
                same = (editor.move(names[x], x, each.guard) for x in each.results if x in names)
                editor.replace(at, [copy, each] if varying.intersection(each.sources) else [each, *same])
        return unguarded(editor.finish())

    def _later_block(self, editor: Editor) -> tuple[dict[str, str], str]:
        """Registers for the later block's index, and a predicate for whether the grid has that block."""
        code: list[Statement] = []
        indices, exists, carry = {}, editor.register("pred"), "0"
        for axis, step in zip("xyz", self.steps, strict=False):
            index, extent = editor.register("b32"), editor.register("b32")
            indices[f"{_INDEX}.{axis}"] = index
            code += [
                instruction("mov.u32", index, f"{_INDEX}.{axis}"),
                instruction("mov.u32", extent, f"%nctaid.{axis}"),
                instruction("add.u32", index, index, step),
                instruction("add.u32", index, index, carry),
                instruction("setp.lt.u32", exists, index, extent),
            ]
            carry = editor.register("b32")
            code += [
                instruction("selp.u32", carry, 0, 1, exists),
                instruction("sub.u32", index, index, extent, guard=f"!{exists}"),
            ]
        editor.insert(0, code)
        return indices, exists

    def advice(self, function: Function, context: Context) -> str:
        later = self.steps[0] if len(self.steps) == 1 else self.steps
        return f"prefetch.global.L2 what the block at blockIdx + {later} loads{self.where(function)}"


def _depending_on_block(graph: Graph) -> tuple[set[str], set[str]]:
    """The registers that depend on the block's index, and those of them that arithmetic alone cannot give."""
    varying, unknown, size = {_INDEX}, set[str](), -1
    while size < (size := len(varying) + len(unknown)):
        for each in graph.instructions.values():
            if varying.intersection(each.sources):
                varying.update(each.results)
                if not is_pure(each) or unknown.intersection(each.sources):
                    unknown.update(each.results)
    return varying, unknown
