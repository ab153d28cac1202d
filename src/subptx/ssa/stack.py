"""Which words of a kernel's stack frame each of its local loads and stores covers."""

from subptx.analysis.cfg import Program, is_guarded
from subptx.ir import Action, Address, OperandRole, Space
from subptx.target.abi import STACK_POINTER

_WORD = 4


def private_accesses(program: Program) -> dict[int, int]:
    """By index, a bit set of the words. It is empty if any might be reached in another way than at a fixed
    offset from the stack pointer, or if that moves once the frame is in use."""
    found: dict[int, int] = {}
    for block in program.reachable if not program.leaves else ():
        for index in range(*program.blocks[block]):
            operation, effects = program.instructions[index].operation, program.effects[index]
            traits, address = effects.traits, effects.operand(operation, OperandRole.ADDRESS)
            if Space.GENERIC in traits.reads | traits.writes or traits.action is Action.RESIZE_REGISTERS:
                return {}
            if Space.LOCAL in traits.reads | traits.writes:
                is_plain = traits.action in (Action.LOAD, Action.STORE) and traits.access_bytes >= _WORD
                if not is_plain or not isinstance(address, Address) or address.terms != (STACK_POINTER,):
                    return {}
                if address.offset < 0 or address.offset % _WORD:
                    return {}
                found[index] = (1 << traits.words) - 1 << address.offset // _WORD
            written = (x for x in effects.accesses if x.write and x.file is STACK_POINTER.file)
            moves = any(0 <= STACK_POINTER.number - x.number < x.width for x in written)
            if moves and (found or block or is_guarded(operation)):
                return {}
    return found
