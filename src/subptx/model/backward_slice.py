"""The instructions whose results can decide a branch, a guard or an address. A trace computes no others."""

from subptx.analysis.cfg import Program, is_guarded
from subptx.analysis.liveness import Liveness, Uses
from subptx.ir import GUARD, Access, Address, File, Flow

_BASES = {file: 256 * place for place, file in enumerate(File)}


def steering_instructions(program: Program) -> set[int]:
    """The indices of the backward slice from every branch, guard and address."""
    return Liveness(program, [_uses(program, index) for index in range(len(program.instructions))]).useful()


def _bits(access: Access) -> int:
    return (1 << access.width) - 1 << _BASES[access.file] + access.number


def _uses(program: Program, index: int) -> Uses:
    operation, effects = program.instructions[index].operation, program.effects[index]
    written = read = steering = 0
    for access in effects.accesses:
        if access.write:
            written |= _bits(access)
            continue
        read |= _bits(access)
        addresses = access.operand >= 0 and isinstance(operation.operands[access.operand], Address)
        if addresses or access.operand == GUARD or effects.traits.flow is not Flow.NEXT:
            steering |= _bits(access)
    return Uses(needed=steering, written=written, killed=0 if is_guarded(operation) else written, inputs=read)
