"""Each rule of the checker, on a few instructions that break it and a few that just keep it."""

import pytest

from subptx.errors import Unsupported
from subptx.schedule.repair import repair
from subptx.verify.hazards import find_hazards
from tests.support.snippets import kernel

MMA = "HGMMA.64x8x16.F32 R24, R56, gdesc[UR4], R24"
OTHER_MMA = "HGMMA.64x8x16.F32 R24, R60, gdesc[UR4], R24"
WAIT = "WARPGROUP.DEPBAR.LE gsb0"
CALL = "MOV R20, `(back); CALL.REL.NOINC `(sub) | S5; back:"
RETURN = "RET.REL.NODEC R20 `(start) | S5"

# The code of the finding, a kernel with {} where the two builds differ, the faulty text and the sound one.
PAIRS = {
    "same pipe": ("stall-raw", "IADD3 R0, R1, R2, RZ | {}; LOP3.LUT R3, R0, R1, RZ, 0xc0, !PT", "S3", "S4"),
    "other pipe": ("stall-raw", "IADD3 R0, R1, R2, RZ | {}; FFMA R3, R0, R1, R2", "S4", "S5"),
    "sum of stalls": ("stall-raw", "FMUL R0, R1, R2 | S1; NOP | {}; FADD R3, R0, R1", "S2", "S3"),
    "upper half": ("stall-raw", "IMAD.WIDE R0, R4, R5, R6 | S3; MOV R3, {}", "R1", "R0"),
    "upper addend": ("stall-raw", "MOV {}, R9 | S3; IMAD.WIDE R0, R4, R5, R6", "R6", "R7"),
    "half to single": (
        "stall-raw",
        "{} | S4; HMUL2 R3, R0, R1",
        "HADD2.F32 R0, -RZ, R1.H0_H0",
        "HADD2 R0, R1, R2",
    ),
    "guard": ("stall-raw", "ISETP.LT.AND P0, PT, R1, R2, PT | {}; @P0 MOV R3, R1", "S12", "S13"),
    "predicate as data": (
        "stall-raw",
        "ISETP.LT.AND P0, PT, R1, R2, PT | {}; SEL R3, R1, R2, P0",
        "S3",
        "S4",
    ),
    "uniform": ("stall-raw", "UIADD3 UR4, UR5, 0x1, URZ | {}; LDS R0, [UR4] | W0", "S8", "S9"),
    "uniform guard": (
        "stall-raw",
        "UISETP.LT.AND UP0, UPT, UR4, UR5, UPT | {}; @UP0 UMOV UR6, UR7",
        "S9",
        "S11",
    ),
    "tensor": ("stall-raw", "HMMA.16816.F32 R4, R8, R12, R4; NOP | {}; FADD R0, R7, R1", "S8", "S9"),
    "around a loop": (
        "stall-raw",
        "top:; DADD R0, R0, R2 | S1; @P0 BRA `(top) | {}; NOP",
        "S6",
        "S7",
    ),
    "opposite guards": ("stall-raw", "@P0 FMUL R0, R1, R2 | S1; @{} FADD R3, R0, R1", "P0", "!P0"),
    "slow then fast": ("stall-waw", "DADD R0, R2, R4 | {}; MOV R1, R6", "S1", "S6"),
    "late fragment": ("stall-war", "HMMA.16816.F32 R4, R8, R12, R4 | {}; MOV R10, R1", "S2", "S7"),
    "long stall": ("yield-trap", "NOP | S13 {}", "N", "Y"),
    "short branch": ("short-stall", "BRA `(on) | {}; on:", "S2", "S5"),
    "after a barrier": (
        "short-gap",
        "BAR.SYNC.DEFER_BLOCKING 0x0 | S1; MOV R1, R2 | {}; LDS R0, [R3] | W0",
        "S4",
        "S5",
    ),
    "after wgmma.fence": ("short-gap", f"WARPGROUP.ARRIVE | {{}}; {MMA}, gsb0; {WAIT}, 0x0", "S5", "S6"),
    "load": ("scoreboard-raw", "LDG.E R0, desc[UR4][R2.64] | W1; MOV R4, R0 | {}", "B0", "B1"),
    "wide load": ("scoreboard-raw", "LDS.128 R4, [R0] | W1; MOV R1, {}", "R7", "R8"),
    "one path": (
        "scoreboard-raw",
        "LDS R0, [R1] | W1; @P0 BRA `(on) | {}; NOP | B1; on:; MOV R4, R0",
        "",
        "B1",
    ),
    "in order": (
        "scoreboard-raw",
        "LDS R0, [R1]; {} | W1; MOV R4, R0 | B1",
        "MUFU.RCP R2, R1",
        "LDS R2, [R1]",
    ),
    "division check": (
        "scoreboard-raw",
        "FCHK P0, R0, R1; {} | W1; SEL R4, R0, R1, P0 | B1",
        "LDS R2, [R1]",
        "MUFU.RCP R2, R1",
    ),
    "barrier results": (
        "scoreboard-raw",
        "B2R.RESULT R0; {} | W1; MOV R4, R0 | B1",
        "S2R R2, SR_TID.X",
        "B2R.RESULT R2",
    ),
    "reductions": (
        "scoreboard-raw",
        "REDUX.SUM UR4, R1; {} | W1; MOV R4, UR4 | B1",
        "MATCH.ANY R2, R1",
        "REDUX.SUM UR5, R1",
    ),
    "read in order": (
        "scoreboard-war",
        "STAS [R2.64], R0; {} | R1; MOV R0, R4 | B1",
        "MUFU.RCP R6, R1",
        "STS [R1], R5",
    ),
    "counted": (
        "scoreboard-raw",
        "LDS R0, [R1] | W1; LDS R2, [R1] | W1; DEPBAR.LE SB1, {}; MOV R4, R0",
        "0x2",
        "0x1",
    ),
    "shared counter": (
        "scoreboard-raw",
        "LDG.E R0, desc[UR4][R2.64] | W1; LDS R5, [R1] | W1; DEPBAR.LE SB1, {}; MOV R4, R0",
        "0x1",
        "0x0",
    ),
    "only the sources": ("scoreboard-raw", "MUFU.RCP R0, R1 | R1 W2; MOV R4, R0 | {}", "B1", "B2"),
    "into a call": (
        "scoreboard-raw",
        f"start:; LDS R0, [R1] | W1; {CALL}; EXIT | B1; sub:; MOV R4, R0 | {{}}; {RETURN}",
        "",
        "B1",
    ),
    "out of a call": (
        "scoreboard-raw",
        f"start:; {CALL}; MOV R4, R0 | {{}}; EXIT; sub:; LDS R0, [R1] | W1; {RETURN}",
        "",
        "B1",
    ),
    "forwarded": (
        "scoreboard-raw",
        "DMMA.8x8x4 R4, R0, R2, R4 | R0 W1; NOP | B0; NOP | {}; DMMA.8x8x4 R4, R0, R2, R4 | W1",
        "S2",
        "S3",
    ),
    "not forwarded": (
        "scoreboard-raw",
        "DMMA.8x8x4 R4, R0, R2, R4 | R0 W1; NOP | B0; NOP; DMMA.8x8x4 R8, {} | W1",
        "R4, R2, R12",
        "R0, R2, R4",
    ),
    "dead load": ("scoreboard-waw", "LDS R0, [R1] | W1; MOV R0, R4 | {}", "", "B1"),
    "store": ("scoreboard-war", "STS [R1], R0 | R1; BAR.SYNC.DEFER_BLOCKING 0x0; MOV R1, R4 | {}", "", "B1"),
    "tma": ("scoreboard-war", "UTMALDG.2D [UR8], [UR4] | R1; UMOV UR11, UR12 | {}", "", "B1"),
    "next trip": (
        "scoreboard-war",
        "top:; IADD3 R1, R1, 0x4, RZ | {}; STS [R1], R0 | R1; @P0 BRA `(top)",
        "",
        "B1",
    ),
    "at once": ("scoreboard-delay", "LDS R0, [R1] | W1 {}; MOV R4, R0 | B1", "S1", "S2"),
    "accumulator": ("wgmma-accumulator", f"{MMA}, gsb0; {WAIT}, {{}}; FADD R0, R27, R1", "0x1", "0x0"),
    "fragment": ("wgmma-operand", f"{MMA}, gsb0; {OTHER_MMA}, gsb0; {WAIT}, 0x1; MOV {{}}, R1", "R60", "R56"),
    "groups around a loop": (
        "wgmma-operand",
        f"top:; MOV R56, R1; {MMA}, gsb0; {WAIT}, 0x1; "
        f"MOV R60, R1; {OTHER_MMA}, gsb0; {WAIT}, {{}}; @P0 BRA `(top)",
        "0x2",
        "0x1",
    ),
    "reuse past another cache": (
        "stale-reuse",
        "FFMA R0, R2.reuse, R3, R4 | S1; {} | S2; MOV R2, 0x1 | S6; FFMA R1, R2, R5, R4",
        "DADD R8, R2, R6",
        "FADD R8, R2, R6",
    ),
    "reuse": (
        "stale-reuse",
        "FFMA R0, R2.reuse, R3, R4 | S1; MOV R2, 0x1 | S6; FFMA R1, {}, R4",
        "R2, R5",
        "R5, R2",
    ),
}
INCURABLE = {
    "alignment": ("misaligned", "LDS.128 {}, [R0] | W0", "R6", "R8"),
    "declared": ("register-limit", "MOV {}, R0", "R126", "R125"),
    "setmaxnreg": (
        "register-limit",
        "USETMAXREG.DEALLOC.CTAPOOL 0x28; @P0 BRA `(on); on:; MOV R0, {}",
        "R38",
        "R37",
    ),
    "no stall": ("illegal-control", "NOP | {}", "S0", "S1"),
    "seventh scoreboard": ("illegal-control", "LDS R0, [R1] | {}", "W6", "W5"),
    "uncommitted": ("wgmma-accumulator", f"{MMA}{{}}; {WAIT}, 0x0; FADD R0, R27, R1", "", ", gsb0"),
}


