"""Small kernels whose trouble is known, and what `explain` and `diff` must say of each."""

import json
import shutil
import warnings
from functools import cache

import pytest
import typer

import subptx
from subptx.cli import app
from subptx.report.answer import answer_of, leading
from tests.support.paths import DATA
from tools.corpus import ROOT, cubins

CASES = DATA / "reports"
BLACKWELL = ("role_spills", "umma_repeated_moves")


@pytest.fixture(scope="module")
def built(compiled):
    @cache
    def build(name, *options):
        with warnings.catch_warnings(action="ignore"):
            arch = "sm_100a" if name in BLACKWELL else None
            return subptx.load(CASES / f"{name}.cu", options=[*options, "-lineinfo"], arch=arch)

    return build


@pytest.fixture(scope="module")
def explained(built):
    return cache(lambda name, bug=1: subptx.explain(built(name, f"-DBUG={bug}")).kernels[0])


@pytest.fixture(scope="module")
def compared(built):
    return lambda name: subptx.diff(built(name, "-DBUG=0"), built(name, "-DBUG=1"), jobs=1).kernels[0]


def text_of(source):
    """The words on a source line."""
    assert source.file.startswith(str(CASES))
    return (CASES / source.file).read_text().splitlines()[source.line - 1]


def found(kernel, code):
    """A finding that the report shows without --all."""
    (finding,) = (each for each in leading(kernel) if each.code == code)
    return finding


def notes(kernel):
    return {note.code: note.message for note in kernel.notes}


def status(*words):
    result = app(list(map(str, words)), standalone_mode=False)
    return result.exit_code if isinstance(result, typer.Exit) else result or 0


def test_a_changed_constant_fails_the_gate_and_a_new_name_does_not(compiled, capsys):
    source = CASES / "changed_constant_gate.cu"
    assert status("diff", source, "--options-a", "-DBUG=0", "--options-b", "-DBUG=1", "--fail-changed") == 1
    assert "a multiplier went from 5 to 7" in capsys.readouterr().out
    assert status("diff", source, "-DBUG=0", "--name-b", "renamed", "--fail-changed") == 0


def test_conversions_bound_a_loop(explained, compared):
    kernel, cause = explained("dequant_convert"), compared("dequant_convert").causes[0]
    finding = kernel.findings[0]
    assert (kernel.bound, finding.code, cause.code) == ("xu", "conversions", "conversions")
    assert "32 I2F" in finding.message and "0x6400" in finding.advice and "0x6400" in cause.advice
    assert finding.source == kernel.lines[0].source == cause.lines[0] and finding.gain > 1.2
    assert "__ushort2half_rn" in text_of(finding.source)
    assert all(each.code != "conversions" for each in explained("dequant_convert", 0).findings)


def test_generic_loads_wait_behind_stores(explained, compared):
    finding, result = explained("generic_staging").findings[0], compared("generic_staging")
    assert finding.code == result.causes[0].code == "generic-access"
    for each in finding, result.causes[0]:
        assert "alias the STS" in each.message and "ld.global" in each.advice
    assert finding.gain == pytest.approx(result.ratio, rel=0.15)


def test_a_role_spills_for_its_budget(explained, compared):
    kernel, cause = explained("role_spills"), compared("role_spills").causes[0]
    assert [(role.warps, role.registers, role.spills > 0) for role in kernel.roles] == [
        (8, 168, True),
        (8, 72, False),
    ]
    assert "168 to 184" in found(kernel, "spill").advice and "168 to 184" in cause.advice
    assert "the role's setmaxnreg budget: 184 to 168" in cause.evidence
    assert "__launch_bounds__" not in cause.advice


def test_moves_that_every_trip_repeats(explained):
    message = found(explained("umma_repeated_moves"), "loop-invariants").message
    assert "8 are UMOV of 0x40004040" in message and "uniform registers" in message


def test_the_writer_that_serialises_wgmmas(compiled, cli):
    source = CASES / "wgmma_accumulator_writer.ptx"
    (kernel,) = subptx.explain(source).kernels
    assert "`mov.f32 d1, g`" in found(kernel, "wgmma-serialized").message
    assert any("C7515" in remark for remark in kernel.remarks)
    assert "C7515" in cli("check", source).stderr


def test_an_injected_wait(explained, compared):
    finding, cause = (
        found(explained("wgmma_injected_wait"), "injected-wait"),
        compared("wgmma_injected_wait").causes[0],
    )
    for each in finding, cause:
        assert "C7517" in each.message and "gsb0, 0x0" in each.message and "wait_group 1" in each.advice
    assert "exp2f" in text_of(finding.source)
    assert all(each.code != "injected-wait" for each in explained("wgmma_injected_wait", 0).findings)


