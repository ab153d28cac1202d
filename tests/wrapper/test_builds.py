"""Real builds through the wrapper. They take seconds each, so they run with the corpus."""

import shutil
import subprocess
from pathlib import Path

import pytest

import subptx
from subptx import toolkit
from tests.support.binaries import needs_nvcc
from tests.support.paths import TESTS

pytestmark = [needs_nvcc, pytest.mark.corpus]
ARCH = "-gencode=arch=compute_90a,code=sm_90a"


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def nvcc(programs, monkeypatch, shared_cache):
    monkeypatch.setenv("SUBPTX_CACHE_DIR", str(shared_cache))
    monkeypatch.setenv("SUBPTX_CACHE_SIZE", "1G")
    monkeypatch.setenv("SUBPTX_NVCC", str(toolkit.find("nvcc")))
    shutil.copy(TESTS / "kernels" / "outer_product.cu", "a kernel.cu")
    return str(toolkit.find("nvcc"))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout, done.stderr


def code_of(path):
    return [cubin.code(name) for _, cubin, names in subptx.load(path).bundle.select() for name in names]


def is_optimised(new, old):
    return code_of(new) != code_of(old) and subptx.check(new, against=old, jobs=1).passed


@pytest.mark.parametrize(
    "options",
    [
        ["-dc", "-MD", "-MF", "deps", "-Xptxas=-v,-warn-spills"],
        ["-fatbin", "-Xfatbin=-compress-all", "--compress-mode=size", "-t2", "-arch=sm_80"],
    ],
    ids=["relocatable", "compressed"],
)
def test_only_the_machine_code_differs(nvcc, options):
    def build(*compiler):
        status, *messages = run(*compiler, ARCH, *options, "a kernel.cu", "-o", "out")
        lines = [line for text in messages for line in text.splitlines() if "Compile time" not in line]
        return status, lines, Path("deps").exists() and Path("deps").read_text()

    plain = build(nvcc)
    Path("out").rename("plain")
    assert build("subptx-nvcc") == plain and plain[0] == 0
    assert is_optimised("out", "plain")


def test_errors_and_questions_pass_through(nvcc):
    Path("bad.cu").write_text("__global__ void k() { nonsense; }")
    for arguments in (["--version"], ["-cubin", "bad.cu"], ["--no-such-option"], ["-c", "missing.cu"]):
        assert run("subptx", "wrap", nvcc, *arguments) == run(nvcc, *arguments)


@pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
def test_ccache_keeps_plain_and_optimised_objects_apart(nvcc, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(Path("ccache").absolute()))
    for name, launchers in {"plain": [], "fast": ["subptx", "wrap"], "again": ["subptx", "wrap"]}.items():
        assert run(*launchers, "ccache", nvcc, ARCH, "-c", "a kernel.cu", "-o", f"{name}.o") == (0, "", "")
    assert is_optimised("fast.o", "plain.o")
    assert Path("again.o").read_bytes() == Path("fast.o").read_bytes()  # nvcc itself never repeats an object
