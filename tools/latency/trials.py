"""The kernel around a probe. It runs the pair safely and then riskily, and flags each risk that shows."""

from collections.abc import Iterator
from functools import cache

from subptx.ir import MAX_STALL, File, Instruction, Item, Label
from subptx.target.controls import LONGEST_WITHOUT_YIELD
from subptx.text.instructions import parse_instruction
from tools.latency.orders import BARRIER, COMPLETION, DELAY, FORWARDING, GAP, READING, REUSE
from tools.latency.probes import Probe, effects

DISTANCE = "distance"
REGISTERS = 56
_SAFE = 60
"""A distance that is surely enough."""
_LONGEST, _LONGEST_FOR_TENSORS, _LONGEST_DELAY = 16, 36, 4
_OWN, _OTHER = 0, 1  # scoreboards
_BOTH = 1 << _OWN | 1 << _OTHER

# Values are random, but the same within a warp, so that branches do not diverge.
_PROLOGUE = [
    "S2R R0, SR_TID.X",
    "S2R R2, SR_CTAID.X",
    "LOP3.LUT R3, R0, 0x1f, RZ, 0xc0, !PT",
    "LEA R1, R3, 0x400, 0x4",
    "STS [R1], R3",  # a table that tells addresses apart
    "SHF.L.U32 R29, R3, 0x7, RZ",  # addresses that all fall in one bank
    "LEA R1, R0, 0x1800, 0x2",  # this thread's own word
    "ULDC UR4, c[0x0][0x0]",
    "IADD3 R31, -R0, UR4, RZ",
    "LEA R31, R31, 0x17fc, 0x2",  # that of the thread at the block's other end
    "SHF.R.U32.HI R0, RZ, 0x5, R0",
    "LEA R0, R2, R0, 0x5",
    "ULDC.64 UR4, c[0x0][0x208]",
    "ULDC.64 UR24, c[0x0][0x210]",
    "LDC.64 R2, c[0x0][0x210]",
    "MOV R28, 0x44444444",  # the metadata of a sparse matrix
    "MOV R7, 0x4",
]
_EPILOGUE = ["IADD3 R7, R7, -0x1, RZ", "ISETP.NE.AND P0, PT, R7, RZ, PT", "@P0 BRA `(again)", "EXIT"]
_STIR = ["IMAD R0, R0, 0x2c9277b5, R7", "SHF.R.U32.HI R4, RZ, 0xf, R0", "LOP3.LUT R0, R0, R4, RZ, 0x3c, !PT"]
_CROWD = ["FFMA R52, R8, R12, R16", "IADD3 R53, R8, R12, R16"]
"""They keep both pipes and a register bank busy as the probe begins."""
_BACKLOG = ["LDS R48, [R29+0x400]", "MUFU.RCP R49, R8", "LDS R50, [R29+0x400]", "MUFU.RCP R51, R9"]
"""They keep the queues of loads and of special functions busy as the probe begins."""
_EXCHANGE = [BARRIER, "STS [R1], RZ", BARRIER, *_BACKLOG, "STS [R1], R7"]
"""The backlog makes some warps store much later than others."""
_OLD = {
    File.R: "MOV {}, R{}",
    File.P: "ISETP.LT.AND {}, PT, R24, R25, PT",
    File.UR: "UMOV {}, UR22",
    File.UP: "UISETP.LT.AND {}, UPT, UR22, UR16, UPT",
}
_AS_NUMBER = {
    File.R: ["MOV R6, {}"],
    File.P: ["SEL R6, RZ, 0x1, {}"],
    File.UR: ["MOV R6, {}"],
    File.UP: ["USEL UR6, URZ, 0x1, {}", "MOV R6, UR6"],
}


def body_of(kind: str, probe: Probe) -> Iterator[Item]:
    """The loop brings fresh values, and a warm instruction cache: a miss would lengthen the distance."""
    yield from map(_instruction, _PROLOGUE)
    yield Label("again")
    yield from map(_instruction, _randomised())
    yield from (*_trial(kind, probe, _SAFE, crowded=False), _instruction("MOV R5, R4"))
    for distance in range(1, _longest(kind, probe) + 1):
        for crowded in (False, True):
            yield from _trial(kind, probe, distance, crowded)
            yield _instruction("ISETP.NE.AND P0, PT, R4, R5, PT")
            yield _instruction(f"@P0 STG.E desc[UR4][R2.64+{4 * distance:#x}], R7")
    yield from map(_instruction, _EPILOGUE)


def _longest(kind: str, probe: Probe) -> int:
    if kind == FORWARDING:
        return _SAFE - 1
    if kind in (DISTANCE, GAP):
        return _LONGEST_FOR_TENSORS if effects(probe.first).traits.unit == "tensor" else _LONGEST
    return _LONGEST_DELAY if kind == DELAY else 1


