"""`subptx.run`, `subptx run` and `Module.launch`."""

import numpy as np
import pytest

import subptx
from subptx.runtime.builds import Build
from subptx.runtime.screening import Case, screen
from tests.support.random_kernels import random_kernel

X = np.arange(1000, dtype=np.float32)
gpu = pytest.mark.gpu


@pytest.fixture(scope="module")
def module(compiled):
    return compiled("launches")


def output(module, kernel, *arguments, grid=1, block=32, **settings):
    launch = subptx.Launch(kernel, grid=grid, block=block, arguments=arguments, **settings)
    result = subptx.run(launch, module, outputs=True, seconds=0)
    assert result.identical
    return result.kernels[0].outputs["arg0"]


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        ("saxpy", [X, X, 2.0], "saxpy: takes 4 arguments"),
        ("saxpy", [X, X, np.float64(2), 1], "gives 8 bytes, and the kernel takes 4"),
        (None, [], "must name one kernel, and 5 match"),
        ("sapxy", [], "sapxy"),
    ],
)
def test_a_mismatch_is_refused_with_no_gpu(module, kernel, arguments, message):
    with pytest.raises(subptx.Error, match=message):
        subptx.run(subptx.Launch(kernel, grid=1, block=32, arguments=arguments), module)


def test_a_direct_launch_refuses_host_arrays(module):
    with pytest.raises(subptx.Error, match="arg0: the array is not on a GPU"):
        module.launch("saxpy", X, X, 2.0, 1000, grid=4, block=256)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("seed", range(8))
def test_a_random_kernel_compiles_and_matches_its_launch(seed, tmp_path):
    kernel = random_kernel(seed)
    assert kernel.ptx == random_kernel(seed).ptx != random_kernel(seed + 1).ptx
    (tmp_path / "k.ptx").write_text(kernel.ptx)
    Build.of(subptx.load(tmp_path / "k.ptx").cubin).check(kernel.launch)


@gpu
def test_a_kernel_that_works_in_place_starts_afresh_each_time(module):
    y = np.ones_like(X)
    assert np.array_equal(output(module, "saxpy", y, X, 2.0, 1000, grid=4, block=256), 2 * X + 1)
    assert np.all(y == 1)


@gpu
def test_structs_and_constants(module):
    fields = (np.int8(-3), X, np.float32(2), np.float32(4))
    result = output(module, "affine", np.zeros(32, np.float32), fields, constants={"offsets": X[4:8]})
    assert np.array_equal(result, X[:32] * np.tile([2, 4], 16) - 3 + np.tile(X[4:8], 8))


@gpu
def test_clusters_and_large_shared_memory(module):
    result = output(module, "geometry", np.zeros(4, np.uint32), grid=4, cluster=2, shared_bytes=100_000)
    assert result.tolist() == [100_000, 100_001] * 2


@gpu
def test_a_tensor_map(module):
    matrix = X.reshape(25, 40)
    result = output(module, "box", np.zeros((4, 8), np.float32), {"value": matrix, "box": [4, 8]})
    assert np.array_equal(result, matrix[2:6, 8:16])


@gpu
@pytest.mark.parametrize(("flag", "message"), [(None, "faulted: an illegal memory"), (np.zeros(1), "hung")])
def test_a_failure_is_an_error_and_the_gpu_stays_usable(module, flag, message):
    with pytest.raises(subptx.Error, match=f"spin: the kernel {message}"):
        subptx.run(subptx.Launch("spin", grid=1, block=1, arguments=[flag]), module, timeout=0.3)
    assert output(module, "spin", np.ones(1, np.int32)) == 1


@gpu
def test_screening_tells_right_from_wrong_and_from_a_fault(tmp_path):
    kernel = random_kernel(0)
    texts = [
        kernel.ptx.replace(*edit) for edit in [("", ""), ("ret;", "trap;"), ("fma.rn.f32", "fma.rz.f32")]
    ]
    builds = []
    for text in texts:
        (tmp_path / "k.ptx").write_text(text)
        builds.append(Build.of(subptx.load(tmp_path / "k.ptx").cubin))
    verdicts = screen([Case(kernel.launch, builds[0], builds)], timeout=5)
    assert [verdict.outcome for verdict in verdicts] == ["identical", "fault", "different"]


@gpu
def test_pytorch_tensors_in_the_current_stream_and_in_a_graph(module):
    torch = pytest.importorskip("torch")
    x = torch.arange(1001.0, device="cuda", requires_grad=True)[1:]
    y = torch.zeros(1000, device="cuda")
    module.launch("saxpy", y, x, 1.0, 1000, grid=4, block=256)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # only work on the current stream is captured
        module.launch("saxpy", y, x, 2.0, 1000, grid=4, block=256)
    graph.replay()
    graph.replay()
    assert torch.equal(y, 5 * x)
    assert np.array_equal(output(module, "saxpy", y, x, 1.0, 1000, grid=4, block=256), 6 * (X + 1))


@gpu
def test_cupy_arrays_in_a_given_stream(module):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y = cupy.asarray(X), cupy.asarray(X)
        module.launch("saxpy", y, x, 1.0, 1000, grid=4, block=256)
    module.launch("saxpy", y, x, 2.0, 1000, grid=4, block=256, stream=stream)
    stream.synchronize()
    assert np.array_equal(y.get(), 4 * X)
