"""`subptx explain`, as a user meets it."""

import json
from dataclasses import replace

import pytest

import subptx
from benchmarks.model.loop_times import loops
from subptx.model.profile import profile_for
from tests.support.paths import CUBINS
from tools.corpus import ROOT

OUTER = CUBINS / "outer_product.13.5.cubin"


def explained(name, **options):
    loop = next(loop for loop in loops() if (loop.name, loop.build) == (name, "default"))
    (kernel,) = subptx.explain(loop.cubin.to_bytes(), kernels=name, **options).kernels
    return kernel, next(loop for loop in kernel.loops if loop.main)


def test_json_has_the_public_fields(cli, sample):
    done = cli("explain", OUTER, "--json", "--block-size", "16x8")
    report = json.loads(done.stdout)
    (kernel,) = report["kernels"]
    loop = next(loop for loop in kernel["loops"] if loop["main"])
    assert (done.returncode, report["format"], kernel["block_size"]) == (0, 1, 128)
    assert loop["instructions"] == (loop["end"] - loop["start"]) // 16 + 1 == 515
    assert (
        sample("outer_product.13.5").kernel(kernel["name"]).instructions[loop["end"] // 16].operation.opcode
        == "BRA"
    )
    assert sum(loop["causes"].values()) == pytest.approx(loop["cycles"], abs=0.1)
    assert loop["limiter"] == "register-banks" and loop["floor"] + loop["distance"] == pytest.approx(
        loop["cycles"]
    )
    assert all("FFMA" in cost["text"] and "register-banks" in cost["causes"] for cost in loop["costliest"])


def test_the_report_gives_source_lines_assumptions_and_its_evidence(cli):
    done = cli("explain", CUBINS / "flow_lineinfo.12.8.cubin", "-k", "flow_divergent", "--all", COLUMNS="160")
    for words in (
        "Occupancy",
        "needed to hide it",
        "Costliest",
        "flow.cu:",
        "256 threads (--block-size)",
        "model's estimate",
    ):
        assert words in done.stdout


@pytest.mark.parametrize(
    ("name", "limiter"),
    [
        ("kahan", "issue"),
        ("xorshift", "alu"),
        ("sigmoids", "xu"),
        ("double_outer", "fp64"),
        ("mma_tf32", "tensor"),
        ("table_lookup", "data-path"),
        ("stream_sum", "global-latency"),
    ],
)
def test_the_limiter(name, limiter):
    assert explained(name)[1].limiter == limiter


def test_a_dependent_chain_needs_more_warps_than_an_outer_product():
    assert explained("outer_8x8")[0].warps_needed <= 8 < explained("logistic_map")[0].warps_needed
    assert explained("global_chase")[0].warps_needed is None


def test_options_change_occupancy_and_time():
    full, crowded = (explained("logistic_map", dynamic_shared=size) for size in (0, 200_000))
    assert (full[0].occupancy.warps, crowded[0].occupancy.warps) == (64, 4)
    assert crowded[0].occupancy.limiters == ("shared memory",)
    assert crowded[1].limiter == "latency" and crowded[1].cycles > 2 * full[1].cycles
    assert explained("logistic_map", blocks_per_sm=1)[1].cycles == crowded[1].cycles


def test_a_profile_is_used_only_for_its_architecture(tmp_path):
    slow, path = profile_for("sm_90").changed({"xu": {"interval": 16}}), tmp_path / "profile.json"
    path.write_text(replace(slow, device="X1").to_json())
    kernel, loop = explained("sigmoids", profile=path)
    assert kernel.calibrated_on == "X1" and loop.cycles == pytest.approx(
        2 * explained("sigmoids")[1].cycles, rel=0.03
    )
    path.write_text(profile_for("sm_80").to_json())
    with pytest.raises(subptx.Error, match="it is for sm_90a, and the profile for sm_80"):
        explained("sigmoids", profile=path)


def test_spills_are_told_from_local_arrays(tmp_path):
    path = tmp_path / "spills.sass"
    path.write_text(
        ".subptx 1\n.arch sm_90a\n.kernel k\n.local 16\nSTL [R1], R4\nSTL [R1+0x4], R5\n"
        "loop:\nLDL R4, [R1]\nLDL R5, [R6]\nISETP.NE.AND P0, PT, R4, R5, PT\n@P0 BRA loop\nEXIT\n"
    )
    (kernel,) = subptx.explain(path).kernels
    assert (kernel.local_bytes, *kernel.spills) == (16, 1, 1, 1, 1)


def test_a_kernel_with_no_loop_is_explained_whole():
    (kernel,) = subptx.explain(ROOT / "examples/vector_add.sass").kernels
    assert not kernel.loops and "LDG" in kernel.whole.costliest[0].text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_size": 2048}, "1 to .* threads in a block, not 2048"),
        ({"block_size": 0}, "block size must be a whole number"),
        ({"block_size": (1, 1, 1, 1)}, "one to three extents"),
        ({"dynamic_shared": 300_000}, "can have 232,448 bytes of shared memory"),
        ({"global_latency": -1}, "global latency must be"),
        ({"profile": "missing.json"}, "missing.json"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(subptx.Error, match=message):
        subptx.explain(OUTER, **options)


def test_code_that_cannot_be_decoded_is_unsupported(cli, tmp_path):
    path = tmp_path / "raw.sass"
    path.write_text(
        ".subptx 1\n.arch sm_90a\n.kernel k\n.registers 8\n.allow hazards\n"
        ".raw 0x000fe200000000000000000000000fff\n[B------:R-:W-:-:S05] EXIT\n"
    )
    done = cli("explain", path, "--json")
    (kernel,) = json.loads(done.stdout)["kernels"]
    assert done.returncode == 3 and kernel["unsupported"] and kernel["occupancy"]["warps"] == 64


@pytest.mark.parametrize("stem", ["flow_rdc.13.5", "triton_matmul_tma.12.8"])
def test_calls_jump_tables_and_pipelines_are_followed(stem):
    for kernel in subptx.explain(CUBINS / f"{stem}.cubin").kernels:
        assert kernel.unsupported is None
        assert all(loop.cycles >= loop.floor > 0 for loop in kernel.loops or [kernel.whole])