def _randomised() -> Iterator[str]:
    """Fresh sources. The floats are of moderate size whether read as halves, singles or doubles."""
    yield from _STIR * 2
    for number in (*range(8, 20), *range(24, 28)):
        yield from (*_STIR, f"LOP3.LUT R{number}, R0, 0x7f03ff, RZ, 0xc0, !PT")
        yield f"LOP3.LUT R{number}, R{number}, 0x3f803c00, RZ, 0xfc, !PT"
    for number in (16, 18, 20, 22):
        yield from (*_STIR, "LOP3.LUT R4, R0, 0xf0, RZ, 0xc0, !PT", f"R2UR UR{number}, R4")
    for number in (20, 21):
        yield from (*_STIR, f"LOP3.LUT R{number}, R0, 0xf0, RZ, 0xc0, !PT")
    yield from (*_STIR, "MOV R22, R0", "LOP3.LUT R23, R0, 0xc0000000, RZ, 0xfc, !PT")
    yield "IADD3 R23, R23, -0x1fc00000, RZ"
    yield from ("ISETP.LT.AND P3, PT, R9, R10, PT", "ISETP.LT.AND P4, PT, R13, R14, PT")
    yield from ("UISETP.LT.AND UP3, UPT, UR16, UR20, UPT", "UISETP.LT.AND UP4, UPT, UR18, UR22, UPT")


@cache
def _instruction(text: str, stall: int = MAX_STALL, wait: int = _BOTH, holds: int = _OWN) -> Instruction:
    """By default so slow as to be safe after anything but a tensor instruction."""
    instruction = parse_instruction(text)
    variable = effects(text).traits.variable and instruction.operation.opcode != "BAR"
    writes = any(each.write for each in effects(text).accesses)
    control = instruction.control._replace(
        stall=stall,
        yields=stall > LONGEST_WITHOUT_YIELD,
        write=holds if variable and writes else None,
        read=holds if variable and not writes else None,
        wait=wait,
    )
    return instruction._replace(control=control)


def _spaced(text: str, distance: int, step: int, wait: int = 0) -> Iterator[Instruction]:
    """No stall here yields, since a yield can only add time."""
    for rest in range(distance, 0, -step):
        yield _instruction(text, min(rest, step), wait)
        text, wait = "NOP", 0


def _trial(kind: str, probe: Probe, distance: int, crowded: bool) -> Iterator[Item]:
    """Reset what the probe touches, run it, and hash all that it wrote into R4."""
    label = f"skip{distance}_{crowded}"
    first, *after_first = probe.first.split("; ")
    second, *later = probe.second.replace("skip", label).split("; ")
    texts = [first, second, *after_first, *later, *["MOV R44, RZ"] * (kind == COMPLETION)]
    accesses = [access for text in texts for access in effects(text.replace(label, "skip")).accesses]
    places = [(a, (a.file, a.number + part)) for a in accesses for part in range(a.width)]
    written = sorted({place for a, place in places if a.write})
    reset = {*written, *(place for a, place in places if a.file is File.R and a.number >= 32)}
    yield from (_instruction(_OLD[file].format(f"{file}{n}", 24 + n % 4)) for file, n in sorted(reset))
    if kind == GAP:
        yield from map(_instruction, _EXCHANGE)
    if kind in (COMPLETION, READING):
        yield _instruction("MOV R30, R20")
        yield from (_instruction(text, 1, 0, _OTHER) for text in _BACKLOG * crowded)
        yield from _in_order(kind, first, second, safe=distance == _SAFE)
    elif kind == REUSE:
        flagged = first.replace(".reuse", "") if distance == _SAFE else first
        yield from (_instruction(text, LONGEST_WITHOUT_YIELD) for text in (flagged, *after_first, second))
        after_first = ["NOP"]
    elif kind == FORWARDING:
        reader = _instruction(first, 2, 0, _OTHER)
        yield reader._replace(control=reader.control._replace(read=_OWN))
        yield from _spaced("NOP", distance, LONGEST_WITHOUT_YIELD, _BOTH if distance == _SAFE else 1 << _OWN)
        yield _instruction(second, wait=0)
    else:
        yield from (_instruction(text, 1) for text in _CROWD * crowded)
        yield from _spaced(first, distance, 1 if crowded else LONGEST_WITHOUT_YIELD)
        yield from _spaced(second, _SAFE, LONGEST_WITHOUT_YIELD, _BOTH if kind == DELAY else 0)
    yield from map(_instruction, (*after_first, *later))
    yield Label(label)
    yield _instruction("MOV R4, RZ")
    for file, number in written:
        yield from (_instruction(text.format(f"{file}{number}")) for text in _AS_NUMBER[file])
        yield _instruction("IMAD R4, R4, 0x1000193, R6")


def _in_order(kind: str, first: str, second: str, safe: bool) -> Iterator[Instruction]:
    yield _instruction(first, 1, 0, _OTHER)
    cover = _instruction(second, 2, 0)
    if kind == READING:
        written = None if cover.control.write is None else _OTHER
        cover = cover._replace(control=cover.control._replace(read=_OWN, write=written))
    yield cover
    result = "SEL R44, R8, R9, P1" if "P1" in first else "MOV R44, R32"
    use = result if kind == COMPLETION else "LOP3.LUT R30, R20, 0x30, RZ, 0x3c, !PT"
    yield _instruction(use, wait=_BOTH if safe else 1 << _OWN)
