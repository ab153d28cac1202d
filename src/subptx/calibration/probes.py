"""The microbenchmarks: one for each parameter of a profile, and some that only check the model's rules."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from subptx.calibration.harness import Probe

CORE, QUEUES = "core", "queues"
_BODY = 96  # instructions: enough to dwarf the branch, and few enough for the nearest instruction cache
_CYCLES = range(1, 257)
_WARP, _SUB_CORES = 32, 128  # threads for one warp in all, and for one on each sub-core
_ADDRESSES = (
    "LEA R32, R3, R2, 0x2",  # a word for each thread
    "LEA R33, R3, R2, 0x4",  # four
    "IMAD.WIDE.U32 R36, R3, 0x4, R4",
)
_DESCRIPTORS = ("UMOV UR8, 0x10040", "UMOV UR9, 0x40000040", "UMOV UR10, 0x10040", "UMOV UR11, 0x40000040")
_BARRIER = "[B------:R-:W-:-:S06] BAR.SYNC.DEFER_BLOCKING 0x0 | [B------:R-:W-:-:S06] BAR.SYNC 0x0"
_PAUSE = ("[B------:R-:W-:Y:S15] NOP",) * 30

# By the profile's key, an instruction whose registers do not conflict. {r}, {d} and {q} are results of one,
# two and four registers.
_FIXED = {
    "fma": "FMUL {r}, R8, R9",
    "imad": "IMAD {r}, R8, R9, RZ",
    "IMAD.WIDE": "IMAD.WIDE.U32 {d}, R8, R9, RZ",
    "IMAD.HI": "IMAD.HI.U32 {r}, R8, R9, RZ",
    "half": "HADD2 {r}, R8, R9",
    "HFMA2.MMA": "HFMA2.MMA {r}, R8, R9, RZ",
    "alu": "LOP3.LUT {r}, R8, R9, RZ, 0x96, !PT",
    "uniform": "ULOP3.LUT UR8, UR9, 0x1, URZ, 0xc0, !UPT",
    "fp64": "DMUL {d}, R8, 2",
    "tensor": "HMMA.16816.F32 {q}, R8, R16, RZ",
    "HMMA.1688": "HMMA.1688.F32 {q}, R8, R17, RZ",
    "HMMA.1688.TF32": "HMMA.1688.F32.TF32 {q}, R8, R16, RZ",
    "HMMA.1684": "HMMA.1684.F32.TF32 {q}, R8, R17, RZ",
    "IMMA": "IMMA.16832.S8.S8 {q}, R8.ROW, R16.COL, RZ",
    "IMMA.16816": "IMMA.16816.S8.S8 {q}, R8.ROW, R17.COL, RZ",
    "IMMA.8816": "IMMA.8816.S8.S8 {d}, R8.ROW, R17.COL, RZ",
}
_LATE = {
    "DMMA.8x8x4": "DMMA.8x8x4 {q}, R8, R16, {q}",
    "DMMA": "DMMA.16x8x4 R40, R8, R16, R48",
    "DMMA.16x8x8": "DMMA.16x8x8 R40, R8, R16, R48",
    "xu": "MUFU.EX2 {r}, R8",
    "FCHK": "FCHK P1, R8, R9",
    "lsu": "LDS {r}, [R32] | LDS.U {r}, [R32]",
    "LDSM.4": "LDSM.16.M88.4 {q}, [R33]",
    "SHFL": "SHFL.BFLY PT, {r}, R8, 0x1, 0x1f",
    "LDG": "LDG.E {r}, desc[UR4][R36.64] | LDG.E {r}, [R36.64] | LDG.E.SYS {r}, [R36]",
    "REDUX": "REDUX.SUM.S32 UR8, R8",
    "MATCH": "MATCH.ANY {r}, R2",
    "special": "S2R {r}, SR_TID.X",
    "S2UR": "S2UR UR8, SR_CTAID.X",
    "constant": "LDC {r}, c[0x0][0x4]",
}
_PATHS = {"lsu": "data_path", "SHFL": "data_path", "special": "data_path"}
_PATHS |= dict.fromkeys(("REDUX", "MATCH", "S2UR", "constant"), "side_path")


class Experiment(NamedTuple):
    """Probes, and the parameter that they decide. With no candidates, they only check the model."""

    name: str
    probes: tuple[Probe, ...]
    table: str = ""  # CORE, QUEUES or the key of a cost
    field: str = ""
    candidates: Sequence[int] = ()


def _decides(table: str, field: str, *probes: Probe, among: Sequence[int] = _CYCLES) -> Experiment:
    return Experiment(field if table == CORE else f"{table} {field}", probes, table, field, among)


def _lines(form: str, count: int, control: str = "") -> tuple[str, ...]:
    """Copies of an instruction, whose results go to different registers in turn."""
    spellings = " | ".join(control + spelling for spelling in form.split(" | "))
    names = ({"r": 40 + n % 16, "d": 40 + n % 8 * 2, "q": 40 + n % 4 * 4} for n in range(count))
    return tuple(spellings.format(**{key: f"R{number}" for key, number in each.items()}) for each in names)


def _ffmas(count: int) -> tuple[str, ...]:
    """FFMAs that run at full rate: each reads both banks once, and their results take the banks in turn."""
    return tuple(f"FFMA R{56 + n % 4}, R{28 + n % 2}, 1.5, R{31 - n % 2}" for n in range(count))


def _stream(body: Sequence[str], threads: int = _SUB_CORES, setup: Sequence[str] = ()) -> Probe:
    return Probe(tuple(body), max(_BODY // len(body), 1), threads, (*_ADDRESSES, *setup))


def _rate(form: str, threads: int = _WARP) -> Probe:
    return _stream(_lines(form, 16), threads)


def _chain(form: str, scoreboards: str = "R-:W0") -> Probe:
    return _stream(_lines(form, 4, f"[B0-----:{scoreboards}:-:S02] "), _WARP)


def _burst(form: str, count: int) -> Probe:
    """A pause starts when the last has issued, which is late if the queue was full."""
    return Probe((*_lines(form, count), *_PAUSE), 1, _WARP, _ADDRESSES)


def _wgmmas(columns: int, count: int, left: int = 0, source: str = "", after: Sequence[str] = ()) -> Probe:
    product = f"[B------:R-:W-:-:S04] HGMMA.64x{columns}x16.F32 R64, {source}gdesc[UR8], R64"
    wait = f"[B------:R-:W-:-:S04] WARPGROUP.DEPBAR.LE gsb0, {left:#x}"
    body = (
        "[B------:R-:W-:-:S04] WARPGROUP.ARRIVE",
        *[product] * (count - 1),
        f"{product}, gsb0",
        *after,
        wait,
    )
    return Probe(body, 2, _SUB_CORES, _DESCRIPTORS)


def _front_end() -> Iterator[Experiment]:
    def straight(*lengths: int) -> list[Probe]:
        return [Probe(_ffmas(length)) for length in lengths]

    yield _decides(CORE, "taken_branch", *straight(12))
    yield _decides(CORE, "near_refill", *straight(1000), among=range(257))
    yield _decides(CORE, "near_instructions", *straight(96, 192, 384, 768), among=(64, 128, 256, 512, 1024))
    yield _decides(CORE, "far_fetch", *straight(7000))
    yield _decides(CORE, "far_instructions", *straight(1500, 3000, 6000), among=(1024, 2048, 4096, 8192))
    meeting = "BSSY B0, `(a#)", *_ffmas(8), "[B------:R-:W-:-:S05] BSYNC B0", "a#:"
    yield _decides("BSYNC", "stall", Probe(meeting, 8, _WARP))


def _pipes() -> Iterator[Experiment]:
    for key, form in _FIXED.items():
        yield _decides(key, "interval", _rate(form, 2 * _SUB_CORES))
    for key in ("IMAD.WIDE", "IMAD.HI"):
        yield _decides(key, "slots", _stream((*_lines(_FIXED[key], 1), *["NOP"] * 5)), among=range(1, 9))
    for key, form in _LATE.items():
        yield _decides(key, "interval", _rate(form))
        if key in _PATHS:
            yield _decides(key, _PATHS[key], _rate(form, _SUB_CORES))
        yield _decides(key, "latency", _chain(form))
        yield _decides(key, "release", _chain(form, "R0:W-"))
    yield _decides("xu", "operand", _rate("F2F.F32.F64 {r}, R8"), among=range(65))
    yield _decides("lsu", "operand", _rate("STS.128 [R33], R8"), among=range(1, 9))
    for pipe, form, count in (("xu", _LATE["xu"], 12), ("lsu", "STS.128 [R33], R8", 32)):
        yield _decides(QUEUES, pipe, _burst(form, count), among=range(1, 33))
    yield _decides("BAR", "latency", _stream((_BARRIER, "NOP"), _WARP))
    yield _decides("BAR", "side_path", _stream((_BARRIER, "NOP"), 8 * _SUB_CORES))
    yield _decides("wgmma", "interval", _wgmmas(8, 8, 1, "R24, "))
    yield _decides("wgmma", "latency", _wgmmas(128, 1))
    yield _decides(QUEUES, "wgmma", _wgmmas(128, 24, after=_PAUSE * 4), among=range(1, 25))


def _memory() -> Iterator[Experiment]:
    broadcast = "LDS.128 R40, [R2] | LDS.U.128 R40, [R2]"
    among_ffmas = [Probe((broadcast, *_ffmas(gap)), 4, 256) for gap in (30, 40, 60)]
    yield _decides(CORE, "write_stop", *among_ffmas, among=range(1, 7))
    coherent = _LATE["LDG"].replace("LDG.E.SYS", "LDG.E").replace("LDG.E", "LDG.E.STRONG.GPU")
    yield _decides(CORE, "l2_latency", _chain(coherent), among=range(1, 4097))
    onward = "[B0-----:R-:W-:Y:S12] IMAD.WIDE.U32 R36, R8, R9, R36"
    setup: tuple[str, ...] = "MOV R8, 0x1", "MOV R9, 0x1080", "[B------:R-:W0:Y:S15] S2R R10, SR_CTAID.X"
    setup += ("IMAD.WIDE.U32 R36, R10, R9, R36",)  # so the model, too, takes it for a block's own data
    chase = _stream((*_chain(_LATE["LDG"]).body[:1], onward), _WARP, setup)
    yield _decides(CORE, "global_latency", chase._replace(array_bytes=1 << 28), among=range(1, 4097))


def _checks() -> Iterator[Experiment]:
    def check(name: str, *body: str, threads: int = _SUB_CORES) -> Experiment:
        return Experiment(name, (_stream(body, threads),))

    reusing = "FFMA R40, R8.reuse, R10.reuse, R12.reuse"
    yield check("two reads of one bank", "FMUL R40, R8, R10")
    yield check("three reads of one bank", "FFMA R40, R8, R10, R12")
    yield check("banks in turn", "FMUL R40, R8, R10", "FMUL R41, R9, R11")
    yield check("reuse", reusing)
    yield check("reuse across a warp switch", f"[B------:R-:W-:-:S02] {reusing}", *[reusing] * 3, threads=256)
    yield check("yield with one warp", "[B------:R-:W-:Y:S01] FMUL R40, R8, R9")
    yield check("stalls under three warps", "[B------:R-:W-:Y:S04] FMUL R40, R8, R9", threads=384)
    for key in ("imad", "half", "alu", "fp64", "tensor", "xu"):
        yield check(f"{key} among FFMAs", *_lines(_FIXED.get(key) or _LATE[key], 1), *_ffmas(8))
    yield check("LDS.128 among FFMAs", "LDS.128 R40, [R33] | LDS.U.128 R40, [R33]", *_ffmas(30))
    yield check(
        "broadcast LDS.128 among FFMAs", "LDS.128 R40, [R2] | LDS.U.128 R40, [R2]", *_ffmas(20), threads=256
    )
    yield check("STS.128 among FFMAs", "STS.128 [R33], R8", *_ffmas(30))
    yield check("shared-memory conflicts", "LDS R40, [R33] | LDS.U R40, [R33]")
    yield check("arithmetic after a barrier", _BARRIER, *_ffmas(24))
    yield Experiment("wgmma from shared memory", (_wgmmas(32, 4, 1),))
    yield Experiment("FFMAs behind wgmma", (_wgmmas(128, 4, after=_ffmas(100)),))
    yield Experiment("wgmma at full width", (_wgmmas(256, 4, 1),))


def experiments() -> list[Experiment]:
    """In an order in which each rests only on those before it."""
    return [*_front_end(), *_pipes(), *_memory(), *_checks()]
