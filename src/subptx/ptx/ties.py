"""What ties a kernel's threads to one another. Without ties they can be regrouped and reordered at will."""

from enum import Flag, auto

from subptx.ptx.effects import access_of, is_float, is_private
from subptx.ptx.syntax import Function, Instruction, Module

INDICES = frozenset({"%tid", "%ntid", "%ctaid", "%nctaid"})
_OF_THE_PLACE = ("%cluster", "%ncluster", "%is_explicit_cluster", "%smid", "%warpid", "%gridid", "%envreg")
_ACROSS_A_WARP = frozenset({"shfl", "vote", "match", "redux", "activemask", "mma"})
_IN_ANY_ORDER = frozenset({"add", "min", "max", "and", "or", "xor"})  # of atomics on integers


class Ties(Flag):
    NONE = 0
    WARP = auto()  # they exchange values with their warp, or know their lane
    BLOCK = auto()  # they share memory, or all wait at a barrier
    OTHER = auto()  # or whatever is not understood


def ties_of(kernel: Function, module: Module) -> Ties:
    """Rewrites change only the kernel's indices, so a function that reads one, or exits, is a tie too."""
    others = (each for each in module.items if isinstance(each, Function) and each.name != kernel.name)
    called = [each for other in others for each in other.instructions]
    if any(each.opcode == "exit" or INDICES.intersection(each.sources) for each in called):
        return Ties.OTHER
    code, ties = [*kernel.instructions, *called], Ties.NONE
    read = {name for each in code for name in each.sources}
    for each in code:
        ties |= _ties(each, read, module)
    return Ties.OTHER if any("cluster" in key for key in kernel.tuning) else ties


def _ties(each: Instruction, read: set[str], module: Module) -> Ties:
    if any(name.startswith(_OF_THE_PLACE) for name in each.sources) or INDICES.intersection(each.operands):
        return Ties.OTHER
    if access := access_of(each):
        commutes = (
            not _IN_ANY_ORDER.isdisjoint(each.modifiers)
            and not is_float(each)
            and read.isdisjoint(each.results)
        )
        return (
            Ties.OTHER
            if not (access.weak or commutes)
            else Ties.BLOCK
            if access.space == "shared"
            else Ties.NONE
        )
    if (
        each.opcode in _ACROSS_A_WARP
        or each.modifiers[:1] == ("warp",)
        or any(x.startswith("%lane") for x in each.sources)
    ):
        return Ties.WARP
    if each.opcode in ("bar", "barrier") and "sync" in each.modifiers and len(each.operands) == 1:
        return Ties.BLOCK
    if is_private(each) or each.opcode == "prefetch":
        return Ties.BLOCK if "shared" in each.modifiers else Ties.NONE
    return Ties.NONE if each.opcode == "call" and any(map(module.function, each.operands)) else Ties.OTHER
