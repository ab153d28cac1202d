"""Launches agree with CUDA's headers and driver, with DLPack, and with PyTorch."""

import os
import sys

import numpy as np
import pytest

import subptx
from subptx import toolkit
from subptx.runtime.builds import Build
from subptx.runtime.direct import written_arrays
from subptx.runtime.foreign import mark_written
from subptx.runtime.packing import pack
from tests.support import commands
from tests.support.binaries import needs_nvcc
from tests.support.paths import TESTS
from tools.corpus import ROOT

SOURCE = TESTS / "data" / "faults" / "outside.cu"
TILES = {"type": "int32", "shape": [4, 8], "box": [2, 4]}
gpu = pytest.mark.gpu


@pytest.fixture(scope="module")
def module():
    if not toolkit.locate("ptxas"):
        pytest.skip("needs the compile extra")
    return subptx.load(SOURCE)


@pytest.fixture
def on_the_mock(module, mock_folder, tmp_path):
    """Runs lines of Python beside the mock driver, and gives what that and the stand-ins print."""
    module.save(tmp_path / "k.cubin")

    def run(*lines, **environment):
        script = f"""import subptx
from subptx.runtime import driver
from tests.support.producers import *
install()
module = subptx.load({str(tmp_path / "k.cubin")!r})
def launch(kernel, *arguments, grid=1, **more):
    try:
        module.launch(kernel, *arguments, grid=grid, block=32, **more)
    except subptx.Error as error:
        print(error, flush=True)
"""
        environment |= {
            "LD_LIBRARY_PATH": str(mock_folder),
            "PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT}",
        }
        done = commands.run(
            program=(sys.executable, "-c", script + "\n".join(lines)), MOCK_LOG="1", **environment
        )
        assert done.returncode == 0, done.stderr
        return (done.stdout + done.stderr).splitlines()

    return run


def mapped_launch():
    return subptx.Launch("mapped", grid=1, block=1, arguments=[(np.zeros(1, np.int32), TILES, np.int32(7))])


def test_a_tensor_map_in_a_struct_is_aligned_as_the_kernels_cuda_does(module):
    launch = mapped_launch()
    Build.of(module.cubin, "mapped").check(launch)
    for cuda in (0, 13):
        assert [pack(launch.arguments[0], size, None, cuda).index(7) for size in (256, 384)] == [192, 256]
    fields = {"fields": [None, TILES, np.int32(7), bytes(64)], "alignment": 128}  # 384 bytes either way
    (struct,) = subptx.Launch(grid=1, block=1, arguments=[fields]).arguments
    assert [pack(struct, 384, None, cuda).index(7) for cuda in (0, 13)] == [192, 256]


def test_every_producer_is_ordered_with_the_kernels_stream(on_the_mock):
    printed = on_the_mock(
        "launch('scatter', Torch('index'), CuPy('in'), Foreign('out'), Foreign('count'), 8)",
        "launch('staged', CuPy('in'), Foreign('out'), stream=90)",
        "launch('staged', Foreign('in'), Foreign('out'))",
    )
    assert printed == [
        *["70 waits for 80", "out is told of 70", "count is told of 70", "launch on 70", "80 waits for 70"],
        *["90 waits for 80", "out is told of 90", "launch on 90"],
        "launch on 0",
    ]


def test_tensors_on_another_gpu_are_exported_and_the_written_ones_marked(on_the_mock):
    printed = on_the_mock("launch('scatter', *map(Torch, ['index', 'in', 'out', 'count']), 8)")
    assert sorted(printed) == ["count has changed", "launch on 70", "out has changed"]


@pytest.mark.parametrize(
    ("kernel", "shape", "written"),
    [
        ("scatter", lambda a, b, c, d: [a, b, c, d, 8], {"arg2", "arg3"}),
        ("paired", lambda a, b, *_: [(a, b)], {"arg0.field1"}),
        ("staged", lambda a, b, *_: [a, b], {"arg1"}),
        ("indirect", lambda a, b, *_: [a, b], {"arg0", "arg1"}),
        ("reverse", lambda a, b, *_: [a, b], {"arg0", "arg1"}),
        ("mapped", lambda a, *_: [(a, TILES, np.int32(7))], {"arg0.field0"}),
    ],
)
def test_the_code_tells_which_arrays_may_be_written(module, kernel, shape, written):
    launch = subptx.Launch(grid=1, block=1, arguments=shape(*np.zeros((4, 8))))
    arrays = written_arrays(module.cubin, Build.of(module.cubin, kernel), launch)
    assert {array.name for array in arrays} == written


