"""`subptx check --launch` on twins: kernels that are faulty with -DBUG=1, and correct with -DBUG=0."""

import json
import re

import pytest

import subptx
from subptx import toolkit
from tests.support.paths import DATA
from tools.corpus import in_triton

RACES, TWINS = DATA / "races", DATA / "twins"
CASES = {
    "bulk_store_source_reused": "not-awaited",
    "cp_async_undrained_epilogue": "not-awaited",
    "divergent_barrier": "divergent-barrier",
    "lds_in_flight_at_release": "missing-proxy-fence",
    "loop_carried_barrier": "shared-race",
    "missing_syncwarp": "shared-race",
    "proxy_fence_before_bulk_store": "missing-proxy-fence",
}
IN_PRODUCTION_STYLE = {
    "cluster_early_exit": "block-not-running",
    "cluster_histogram_zeroing": "shared-race",
    "cp_async_early_arrive": "not-awaited",
    "gemm_double_buffer": "shared-race",
    "halo_past_last_row": "out-of-bounds",
    "mma_pipeline_tail": "not-awaited",
    "multicast_before_init": "mbarrier-not-ready",
    "named_barrier_late_store": "shared-race",
    "reduce_unset_partials": "uninitialized-shared",
    "scan_ragged_barrier": "divergent-barrier",
    "tma_ring_early_release": "shared-race",
    "tma_ring_short_count": "deadlock",
    "tma_ring_stale_parity": "deadlock",
    "tma_store_late_patch": "missing-proxy-fence",
    "tma_store_wait_count": "not-awaited",
    "vector_row_pitch": "misaligned-access",
    "warp_half_transpose": "shared-race",
    "warp_sparse_restage": "shared-race",
    "wgmma_early_release": "not-awaited",
    "wgmma_unfenced_weights": "missing-proxy-fence",
}
pytestmark = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")


def assert_told_apart(source, code):
    faulty, correct = (
        subptx.check(source, launch=source.with_suffix(".toml"), options=[f"-DBUG={bug}"], jobs=1)
        for bug in (1, 0)
    )
    assert faulty.exit_status == 1 and code in {each.code for each in faulty.kernels[0].findings}
    assert correct.passed and not correct.kernels[0].warnings and correct.kernels[0].emulated.compared


@pytest.mark.parametrize(("name", "code"), CASES.items())
def test_bugs_from_public_reports(name, code):
    assert_told_apart(RACES / f"{name}.cu", code)


@pytest.mark.corpus
@pytest.mark.parametrize(("name", "code"), IN_PRODUCTION_STYLE.items())
def test_twins_in_production_style(name, code):
    assert_told_apart(TWINS / f"{name}.cu", code)


def test_a_finding_names_both_accesses_and_what_is_missing(cli):
    arguments = "check", RACES / "missing_syncwarp.cu", "--launch", RACES / "missing_syncwarp.toml"
    (finding,) = json.loads(cli(*arguments, "-DBUG=1", "--json").stdout)["kernels"][0]["findings"]
    sites = [
        (re.search("LDS|STS", x["text"])[0], x["source"]["line"], x["thread"])
        for x in (finding["origin"], finding["site"])
    ]
    assert sites == [("STS", 12, "thread 1 of block 0"), ("LDS", 18, "thread 0 of block 0")]
    assert "__syncwarp()" in finding["fix"]
    clean = cli(*arguments, "-DBUG=0")
    assert clean.returncode == 0 and "Not looked at: other blocks and inputs" in clean.stdout


def test_a_wrong_value_from_ptxas_is_traced_to_its_instruction():
    pytest.importorskip("triton")
    source, ptxas = RACES / "ptxas_packed_add_immediate.ptx", in_triton("ptxas")
    if toolkit.release(ptxas) != "12.8":
        pytest.skip("needs ptxas 12.8, which has the bug")
    (finding,) = subptx.check(source, launch=source.with_suffix(".toml"), ptxas=ptxas).kernels[0].findings
    assert finding.code == "wrong-value" and finding.origin.text.startswith("VIADD.16x2")


def test_fused_products_are_not_taken_for_wrong_values(tmp_path):
    (source := tmp_path / "fused.cu").write_text(
        "__global__ void fused(float* x) { x += threadIdx.x; x[0] = x[32] * x[64] - x[32] * x[96]; }"
    )
    launch = subptx.Launch(grid=1, block=32, arguments=[{"type": "float32", "shape": 128}])
    (kernel,) = subptx.check(source, launch=launch).kernels
    assert kernel.passed and kernel.emulated.compared and not kernel.warnings


def test_collective_regions_that_differ_are_a_finding():
    source = RACES / "ptxas_barrier_result.ptx"
    (finding, *_) = subptx.check(source, launch=source.with_suffix(".toml")).kernels[0].findings
    assert finding.code == "different-collective"
    assert (
        "regions that differ"
        in subptx.run(source.with_suffix(".toml"), source, cpu=True).kernels[0].inexact[0]
    )


@pytest.mark.gpu
def test_a_gpu_gets_those_regions_wrong():
    source = RACES / "ptxas_barrier_result.ptx"
    (run,) = subptx.run(source.with_suffix(".toml"), source, seconds=0, outputs=True).kernels
    assert run.outputs["out"][:2].tolist() != [[5, -1], [-1, 5]]
