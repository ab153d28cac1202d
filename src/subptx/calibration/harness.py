"""A probe, and the kernel that repeats it between two readings of the clock."""

from functools import cache
from typing import NamedTuple

from subptx.ir import File, Instruction, Item, Kernel, Label, Parameter
from subptx.target.abi import abi_for
from subptx.target.effects import effects_of
from subptx.text.instructions import parse_instruction

NAME = "probe"
SHARED_BYTES = 40 * 1024
_SLOW = "[B012345:R-:W-:Y:S15] "
_PLAIN = "[B------:R-:W-:-:S01] "
_BEFORE = """
[B------:R-:W0:Y:S15] S2R R0, SR_TID.X
[B012345:R-:W0:Y:S15] LDC.64 R4, c[0x0][{data:#x}]
[B012345:R-:W0:Y:S15] LDC R1, c[0x0][{trips:#x}]
ULDC.64 UR4, c[0x0][{descriptor:#x}]
LOP3.LUT R3, R0, 0x1f, RZ, 0xc0, !PT
MOV R2, {shared:#x}
ISETP.NE.AND P6, PT, RZ, RZ, PT
ISETP.EQ.AND P0, PT, RZ, RZ, PT
"""
_START = """
BAR.SYNC.DEFER_BLOCKING 0x0
CS2R.32 R6, SR_CLOCKLO
"""
_COUNT = """
ISETP.GT.AND P0, PT, R1, 0x1, PT
IADD3 R1, R1, -0x1, RZ
"""
_AFTER = """
[B------:R-:W-:-:S05] @P0 BRA `(loop)
CS2R.32 R7, SR_CLOCKLO
[B012345:R-:W0:Y:S15] LDS R3, [RZ+{shared:#x}]
[B012345:R-:W0:Y:S15] LDC.64 R4, c[0x0][{clocks:#x}]
IMAD.WIDE.U32 R4, R0, 0x8, R4
STG.E.64 desc[UR4][R4.64], R6
EXIT
"""


class Probe(NamedTuple):
    """Instructions to time. They find the lane in R3, shared memory at R2 and a zeroed array at R4.

    P6 is false, and registers from R8 on are free. A line with no control code issues back to back.
    """

    body: tuple[str, ...]
    repeats: int = 1  # in one trip of the loop
    threads: int = 128
    setup: tuple[str, ...] = ()


@cache
def _instruction(text: str, control: str, arch: str) -> Instruction:
    return parse_instruction(text if text.startswith("[") else control + text, arch)


def kernel_of(probe: Probe, arch: str) -> Kernel:
    """Its parameters are the array, room for two clocks for each thread, and the number of trips."""
    abi = abi_for(arch)
    base = abi.parameter_base
    places = {"data": base, "clocks": base + 8, "trips": base + 16, "descriptor": base - 8}

    def fixed(text: str, control: str) -> list[Instruction]:
        lines = text.format(shared=abi.reserved_shared, **places).strip().splitlines()
        return [_instruction(line, control, arch) for line in lines]

    body: list[Item] = [*fixed(_BEFORE, _SLOW), *(_instruction(line, _SLOW, arch) for line in probe.setup)]
    body += [*fixed(_START, _SLOW), Label("loop"), *fixed(_COUNT, _PLAIN)]
    for repeat in range(probe.repeats):
        for line in probe.body:
            text = line.replace("#", str(repeat))  # each repeat has labels of its own
            body.append(Label(text[:-1]) if text.endswith(":") else _instruction(text, _PLAIN, arch))
    body += fixed(_AFTER, _SLOW)
    operations = {item.operation for item in body if isinstance(item, Instruction)}
    accesses = (access for operation in operations for access in effects_of(arch, operation).accesses)
    registers = max(access.number + access.width for access in accesses if access.file is File.R) + 2
    parameters = Parameter(0, 8), Parameter(8, 8), Parameter(16, 4)
    return Kernel(NAME, arch, tuple(body), registers, parameters, SHARED_BYTES, barriers=1)
