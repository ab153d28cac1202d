"""The wgmma fence. PTX leaves a wgmma undefined if other code has used its registers since the last fence."""

from subptx.ir import Action, File
from subptx.verify.equivalence.correspondence import Correspondence, Mismatch
from subptx.verify.findings import Code
from subptx.verify.program import ALWAYS, Program
from subptx.verify.register_sets import BASE

Use = tuple[int, int]
"""One register of a wgmma: the index of its access, and its position in that access."""


def compare_fences(correspondence: Correspondence) -> None:
    """Raises Mismatch where a wgmma of NEW has an unfenced register, and that of OLD has not."""
    ours = _unfenced(correspondence.new)
    theirs = _unfenced(correspondence.old) if any(ours.values()) else {}
    for index, uses in ours.items():
        if uses - theirs.get(correspondence.counterparts[index], set()):
            message = (
                "its registers have been used since the last WARPGROUP.ARRIVE, and the original's have not"
            )
            raise Mismatch(Code.DIFFERENT_ORDER, message, correspondence.new, index)


def _unfenced(program: Program) -> dict[int, set[Use]]:
    """By wgmma, its sources that may have been written since a fence, and its results that were touched."""
    found: dict[int, set[Use]] = {}
    graph = program.graph
    entries = {0: (0, 0)}
    work = [0] if any(effects.traits.action is Action.WGMMA for effects in program.effects) else []
    while work:
        block = graph.blocks[work.pop()]
        read, written = entries[block.start]
        for index in range(block.start, block.stop):
            effects = program.effects[index]
            if effects.traits.action is Action.WGMMA:
                found[index] = {
                    (number, offset)
                    for number, access in enumerate(effects.accesses)
                    for offset in range(access.width if access.file is File.R else 0)
                    if (written | read * access.write) >> BASE[File.R] + access.number + offset & 1
                }
            elif effects.traits.action is Action.WGMMA_FENCE and program.guards[index] == ALWAYS:
                read = written = 0
            else:
                read, written = read | program.reads[index], written | program.writes[index]
        for place in graph.following(block):
            known = entries.get(place)
            entries[place] = (read | known[0], written | known[1]) if known else (read, written)
            if entries[place] != known:
                work.append(place)
    return found
