"""Baselines and SARIF."""

import json
import re
from pathlib import Path

import pytest

import subptx
from subptx.api.assembler import assemble
from subptx.api.baseline import lasting_name
from subptx.errors import Error
from tests.support.binaries import library, packed, small
from tests.support.paths import TESTS
from tests.support.wheels import NAME, wheel_of

RACE = "[B------:R-:W0:-:S02] S2R R{0}, SR_TID.X\n[B------:R-:W-:-:S05] {1} R{2}, R{0}, R{0}\n"
"""The second instruction does not wait for the first."""
END = "[B0-----:R-:W-:-:S05] EXIT"


def cubin(*races, name="k", nops=0):
    body = "[B------:R-:W-:-:S01] NOP\n" * nops + "".join(
        RACE.format(n, opcode, n + 1) for n, opcode in races
    )
    text = f".subptx 1\n.arch sm_90a\n.kernel {name}\n{body}{END}"
    return assemble(text, "k.sass", allow_hazards=True).cubin.to_bytes()


@pytest.fixture
def baseline(cli, tmp_path, monkeypatch):
    """It accepts one finding. The wheel that it comes from has the kernel twice."""
    monkeypatch.chdir(tmp_path)
    Path(NAME).write_bytes(wheel_of({"a.so": library(packed(cubin((4, "FADD")), cubin((8, "FADD"))))}))
    assert cli("check", NAME, "--write-baseline", "base.json").returncode == 0
    return Path("base.json")


def test_a_baseline_survives_a_rebuild_and_hides_nothing_else(baseline):
    def status(data):
        return subptx.check(data, baseline=baseline).exit_status

    assert len(json.loads(baseline.read_text())["accepted"]) == 1
    assert status(cubin((20, "FADD"), nops=3)) == status(small()) == 0
    assert status(cubin((4, "FMUL"))) == status(cubin((4, "FADD"), name="other")) == 1
    (twice,) = subptx.check(cubin((12, "FADD"), (4, "FADD")), baseline=baseline).kernels
    assert [each.site.text for each in twice.accepted + twice.findings] == [
        "FADD R5, R4, R4",
        "FADD R13, R12, R12",
    ]


def test_an_illegal_word_is_never_accepted(cli, tmp_path):
    """It ends the check of its kernel, so accepting it would hide every other hazard there."""
    module = subptx.load(small())
    code = module.cubin.code("small")
    without_stall = int.from_bytes(code[:16], "little") & ~(0xF << 105) | 1 << 109
    (tmp_path / "k.cubin").write_bytes(
        small().replace(code, without_stall.to_bytes(16, "little") + code[16:])
    )
    done = cli("check", tmp_path / "k.cubin", "--write-baseline", tmp_path / "base.json")
    assert done.returncode == 1 and "accepted" not in done.stdout


def test_accepted_findings_are_shown_as_such(cli, baseline):
    baseline.write_bytes(b"\xef\xbb\xbf" + baseline.read_bytes().replace(b"\n", b"\r\n"))
    done = cli("check", NAME, "--baseline", baseline)
    assert done.returncode == 0 and "2 accepted by the baseline" in done.stdout
    assert "no register hazard on any path." not in done.stdout
    done = cli("check", NAME, "--baseline", baseline, "--json", "--sarif", "out.sarif")
    kernel = json.loads(done.stdout)["kernels"][0]
    assert (kernel["findings"], kernel["accepted"][0]["code"]) == ([], "scoreboard-raw")
    result = json.loads(Path("out.sarif").read_text())["runs"][0]["results"][0]
    assert result["suppressions"][0]["kind"] == "external"
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == NAME


def test_nothing_is_lost_to_a_bad_input_or_output(cli, baseline):
    before, wheel = baseline.read_bytes(), Path(NAME).read_bytes()
    Path("clean.cubin").write_bytes(small())
    assert cli("check", "clean.cubin", "missing.so", "--write-baseline", baseline).returncode == 2
    assert cli("check", NAME, "--baseline", baseline, "--sarif", baseline).returncode == 2
    assert cli("check", "--write-baseline", NAME, "clean.cubin").returncode == 2
    assert cli("check", NAME, "--sarif", NAME).returncode == 2
    assert (baseline.read_bytes(), Path(NAME).read_bytes()) == (before, wheel)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a baseline: .* line 1"),
        ("[]", "not a baseline"),
        ('{"format": 2, "accepted": []}', "format 2"),
        ('{"format": 1, "accepted": [{"kernel": 1}]}', 'entry 1 needs a string "kernel"'),
    ],
)
def test_a_bad_baseline_is_refused(tmp_path, text, message):
    (tmp_path / "base.json").write_text(text)
    with pytest.raises(Error, match=f"base.json: .*{message}"):
        subptx.check(small(), baseline=tmp_path / "base.json")


@pytest.mark.parametrize(
    ("name", "lasting"),
    [
        ("_ZN35_GLOBAL__N__bdf99f22_4_n_cu__Z2goPi1aEPi", "_ZN11_GLOBAL__N_1aEPi"),
        ("_ZN2v235_GLOBAL__N__bdf99f22_4_n_cu__Z2goPi1aEPi", "_ZN2v211_GLOBAL__N_1aEPi"),
        ("__nv_static_24__bdf99f22_4_n_cu__Z2goPi__Z1bPi", "_Z1bPi"),
        ("_ZN33_INTERNAL_bdf99f22_4_n_cu__Z2goPi1fEi#12", "_ZN10_INTERNAL_1fEi"),
    ],
)
def test_the_hashes_in_local_names_play_no_part(name, lasting):
    assert lasting_name(name) == lasting


def test_sarif_gives_findings_at_their_source_lines(cli, compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = (TESTS / "kernels" / "wgmma_reload.cu").read_text()
    Path("a kernel.cu").write_text(source)
    done = cli("check", "a kernel.cu", "missing.so", "-DRACE=1", "--sarif", "out.sarif")
    log = json.loads(Path("out.sarif").read_text())
    (run,) = log["runs"]
    result = run["results"][0]
    places = [each["physicalLocation"] for each in result["relatedLocations"] + result["locations"]]
    assert (done.returncode, log["version"], result["level"]) == (1, "2.1.0", "error")
    assert result["ruleId"] == run["tool"]["driver"]["rules"][0]["id"] == "wgmma-operand"
    assert {place["artifactLocation"]["uri"] for place in places} == {"a%20kernel.cu"}
    printed = re.findall(r"kernel\.cu:(\d+)", done.stdout)[:2]
    assert [str(place["region"]["startLine"]) for place in places] == printed
    assert "mma(" in source.splitlines()[int(printed[0]) - 1]
    (invocation,) = run["invocations"]
    assert not invocation["executionSuccessful"] and "missing.so" in str(invocation)
