"""Where the driver puts a kernel's arguments and shared memory, and how ptxas lays code out."""

from typing import NamedTuple

from subptx.errors import Unsupported
from subptx.ir import File, Reg

START = ".start"
"""The label of the section's first byte, wherever the body puts it: return addresses count from there."""
STACK_POINTER = Reg(File.R, 1)


class Abi(NamedTuple):
    """The conventions of one architecture."""

    parameter_base: int  # the offset of the first parameter in constant bank 0
    descriptor: int | None  # the offset there of the descriptor that global accesses take, if any
    grid_barrier: int  # the offset there of %envreg1, which is half of the address that grid.sync() meets at
    reserved_shared: int  # bytes of the driver's that come before a block's own shared memory
    max_static_shared: int
    max_barriers: int
    code_alignment: int
    code_margin: int  # the least padding behind the code, which instruction fetch reads ahead into
    workarounds: int  # the attribute SW_WAR, which ptxas gives every kernel
    block_extents: int = 0  # the offset in constant bank 0 of the block's three extents
    uniform_load: str = "ULDC"  # the opcode that loads a uniform register from a constant bank
    elf_abi: int = 7  # the oldest that the driver takes
    registers_in_section: bool = False  # the text section's header repeats the register count
    call_stack: bool = False  # SSY, PBK and PRET push addresses, and .nv.info lists where each pop leads
    flags: tuple[int, ...] = ()  # attributes with no value that ptxas gives every kernel
    preset: tuple[Reg, ...] = ()  # registers that hold a value when a kernel starts


_HOPPER = Abi(
    parameter_base=0x210,
    descriptor=0x208,
    grid_barrier=0x44,
    reserved_shared=0x400,
    max_static_shared=227 * 1024,
    max_barriers=16,
    code_alignment=128,
    code_margin=128,
    workarounds=0x8,
)
_SM_80 = _HOPPER._replace(
    parameter_base=0x160,
    descriptor=0x118,
    grid_barrier=0x8C,
    reserved_shared=0,
    max_static_shared=48 * 1024,
    workarounds=0,
    registers_in_section=True,
)
_SM_100 = _HOPPER._replace(
    parameter_base=0x380,
    descriptor=0x358,
    grid_barrier=0x254,
    block_extents=0x360,
    uniform_load="LDCU",
    elf_abi=8,
)
_SM_120 = _SM_100._replace(max_static_shared=99 * 1024, workarounds=0)
_MAXWELL = _SM_80._replace(
    parameter_base=0x140,
    block_extents=0x8,
    descriptor=None,
    grid_barrier=0x34,
    code_alignment=64,
    code_margin=0,
    call_stack=True,
    flags=(0x30, 0x2A),
)
_FIRST_TO_RESERVE = 90
_VARIANTS = ("", "a", "f")
_ABIS = {
    **dict.fromkeys(("sm_35", "sm_37", "sm_50", "sm_52", "sm_53", "sm_60", "sm_61", "sm_62"), _MAXWELL),
    **dict.fromkeys(("sm_70", "sm_75"), _SM_80._replace(descriptor=None, workarounds=0x1)),
    **dict.fromkeys(("sm_80", "sm_86", "sm_89"), _SM_80),
    "sm_87": _SM_80._replace(preset=(Reg(File.UR, 2),)),  # whether the convergence barriers are clear yet
    **dict.fromkeys(("sm_90", "sm_90a"), _HOPPER),
    **{f"sm_{number}{variant}": _SM_100 for number in (100, 103, 110) for variant in _VARIANTS},
    **{f"sm_{number}{variant}": _SM_120 for number in (120, 121) for variant in _VARIANTS},
}


def reserved_shared_of(arch: str) -> int:
    """Abi.reserved_shared, also for architectures of which only the occupancy is known."""
    return _HOPPER.reserved_shared * (int(arch.removeprefix("sm_").rstrip("af")) >= _FIRST_TO_RESERVE)


def abi_for(arch: str) -> Abi:
    """The conventions of an architecture."""
    if arch not in _ABIS:
        raise Unsupported(f"{arch} is not supported; supported: {', '.join(_ABIS)}")
    return _ABIS[arch]
