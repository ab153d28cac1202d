"""The pairs of instructions whose distance `measure` shortens. Each pair meets in one tested register.

In a template, {w} is what it writes and {r} the tested register that it reads. {a}, {b} and {c} are random
R registers (multiples of four), {p} is a random predicate, {u} and {v} are small random multiples of 16 in
uniform registers, {s} is another in an R register, and {q} is a random uniform predicate.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from subptx.ir import Access, Effects, File
from subptx.target import target_for
from subptx.text.instructions import parse_instruction

ARCH = "sm_90a"
TESTED = {File.R: 32, File.P: 1, File.UR: 8, File.UP: 1}
_SOURCES = (
    {"a": "R8", "b": "R12", "c": "R16", "p": "P3", "u": "UR16", "v": "UR18", "s": "R20", "q": "UP3"},
    {"a": "R12", "b": "R16", "c": "R8", "p": "P4", "u": "UR18", "v": "UR20", "s": "R21", "q": "UP4"},
)

WRITERS = {
    File.R: [
        "IADD3 {w}, {a}, {b}, {c}",
        "PRMT {w}, {a}, 0x3214, {b}",
        "F2FP.F16.F32.PACK_AB {w}, {a}, {b}",
        "HMNMX2 {w}, {a}, {b}, PT",
        "FFMA {w}, {a}, {b}, {c}",
        "IMAD {w}, {a}, {b}, {c}",
        "VIADD {w}, {a}, 0x1234567",
        "IDP.4A.U8.U8 {w}, {a}, {b}, {c}",
        "IMAD.WIDE {w}, {a}, {b}, {c}",
        "IMAD.HI {w}, {a}, {b}, {c}",
        "HFMA2 {w}, {a}, {b}, {c}",
        "HADD2.F32 {w}, -RZ, {a}.H0_H0",
        "HFMA2.MMA {w}, {a}, {b}, {c}",
        "DFMA {w}, {a}, {b}, {c}",
        "CS2R {w}, SRZ",
        "VOTE.ANY {w}, PT, {p}",
        "HMMA.1688.F32 {w}, {a}, {b}, {c}",
        "HMMA.16816.F32 {w}, {a}, {b}, {c}",
        "HMMA.16816.F16 {w}, {a}, {b}, {c}",
        "HMMA.1684.F32.TF32 {w}, {a}, {b}, {c}",
        "HMMA.1688.F32.TF32 {w}, {a}, {b}, {c}",
        "HMMA.SP.16816.F32 {w}, {a}, {b}, {c}, R28, 0x0",
        "HMMA.SP.16832.F32 {w}, {a}, {b}, {c}, R28, 0x0",
        "IMMA.8816.S8.S8 {w}, {a}.ROW, {b}.COL, {c}",
        "IMMA.16816.S8.S8 {w}, {a}.ROW, {b}.COL, {c}",
        "IMMA.16832.S8.S8 {w}, {a}.ROW, {b}.COL, {c}",
        "BMMA.168256.AND.POPC {w}, {a}.ROW, {b}.COL, {c}",
    ],
    File.P: [
        "ISETP.LT.AND {w}, PT, {a}, {b}, PT",
        "FSETP.LT.AND {w}, PT, {a}, {b}, PT",
        "PLOP3.LUT {w}, PT, {p}, PT, PT, 0x80, 0x0",
        "IMAD.WIDE.U32 R44, {w}, {a}, -0x1, R22",
        "HSETP2.LT.AND {w}, PT, {a}, {b}, PT",
        "DSETP.LT.AND {w}, PT, {a}, {b}, PT",
        "VOTE.ANY {w}, {p}",
        "R2P PR, {a}, 0x2",
        "ELECT {w}, URZ, PT",
    ],
    File.UR: [
        "UIADD3 {w}, {u}, {v}, URZ",
        "UMOV {w}, {u}",
        "ULDC {w}, c[0x0][0x218]",
        "R2UR {w}, {s}",
        "VOTEU.ANY {w}, UPT, {p}",
    ],
    File.UP: ["UISETP.LT.AND {w}, UPT, {u}, {v}, UPT", "VOTEU.ANY {w}, {p}"],
}

READERS = {
    File.R: [
        "IADD3 R40, {r}, {a}, {b}",
        "IADD3 R40, {a}, {b}, {r}",
        "F2FP.F16.F32.PACK_AB R40, {r}, {a}",
        "HMNMX2 R40, {r}, {a}, PT",
        "FFMA R40, {r}, {a}, {b}",
        "FFMA R40, {a}, {b}, {r}",
        "IMAD R40, {r}, {a}, {b}",
        "IMAD R40, {a}, {b}, {r}",
        "VIADD R40, {r}, 0x1",
        "IMAD.WIDE R40, {r}, {a}, {b}",
        "IMAD.WIDE R40, {a}, {b}, {r}",
        "HFMA2 R40, {r}, {a}, {b}",
        "HFMA2.MMA R40, {r}, {a}, {b}",
        "DFMA R40, {r}, {a}, {b}",
        "DFMA R40, {a}, {b}, {r}",
        "HMMA.16816.F32 R40, {r}, {a}, {b}",
        "HMMA.16816.F32 R40, {a}, {r}, {b}",
        "HMMA.16816.F32 R40, {a}, {b}, {r}",
        "HMMA.1688.F32 R40, {r}, {a}, {b}",
        "HMMA.1688.F32 R40, {a}, {r}, {b}",
        "HMMA.1688.F32 R40, {a}, {b}, {r}",
        "HMMA.SP.16832.F32 R40, {a}, {r}, {b}, R28, 0x0",
        "IMMA.8816.S8.S8 R40, {r}.ROW, {a}.COL, {b}",
        "IMMA.8816.S8.S8 R40, {a}.ROW, {b}.COL, {r}",
        "IMMA.16816.S8.S8 R40, {r}.ROW, {a}.COL, {b}",
        "IMMA.16816.S8.S8 R40, {a}.ROW, {b}.COL, {r}",
        "BMMA.168256.AND.POPC R40, {a}.ROW, {r}.COL, {b}",
        "DMMA.8x8x4 R40, {r}, {a}, {b}",
        "R2UR UR12, {r}",
        "MUFU.RCP R40, {r}",
        "SHFL.BFLY PT, R40, {r}, 0x1, 0x1f",
        "STS [R1], {r}; LDS R40, [R1]",
    ],
    File.P: [
        "SEL R40, {a}, {b}, {r}",
        "IADD3.X R40, {a}, {b}, RZ, {r}, !PT",
        "PLOP3.LUT P2, PT, {r}, PT, PT, 0x80, 0x0",
        "IMAD.X R40, {a}, {b}, {c}, {r}",
        "HSETP2.EQ.AND P2, PT, {a}, {a}, {r}",
        "DSETP.EQ.AND P2, PT, {a}, {a}, {r}",
        "VOTE.ANY R40, PT, {r}",
        "VOTEU.ANY UR12, UPT, {r}",
        "@{r} MOV R40, {a}",
        "@{r} FADD R40, {a}, {b}",
        "@{r} HMUL2 R40, {a}, {b}",
        "@{r} MUFU.RCP R40, {a}",
        "@{r} DADD R40, {a}, {b}",
        "@{r} LDS R40, [{s}+0x400]",
        "@{r} BRA `(skip); MOV R40, {a}",
        "BRA {r}, `(skip); MOV R40, {a}",
    ],
    File.UR: [
        "IADD3 R40, {a}, {r}, RZ",
        "IMAD R40, {a}, {r}, RZ",
        "IMAD.WIDE R40, {a}, {r}, {b}",
        "HADD2 R40, {a}, {r}",
        "POPC R40, {r}",
        "ULDC UR12, c[0x0][{r}]",
        "UIADD3 UR12, {r}, {u}, URZ",
        "UMOV UR12, {r}",
        "LDS R40, [{r}+0x400]",
    ],
    File.UP: [
        "USEL UR12, {u}, {v}, {r}",
        "PLOP3.LUT P2, PT, PT, PT, {r}, 0x80, 0x0",
        "@{r} UMOV UR12, {u}",
        "@{r} UIADD3 UR12, {u}, {v}, URZ",
        "@{r} ULDC UR12, c[0x0][0x218]",
    ],
}

LATE_WRITERS = {
    File.R: ["MUFU.RCP {w}, {a}", "LDS {w}, [{s}+0x400]", "LDC {w}, c[0x0][0x218]", "S2R {w}, SR_TID.X"],
    File.P: ["FCHK {w}, {a}, {b}"],
    File.UR: ["S2UR {w}, SR_CgaCtaId"],
    File.UP: [],
}
_UNSAFE = (("ELECT", "BRA"), ("VOTEU", "[UR8"), ("[UR8", "VOTEU"))
"""These would split the warp, or make a wild address."""


class Probe(NamedTuple):
    """Two instructions. What follows a semicolon in the second comes well after it."""

    first: str
    second: str


def effects(text: str) -> Effects:
    """The effects of the first instruction of a probe's text."""
    return target_for(ARCH).effects(parse_instruction(text.split(";")[0]).operation)


