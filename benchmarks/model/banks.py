"""Time the patterns of bank_patterns.py on one SM, to check the bank and reuse rule against the hardware.

python -m benchmarks.model.banks OUT.json
"""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.model.bank_patterns import Pattern, line, patterns
from subptx.files import write_atomically
from subptx.ir import Instruction, Item, Kernel, Label, Parameter
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.bench import open_bench
from subptx.runtime.builds import Build
from subptx.runtime.launch import Launch
from subptx.text.instructions import parse_instruction

WARPS = (1, 2, 4)  # on each sub-core
TRIPS = 100
BODY = 384  # instructions, roughly: long enough to dwarf the branch, short enough for the instruction cache
NAME = "pattern"
_SLOW = "[B012345:R-:W-:Y:S15] "
_BEFORE = [
    "[B------:R-:W0:Y:S15] S2R R0, SR_TID.X",
    "LOP3.LUT R2, R0, 0x7, RZ, 0xc0, !PT",  # eight addresses to a warp, as in a tiled product
    "LEA R2, R2, 0x400, 0x4",
    "MOV R3, R2",
    "LOP3.LUT R4, R0, 0x1f, RZ, 0xc0, !PT",  # one to a thread
    "LEA R4, R4, 0x400, 0x4",
    "MOV R5, 0x400",  # one for all
    "UMOV UR6, 0x400",
    "ISETP.NE.AND P6, PT, RZ, RZ, PT",
    f"MOV R1, {TRIPS}",
    "BAR.SYNC.DEFER_BLOCKING 0x0",
    "CS2R.32 R6, SR_CLOCKLO",
]
_AFTER = [
    "CS2R.32 R7, SR_CLOCKLO",
    "[B------:R-:W0:Y:S15] LDS R8, [R2]",
    "[B012345:R-:W0:Y:S15] LDC.64 R64, c[0x0][0x210]",
    "ULDC.64 UR4, c[0x0][0x208]",
    "IMAD.WIDE.U32 R64, R0, 0x8, R64",
    "STG.E.64 desc[UR4][R64.64], R6",
    "EXIT",
]


def _parsed(lines: list[str], prefix: str = _SLOW) -> list[Instruction]:
    return [parse_instruction(text if text.startswith("[") else prefix + text) for text in lines]


def repeats(pattern: Pattern) -> int:
    """How often a loop trip holds the pattern."""
    return BODY // len(pattern)


def cubin_of(pattern: Pattern) -> Cubin:
    """A kernel that loops over the pattern, and stores each thread's clock before and after."""
    body: list[Item] = [
        *_parsed(_BEFORE),
        Label("loop"),
        *_parsed([line("ISETP.NE.AND P0, PT, R1, 0x1, PT"), line("VIADD R1, R1, 0xffffffff")]),
        *_parsed([line(text) for text in pattern]) * repeats(pattern),
        *_parsed(["[B------:R-:W-:-:S05] @P0 BRA `(loop)", *_AFTER]),
    ]
    return Cubin.from_kernels([Kernel(NAME, "sm_90a", tuple(body), 72, (Parameter(0, 8),), 1024, barriers=1)])


def measure(builds: list[Build], warps: int) -> list[float]:
    """For each build, a sub-core's cycles for one trip of one warp."""
    threads = 128 * warps
    launch = Launch(NAME, grid=1, block=threads, arguments=[np.zeros((threads, 2), np.uint32)])
    cycles = []
    with open_bench(launch, timeout=10) as bench:
        for build in builds:
            function = bench.load(build)
            bench.run(function)
            bench.run(function)
            clocks = bench.outputs()["arg0"]
            elapsed = (clocks - clocks[0, 0]).astype(np.int32)
            cycles.append(int(elapsed.max() - elapsed.min()) / TRIPS / warps)
            bench.unload(function)
    return cycles


def main(output: Path) -> None:
    """Measure every pattern. Each has a row of cycles, by WARPS, in the order of `patterns`."""
    rows = [pattern for members in patterns().values() for pattern in members]
    builds = [Build.of(cubin_of(pattern), NAME) for pattern in rows]
    columns = [measure(builds, warps) for warps in WARPS]
    with driver.using(0):
        gpu = driver.device_name()
    cycles = [
        [round(each / repeats(row), 3) for each in measured]
        for row, *measured in zip(rows, *columns, strict=True)
    ]
    write_atomically(output, json.dumps({"format": 1, "gpu": gpu, "warps": WARPS, "cycles": cycles}).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
