"""Code that is wrong whatever its timing, and distances of ptxas's that are not."""

import re
from dataclasses import replace

import pytest

import subptx
from subptx import toolkit
from subptx.module import Cubin
from subptx.verify.hazards import find_hazards
from tests.support.paths import TESTS
from tests.support.snippets import kernel

HAZARDS = TESTS / "data" / "hazards"
ADDRESS = "ULDC.64 UR4, c[0x0][0x208]; LDC.64 R2, c[0x0][0x210] | W0; S2R R0, SR_TID.X | W0; NOP | B0"
STORE = "STG.E desc[UR4][R2.64], R4"


def test_an_odd_descriptor_is_printed_and_reported(cli, tmp_path):
    path = HAZARDS / "odd_descriptor.cubin"
    assert cli("dis", path, "-o", tmp_path / "odd.sass").returncode == 0
    assert "LDGSTS.E.64.ZFILL [R7+UR0], desc[UR1][R4.64], P1" in (tmp_path / "odd.sass").read_text()
    assert subptx.load(tmp_path / "odd.sass").to_bytes() == path.read_bytes()
    done = cli("check", path)
    assert done.returncode == 1
    assert "UR1 is odd, and nothing writes it" in done.stdout
    assert "odd_descriptor.cu:11" in done.stdout


@pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")
@pytest.mark.parametrize("arch", ["sm_80", "sm_100a", "sm_120"])
def test_an_odd_descriptor_is_reported_on_any_architecture(arch):
    module = subptx.load(HAZARDS / "odd_descriptor.cu", arch=arch)
    assert subptx.check(module).exit_status == bool(re.search(r"desc\[UR\d*[13579]\]", module.to_text()))


@pytest.mark.parametrize(
    ("code", "register"),
    [
        (STORE, "R4"),
        (f"FADD R5, R9, R0; MOV R4, R5; {STORE}", "R9"),
        ("LDS R4, [R7] | W1", "R7"),
        ("STG.E desc[UR8][R2.64], R0", "UR8-UR9"),
        ("@P3 EXIT", "P3"),
        (f"ISETP.EQ.AND P0, PT, R0, RZ, PT; top:; {STORE} | R1; @P0 BRA `(top) | B1", "R4"),
    ],
)
def test_a_register_that_no_path_writes_is_reported_where_its_value_is_used(code, register):
    (finding,) = find_hazards(kernel(f"{ADDRESS}; {code}"), uninitialized=True)
    assert finding.code == "uninitialized"
    assert finding.message.startswith(f"{register} is read")


@pytest.mark.parametrize(
    "code",
    [
        "FADD R4, R9, R0",
        f"ISETP.EQ.AND P0, PT, R0, RZ, PT; @P0 MOV R4, R0; {STORE}",
        f"ISETP.EQ.AND P0, PT, R0, RZ, PT; @P0 BRA `(on); MOV R4, R0; on:; {STORE}",
        f"PRMT R4, R0, 0x3210, R9; {STORE}",
        "MOV R4, R0; STG.E.64 desc[UR4][R2.64], R4",
        "STL [R0], R9",
        "@!PT LDS RZ, [R9]",
    ],
)
def test_a_read_that_may_be_meant_is_no_finding(code):
    assert find_hazards(kernel(f"{ADDRESS}; {code}"), uninitialized=True) == []


def test_check_reports_it_in_a_kernel_and_not_in_a_device_function():
    code = kernel(f"{ADDRESS}; {STORE}")
    assert subptx.check(Cubin.from_kernels([code]).to_bytes()).exit_status == 1
    assert find_hazards(replace(code, entry=False), uninitialized=True) == []


@pytest.mark.parametrize(
    ("arch", "code"),
    [
        ("sm_90a", "HFMA2.MMA R0, -RZ, RZ, -0.0, 0 | S5; @!P1 HADD2.F32 R0, -RZ, R6.H0_H0"),
        ("sm_90a", "VOTEU.ANY UP0, P1 | S1; PLOP3.LUT P0, PT, PT, PT, UP0, 0x80, 0x0"),
        ("sm_90a", "VOTEU.ANY UP0, P1 | S1; USEL UR9, UR6, UR5, !UP0"),
        *((arch, "UMOV UR4, 0x0 | S2; IMAD.U32 R25, RZ, RZ, UR4") for arch in ("sm_80", "sm_86", "sm_89")),
        *(
            (arch, "DADD R16, R8, c[0x0][0x1b8] | S6 W0; R2UR UR5, R17 | B0 W1")
            for arch in ("sm_86", "sm_89")
        ),
    ],
)
def test_a_distance_that_ptxas_leaves_is_no_finding(arch, code):
    assert find_hazards(replace(kernel(code), arch=arch)) == []


@pytest.mark.parametrize(
    ("arch", "code", "codes"),
    [
        ("sm_80", "STS [R5], R2 | S4; BAR.SYNC 0x0 | S6; MOV R2, RZ", []),
        ("sm_80", "STS [R5], R2 | S4; BAR.SYNC.DEFER_BLOCKING 0x0 | S6; MOV R2, RZ", ["scoreboard-war"]),
        ("sm_90a", "STS [R5], R2 | S4; BAR.SYNC 0x0 | S6; MOV R2, RZ", ["scoreboard-war"]),
        ("sm_75", "@P0 BRA.U `(next) | S1; next:", []),
        ("sm_75", "@P0 BRA `(next) | S1; next:", ["short-stall"]),
    ],
)
def test_what_ptxas_11_relies_on_and_no_more(arch, code, codes):
    assert [finding.code for finding in find_hazards(replace(kernel(code), arch=arch))] == codes
