"""Threads in another order, for a kernel whose neighbours in memory lie along y or z.

A warp then runs along that axis, so that its accesses share cache lines. Blocks can start in that order too.
"""

from dataclasses import dataclass

from subptx.ptx.guard import GRID, Guard
from subptx.ptx.rewrites.regrid import AXES, PLAIN_LAUNCH, digits, with_operands
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten
from subptx.ptx.syntax import Editor, Function, Instruction, instruction
from subptx.ptx.ties import Ties, ties_of

_SMALL_GRID = Guard.equal(GRID + 2, bytes(2))
"""Under 2 to the 16 blocks along x, as along the others, so that two indices fit in one word."""


@dataclass(frozen=True)
class TransposeThreads(Rewrite):
    kind = "thread order"

    axis: int  # 1 or 2, which becomes the fastest
    blocks: bool = False

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        if ties_of(function, context.module) & ~Ties.BLOCK:
            return None
        editor, axis = Editor(function), AXES[self.axis]
        names: dict[str, str] = {}
        code = self._reordered(editor, "tid", "yxz" if axis == "y" else "zyx", names)
        code += self._reordered(editor, "ctaid", f"{axis}x", names) if self.blocks else []
        editor.function = with_operands(function, names)
        if editor.function == function:
            return None
        editor.insert(0, code)
        changed = editor.finish()
        assert changed
        return Rewritten(changed, _SMALL_GRID & PLAIN_LAUNCH if self.blocks else Guard())

    def _reordered(self, editor: Editor, index: str, order: str, names: dict[str, str]) -> list[Instruction]:
        """Number threads or blocks as the GPU does, and count that number out along the axes in `order`."""
        number, extents = editor.register("b32"), {axis: editor.register("b32") for axis in order}
        code = [instruction("mov.u32", number, 0)]
        for axis in sorted(order, reverse=True):
            names[f"%{index}.{axis}"] = own = editor.register("b32")
            code += [
                instruction("mov.u32", extents[axis], f"%n{index}.{axis}"),
                instruction("mov.u32", own, f"%{index}.{axis}"),
                instruction("mad.lo.u32", number, number, extents[axis], own),
            ]
        return [
            *code,
            *digits(editor, number, [(names[f"%{index}.{axis}"], extents[axis]) for axis in order]),
        ]

    def advice(self, function: Function, context: Context) -> str:
        which = "threadIdx and blockIdx" if self.blocks else "threadIdx"
        return f"swap the roles of x and {AXES[self.axis]} in {which}"
