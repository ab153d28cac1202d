"""The waits that ptxas makes for the sake of memory order or convergence, and not of any register."""

from subptx.analysis.pending import Pending, named_scoreboard
from subptx.ir import Effects, File, Flow, Kind, Operation
from subptx.target.facts import most_specific

READ, WRITE = 0, 1
"""An operation's two bits in `Pending`."""

_AWAITED = {
    "BMOV": READ,
    "BMOV.CLEAR": WRITE,
    "FENCE": WRITE,
    "MEMBAR": READ,
    "SYNCS.CCTL": WRITE,
    "SYNCS.EXCH": WRITE,
    "USETMAXREG": WRITE,
}
"""Operations that take effect only by being waited for, before anything but arithmetic."""
_ACQUIRING = {"ATOM", "ATOMG", "LD", "LDG"}
_NARROW_SCOPES = {"CTA", "SM"}
_RECONVERGING = {"BSYNC", "EXIT", "WARPSYNC"}


def ordering_needs(pending: Pending, everything: int) -> list[int]:
    """For each instruction, the bits that must be over when it issues. `everything` has all that can be."""
    program = pending.program
    before_memory = before_fence = uniform_reads = 0
    for index, bit in pending.first_bit.items():
        effects = program.effects[index]
        if (stage := most_specific(_AWAITED, effects.opcode, effects.modifiers)) is not None:
            before_memory |= 1 << bit + stage
        elif effects.opcode in _ACQUIRING and "STRONG" in effects.modifiers:
            # Beyond the block, an acquiring load is one that a fence follows. Within it, nothing tells.
            before_fence |= 1 << bit + WRITE
            before_memory |= (not _NARROW_SCOPES.isdisjoint(effects.modifiers)) << bit + WRITE
        # Divergent threads share their uniform registers, so another path may overwrite these.
        uniform_reads |= any(access.file is File.UR for access in pending.accesses[bit]) << bit + READ
    needs = []
    for index, effects in enumerate(program.effects):
        need = 0 if effects.traits.kind is Kind.PURE else before_memory
        need |= before_fence if _is_fence(effects) else 0
        need |= uniform_reads & ~pending.grouped if effects.opcode in _RECONVERGING else 0
        if index in program.leaves or _drains(program.instructions[index].operation):
            need |= everything | before_fence
        needs.append(need)
    return needs


def _is_fence(effects: Effects) -> bool:
    return effects.traits.kind is Kind.FENCE and effects.traits.flow is Flow.NEXT and effects.opcode != "CS2R"


def _drains(operation: Operation) -> bool:
    """A DEPBAR with a list means the operations that held those scoreboards, which could be any."""
    listed = operation.opcode == "DEPBAR" and (
        named_scoreboard(operation) is None or len(operation.operands) > 2
    )
    return listed or operation.opcode == "ENDCOLLECTIVE" or "COLLECTIVE" in operation.modifiers
