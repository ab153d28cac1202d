"""Where the driver puts a kernel's arguments and shared memory, and how ptxas lays code out."""

from typing import NamedTuple

from subptx.errors import Unsupported

START = ".start"
"""The label of the section's first byte, wherever the body puts it: return addresses count from there."""


class Abi(NamedTuple):
    """The conventions of one architecture."""

    parameter_base: int  # the offset of the first parameter in constant bank 0
    descriptor: int  # the offset there of the descriptor that global accesses take
    reserved_shared: int  # bytes of the driver's that come before a block's own shared memory
    max_static_shared: int
    max_barriers: int
    code_alignment: int
    code_margin: int  # the least padding behind the code, which instruction fetch reads ahead into
    workarounds: int  # the attribute SW_WAR, which ptxas gives every kernel


_HOPPER = Abi(
    parameter_base=0x210,
    descriptor=0x208,
    reserved_shared=0x400,
    max_static_shared=227 * 1024,
    max_barriers=16,
    code_alignment=128,
    code_margin=128,
    workarounds=0x8,
)
_ABIS = {"sm_90": _HOPPER, "sm_90a": _HOPPER}


def abi_for(arch: str) -> Abi:
    """The conventions of an architecture."""
    if arch not in _ABIS:
        raise Unsupported(f"{arch} is not supported; supported: {', '.join(_ABIS)}")
    return _ABIS[arch]