def test_pytorch_refuses_a_gradient_that_needs_overwritten_values():
    torch = pytest.importorskip("torch")
    result = torch.ones(4, requires_grad=True).exp()
    mark_written(result, "torch")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
    with torch.inference_mode():
        mark_written(torch.ones(4), "torch")


def test_a_tensor_whose_negation_is_pending_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(subptx.Error, match="resolve_neg"):
        subptx.Launch(grid=1, block=1, arguments=[torch.ones(1, dtype=torch.cfloat).conj().imag])


def test_grid_sync_gets_a_cooperative_launch_and_a_capture_takes_no_constants(on_the_mock):
    printed = on_the_mock(
        "launch('reverse', Foreign('a'), Foreign('b'))",
        "launch('reverse', Foreign('a'), Foreign('b'), grid=300_000)",
        "driver.call('cuStreamBeginCapture', 90, 0)",
        "launch('staged', CuPy('a'), CuPy('b'), stream=90, constants={'c': b'1'})",
        "launch('staged', CuPy('a'), CuPy('b'), stream=90)",
    )
    assert printed[:2] + printed[3:4] == ["cooperative launch on 0", "launch on 0", "launch on 90"]
    assert printed[2].endswith("a launch with constants cannot be captured in a CUDA graph")
    assert "grid.sync() will trap: only 232,448 of its blocks fit" in printed[4]


@needs_nvcc
@pytest.mark.parametrize("arch", ["sm_75", "sm_120"])
def test_grid_sync_is_found_on_other_architectures(arch):
    cubin = subptx.load(SOURCE, arch=arch).cubin
    assert [name for name in cubin.names if Build.of(cubin, name).syncs_grid] == ["reverse"]


def test_code_that_is_too_new_for_the_driver_is_refused(on_the_mock):
    (message,) = on_the_mock("launch('staged', Foreign('a'), Foreign('b'))", MOCK_CUDA_VERSION="12080")
    assert "code from CUDA 13 needs driver 580 or later, and this one runs CUDA 12" in message


@gpu
def test_a_tensor_map_in_a_struct_on_the_gpu(module):
    result = subptx.run(mapped_launch(), module, outputs=True, seconds=0)
    assert result.kernels[0].outputs["arg0.field0"].tolist() == [7]


@gpu
def test_grid_sync_on_the_gpu(module):
    launch = subptx.Launch("reverse", grid=64, block=32, arguments=list(np.zeros((2, 64), np.int32)))
    result = subptx.run(launch, module, outputs=True, seconds=0)
    assert result.identical and result.kernels[0].outputs["arg0"].tolist() == list(range(63, -1, -1))


@gpu
def test_a_launch_waits_for_slow_producers_on_the_gpu(module):
    torch = pytest.importorskip("torch")

    class Unknown:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    for wrap in (lambda tensor: tensor, Unknown):
        source, out = torch.zeros(32, device="cuda"), torch.zeros(32, device="cuda")
        module.launch("paired", (source, out), grid=1, block=32)  # loading would wait for the device
        source.fill_(0)
        torch.cuda.synchronize()
        with torch.cuda.stream(producer):
            torch.cuda._sleep(200_000_000)
            source.fill_(3)
            module.launch("paired", (wrap(source), wrap(out)), grid=1, block=32, stream=consumer)
        torch.cuda.synchronize()
        assert out.tolist() == [3] * 32


@gpu
def test_written_tensors_are_marked_on_the_gpu(module):
    torch = pytest.importorskip("torch")
    source, out = torch.ones(32, 32, device="cuda"), torch.zeros(32, 32, device="cuda")
    module.launch("paired", (source, out), grid=1, block=32)
    assert (source._version, out._version) == (0, 1)
    subptx.blas.sgemm(source, source, out)
    assert (source._version, out._version, out[5, 5].item()) == (0, 2, 32)
    with pytest.raises(subptx.Error, match="resolve_neg"):
        subptx.blas.sgemm(torch._neg_view(source), source)


@gpu
def test_constants_are_refused_in_a_capture_on_the_gpu(compiled):
    torch = pytest.importorskip("torch")
    launches, x = compiled("launches"), torch.zeros(32, device="cuda")
    launches.launch("saxpy", x, x, 1.0, 32, grid=1, block=32)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(1)
        with pytest.raises(subptx.Error, match="cannot be captured"):
            launches.launch("saxpy", x, x, 1.0, 32, grid=1, block=32, constants={"offsets": np.float32(1)})
