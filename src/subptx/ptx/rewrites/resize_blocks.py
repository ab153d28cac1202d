"""Blocks of another size. Each thread works out the indices that it would have had.

Smaller blocks spread a small grid over more SMs, and leave no SM waiting for a block's slowest warp. Larger
ones fill an SM, which holds only 32 blocks. Only a kernel whose threads do not cooperate as a block
qualifies.
"""

from dataclasses import dataclass, replace
from math import prod
from struct import pack

from subptx.ptx.geometry import Geometry
from subptx.ptx.guard import BLOCK, GRID, Extent, Guard
from subptx.ptx.rewrites.regrid import AXES, PLAIN_LAUNCH, digits, divisible, with_operands
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten
from subptx.ptx.syntax import Editor, Function, Instruction, instruction
from subptx.ptx.ties import Ties, ties_of

_WARP, _MOST_BLOCKS = 32, 32
_SHORT_GRID = Guard.equal(GRID + 3, b"\0")
"""Under 2 to the 24 blocks along x, so that the split ones can still be numbered."""


@dataclass(frozen=True)
class ResizeBlocks(Rewrite):
    kind = "block size"

    block: Extent  # the program's
    threads: int  # in a new one: a power of two times the program's, or those over a number up to 128
    extent: int | None = None  # of the grid along x, where blocks are joined; None for any multiple

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        size, ties = prod(self.block), ties_of(function, context.module)
        if ties and (ties != Ties.WARP or size % _WARP or self.threads % _WARP):
            return None
        own = Editor(function)
        names = {
            name: own.register("b32")
            for name in ("%ctaid.x", "%nctaid.x", *(f"%tid.{axis}" for axis in AXES))
        }
        number, index, extent = own.register("b32"), names["%ctaid.x"], names["%nctaid.x"]
        code = [
            instruction("mov.u32", *pair)
            for pair in ((number, "%tid.x"), (index, "%ctaid.x"), (extent, "%nctaid.x"))
        ]
        regroup = self._split if self.threads < size else self._joined
        code += regroup(own, number, index, extent)
        code += digits(
            own, number, [(names[f"%tid.{axis}"], each) for axis, each in zip(AXES, self.block, strict=True)]
        )
        names |= {f"%ntid.{axis}": str(each) for axis, each in zip(AXES, self.block, strict=True)}
        own.function = with_operands(function, names)
        own.insert(0, code)
        changed = own.finish()
        assert changed
        geometry = Geometry(0, max(size // self.threads, 1), max(self.threads // size, 1), self.threads)
        grid = _SHORT_GRID if self.threads < size else divisible(0, geometry.over, self.extent)
        guard = Guard.equal(BLOCK, pack("<3I", *self.block)) & grid & PLAIN_LAUNCH
        return Rewritten(replace(changed, tuning=self._bounds(function)), guard, geometry)

    def _split(self, editor: Editor, number: str, index: str, extent: str) -> list[Instruction]:
        factor, part = prod(self.block) // self.threads, editor.register("b32")
        return [
            instruction("rem.u32", part, index, factor),
            instruction("mad.lo.u32", number, part, self.threads, number),
            instruction("div.u32", index, index, factor),
            instruction("div.u32", extent, extent, factor),
        ]

    def _joined(self, editor: Editor, number: str, index: str, extent: str) -> list[Instruction]:
        size, part, spare = prod(self.block), editor.register("b32"), editor.register("pred")
        code = [
            instruction("div.u32", part, number, size),
            instruction("rem.u32", number, number, size),
            instruction("mad.lo.u32", index, index, self.threads // size, part),
        ]
        if not self.extent:
            return [*code, instruction("mul.lo.u32", extent, extent, self.threads // size)]
        ending = [instruction("setp.ge.u32", spare, index, extent), instruction("ret", guard=spare)]
        return [*code, instruction("mov.u32", extent, self.extent), *ending]

    def _bounds(self, function: Function) -> dict[str, str]:
        """Launch bounds that allow as many registers as the kernel's own do."""
        tuning = dict(function.tuning)
        if own := tuning.pop(".reqntid", "") or tuning.get(".maxntid"):
            tuning[".maxntid"] = str(self.threads)
            if blocks := int(tuning.get(".minnctapersm", "0"), 0):
                resident = blocks * prod(int(each, 0) for each in own.split(","))
                tuning[".minnctapersm"] = str(min(max(resident // self.threads, 1), _MOST_BLOCKS))
        return tuning

    def advice(self, function: Function, context: Context) -> str:
        return f"launch it in blocks of {self.threads} threads, not {prod(self.block)}"
