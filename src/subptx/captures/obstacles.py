"""What a kernel's code shows that it needs, beyond memory, which a capture cannot give it."""

from subptx.errors import Unsupported
from subptx.ir import RAW, Action, Address
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.target import target_for

_STATELESS = ("vprintf", "__assertfail")
"""The driver's functions that need nothing of the program's."""
_ADDRESS_BANK = 4


def obstacle_to_replay(cubin: Cubin, name: str) -> str:
    """Empty if the code shows none. The replay itself still has the last word."""
    try:
        operations = [
            each.operation for each in cubin.kernel(name).instructions if each.operation.opcode != RAW
        ]
        if any(target_for(cubin.arch).effects(each).traits.action is Action.TEXTURE for each in operations):
            return "it uses textures or surfaces, whose handles belong to the program"
    except Unsupported:
        return ""
    image = Image(cubin.elf)
    slots = {
        x.offset
        for each in operations
        for x in each.operands
        if isinstance(x, Address) and x.selector == _ADDRESS_BANK
    }
    bank = (
        image.patches(image.index[f".nv.constant{_ADDRESS_BANK}"])
        if f".nv.constant{_ADDRESS_BANK}" in image.index
        else {}
    )
    named = {*cubin.relocations(name).values(), *(bank[slot] for slot in slots if slot in bank)}
    outside = (image.symbol_name(each) for each in image.symbols if each.is_function and not each.section)
    if calls := sorted(named.intersection(outside).difference(_STATELESS)):
        return f"it calls {calls[0]}, whose state belongs to the program"
    return ""
