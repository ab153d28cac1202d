"""`subptx check` on whole files: the known races, repairs, directories and bad input."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import subptx
from subptx.codec import codec_for
from subptx.codec.flaws import with_control
from subptx.ir import Control
from subptx.target import target_for
from tests.support.paths import TESTS

CASES = TESTS / "data" / "hazards"
RACES = {
    "sts_address": ("scoreboard-war", ["LOP3.LUT R8", "LOP3.LUT R9"]),
    "wgmma_lost_copy": ("wgmma-operand", ["LDS.128 R60", "LDS.128 R56"]),
    "wgmma_reload": ("wgmma-operand", ["LDS.128 R56"]),
    "wgmma_two_sets": ("wgmma-operand", ["LDS.128 R60", "LDS.128 R56"]),
    "triton_doubled_matmul": (
        "wgmma-operand",
        ["LDSM.16.M88.4 R88", *(f"HADD2 R{n}" for n in range(88, 92))],
    ),
}
RACY, SAFE = CASES / "wgmma_reload_racy.cubin", CASES / "wgmma_reload_safe.cubin"


def case(name, build):
    return (TESTS / "cubins" if name == "sts_address" else CASES) / f"{name}_{build}.cubin"


def patched(opcode, change):
    """The safe cubin with the word of one instruction changed, and that instruction's offset."""
    cubin = subptx.load(SAFE).cubin
    (name,) = cubin.names
    instruction = next(each for each in cubin.kernel(name).instructions if each.operation.opcode == opcode)
    offset = codec_for(cubin.arch).offset_of(instruction.tag)
    start, data = cubin.elf.sections[cubin.text_index(name)].offset + offset, bytearray(cubin.to_bytes())
    word = change(int.from_bytes(data[start : start + 16], "little"), instruction.control)
    data[start : start + 16] = word.to_bytes(16, "little")
    return bytes(data), offset


@pytest.mark.parametrize("name", RACES)
def test_a_known_race_is_reported_at_the_right_instructions_and_its_safe_build_passes(name):
    code, sites = RACES[name]
    (kernel,) = subptx.check(case(name, "racy")).kernels
    assert [(each.code, each.site.text.split(",")[0]) for each in kernel.findings] == [
        (code, s) for s in sites
    ]
    assert subptx.check(case(name, "safe")).passed


@pytest.mark.parametrize("name", RACES)
def test_fix_cures_it(name):
    result = subptx.check(case(name, "racy"), fix=True)
    assert result.passed
    assert len(result.kernels[0].repaired) == len(RACES[name][1])
    assert subptx.check(result.module.to_bytes()).passed


def test_fix_leaves_a_sound_file_as_it_is():
    assert subptx.check(SAFE, fix=True).module.to_bytes() == SAFE.read_bytes()


def test_fix_needs_consent_where_the_timing_is_not_measured(monkeypatch):
    monkeypatch.setattr(target_for("sm_90a").timing, "measured_on", None)
    with pytest.raises(subptx.Error, match="--unverified") as caught:
        subptx.check(RACY, fix=True)
    assert caught.value.exit_status == 3
    assert subptx.check(RACY, fix=True, unverified=True).passed


def test_optimize_leaves_a_hazardous_kernel_alone_and_says_so():
    result = subptx.optimize(RACY)
    assert result.module.to_bytes() == RACY.read_bytes()
    assert result.kernels[0].findings[0].code == "wgmma-operand"


def test_source_is_compiled_first(compiled):
    assert subptx.check(compiled("wgmma_reload", "-DRACE=1")).exit_status == 1


@pytest.mark.parametrize(
    ("code", "change", "curable"),
    [
        (
            "yield-trap",
            lambda word, old: with_control("sm_90a", word, old._replace(stall=13, yields=False)),
            True,
        ),
        ("illegal-control", lambda word, old: with_control("sm_90a", word, old._replace(write=6)), False),
        ("misaligned", lambda word, _: word + (1 << 16), False),
    ],
)
def test_a_word_with_one_illegal_field_is_a_finding(code, change, curable):
    data, offset = patched("LDS", change)
    (finding,) = subptx.check(data).kernels[0].findings
    assert (finding.code, finding.offset, finding.site.text[:7]) == (code, offset, "LDS.128")
    assert subptx.check(data, against=SAFE).exit_status == 1
    result = subptx.check(data, fix=True)
    assert result.passed == bool(result.module) == curable


def test_an_unknown_word_never_passes():
    data, offset = patched("LDS", lambda *_: with_control("sm_90a", 0xFFF, Control()))
    result = subptx.check(data, fix=True)
    assert (result.exit_status, result.module) == (3, None)
    assert f"{offset:#x}" in result.kernels[0].unsupported


