"""Skips for what a machine lacks, and the fixtures that several test files use."""

import ctypes
import os
import shutil
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from tests.support.paths import TESTS
from tools.corpus import ROOT, cubins

COMPUTE_CAPABILITY = (75, 76)
"""The device attributes that hold its major and minor numbers."""

os.environ["SUBPTX_CACHE_SIZE"] = "0"  # a test that wants a cache takes the fixture `cache_folder`
os.environ.pop("SUBPTX_WRAP", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@cache
def architecture_of_the_gpu():
    """Such as "sm_90", or None without a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    digits = [ctypes.c_int() for _ in COMPUTE_CAPABILITY]
    asked = zip(map(ctypes.byref, digits), COMPUTE_CAPABILITY, strict=True)
    failed = driver.cuInit(0) or any(driver.cuDeviceGetAttribute(digit, key, 0) for digit, key in asked)
    return None if failed else f"sm_{digits[0].value}{digits[1].value}"


@pytest.fixture(scope="session")
def gpu_arch():
    return architecture_of_the_gpu()


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("gpu"):
        wanted = marker.args or ("sm_90",)
        if architecture_of_the_gpu() not in wanted:
            pytest.skip(f"needs a GPU: {', '.join(wanted)}")
    if item.get_closest_marker("corpus") and not cubins():
        pytest.skip("needs the corpus: python -m tools.corpus")


def pytest_generate_tests(metafunc):
    """A test that takes `corpus_path` runs on each corpus cubin, and `sample_path` on each committed one."""
    paths = {"corpus_path": cubins(), "sample_path": sorted(TESTS.glob("cubins/*.cubin"))}
    for name in paths.keys() & set(metafunc.fixturenames):
        metafunc.parametrize(name, paths[name], ids=lambda path: path.stem)


@pytest.fixture(scope="session")
def sample():
    """Read a committed cubin by its stem: sample("forms.13.5")."""
    from subptx.module import Cubin

    return cache(lambda stem: Cubin.from_bytes((TESTS / "cubins" / f"{stem}.cubin").read_bytes(), stem))


@pytest.fixture(scope="session")
def compiled():
    """Compile a file in tests/kernels, or skip: compiled("wgmma_reload", "-DRACE=1") is a Module."""
    from subptx import load, toolkit

    if not toolkit.locate("ptxas"):
        pytest.skip("needs the compile extra")
    return cache(lambda stem, *options: load(TESTS / "kernels" / f"{stem}.cu", options=options))


@pytest.fixture(scope="session")
def cli():
    """Run the command line in a process of its own, as a user does."""

    def run(*arguments, **environment):
        command = [sys.executable, "-m", "subptx", *map(str, arguments)]
        variables = os.environ | {"PYTHONPATH": str(ROOT / "src")} | environment
        done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=300)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache, for this process and its children."""
    monkeypatch.setenv("SUBPTX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SUBPTX_CACHE_SIZE")
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def mock_folder(tmp_path_factory):
    pytest.importorskip("cuda.bindings")
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("the mock driver needs Linux and gcc")
    folder, source = tmp_path_factory.mktemp("driver"), TESTS / "support" / "mock_driver.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    return folder


@pytest.fixture
def mock_driver(mock_folder, monkeypatch):
    """Child processes find a driver that runs on the host."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(mock_folder))
