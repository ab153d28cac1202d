"""Whatever FILE is: compilers and their options, `load`, and the command line around them."""

import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import subptx
from subptx import toolkit
from subptx.errors import Error
from subptx.frontends.compilers import _split
from tools.corpus import ROOT

CUBINS = Path(__file__).parent / "cubins"
SOURCE = """#include "scale.h"
#include <cuda_fp16.h>
extern "C" __global__ void NAME(half *x) { x[threadIdx.x] *= __float2half(SCALE); }
"""
PTX = ".version {}\n.target sm_90\n.address_size 64\n.visible .entry empty() {{ ret; }}\n"
needs_compiler = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "scale.h").write_text("#define SCALE 3.0f\n")
    (tmp_path / "scale.cu").write_text(SOURCE)
    return tmp_path / "scale.cu"


@pytest.fixture(params=["nvcc", "nvrtc"])
def either_compiler(request, monkeypatch):
    if request.param == "nvrtc":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("g++"):
        pytest.skip("nvcc needs g++")


@needs_compiler
def test_options_pass_through(source, either_compiler):
    options = [
        "-I",
        str(source.parent / "my headers"),
        "-DNAME=tripled",
        "-lineinfo",
        "-maxrregcount=40",
        "-O3",
    ]
    module = subptx.load(source, arch="sm_90", options=options)
    kernel = module.cubin.kernel("tripled")
    assert (module.arch, module.kernels, kernel.max_registers) == ("sm_90", ("tripled",), 40)
    assert any(Path(line.file).name == "scale.cu" for line in kernel.lines.values())


@needs_compiler
def test_a_named_ptxas_is_used(source, tmp_path):
    ptxas = tmp_path / "ptxas"
    ptxas.write_text(f'#!/bin/sh\necho "$@" > "$0.log"\nexec "{toolkit.find("ptxas")}" "$@"\n')
    ptxas.chmod(0o755)
    source.write_text("__global__ void empty() {}")
    assert subptx.load(source, options=["-Xptxas", "-O1"], ptxas=ptxas).kernels == ("_Z5emptyv",)
    assert (tmp_path / "ptxas.log").read_text().startswith("-arch=sm_90a -O1 ")


def test_options_are_divided_between_the_stages():
    front, back = _split(["-G", "-Xptxas=-v,-O1", "-DX", "-maxrregcount", "32"])
    assert (front, back) == (["-G", "-DX"], ["-g", "-v", "-O1", "--maxrregcount=32"])


@needs_compiler
def test_an_error_of_nvrtc_names_the_remedy(source, monkeypatch):
    monkeypatch.setenv("PATH", "")
    source.write_text("#include <stdio.h>\n")
    with pytest.raises(Error, match=r"(?s)scale.cu: NVRTC failed.*stdio.h.*Install g\+\+"):
        subptx.load(source)


@needs_compiler
@pytest.mark.parametrize("version", ["8.0", "99.9"])
def test_ptx_of_any_version(tmp_path, version):
    (tmp_path / "a.ptx").write_text("\ufeff" + PTX.format(version), newline="\r\n")
    assert subptx.load(tmp_path / "a.ptx").kernels == ("empty",)


@needs_compiler
def test_an_error_of_ptxas_names_the_file_and_line(tmp_path):
    (tmp_path / "a.ptx").write_text(PTX.format("8.0") + "nonsense\n")
    with pytest.raises(Error, match=r"(?s)ptxas failed") as caught:
        subptx.load(tmp_path / "a.ptx")
    assert f"{tmp_path / 'a.ptx'}, line 5" in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": "missing.cubin"}, "missing.cubin: No such file"),
        ({"source": CUBINS}, "not a regular file"),
        ({"source": b"\x7fELF"}, "truncated"),
        ({"source": CUBINS / "flow.13.5.cubin", "arch": "sm_80"}, "holds code for sm_90a, not for sm_80"),
        ({"source": CUBINS / "flow.13.5.cubin", "arch": "hopper"}, "not an architecture"),
        ({"source": CUBINS.parent / "kernels" / "flow.cu", "nvcc": "/no/nvcc"}, "/no/nvcc: no such program"),
        ({"source": "a.cu", "options": "-DX -G"}, "must be a list"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(Error, match=cause):
        subptx.load(**arguments)


def test_a_module_is_saved_as_a_cubin_or_as_text(tmp_path):
    module = subptx.load((CUBINS / "flow.12.8.cubin").read_bytes())
    for name in ("a.cubin", "a.sass"):
        module.save(tmp_path / name)
        assert subptx.load(tmp_path / name).to_bytes() == module.to_bytes()
    assert (tmp_path / "a.sass").read_text() == module.to_text()
    assert subptx.load(module) is module


def test_every_public_name_resolves():
    assert all(getattr(subptx, name).__name__ == name for name in subptx.__all__)
    assert not hasattr(subptx, "Cubin")


def test_dis_and_asm_need_no_tool(cli, tmp_path):
    original, text, copy = CUBINS / "forms.13.5.cubin", tmp_path / "a.sass", tmp_path / "a.cubin"
    text.write_text(cli("dis", original, PATH="").stdout)
    assert cli("asm", text, "-o", copy, PATH="").returncode == 0
    assert copy.read_bytes() == original.read_bytes()


def test_a_terminal_gets_colour_and_no_container():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "subptx", "dis", CUBINS / "flow.13.5.cubin", "-k", "flow_table"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src"), "NO_COLOR": ""}
    with subprocess.Popen(command, stdout=terminal, env=environment), os.fdopen(screen, "rb", 0) as reader:
        shown = b""
        while b"needs it" not in shown:
            shown += reader.read(1 << 16)
    os.close(terminal)
    assert b"\x1b[1mLDC\x1b[0m" in shown
    assert b".container" not in shown


@pytest.mark.parametrize(("command", "name"), [("dis", "empty.cubin"), ("asm", "empty.sass")])
def test_bad_input_exits_2_and_leaves_the_output_alone(cli, tmp_path, command, name):
    (tmp_path / name).touch()
    (tmp_path / "out").write_text("precious")
    done = cli(command, tmp_path / name, "-o", tmp_path / "out")
    assert (done.returncode, (tmp_path / "out").read_text()) == (2, "precious")
    assert name in done.stderr


def test_the_output_never_replaces_the_input(cli, tmp_path):
    path = Path(shutil.copy(CUBINS / "flow.13.5.cubin", tmp_path))
    assert cli("dis", path, "-o", path).returncode == 2
    assert path.read_bytes() == (CUBINS / "flow.13.5.cubin").read_bytes()


def test_another_architecture_exits_3(cli, tmp_path):
    data = bytearray((CUBINS / "flow.12.8.cubin").read_bytes())
    data[48] = 13
    (tmp_path / "old.cubin").write_bytes(data)
    done = cli("dis", tmp_path / "old.cubin")
    assert done.returncode == 3
    assert "old.cubin: sm_13" in done.stderr


@needs_compiler
def test_compiler_options_on_the_command_line(cli, source):
    done = cli(
        "dis", source, "-I", source.parent / "my headers", "-DNAME=tripled", "-X", "-lineinfo -w", "--lines"
    )
    assert ".kernel tripled" in done.stdout
    assert "scale.cu:3" in done.stdout