def test_accumulators_that_cannot_fit(explained, compared):
    kernel, causes = explained("wgmma_register_shortfall"), compared("wgmma_register_shortfall").causes
    finding = found(kernel, "wgmma-serialized")
    assert (
        "256 accumulators cannot fit in 255 registers" in finding.message
        and "two warpgroups" in finding.advice
    )
    assert {"spill", "wgmma-serialized"} <= {cause.code for cause in causes}
    assert not any("maxrregcount" in each.advice for each in (*kernel.findings, *causes))
    assert all(each.code != "wgmma-serialized" for each in explained("wgmma_register_shortfall", 0).findings)


def test_bandwidth_is_not_said_to_hide_a_loss_of_warps():
    (kernel,) = subptx.diff(CASES / "norm.3.6.cubin", CASES / "norm.3.7.cubin").kernels
    assert kernel.causes[0].code == "occupancy" and kernel.a.warps == 2 * kernel.b.warps
    assert kernel.ratio > 1.2 and "bandwidth" not in notes(kernel)


def test_tritons_json_gives_the_shared_memory_and_a_build_that_cannot_launch_fails(tmp_path, capsys):
    for stages, shared in (3, 32_768), (8, 114_688):
        (folder := tmp_path / str(stages)).mkdir()
        shutil.copy(CASES / f"product.{stages}.cubin", folder / "product.cubin")
        (folder / "product.json").write_text(
            json.dumps({"name": "product", "shared": shared, "num_warps": 4})
        )
    (good,) = subptx.explain(tmp_path / "3/product.cubin").kernels
    assert (good.shared_bytes, good.block_size, good.occupancy.blocks) == (32_768, 128, 3)
    assert status("diff", tmp_path / "3", tmp_path / "8", "--fail-slower", 5) == 1
    assert "grows from 32,768 to 114,688 bytes" in capsys.readouterr().out
    with pytest.raises(subptx.Error, match="bytes of shared memory, not 114,688"):
        subptx.explain(tmp_path / "8/product.cubin")
    (tmp_path / "3/product.json").write_text("[not Triton's")
    assert subptx.explain(tmp_path / "3/product.cubin").kernels[0].shared_bytes == 0


def test_bank_conflicts_and_scattered_loads_are_named(built):
    plain, padded = (
        {x.name: x for x in subptx.explain(built("accesses", f"-DPAD={pad}")).kernels} for pad in (0, 1)
    )
    conflicts, scattered = plain["columns"].findings[0], found(plain["gather"], "uncoalesced")
    assert conflicts.message.startswith("32-way") and "down a column" in text_of(conflicts.source)
    assert conflicts.gain == pytest.approx(
        plain["columns"].main.cycles / padded["columns"].main.cycles, rel=0.2
    )
    assert all(each.code != "bank-conflicts" for each in padded["columns"].findings)
    assert "32 sectors where 4" in scattered.message and "strided" in text_of(scattered.source)


def test_the_main_loop_of_a_wgmma_gemm_is_its_k_loop(compiled):
    source = ROOT / "benchmarks/kernels/hgemm_wgmma.cu"
    (kernel,) = subptx.explain(source).kernels
    assert kernel.bound == "wgmma" and kernel.main.instructions > 50 and kernel.main.kind == "work"
    assert sum(loop.kind == "wait" for loop in kernel.loops) >= 3
    assert all(line.source.file == str(source) for line in kernel.lines)


def test_a_cubin_without_lines_says_how_to_get_them():
    (kernel,) = subptx.explain(CASES / "norm.3.6.cubin").kernels
    assert "-lineinfo" in dict(answer_of(kernel, False))["Lines"]


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["hopper_fp8", "hopper_warp_specialized", "hopper_wgmma_tma", "simt_gemm"])
def test_the_main_loop_of_cutlass_multiplies(name):
    paths = [path for path in cubins() if path.name.startswith(f"{name}.")]
    if not paths:
        pytest.skip("needs the whole corpus")
    module = subptx.load(paths[0])
    largest = max(module.kernels, key=lambda each: len(module.cubin.code(each)) * ("ForEach" not in each))
    (kernel,) = subptx.explain(module, kernels=[largest]).kernels
    body = module.cubin.kernel(largest).instructions[kernel.main.start // 16 : kernel.main.end // 16]
    opcodes = [each.operation.opcode for each in body]
    assert kernel.main.depth and (any("GMMA" in each for each in opcodes) or opcodes.count("FFMA") >= 512)
    if name in ("hopper_fp8", "hopper_warp_specialized"):
        assert kernel.bound == "wgmma"
        assert [(role.name, role.registers) for role in kernel.roles] == [("consumer", 232), ("producer", 40)]
