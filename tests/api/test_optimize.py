"""`subptx optimize`, as users call it."""

import json
from dataclasses import replace

import numpy as np
import pytest

import subptx
from subptx import toolkit
from subptx.model.occupancy import resident_warps
from subptx.opt.optimizer import Improvement, Optimizer, Outcome
from subptx.runtime.builds import Build
from subptx.runtime.screening import Case, RunOutcome, screen
from tests.support.binaries import small
from tests.support.paths import TESTS
from tests.support.random_kernels import random_kernel
from tools.corpus import ROOT

OUTER_PRODUCT = TESTS / "cubins/outer_product.13.5.cubin"
BENCHMARKS = ROOT / "benchmarks/kernels"


@pytest.fixture(scope="module")
def optimized():
    return subptx.optimize(OUTER_PRODUCT)


def only_kernel(module):
    return module.cubin.kernel(module.kernels[0])


def test_conflicts_go_and_the_result_is_proved(optimized):
    (kernel,) = optimized.kernels
    assert kernel.changed and kernel.outcome == "optimized"
    assert kernel.after.conflicts < kernel.before.conflicts / 20
    assert kernel.predicted_speedup > 1.4
    assert subptx.check(optimized.module, against=OUTER_PRODUCT).passed


def test_no_block_size_loses_a_warp(optimized):
    old, new = only_kernel(subptx.load(OUTER_PRODUCT)), only_kernel(optimized.module)
    for threads in range(32, (old.max_threads or 1024) + 1, 32):
        assert resident_warps(new, new.registers, threads) == resident_warps(old, old.registers, threads)


def test_the_command_gives_the_same_bytes_and_labels_its_predictions(cli, optimized, tmp_path):
    done = cli("optimize", OUTER_PRODUCT, "-o", tmp_path / "out.cubin", PYTHONHASHSEED="7")
    assert done.returncode == 0
    assert "predictions" in done.stdout
    assert (tmp_path / "out.cubin").read_bytes() == optimized.module.to_bytes()


def test_a_kernel_with_nothing_to_gain_stays_byte_for_byte(cli, tmp_path):
    source = ROOT / "examples/vector_add.sass"
    done = cli("optimize", source, "-o", tmp_path / "out.cubin", "--json")
    (kernel,) = json.loads(done.stdout)["kernels"]
    assert (done.returncode, kernel["name"], kernel["changed"]) == (0, "vector_add", False)
    assert kernel["outcome"] == "memory-bound"
    assert (tmp_path / "out.cubin").read_bytes() == subptx.load(source).to_bytes()


def test_a_hazardous_kernel_is_reported_and_left():
    path = TESTS / "cubins/sts_address_racy.cubin"
    result = subptx.optimize(path)
    assert result.kernels[0].findings and result.kernels[0].outcome == "hazard"
    assert result.module.to_bytes() == path.read_bytes()


def test_code_that_fails_the_proof_is_never_written(monkeypatch, optimized):
    kernel = only_kernel(subptx.load(OUTER_PRODUCT))
    place = next(n for n, item in enumerate(kernel.body) if item[0][0] == "FFMA")
    wrong = replace(kernel, body=kernel.body[:place] + kernel.body[place + 1 :])
    claim = Improvement(Outcome.OPTIMIZED, wrong, optimized.kernels[0].before, optimized.kernels[0].after, 2)
    monkeypatch.setattr(Optimizer, "best", lambda *_: claim)
    result = subptx.optimize(OUTER_PRODUCT)
    assert result.kernels[0].outcome == "refused"
    assert result.module.to_bytes() == OUTER_PRODUCT.read_bytes()


@pytest.mark.parametrize("data", [b"", OUTER_PRODUCT.read_bytes()[:900], b"GIF89a" * 40], ids=len)
def test_bad_input_exits_2_and_leaves_the_output(cli, tmp_path, data):
    (tmp_path / "in.cubin").write_bytes(data)
    (tmp_path / "out.cubin").write_text("kept")
    done = cli("optimize", tmp_path / "in.cubin", "-o", tmp_path / "out.cubin")
    assert done.returncode == 2
    assert "in.cubin" in done.stderr
    assert (tmp_path / "out.cubin").read_text() == "kept"


def test_a_file_with_no_supported_kernel_exits_3(cli, tmp_path):
    source = tmp_path / "raw.sass"
    source.write_text(
        ".subptx 1\n.arch sm_90a\n.kernel k\n.registers 8\n.raw 0xfffe\n[B------:R-:W-:-:S05] EXIT\n"
    )
    done = cli("optimize", source, "-o", tmp_path / "out.cubin")
    assert done.returncode == 3
    assert not (tmp_path / "out.cubin").exists()


def test_an_unsupported_kernel_has_its_code():
    result = subptx.optimize(TESTS / "data/maxwell/video.sm_50.cubin")
    assert (result.exit_status, {kernel.outcome for kernel in result.kernels}) == (3, {"unsupported"})


def test_a_block_size_that_the_kernel_does_not_allow_is_refused():
    with pytest.raises(subptx.Error, match="not 2048"):
        subptx.optimize(OUTER_PRODUCT, block_size=2048)


