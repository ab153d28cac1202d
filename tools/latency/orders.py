"""Which variable-latency operations keep their order? Only the second of a pair is waited for.

If they complete in order, the first one's result is then there. If they read in order, its source is free.
In a template, {w} or {p} is the result, and {r} a source that may be changed to another multiple of 16.
"""

from collections.abc import Iterator
from itertools import product

from tools.latency.probes import Probe

COMPLETION, READING, DELAY, GAP = "completion", "reading", "delay", "gap"
FORWARDING, REUSE = "forwarding", "reuse"
BARRIER = "BAR.SYNC.DEFER_BLOCKING 0x0"

LOADS = [
    "MUFU.RCP {w}, {r}",
    "MUFU.RCP64H {w}, {r}",
    "POPC {w}, {r}",
    "FCHK {p}, {r}, R8",
    "I2F {w}, {r}",
    "I2F.F64 {w}, {r}",
    "F2F.F64.F32 {w}, {r}",
    "LDC {w}, c[0x0][{r}+0x100]",
    "LDS {w}, [{r}+0x400]",
    "LDS.128 {w}, [{r}+0x400]",
    "LDSM.16.M88.4 {w}, [{r}+0x400]",
    "ATOMS.OR {w}, [{r}+0x400], RZ",
    "SHFL.BFLY PT, {w}, {r}, 0x1, 0x1f",
    "MOVM.16.MT88 {w}, {r}",
    "MATCH.ANY {w}, {r}",
    "LDG.E {w}, desc[UR4][R2.64+0x100]",
    "LDG.E.STRONG.GPU {w}, desc[UR4][R2.64+0x100]",
    "LDG.E {w}, [{r}.U32+UR24+0x100]",
    "S2R {w}, SR_TID.X",
    "@P3 MUFU.RCP {w}, {r}",
    "@P3 LDS {w}, [{r}+0x400]",
    "@P3 LDG.E {w}, [{r}.U32+UR24+0x100]",
]
_READERS = [
    "FFMA {}, {}, R8, R12",
    "IADD3 {}, {}, R8, R12",
    "HFMA2 {}, {}, R8, R12",
    "DADD {}, {}, R8",
    "HFMA2.MMA {}, {}, R8, R12",
    "HMMA.1688.F16 {}, {}, R8, R12",
    "DMMA.8x8x4 {}, {}, R8, R12",
]
STORES = ["STS [R1], {r}; LDS R40, [R1]"]


def orders() -> Iterator[tuple[str, Probe]]:
    """Every pair, for both stages."""
    for first, second in product(LOADS + STORES, LOADS + STORES):
        probe = Probe(
            first.format(w="R32", p="P1", r="R30"), second.format(w="R36", p="P2", r="R21").split(";")[0]
        )
        if first in LOADS and second in LOADS:
            yield COMPLETION, probe
        if "{r}" in first and ("{r}" in second or "R2.64" in second):
            yield READING, probe


def delays() -> Iterator[tuple[str, Probe]]:
    """How soon after a load may the wait for it come?"""
    for first, second in product(LOADS, ("MOV R40, R32", "FADD R40, R32, R8", "POPC R40, R32")):
        if "{w}" in first:
            yield DELAY, Probe(first.format(w="R32", r="R21"), second)


def gaps() -> Iterator[tuple[str, Probe]]:
    """How soon after a barrier may a load come? Each thread stores a word, and loads another warp's."""
    for barrier in (BARRIER, "BAR.SYNC 0x0"):
        yield GAP, Probe(barrier, "LDS R40, [R31]")


def forwardings() -> Iterator[tuple[str, Probe]]:
    """How soon after a DMMA has read its sources may the next one take its result as an accumulator?"""
    for shape in ("8x8x4", "16x8x4", "16x8x8", "16x8x16"):
        yield FORWARDING, Probe(f"DMMA.{shape} R32, R16, R8, R8", f"DMMA.{shape} R40, R16, R8, R32")


def reuses() -> Iterator[tuple[str, Probe]]:
    """A flagged register is overwritten and read again. What in between empties the reuse cache?"""
    reads = [text.format("R48", source) for text in _READERS for source in ("R32", "R16")]
    between = [
        "NOP",
        "FFMA R48, R9, R8, R12",
        "MUFU.RCP R48, R16",
        *reads,
        *(f"@P3 {text}" for text in reads[:2]),
    ]
    for first, middle, last in product(_READERS, between, _READERS):
        flagged, overwrite = first.format("R40", "R32.reuse"), "MOV R32, 0x3f123456"
        yield REUSE, Probe(f"{flagged}; {middle}; {overwrite}", last.format("R44", "R32"))
