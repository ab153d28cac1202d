"""HIP as an input. The headers here are stand-ins; benchmarks/opencl/hip.py uses real ones."""

import shutil

import pytest

import subptx
from subptx import toolkit

pytestmark = pytest.mark.skipif(
    not toolkit.locate("nvcc") or not shutil.which("g++"), reason="needs nvcc and g++"
)
SOURCE = (
    '#include <hip/hip_runtime.h>\nextern "C" __global__ void fill(int* x) { x[hipThreadIdx_x] = VALUE; }\n'
)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("HIP_PATH", str(tmp_path))
    (tmp_path / "include" / "hip" / "nvidia_detail").mkdir(parents=True)
    (tmp_path / "include" / "hip" / "hip_runtime.h").write_text(
        "#ifdef __HIP_PLATFORM_NVIDIA__\n#include <hip/nvidia_detail/nvidia_hip_runtime.h>\n#endif\n"
    )
    (tmp_path / "fill.hip").write_text(SOURCE)
    return tmp_path / "fill.hip"


def write_header(source, text):
    (source.parent / "include" / "hip" / "nvidia_detail" / "nvidia_hip_runtime.h").write_text(text)


def test_it_is_compiled_for_nvidia_with_the_users_macros(source, cli):
    write_header(source, "#define hipThreadIdx_x threadIdx.x\n")
    assert "SR_TID.Y" in cli("dis", source, "-DVALUE=threadIdx.y").stdout
    launch = subptx.Launch(grid=1, block=32, arguments=[{"type": "int32", "shape": 32}])
    (kernel,) = subptx.check(source, launch=launch, options=["-DVALUE=7"]).kernels
    assert kernel.passed and kernel.emulated.compared


def test_headers_that_are_missing_or_for_another_toolkit_are_named(source):
    with pytest.raises(
        subptx.Error, match=r"fill.hip: HIP's headers .* no hip/nvidia_detail/nvidia_hip_runtime.h"
    ):
        subptx.load(source)
    write_header(source, "int rate(cudaDeviceProp p) { return p.noSuchMember; }\n")
    with pytest.raises(subptx.Error, match="do not build with this CUDA toolkit"):
        subptx.load(source)
