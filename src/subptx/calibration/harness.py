"""A probe, and the kernel that repeats it between two readings of the clock."""

from functools import cache
from typing import NamedTuple

from subptx.errors import Error, Unsupported
from subptx.ir import File, Instruction, Item, Kernel, Label, Parameter
from subptx.target import target_for
from subptx.text.instructions import parse_instruction

NAME = "probe"
LOOP = "loop"
_SHARED_BYTES = 40 * 1024
_SLOW = "[B012345:R-:W-:Y:S15] "
_LATE = "[B012345:R-:W0:Y:S15] "
_PLAIN = "[B------:R-:W-:-:S01] "
_BEFORE = f"""
{_LATE}S2R R0, SR_TID.X
{_LATE}LDC.64 R4, c[0x0][{{data:#x}}]
ULDC.64 UR4, c[0x0][{{descriptor:#x}}] | {_LATE}LDCU.64 UR4, c[0x0][{{descriptor:#x}}]
LOP3.LUT R3, R0, 0x1f, RZ, 0xc0, !PT
MOV R2, {{shared:#x}}
MOV R7, {{trips:#x}}
ISETP.NE.AND P6, PT, RZ, RZ, PT
ISETP.EQ.AND P0, PT, RZ, RZ, PT
"""
_START = """
BAR.SYNC.DEFER_BLOCKING 0x0 | BAR.SYNC 0x0
NOP
CS2R.32 R6, SR_CLOCKLO
"""
_COUNT = """
ISETP.GT.AND P0, PT, R7, 0x1, PT
IADD3 R7, R7, -0x1, RZ | IADD3 R7, PT, PT, R7, -0x1, RZ
"""
_AFTER = f"""
[B------:R-:W-:-:S05] @P0 BRA `({LOOP})
CS2R.32 R7, SR_CLOCKLO
{_LATE}LDS R3, [R2] | {_LATE}LDS.U R3, [R2]
{_LATE}LDC.64 R4, c[0x0][{{clocks:#x}}]
IMAD.WIDE.U32 R4, R0, 0x8, R4
STG.E.64 desc[UR4][R4.64], R6 | STG.E.64 [R4.64], R6 | STG.E.64.SYS [R4], R6
EXIT
"""


class Probe(NamedTuple):
    """Instructions to time. A line with no control code issues back to back.

    They find the lane in R3, shared memory at R2 and a zeroed array at R4. P6 is false,
    and the registers from R8 on are free. Where architectures spell a line differently, " | " parts the
    spellings. A label with a "#" in it is a new one in each repeat.
    """

    body: tuple[str, ...]
    repeats: int = 1  # in one trip of the loop
    threads: int = 128
    setup: tuple[str, ...] = ()
    array_bytes: int = 1 << 12


@cache
def _instruction(line: str, control: str, arch: str) -> Instruction:
    for text in line.split(" | "):
        try:
            instruction = parse_instruction(text if text.startswith("[") else control + text, arch)
            target_for(arch).effects(instruction.operation)
        except Error:
            continue
        return instruction
    raise Unsupported(f"{arch} has no {line.split(' | ')[0].rpartition('] ')[2]}")


def kernel_of(probe: Probe, arch: str, trips: int) -> Kernel:
    """Its parameters are the array, and room for two clocks for each thread."""
    abi = target_for(arch).abi
    places = {"data": abi.parameter_base, "clocks": abi.parameter_base + 8, "descriptor": abi.descriptor or 0}
    places |= {"shared": abi.reserved_shared, "trips": trips}

    def fixed(text: str, control: str) -> list[Instruction]:
        return [_instruction(line, control, arch) for line in text.format(**places).strip().splitlines()]

    body: list[Item] = [*fixed(_BEFORE, _SLOW), *(_instruction(line, _SLOW, arch) for line in probe.setup)]
    body += [*fixed(_START, _SLOW), Label(LOOP), *fixed(_COUNT, _PLAIN)]
    for repeat in range(probe.repeats):
        for line in probe.body:
            text = line.replace("#", str(repeat))
            body.append(Label(text[:-1]) if text.endswith(":") else _instruction(text, _PLAIN, arch))
    body += fixed(_AFTER, _SLOW)
    operations = {item.operation for item in body if isinstance(item, Instruction)}
    accesses = (access for operation in operations for access in target_for(arch).effects(operation).accesses)
    used = max(access.number + access.width for access in accesses if access.file is File.R)
    registers, parameters = (
        used + target_for(arch).machine.reserved_registers,
        (Parameter(0, 8), Parameter(8, 8)),
    )
    return Kernel(NAME, arch, tuple(body), registers, parameters, _SHARED_BYTES, barriers=1)