def test_a_missing_or_added_kernel_fails_the_proof():
    result = subptx.check(SAFE, against=case("wgmma_two_sets", "safe"))
    assert {each.name: each.passed for each in result.kernels} == {
        "wgmma_reload": False,
        "wgmma_two_sets": False,
    }


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "deep" / "er").mkdir(parents=True)
    shutil.copy(SAFE, tmp_path / "[bold]a.cubin")
    (tmp_path / "deep" / "broken.cubin").write_bytes(SAFE.read_bytes()[:900])
    (tmp_path / "deep" / "notes.txt").write_text("not code")
    shutil.copy(RACY, tmp_path / "deep" / "er" / "b.cubin")
    (tmp_path / "deep" / "er" / "link.cubin").symlink_to("b.cubin")
    return tmp_path


@pytest.mark.parametrize("workers", [{"jobs": 1}, {"jobs": 2}, {"executor": ThreadPoolExecutor(2)}])
def test_a_directory_is_searched_and_an_unreadable_file_stops_nothing(tree, workers):
    steps = []
    result = subptx.check(tree, progress=lambda *step: steps.append(step), **workers)
    verdicts = [(Path(each.file).name, each.passed) for each in result.kernels]
    assert verdicts == [("[bold]a.cubin", True), ("b.cubin", False)]
    assert ["broken.cubin" in str(error) for error in result.errors] == [True]
    assert (result.exit_status, steps) == (1, [(1, 3), (2, 3), (3, 3)])


def test_an_unreadable_file_keeps_the_rest_from_passing(tree):
    assert subptx.check([SAFE, tree / "missing.cubin"]).exit_status == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": TESTS / "kernels"}, "no kernel was found"),
        ({"source": CASES, "kernels": ["absent"]}, "no kernel matches absent"),
        ({"source": CASES, "fix": True}, "takes one file"),
        ({"source": [SAFE, RACY], "against": SAFE}, "takes one file"),
        ({"source": RACY, "against": SAFE, "fix": True}, "cannot go with"),
    ],
)
def test_a_request_that_makes_no_sense_is_an_error(arguments, message):
    with pytest.raises(subptx.Error, match=message):
        subptx.check(**arguments)


def test_the_report_shows_both_instructions_their_lines_the_path_and_the_fix(cli, tree):
    shutil.copy(case("triton_doubled_matmul", "racy"), tree / "[red]\x1b[2J.cubin")
    done = cli("check", tree)
    assert done.returncode == 1
    for text in (
        "0x0e10  HGMMA",
        "0x0c60  LDSM",
        "triton_doubled_matmul.py:",
        "path: 0x0e10-",
        "fix: wait",
        "[red]?[2J",
    ):
        assert text in done.stdout
    assert "3 kernels in 3 cubins: 1 passed, 2 with findings; 1 file could not be read." in done.stdout
    assert "broken.cubin" in done.stderr


def test_json_and_fix_on_the_command_line(cli, tmp_path):
    output = tmp_path / "fixed.cubin"
    done = cli("check", RACY, "--fix", "-o", output, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["format"], report["output"]) == (0, 1, str(output))
    (kernel,) = report["kernels"]
    assert (kernel["name"], kernel["findings"], kernel["calibrated"]) == ("wgmma_reload", [], True)
    (finding,) = kernel["repaired"]
    assert (finding["code"], finding["offset"], finding["origin"]["offset"]) == (
        "wgmma-operand",
        0x1210,
        0x1290,
    )
    assert subptx.check(output).passed


def test_a_failed_fix_leaves_the_output_alone(cli, tmp_path):
    source, output = tmp_path / "bad.cubin", tmp_path / "out.cubin"
    source.write_bytes(patched("LDS", lambda word, _: word + (1 << 16))[0])
    output.write_text("earlier")
    assert cli("check", source, "--fix", "-o", output).returncode == 1
    assert output.read_text() == "earlier"


@pytest.mark.corpus
def test_compiler_output_raises_no_false_alarm(corpus_path):
    assert [each for each in subptx.check(corpus_path, jobs=1).kernels if not each.passed] == []


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["wgmma_reload", "wgmma_two_sets", "wgmma_lost_copy"])
def test_a_repaired_kernel_gives_the_safe_builds_bits(name):
    halves = [{"type": "float16", "shape": [rows, 8]} for rows in (1024, 256)]
    arguments = [*halves, {"type": "float32", "shape": [1056, 32, 128]}, 256]
    launch = subptx.Launch(name, grid=1056, block=128, arguments=arguments)
    repaired = subptx.check(case(name, "racy"), fix=True).module
    _, fixed, racy = subptx.run(
        launch, case(name, "safe"), repaired, case(name, "racy"), seconds=0.01
    ).kernels
    assert fixed.identical
    assert not racy.identical or name != "wgmma_reload"  # the other two races rarely show
