"""Unrolling, with the loads of all the unrolled trips made first.

The unrolled copy is entered only when that many trips are sure to come, so it has no exits inside, and its
loads are all ones that the original would make. The original loop does what is left over.
"""

from dataclasses import dataclass

from subptx.ptx.effects import is_global_load, is_solitary
from subptx.ptx.flow import EdgeCode, Graph, Loop
from subptx.ptx.lookahead import Lookahead, early_load
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten, unguarded
from subptx.ptx.syntax import Editor, Function, Instruction, Label, Statement, instruction, negated, rename

_MOST_INSTRUCTIONS = 1200  # in the unrolled copy
_MOST_EARLY_LOADS = 48


@dataclass(frozen=True)
class Unroll(Rewrite):
    kind = "unrolling"
    factor: int

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        graph, editor = Graph(function), Editor(function)
        outer = {loop for loop in graph.loops for block in loop.blocks if graph.innermost[block] != loop}
        on_edges: EdgeCode = {}
        for loop in (each for each in graph.loops if each not in outer and not graph.has_jump_table()):
            code = graph.inside(loop).values()
            chosen = self.sites is None or any(is_global_load(each) and self.selects(each) for each in code)
            alone = all(is_solitary(each) or each.opcode in ("atom", "red") for each in code)
            in_one_piece = (
                max(loop.blocks) - loop.header + 1 == len(loop.blocks) and min(loop.blocks) == loop.header
            )
            if chosen and alone and in_one_piece and self.factor * len(code) <= _MOST_INSTRUCTIONS:
                on_edges |= self._unroll(graph, loop, editor)
        graph.put_on_edges(editor, on_edges)
        return unguarded(editor.finish())

    def _unroll(self, graph: Graph, loop: Loop, editor: Editor) -> EdgeCode:
        """Returns the unrolled loop, which comes before the original."""
        ahead = Lookahead(graph, loop)
        if not (continuation := ahead.continuation()) or loop.latches != (max(loop.blocks),):
            return {}
        branch, again = continuation
        loads = ahead.movable_loads()
        loads = loads if self.factor * len(loads) <= _MOST_EARLY_LOADS else {}
        trips = ahead.trips(editor, loads | {branch: again.lstrip("!")}, self.factor)
        top, rest, done = editor.label(), editor.label(), editor.label()
        enough = editor.register("pred")
        code: list[Statement] = [
            Label(top),
            *(each for trip in trips for each in trip.code),
            editor.move(enough, 1),
        ]
        code += [instruction("and.pred", enough, enough, rename(again, x.values[branch])) for x in trips[:-1]]
        code.append(instruction("bra", rest, guard=negated(enough)))
        loaded = [
            {at: {x: editor.like(x) for x in graph.instructions[at].results} for at in loads} for _ in trips
        ]
        for trip, results in zip(trips, loaded, strict=True):
            code += [early_load(graph.instructions[at], trip.values[at], results[at]) for at in loads]
        start = graph.blocks[loop.header][0]
        for results in loaded:
            body = graph.function.body[start:branch]
            labels = {each.name: editor.label() for each in body if isinstance(each, Label)}
            for at, each in enumerate(body, start):
                if at in results:
                    code += [editor.move(*pair) for pair in results[at].items()]
                elif isinstance(each, Instruction | Label):
                    code.append(
                        each.renamed(labels) if isinstance(each, Instruction) else Label(labels[each.name])
                    )
        # The last trip ends at the original's own branch, which is then sure to leave.
        code += [instruction("bra", top, guard=again), instruction("bra", done), Label(rest)]
        editor.insert(branch, [Label(done)])
        return dict.fromkeys(graph.entries(loop), code)

    def advice(self, function: Function, context: Context) -> str:
        return f"unroll the inner loops {self.factor} times, with their loads first{self.where(function)}"