def meetings(probe: Probe) -> Iterator[tuple[Access, Access]]:
    """The pairs of accesses in which the two meet."""
    for a, b in product(effects(probe.first).accesses, effects(probe.second).accesses):
        overlap = a.file is b.file and a.number < b.number + b.width and b.number < a.number + a.width
        if overlap and (a.write or b.write):
            yield a, b


def probes() -> Iterator[Probe]:
    """Read after write, write after write, and write after read, for every file."""
    for file, writers in WRITERS.items():
        readers, overwriters = READERS[file], writers + LATE_WRITERS[file]
        timed_readers = [text for text in readers if _is_timed(text, file)]
        for firsts, seconds in ((writers, readers), (writers, overwriters), (timed_readers, overwriters)):
            for first, second in product(firsts, seconds):
                for probe in placings(first, second, file):
                    if not any(a in probe.first and b in probe.second for a, b in _UNSAFE):
                        yield probe


def _is_timed(template: str, file: File) -> bool:
    """Whether distance alone protects the register that it reads."""
    reader = effects(_fill(template, file, 0, 0))
    return ";" not in template and not (file is File.R and reader.traits.variable)


def placings(first: str, second: str, file: File) -> Iterator[Probe]:
    """A single register meets the first and the last part of a wide one."""
    widths = [_width(text, file) for text in (first, second)]
    yield Probe(_fill(first, file, 0, 0), _fill(second, file, 1, 0))
    if min(widths) == 1 < max(widths) and file is File.R:
        shifts = [max(widths) - width for width in widths]
        yield Probe(_fill(first, file, 0, shifts[0]), _fill(second, file, 1, shifts[1]))


def _width(template: str, file: File) -> int:
    accesses = effects(_fill(template, file, 0, 0)).accesses
    return max(access.width for access in accesses if (access.file, access.number) == (file, TESTED[file]))


def _fill(template: str, file: File, sources: int, shift: int) -> str:
    tested = f"{file}{TESTED[file] + shift}"
    return template.format(w=tested, r=tested, **_SOURCES[sources])
