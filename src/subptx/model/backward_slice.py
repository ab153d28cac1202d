"""The instructions whose results can decide a branch, a guard or an address. A trace computes no others."""

from heapq import heappop, heappush

from subptx.analysis.cfg import Program, is_guarded
from subptx.ir import GUARD, Access, Address, File, Flow

_BASES = {file: 256 * place for place, file in enumerate(File)}


def _bits(access: Access) -> int:
    return (1 << access.width) - 1 << _BASES[access.file] + access.number


def _uses(program: Program, index: int) -> tuple[int, int, int, int]:
    """As sets of registers: what it writes, what it surely overwrites, what it reads, and what steers it."""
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
    return written, 0 if is_guarded(operation) else written, read, steering


def steering_instructions(program: Program) -> set[int]:
    """By index."""
    uses = [_uses(program, index) for index in range(len(program.instructions))]
    found: set[int] = set()
    needed = [0] * len(program.blocks)  # at the start of each
    work = [-block for block in reversed(program.reachable)]
    waiting = set(program.reachable)
    while work:
        waiting.remove(block := -heappop(work))
        live = 0
        for after in program.successors[block]:
            live |= needed[after]
        for index in reversed(range(*program.blocks[block])):
            written, overwritten, read, steering = uses[index]
            if live & written:
                found.add(index)
                live = live & ~overwritten | read
            live |= steering
        if live != needed[block]:
            needed[block] = live
            for before in set(program.predecessors[block]) - waiting:
                waiting.add(before)
                heappush(work, -before)
    return found