@pytest.mark.parametrize(
    ("size", "cause"),
    [(0, "whole number"), ((1, 1, 1, 1), "three extents"), ((16, 0.5), "extent"), ("256", "whole")],
)
@pytest.mark.parametrize("function", ["optimize", "check", "explain", "diff"])
def test_every_function_refuses_the_same_block_sizes(function, size, cause):
    files = [OUTER_PRODUCT] * (1 + (function == "diff"))
    with pytest.raises(subptx.Error, match=cause):
        getattr(subptx, function)(*files, block_size=size)


def test_a_block_may_be_given_by_its_extents(cli, tmp_path):
    assert (
        subptx.optimize(small(), block_size=(16, 16)).module.to_bytes()
        == subptx.optimize(small(), block_size=np.int64(256)).module.to_bytes()
    )
    done = cli("optimize", OUTER_PRODUCT, "-o", tmp_path / "out.cubin", "--block-size", "64x32")
    assert done.returncode == 2 and "not 2048" in done.stderr


def random_module(seed, folder):
    (folder / "random.ptx").write_text(random_kernel(seed).ptx)
    return subptx.load(folder / "random.ptx")


@pytest.mark.parametrize("seed", [0, 2])
@pytest.mark.usefixtures("compiled")
def test_the_passes_keep_what_random_kernels_compute(seed, tmp_path):
    original = random_module(seed, tmp_path)
    other = next(Optimizer(only_kernel(original)).alternatives())
    assert subptx.check(original.cubin.replace(other).to_bytes(), against=original).passed


@pytest.mark.usefixtures("compiled")
def test_a_subroutine_may_load_its_own_return_address(tmp_path):
    assert subptx.optimize(random_module(61, tmp_path)).kernels[0].supported


@pytest.mark.gpu
def test_an_optimised_kernel_gives_the_same_bits(optimized):
    launch = subptx.Launch.from_file(BENCHMARKS / "outer_product.toml")
    assert subptx.run(launch, OUTER_PRODUCT, optimized.module).identical


@pytest.mark.gpu
def test_the_schedules_of_a_random_kernel_give_the_same_bits(tmp_path):
    module = random_module(0, tmp_path)
    original = Build.of(module.cubin)
    schedules = zip(range(3), Optimizer(only_kernel(module)).alternatives(), strict=False)
    variants = [original.variant(str(n), module.cubin.replace(kernel).to_bytes()) for n, kernel in schedules]
    verdicts = screen([Case(random_kernel(0).launch, original, variants)], timeout=5, workers=1)
    assert [verdict.outcome for verdict in verdicts] == [RunOutcome.IDENTICAL] * 3


@pytest.fixture(scope="module")
def quantized():
    if not toolkit.locate("ptxas"):
        pytest.skip("needs the compile extra")
    return subptx.load(BENCHMARKS / "quantized_dot.cu")


def small_launch(rows):
    words = 1024
    types = {"uint32": rows * words, "uint16": rows * words, "int8": rows * words // 2, "int32": 2 * words}
    arrays = [{"type": name, "shape": [size]} for name, size in (types | {"float32": rows}).items()]
    return subptx.Launch("quantized_dot", grid=rows, block=(32, 4), arguments=[*arrays, words])


def test_a_kernel_that_unpacks_weights_gains_what_diff_predicts(quantized):
    result = subptx.optimize(quantized)
    assert result.kernels[0].predicted_speedup > 1.3
    assert subptx.diff(quantized, result.module).kernels[0].ratio == pytest.approx(
        1 / result.kernels[0].predicted_speedup
    )
    assert subptx.check(result.module, against=quantized).passed
    assert subptx.run(small_launch(2), quantized, result.module, cpu=True, jobs=1).identical


def test_a_launch_decides_and_force_overrules_it(quantized):
    large, tiny = small_launch(2048), small_launch(1)
    result = subptx.optimize(quantized, launch=large)
    ratio = subptx.diff(quantized, result.module, launch=large).kernels[0].ratio
    assert result.kernels[0].changed and ratio == pytest.approx(1 / result.kernels[0].predicted_speedup)
    tiny.arguments[-1] = subptx.Launch(grid=1, block=1, arguments=[0]).arguments[0]
    assert subptx.optimize(quantized, launch=tiny).kernels[0].outcome == "no-gain"
    assert subptx.optimize(quantized, launch=tiny, force=True).kernels[0].changed


def test_a_launch_that_cannot_be_emulated_still_tells_the_block_size(quantized, monkeypatch):
    def refuse(*_):
        raise subptx.Unsupported("it takes work from a queue")

    monkeypatch.setattr("subptx.api.subjects.Subject.planner", refuse)
    (kernel,) = subptx.optimize(quantized, launch=small_launch(2)).kernels
    assert kernel.changed and kernel.warnings[0].endswith("cannot be emulated: it takes work from a queue")


def test_a_budget_of_nothing_allows_no_search():
    assert subptx.optimize(OUTER_PRODUCT, budget=0).kernels[0].outcome == "little-to-gain"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": -1}, "budget"),
        ({"budget": float("nan")}, "budget"),
        ({"dynamic_shared": 1 << 20}, "bytes of shared memory"),
        ({"launch": BENCHMARKS / "outer_product.toml", "block_size": 64}, "leave those options out"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, cause):
    with pytest.raises(subptx.Error, match=cause):
        subptx.optimize(OUTER_PRODUCT, **options)
