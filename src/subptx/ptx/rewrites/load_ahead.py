"""Loads moved across trips: each trip of a loop loads what the next one needs, if there is a next one."""

from dataclasses import dataclass

from subptx.ptx.flow import EdgeCode, Graph, Loop
from subptx.ptx.lookahead import Lookahead, early_load
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten, unguarded
from subptx.ptx.syntax import Editor, Function, Statement, rename

_MOST_REGISTERS = 48  # that the early loads of one loop may hold


@dataclass(frozen=True)
class LoadAhead(Rewrite):
    kind = "loads moved across trips"

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        graph, editor = Graph(function), Editor(function)
        on_edges: EdgeCode = {}
        for loop in () if graph.has_jump_table() else graph.loops:
            on_edges |= self._move(graph, loop, editor)
        graph.put_on_edges(editor, on_edges)
        return unguarded(editor.finish())

    def _move(self, graph: Graph, loop: Loop, editor: Editor) -> EdgeCode:
        """Returns the loads for the first trip, which come before the loop."""
        ahead, code = Lookahead(graph, loop), graph.instructions
        loads = {at: base for at, base in ahead.movable_loads().items() if self.selects(code[at])}
        continuation = ahead.continuation()
        if not continuation or not 0 < sum(len(code[at].results) for at in loads) <= _MOST_REGISTERS:
            return {}
        branch, again = continuation
        coming, arrived = (
            {at: {x: editor.like(x) for x in code[at].results} for at in loads} for _ in range(2)
        )
        (first,) = ahead.trips(editor, loads, 1)
        before = [*first.code, *(early_load(code[at], first.values[at], coming[at]) for at in loads)]
        this, following = ahead.trips(editor, loads | {branch: again.lstrip("!")}, 2)
        top: list[Statement] = [*this.code, *following.code]
        for at in loads:
            top += [editor.move(arrived[at][name], coming[at][name]) for name in coming[at]]
            top.append(
                early_load(code[at], following.values[at], coming[at], rename(again, this.values[branch]))
            )
            editor.replace(at, [editor.move(*pair) for pair in arrived[at].items()])
        editor.insert(graph.top(loop), top)
        return dict.fromkeys(graph.entries(loop), before)

    def advice(self, function: Function, context: Context) -> str:
        return f"in each loop, load the next trip's values at the top of this one{self.where(function)}"
