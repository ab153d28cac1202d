"""Warnings of `subptx check` on compiled kernels: faulty and correct twins, `--strict`, and the corpus."""

import json
from functools import cache

import pytest

import subptx
from subptx import toolkit
from tests.support.paths import DATA

RACES = DATA / "races"
SEEN = [
    ("pdl_load_above_wait", "load-before-grid-wait", "sm_90a sm_100a"),
    ("lds_in_flight_at_release", "early-arrival", "sm_90a sm_100a"),
    ("tmem_release_before_wait", "early-arrival", "sm_100a"),
    ("proxy_fence_before_bulk_store", "unfenced-store", "sm_90a sm_100a"),
    ("cp_async_undrained_epilogue", "unawaited-copy", "sm_80 sm_90a sm_100a"),
]


@cache
def twin(name, bug, arch="sm_90a"):
    if not toolkit.locate("ptxas"):
        pytest.skip("needs the compile extra")
    return subptx.load(RACES / f"{name}.cu", arch=arch, options=[f"-DBUG={bug}", "-lineinfo"])


@pytest.fixture
def faulty(tmp_path):
    twin("proxy_fence_before_bulk_store", 1).save(tmp_path / "faulty.cubin")
    return tmp_path / "faulty.cubin"


@pytest.mark.parametrize(("name", "code", "arch"), [(n, c, a) for n, c, each in SEEN for a in each.split()])
def test_only_the_faulty_twin_warns(name, code, arch):
    result = subptx.check(twin(name, 1, arch))
    assert result.passed
    assert {warning.code for warning in result.kernels[0].warnings} == {code}
    assert subptx.check(twin(name, 1, arch), strict=True).exit_status == 1
    assert subptx.check(twin(name, 0, arch), strict=True).passed


@pytest.mark.parametrize(
    "name", ["bulk_store_source_reused", "divergent_barrier", "loop_carried_barrier", "missing_syncwarp"]
)
def test_the_other_correct_twins_do_not_warn(name):
    assert subptx.check(twin(name, 0), strict=True).passed


def test_a_warning_fails_the_command_only_with_strict(cli, faulty):
    lenient, strict = cli("check", faulty), cli("check", faulty, "--strict")
    assert (lenient.returncode, strict.returncode) == (0, 1)
    assert "warning unfenced-store" in lenient.stdout
    assert "Not looked at" in lenient.stdout
    assert "1 warning, which --strict does not allow" in strict.stdout


def test_json_lists_warnings_with_the_fields_of_findings(cli, faulty):
    (kernel,) = json.loads(cli("check", faulty, "--json").stdout)["kernels"]
    (warning,) = kernel["warnings"]
    assert kernel["passed"]
    assert set(warning) == {"code", "offset", "message", "fix", "site", "origin", "path"}
    assert (warning["origin"]["text"][:3], warning["site"]["text"][:6]) == ("STS", "UBLKCP")
    assert warning["origin"]["source"]["line"] < warning["site"]["source"]["line"]


def test_strict_holds_for_several_files(faulty):
    assert subptx.check([faulty, faulty.parent], strict=True, jobs=1).exit_status == 1


def test_the_optimiser_and_the_proof_take_no_notice(faulty):
    result = subptx.check(subptx.optimize(faulty, jobs=1).module, against=faulty)
    assert result.passed
    assert not result.kernels[0].warnings
    with pytest.raises(subptx.Error, match="--strict cannot go with --against"):
        subptx.check(faulty, against=faulty, strict=True)


@pytest.mark.corpus
def test_the_corpus_gets_no_warning(corpus_path):
    assert not [each for kernel in subptx.check(corpus_path, jobs=1).kernels for each in kernel.warnings]
