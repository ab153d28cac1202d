"""Global addresses: a pair of registers and an offset, which the hardware adds in 64 bits."""

from functools import lru_cache
from typing import NamedTuple

from subptx.ir import GUARD, Address, Effects, File, OperandRole, Operation, Space
from subptx.symbolic.functions import Function, argument, defined
from subptx.symbolic.graph import Graph, Node


class GlobalAddress(NamedTuple):
    """The address of a load, store or atomic."""

    operand: int
    low: int  # the position of its first register among the words that are read
    offset: int

    def moved_to(self, operation: Operation, offset: int) -> Operation:
        """The operation with another offset."""
        operands = list(operation.operands)
        address = operands[self.operand]
        assert isinstance(address, Address)
        operands[self.operand] = address._replace(offset=offset)
        return operation._replace(operands=tuple(operands))


def global_address(operation: Operation, effects: Effects) -> GlobalAddress | None:
    """None unless the operation accesses global memory at a pair of registers plus a number."""
    address = effects.operand(operation, OperandRole.ADDRESS)
    if not effects.traits.accesses(Space.GLOBAL) or not isinstance(address, Address):
        return None
    if [(term.file, term.suffix) for term in address.terms] != [(File.R, ".64")]:
        return None
    operand, low = effects.roles.index(OperandRole.ADDRESS), 0
    for access in (access for access in effects.accesses if not access.write and access.operand != GUARD):
        if access.operand == operand and access.file is File.R:
            return GlobalAddress(operand, low, address.offset) if access.width == 2 else None
        low += access.width
    return None


def displaced(graph: Graph, low: Node, high: Node, offset: int) -> tuple[Node, Node]:
    """The words of an address that lies so many bytes further on."""
    if not offset:
        return low, high
    lower, upper = _sums(offset)
    return graph.apply(lower, (low,)), graph.apply(upper, (low, high))


@lru_cache(maxsize=1 << 12)
def _sums(offset: int) -> tuple[Function, Function]:
    return defined(argument(0) + offset), defined((argument(0) | argument(1) << 32) + offset >> 32)
