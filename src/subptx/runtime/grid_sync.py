"""Whether a kernel calls `grid.sync()`, which works only in a cooperative launch."""

from contextlib import suppress

from subptx.errors import Error
from subptx.ir import Address
from subptx.module import Cubin
from subptx.target import target_for


def syncs_grid(cubin: Cubin, name: str) -> bool:
    """Whether it reads the address of the grid's barrier, or a function that was compiled apart does."""
    with suppress(Error):
        place = "c", 0, target_for(cubin.arch).abi.grid_barrier
        functions = (other for other in cubin.names if other == name or not cubin.resources(other).entry)
        return any(
            isinstance(operand, Address) and (operand.prefix, operand.selector, operand.offset) == place
            for function in functions
            for instruction in cubin.kernel(function).instructions
            for operand in instruction.operation.operands
        )
    return False
