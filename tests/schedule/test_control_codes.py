"""Control codes that the assembler assigns."""

import pytest

import subptx
from subptx.api.assembler import assemble
from subptx.schedule.control_codes import assign_controls
from subptx.verify.hazards import find_hazards

START = """.subptx 1
.arch sm_90a
.kernel test
.param x, 8
.shared 1024
    ULDC.64 UR4, c[0x0][0x208]
    LDC.64 R2, c[0x0][x]
    MOV R0, 0x10
"""


def controls(text):
    """Of the lines after START. `assemble` refuses any hazard."""
    kernel = assemble(START + text + "\nEXIT", "test.sass").cubin.kernel("test")
    return [instruction.control for instruction in kernel.instructions[3:]]


def test_a_load_stays_in_flight_across_the_back_branch():
    _, _, use, load, other, _, _, branch, *_ = controls("""
        LDG.E R4, desc[UR4][R2.64]
        MOV R5, RZ
    loop:
        FADD R5, R5, R4
        LDG.E R4, desc[UR4][R2.64+0x4]
        MUFU.RCP R5, R5
        IADD3 R0, R0, -0x1, RZ
        ISETP.NE.AND P0, PT, R0, RZ, PT
        @P0 BRA loop
        STG.E desc[UR4][R2.64], R5""")
    assert use.wait >> load.write & 1
    assert not other.wait and not branch.wait


def test_a_quick_result_does_not_share_a_scoreboard_with_slow_ones():
    loads = "".join(f"LDG.E R{10 + n}, desc[UR4][R2.64+{4 * n}]\n" for n in range(12))
    stores = "".join(f"STS [R0+{0x400 + 4 * n}], R{10 + n}\n" for n in range(12))
    found = controls(f"{loads}LDS R4, [R0+0x400]\nFADD R4, R4, R4\n{stores}")
    assert found[13].wait == 1 << found[12].write
    assert found[12].write not in {load.write for load in found[:12]}


def test_groups_of_copies_have_their_scoreboard_to_themselves():
    copy, commit, load, *_ = controls("""
        LDGSTS.E [R0+0x400], desc[UR4][R2.64]
        LDGDEPBAR
        LDG.E R4, desc[UR4][R2.64]
        DEPBAR.LE SB2, 0x0
        IADD3 R0, R0, R4, RZ""")
    assert commit.write == 2 and 2 not in (copy.read, load.write)


def test_reuse_flags_and_long_stalls():
    _, first, second, compare, *_ = controls("""
        CS2R R4, SRZ
        FFMA R6, R0, R4, R5
        FFMA R7, R0, R5, R4
        ISETP.NE.AND P0, PT, R0, R7, PT
        @P0 EXIT""")
    assert first.reuse == 1 and not second.reuse & 6
    assert compare.stall >= 12 and compare.yields


@pytest.mark.corpus
def test_the_corpus_has_no_hazard_with_new_codes(corpus_path):
    cubin = subptx.load(corpus_path).cubin
    for kernel in map(cubin.kernel, cubin.names[:3]):
        if not find_hazards(kernel):
            assert not find_hazards(assign_controls(kernel)), kernel.name
