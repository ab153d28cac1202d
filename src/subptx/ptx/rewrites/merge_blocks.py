"""One block does the work of several, in a loop, and the grid shrinks to match.

A GPU starts only about one block in each cycle, which bounds a kernel whose threads do little. What every
thread works out from the parameters alone is also done once for all those blocks. Only a kernel whose threads
never wait for one another qualifies: each thread then simply goes on to its part of the next block.
"""

from dataclasses import dataclass

from subptx.ptx.geometry import Geometry
from subptx.ptx.rewrites.regrid import AXES, PLAIN_LAUNCH, divisible, with_operands
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten
from subptx.ptx.syntax import Editor, Function, Instruction, Label, instruction
from subptx.ptx.ties import ties_of


@dataclass(frozen=True)
class MergeBlocks(Rewrite):
    kind = "merged blocks"
    axis: int
    factor: int  # a power of two
    extent: int | None = None  # of the grid along that axis; None stands for any multiple of the factor

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        if ties_of(function, context.module):
            return None
        editor, axis = Editor(function), AXES[self.axis]
        index, end, extent, more = *(editor.register("b32") for _ in range(3)), editor.register("pred")
        top, bottom = editor.label(), editor.label()
        editor.function = with_operands(function, {f"%ctaid.{axis}": index, f"%nctaid.{axis}": extent})
        for at, each in enumerate(function.body):
            if isinstance(each, Instruction) and each.opcode in ("ret", "exit"):
                editor.replace(at, [instruction("bra", bottom, guard=each.guard)])
        start = [
            instruction("mov.u32", index, f"%ctaid.{axis}"),
            instruction("mov.u32", extent, f"%nctaid.{axis}"),
            instruction("mul.lo.u32", index, index, self.factor),
            instruction("mov.u32", extent, self.extent)
            if self.extent
            else instruction("mul.lo.u32", extent, extent, self.factor),
            instruction("add.u32", end, index, self.factor),
            *[instruction("min.u32", end, end, extent)] * bool(self.extent),
        ]
        editor.insert(0, [*start, Label(top)])
        again = [instruction("add.u32", index, index, 1), instruction("setp.lt.u32", more, index, end)]
        editor.insert(
            len(function.body),
            [Label(bottom), *again, instruction("bra", top, guard=more), instruction("ret")],
        )
        changed = editor.finish()
        assert changed
        return Rewritten(
            changed,
            divisible(self.axis, self.factor, self.extent) & PLAIN_LAUNCH,
            Geometry(self.axis, over=self.factor),
        )

    def advice(self, function: Function, context: Context) -> str:
        return (
            f"let each block do the work of {self.factor} along {AXES[self.axis]} in a loop, on a "
            f"smaller grid"
        )
