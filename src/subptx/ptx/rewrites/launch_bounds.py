"""Launch bounds. They limit ptxas's registers, which trades occupancy for work in flight."""

from dataclasses import dataclass, replace
from math import prod

from subptx.ptx.guard import Guard
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten
from subptx.ptx.syntax import Function


@dataclass(frozen=True)
class LaunchBounds(Rewrite):
    kind = "launch bounds"
    threads: int
    blocks: int  # that are to fit on one SM

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        if any(each.opcode == "setmaxnreg" for each in function.instructions):
            return None  # its register count is part of what it means
        tuning = {key: value for key, value in function.tuning.items() if key != ".maxnreg"}
        own = tuning.get(".reqntid") or tuning.get(".maxntid")
        bounded = own is not None and prod(int(each, 0) for each in own.split(",")) <= self.threads
        tuning |= {".minnctapersm": str(self.blocks)} | ({} if bounded else {".maxntid": str(self.threads)})
        if tuning == function.tuning or {".reqntid", ".maxntid"} <= tuning.keys():
            return None
        return Rewritten(
            replace(function, tuning=tuning), Guard() if bounded else Guard(max_threads=self.threads)
        )

    def advice(self, function: Function, context: Context) -> str:
        return f"add __launch_bounds__({self.threads}, {self.blocks})"
