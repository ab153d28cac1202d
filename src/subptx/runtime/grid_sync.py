"""Whether a kernel calls `grid.sync()`, which works only in a cooperative launch."""

from contextlib import suppress

from subptx.errors import Error
from subptx.ir import Address
from subptx.module import Cubin
from subptx.target.abi import abi_for

_BARRIER_POINTER = {0x140: 0x34, 0x160: 0x8C, 0x210: 0x44, 0x380: 0x254}
"""By where the parameters start in constant bank 0, where %envreg1 is: half of the grid barrier's address."""


def syncs_grid(cubin: Cubin, name: str) -> bool:
    """Whether it reads the address of the grid's barrier, or a function that was compiled apart does."""
    with suppress(Error):
        place = "c", 0, _BARRIER_POINTER[abi_for(cubin.arch).parameter_base]
        functions = (other for other in cubin.names if other == name or not cubin.resources(other).entry)
        return any(
            isinstance(operand, Address) and (operand.prefix, operand.selector, operand.offset) == place
            for function in functions
            for instruction in cubin.kernel(function).instructions
            for operand in instruction.operation.operands
        )
    return False
