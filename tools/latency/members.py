"""A class's distances must hold for every opcode in it, so each one meets a few of the usual probes.

Templates are as in probes.py. Each of {a}, {b}, {c}, {u} and {v} takes its turn as the tested register.
"""

from collections.abc import Iterator
from itertools import product

from subptx.ir import File
from tools.latency.probes import Probe, placings

MEMBERS = {
    File.R: [
        "BMSK {w}, {a}, {b}",
        "DADD {w}, {a}, {b}",
        "DMUL {w}, {a}, {b}",
        "F2FP.BF16.F32.PACK_AB {w}, {a}, {b}",
        "F2FP.F16.E4M3.UNPACK_B {w}, {a}",
        "F2FP.SATFINITE.E4M3.F32.PACK_AB_MERGE_C {w}, {a}, {b}, {c}",
        "F2FP.TF32.F32.PACK_B {w}, {a}",
        "FADD {w}, {a}, {b}",
        "FMNMX {w}, {a}, {b}, PT",
        "FMUL {w}, {a}, {b}",
        "FSEL {w}, {a}, {b}, {p}",
        "FSET.BF.LT.AND {w}, {a}, {b}, PT",
        "HADD2 {w}, {a}, {b}",
        "HADD2.BF16_V2 {w}, {a}, {b}",
        "HADD2.F32 {w}, -RZ, {a}.H0_H0",
        "HFMA2.BF16_V2 {w}, {a}, {b}, {c}",
        "HFMA2.MMA.BF16_V2 {w}, {a}, {b}, {c}",
        "HMNMX2.BF16_V2 {w}, {a}, {b}, PT",
        "HMUL2 {w}, {a}, {b}",
        "HSET2.BF.LT.AND {w}, {a}, {b}, PT",
        "I2FP.F32.S32 {w}, {a}",
        "I2I.U16.S32.SAT {w}, {a}",
        "I2IP.U8.S32.SAT {w}, {a}, {b}, {c}",
        "IABS {w}, {a}",
        "IDP.2A.HI.U16.U8 {w}, {a}, {b}, {c}",
        "IMAD.HI.U32 {w}, {a}, {b}, {c}",
        "IMAD.WIDE.U32.X {w}, {a}, {b}, {c}, {p}",
        "IMAD.X {w}, {a}, {b}, {c}, {p}",
        "LEA {w}, {a}, {b}, 0x2",
        "LEA.HI {w}, {a}, {b}, {c}, 0x9",
        "LOP3.LUT {w}, {a}, {b}, {c}, 0x96, !PT",
        "MOV {w}, {a}",
        "P2R {w}, PR, {a}, 0x18",
        "SEL {w}, {a}, {b}, {p}",
        "SGXT {w}, {a}, 0x11",
        "SHF.L.W.U32.HI {w}, {a}, {b}, {c}",
        "SHF.R.U64 {w}, {a}, 0x5, {b}",
        "VABSDIFF {w}, {a}, {b}, {c}",
        "VABSDIFF4.U8.ACC {w}, {a}, {b}, {c}",
        "VHMNMX {w}, {a}, {b}, {c}, PT",
        "VIADD.16x2 {w}, {a}, {b}",
        "VIADDMNMX {w}, {a}, -{b}, {c}, PT",
        "VIMNMX {w}, {a}, {b}, PT",
        "VIMNMX3 {w}, {a}, {b}, {c}, PT",
    ],
    File.UR: [
        "UBREV {w}, {u}",
        "UFLO.U32 {w}, {u}",
        "UIMAD {w}, {u}, {v}, URZ",
        "UIMAD.WIDE.U32 {w}, {u}, {v}, URZ",
        "ULEA {w}, {u}, {v}, 0x2",
        "ULOP3.LUT {w}, {u}, {v}, URZ, 0x3c, !UPT",
        "UPOPC {w}, {u}",
        "UPRMT {w}, {u}, 0x4040, {v}",
        "USEL {w}, {u}, {v}, {q}",
        "USGXT {w}, {u}, 0x6",
        "USHF.L.U32 {w}, {u}, 0x3, URZ",
    ],
}
_SOURCES = {File.R: "abc", File.UR: "uv"}
_WRITERS = {
    File.R: ["IADD3 {w}, {a}, {b}, {c}", "FFMA {w}, {a}, {b}, {c}", "HFMA2 {w}, {a}, {b}, {c}"],
    File.UR: ["UIADD3 {w}, {u}, {v}, URZ", "UMOV {w}, {u}"],
}
_READERS = {
    File.R: [
        "IADD3 R40, {r}, {a}, {b}",
        "FFMA R40, {r}, {a}, {b}",
        "HFMA2 R40, {r}, {a}, {b}",
        "MUFU.RCP R40, {r}",
    ],
    File.UR: ["UIADD3 UR12, {r}, {u}, URZ", "UMOV UR12, {r}", "IADD3 R40, {a}, {r}, RZ"],
}
_RESULTS = {File.R: "R40", File.UR: "UR12"}


def member_probes() -> Iterator[Probe]:
    """Each member as the writer, and as the reader in each of its slots."""
    for file, members in MEMBERS.items():
        for member in members:
            named = [f"{{{name}}}" for name in _SOURCES[file] if f"{{{name}}}" in member]
            readers = [member.replace(name, "{r}").replace("{w}", _RESULTS[file]) for name in named]
            writers = _WRITERS[file]
            for pair in (
                *product([member], _READERS[file] + writers[:2]),
                *product(writers, readers),
                *product(readers, writers[:2]),
            ):
                yield from placings(*pair, file)
