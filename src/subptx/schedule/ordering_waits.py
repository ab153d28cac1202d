"""The waits that code needs for memory order or for convergence, although no register asks for them."""

from subptx.analysis.pending import Pending, named_scoreboard
from subptx.ir import Action, File, Flow, Kind, Operation, Space, Stage, Traits

READ, WRITE = 0, 1
"""An operation's two bits in `Pending`."""


def bit_of(stage: Stage | None) -> int:
    """Which of an operation's two bits in `Pending` stands for a stage."""
    return WRITE if stage is Stage.WRITE else READ


def ordering_needs(pending: Pending, everything: int) -> list[int]:
    """For each instruction, the bits that must be over when it issues. `everything` has all that can be."""
    program = pending.program
    before_memory = before_fence = uniform_reads = 0
    for index, bit in pending.first_bit.items():
        traits = program.effects[index].traits
        if traits.awaited:
            before_memory |= 1 << bit + bit_of(traits.takes_effect)
        elif traits.strong and _returns_global_data(traits):
            # Beyond the block, an acquiring load is one that a fence follows. Within it, nothing tells.
            before_fence |= 1 << bit + WRITE
            before_memory |= traits.block_scope << bit + WRITE
        # Divergent threads share their uniform registers, so another path may overwrite these.
        uniform_reads |= any(access.file is File.UR for access in pending.accesses[bit]) << bit + READ
    needs = []
    for index, effects in enumerate(program.effects):
        need = 0 if effects.traits.kind is Kind.PURE else before_memory
        need |= before_fence if _is_fence(effects.traits) else 0
        need |= uniform_reads & ~pending.grouped if effects.traits.reconverges else 0
        if index in program.leaves or _drains(program.instructions[index].operation, effects.traits):
            need |= everything | before_fence
        needs.append(need)
    return needs


def _returns_global_data(traits: Traits) -> bool:
    return traits.action in (Action.LOAD, Action.ATOMIC) and traits.accesses(Space.GLOBAL, Space.GENERIC)


def _is_fence(traits: Traits) -> bool:
    return traits.kind is Kind.FENCE and traits.flow is Flow.NEXT and traits.action is not Action.READ_CLOCK


def _drains(operation: Operation, traits: Traits) -> bool:
    """A DEPBAR with a list means the operations that held those scoreboards, which could be any."""
    listed = traits.action is Action.WAIT_FOR_SCOREBOARD and (
        named_scoreboard(operation) is None or len(operation.operands) > 2
    )
    return listed or traits.collective or traits.action is Action.END_COLLECTIVE
