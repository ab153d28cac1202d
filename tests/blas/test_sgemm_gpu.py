"""SGEMM on a GPU, from CuPy and PyTorch."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import subptx
from tests.support.sgemm_cases import cases
from tools.corpus import ROOT

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def whole_numbers(torch, *shape):
    """Their products and sums are exact, in any order."""
    return torch.randint(-4, 5, shape, device="cuda", dtype=torch.float32)


def test_random_products_agree_with_fp64_and_leave_the_guards():
    cupy = pytest.importorskip("cupy")
    for case in cases(360, 400):
        case.run_with(cupy)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizer_finds_nothing(tool):
    pytest.importorskip("cupy")
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
    command += ["--report-api-errors", "no", sys.executable]  # cuda-bindings asks for calls that drivers lack
    variables = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    arguments = ["-m", "tests.support.sgemm_cases", "120" if tool == "memcheck" else "11"]
    done = subprocess.run(command + arguments, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[:3000] + done.stderr[-3000:]
    assert "SUMMARY: 0" in done.stdout


@pytest.mark.parametrize("shape", [(3072, 3072, 3072), (64, 64, 30_000), (4097, 4097, 515)])
def test_cut_and_sliced_products_in_a_graph_on_a_side_stream(torch, shape):
    m, n, k = shape
    a, b, graph = whole_numbers(torch, m, k), whole_numbers(torch, n, k).T, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = subptx.blas.sgemm(a, b, alpha=2)
    a.neg_()
    graph.replay()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)
        a.neg_()
        direct = subptx.blas.sgemm(a, b, alpha=-2)
        assert torch.equal(direct, -2 * a @ b) and torch.equal(direct, captured)


def test_more_than_2_to_the_31_elements(torch):
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("needs 12 GB")
    a, b = whole_numbers(torch, 66_000, 5), whole_numbers(torch, 5, 33_001)
    c = subptx.blas.sgemm(a, b)
    assert c.numel() > 2**31 and torch.equal(c[-300:], a[-300:] @ b)
    rows = c.view(-1).as_strided((256, 8), (4_000_000, 1))  # offsets within a tile reach almost 4 GB
    assert torch.equal(subptx.blas.sgemm(rows, a[:8]), rows.contiguous() @ a[:8])
    far = c.view(-1).as_strided((3, 8), (2**30 + 1, 1))
    assert torch.equal(subptx.blas.sgemm(far, far.T), far.contiguous() @ far.contiguous().T)
    pick = torch.zeros(2, 66_000, device="cuda")
    pick[0, -1] = pick[1, 7] = 1
    assert torch.equal(subptx.blas.sgemm(pick, c), c[[-1, 7]])


def test_special_values_and_more_matrices_than_a_grid_is_high(torch):
    a, b = whole_numbers(torch, 70_000, 2, 3), whole_numbers(torch, 3, 2)
    assert torch.equal(subptx.blas.sgemm(a, b), a @ b)
    tiny, one = torch.full((1, 1), 1e-42, device="cuda"), torch.full((1, 1), 1 + 2.0**-23, device="cuda")
    assert subptx.blas.sgemm(tiny, one).item() == tiny.item() != 0
    assert subptx.blas.sgemm(one, one).item() == 1 + 2.0**-22
    assert subptx.blas.sgemm(one * np.nan, one, tiny.clone(), alpha=0, beta=1).item() == tiny.item()


def test_other_libraries_and_refusals(torch):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    a, out = whole_numbers(torch, 40, 40), torch.empty(40, 40, device="cuda")
    subptx.blas.sgemm(Foreign(a), Foreign(a.T), Foreign(out))
    assert torch.equal(out, a @ a.T)
    for arguments, message in [
        ((a.double(), a), "a: expected float32, .* not float64"),
        ((a, a.cpu()), "b: the array is on the host"),
        ((a, a[0]), "expected a matrix"),
        ((a, a, a.T), "out overlaps a"),
        ((a, a, None, 1, 1), "there must be an `out`"),
        ((a, a, out, "1"), "alpha must be a number"),
        ((Foreign(a), Foreign(a)), "give an `out`"),
    ]:
        with pytest.raises(subptx.Error, match=message):
            subptx.blas.sgemm(*arguments)
