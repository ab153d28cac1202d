"""A mock GPU with its own CUPTI, and a program for it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from subptx import load, toolkit

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def mock_gpu_folder(tmp_path_factory):
    pytest.importorskip("cuda.bindings")
    if sys.platform != "linux" or not shutil.which("gcc") or not (nvcc := toolkit.locate("nvcc")):
        pytest.skip("the mock GPU needs Linux, gcc and the compile extra")
    folder = tmp_path_factory.mktemp("gpu")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", HERE / "mock_gpu.c", "-ldl"], check=True
    )
    for name, *options in (["kernels.fatbin"], ["changed.fatbin", "-lineinfo"]):
        command = [
            nvcc,
            "-arch=sm_90",
            "-fatbin",
            "--no-compress",
            *options,
            HERE / "kernels.cu",
            "-o",
            folder / name,
        ]
        subprocess.run(command, check=True)
    (folder / "kernels.cubin").write_bytes(load(folder / "kernels.fatbin").cubin.to_bytes())
    return folder


@pytest.fixture(scope="session")
def on_mock(cli, mock_gpu_folder, tmp_path_factory):
    """Run subptx with the mock GPU. Behind "--" stand the steps of mock_app.py, which loads `image`."""
    library, cache = mock_gpu_folder / "libcuda.so.1", tmp_path_factory.mktemp("cache")

    def run(*arguments, image="kernels.fatbin", **environment):
        words = list(arguments)
        if "--" in words:
            at = words.index("--") + 1
            words[at:at] = sys.executable, "-IS", HERE / "mock_app.py", mock_gpu_folder / image
        usual = {
            "LD_LIBRARY_PATH": str(library.parent),
            "SUBPTX_CUPTI": str(library),
            "XDG_CACHE_HOME": str(cache),
        }
        done = cli(*words, **usual | environment)
        done.fields = json.loads(done.stdout) if "--json" in words and done.stdout else {}
        done.kernels = {each["name"]: each for each in done.fields.get("kernels", ())}
        return done

    return run