@pytest.mark.parametrize("name", PAIRS | INCURABLE)
def test_the_faulty_build_is_reported_and_the_safe_one_is_not(name):
    code, text, faulty, sound = (PAIRS | INCURABLE)[name]
    assert {finding.code for finding in find_hazards(kernel(text.format(faulty)))} == {code}
    assert find_hazards(kernel(text.format(sound))) == []


@pytest.mark.parametrize("name", PAIRS)
def test_repair_cures_it_and_leaves_sound_code_alone(name):
    _, text, faulty, sound = PAIRS[name]
    assert find_hazards(repair(kernel(text.format(faulty)))) == []
    assert repair(kernel(text.format(sound))) == kernel(text.format(sound))


@pytest.mark.parametrize("name", INCURABLE)
def test_repair_leaves_what_waiting_cannot_cure(name):
    code, text, faulty, _ = INCURABLE[name]
    assert [finding.code for finding in find_hazards(repair(kernel(text.format(faulty))))] == [code]


def test_a_finding_names_both_instructions_and_the_path_between_them():
    (finding,) = find_hazards(kernel("top:; MOV R1, R2; STS [R1], R0 | R1; @P0 BRA `(top)"))
    assert (finding.origin.offset, finding.origin.text) == (0x10, "STS [R1], R0")
    assert (finding.site.offset, finding.site.text) == (0, "MOV R1, R2")
    assert finding.path == ((0x10, 0x20), (0, 0))
    assert "scoreboard 1" in finding.fix


def test_a_call_returns_only_to_its_own_caller():
    second = CALL.replace("back", "again")
    text = f"start:; {CALL}; MOV R4, R0; LDS R0, [R1] | W1; {second}; EXIT | B1; sub:; {RETURN}"
    assert find_hazards(kernel(text)) == []


def test_a_guard_that_changes_no_longer_keeps_two_instructions_apart():
    text = "@P0 LDS R0, [R1] | W1; PLOP3.LUT P0, PT, P1, PT, PT, 0x80, 0x0; @!P0 MOV R4, R0"
    assert [finding.code for finding in find_hazards(kernel(text))] == ["scoreboard-raw"]


def test_nothing_may_be_pending_when_a_device_function_returns():
    text = "LDS R4, [R1] | W1; RET.ABS.NODEC R20 0x0 | {}"
    assert find_hazards(kernel(text.format(""), entry=False))
    assert not find_hazards(kernel(text.format("B1"), entry=False))


@pytest.mark.parametrize("text", [".raw 0x123", "BRX R2 `(start); start:", "RET.ABS.NODEC R20 0x0"])
def test_what_is_not_understood_is_refused(text):
    with pytest.raises(Unsupported):
        find_hazards(kernel(text))
