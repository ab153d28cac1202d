"""OpenCL as an input, and beside CUDA in `subptx run`."""

import json

import numpy as np
import pytest

import subptx
from subptx import opencl
from subptx.errors import Unsupported
from subptx.report.run import run_fields
from subptx.runtime.builds import Build
from tests.conftest import architecture_of_the_gpu
from tests.support.paths import TESTS

pytestmark = pytest.mark.usefixtures("compiled")
FOLDER = TESTS / "data" / "opencl"
SAVED, CUDA, OPENCL = (FOLDER / name for name in ("nbody.ptx", "rotate.cu", "rotate.cl"))
X = np.random.default_rng(0).random(4096, np.float32)


@pytest.fixture
def driver():
    pytest.importorskip("pyopencl")


@pytest.fixture(scope="module")
def saved(compiled):
    with pytest.warns(UserWarning, match="nbody.ptx: the SASS is ptxas's rendering"):
        return subptx.load(SAVED)


def test_saved_ptx_needs_no_driver_even_with_its_final_zero(cli, tmp_path):
    (tmp_path / "k.ptx").write_bytes(SAVED.read_bytes() + b"\0")
    done = cli("dis", tmp_path / "k.ptx")
    assert done.returncode == 0 and "MUFU.SQRT" in done.stdout
    assert opencl.RENDERING in done.stderr and opencl.RENDERING in done.stdout


def test_explain_says_that_it_is_a_rendering(saved):
    assert opencl.RENDERING in subptx.explain(saved).kernels[0].assumptions


def test_a_rendering_is_never_optimised_or_launched(saved):
    with pytest.raises(Unsupported, match="its driver loads only PTX"):
        subptx.optimize(saved)
    with pytest.raises(Unsupported, match="its driver loads only PTX"):
        saved.launch("nbody", grid=1, block=1)


@pytest.mark.skipif(bool(architecture_of_the_gpu()), reason="needs a machine without the driver")
def test_without_a_driver_the_error_says_what_to_install(cli):
    done = cli("dis", OPENCL)
    assert done.returncode == 2
    assert "subptx[opencl]" in done.stderr or "nvidia-opencl-icd" in done.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arguments": [X, X, X]}, "takes 4 arguments"),
        ({"arguments": [X, X, (X,), 1]}, "pointers inside structs"),
        ({"arguments": [X, X, X, 1], "cluster": 1}, "no cluster"),
    ],
)
def test_a_launch_that_opencl_cannot_take_is_refused_with_no_gpu(saved, settings, message):
    with pytest.raises(subptx.Error, match=message):
        subptx.run(subptx.Launch(grid=1, block=256, **settings), saved)


def test_a_local_pointer_is_no_argument_and_needs_shared_bytes(saved):
    ptx = saved.opencl.ptx.replace(".global .align 16 nbody_param_1", ".shared .align 16 nbody_param_1")
    build = Build.of(saved.cubin).for_opencl(ptx)
    assert (build.local_parameter, len(build.parameters)) == (1, 3)
    with pytest.raises(subptx.Error, match="must give as shared_bytes"):
        build.check(subptx.Launch(grid=1, block=256, arguments=[X, X, 1]))


@pytest.mark.gpu
def test_both_apis_take_one_launch_and_so_does_saved_ptx(driver, tmp_path):
    with pytest.warns(UserWarning, match="rendering"):
        (tmp_path / "saved.ptx").write_text(subptx.load(OPENCL).opencl.ptx)
    launch = subptx.Launch("rotate_by", grid=8, block=512, shared_bytes=2048, arguments=[X * 0, X, 3])
    result = subptx.run(launch, CUDA, OPENCL, tmp_path / "saved.ptx", seconds=0, outputs=True)
    assert result.identical and result.written == ("arg0",)
    assert [kernel.api for kernel in result.kernels] == ["cuda", "opencl", "opencl"]
    assert np.array_equal(result.kernels[2].outputs["arg0"], np.roll(X.reshape(8, -1), -3, 1).ravel())
    assert all(0 < kernel.launch_seconds < 1 and 0 < kernel.seconds < 1 for kernel in result.kernels)
    assert [caveat.code for caveat in result.caveats] == ["block-limit", "cache-size", "resident-threads"]


@pytest.mark.gpu
def test_loose_division_is_counted_in_ulps_and_timed_again(driver):
    launch = subptx.Launch("ratio", grid=16, block=256, arguments=[X * 0, X])
    fields = json.loads(json.dumps(run_fields(subptx.run(launch, CUDA, OPENCL, seconds=0))))
    _, loose, rounded = fields["kernels"]
    assert 1 <= loose["ulps"] <= 2 and rounded["identical"] and "correctly rounded" in rounded["source"]
    assert [caveat["code"] for caveat in fields["caveats"]][:2] == ["loose-math", "block-size"]


@pytest.mark.gpu
@pytest.mark.parametrize(("flag", "message"), [(None, "faulted"), (np.zeros(1, np.int32), "hung")])
def test_a_failure_is_an_error(driver, flag, message):
    with pytest.raises(subptx.Error, match=f"spin: the kernel {message}"):
        subptx.run(subptx.Launch("spin", grid=1, block=1, arguments=[flag]), OPENCL, timeout=0.3)


@pytest.mark.gpu
def test_a_compiler_error_names_the_file_and_the_cause(driver, tmp_path):
    (tmp_path / "bad.cl").write_text("kernel void k() { nonsense; }")
    with pytest.raises(subptx.Error, match=r"(?s)bad\.cl: .*nonsense"):
        subptx.load(tmp_path / "bad.cl")
