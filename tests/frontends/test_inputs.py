"""Whatever FILE is: compilers and their options, `load`, and the command line around them."""

import os
import pty
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import subptx
from subptx import toolkit
from subptx.errors import Error
from subptx.frontends import nvcc, nvrtc
from tests.support.paths import CUBINS
from tools.corpus import ROOT

SOURCE = """#include "scale.h"
#include <cuda_fp16.h>
extern "C" __global__ void NAME(half *x) { x[threadIdx.x] *= __float2half(SCALE); }
"""
PTX = ".version {}\n.target sm_90\n.address_size 64\n.visible .entry empty() {{ ret; }}\n"
needs_compiler = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")
needs_nvcc = pytest.mark.skipif(
    not (toolkit.locate("nvcc") and shutil.which("g++")), reason="needs nvcc and g++"
)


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


HANDED_ON = [
    "-dc",
    "-rdc true",
    "-ewp",
    "-fmad false",
    "-Ofc=max",
    "--device-stack-protector true",
    "-G",
    "-G -dopt=on",
    "-Xptxas '-O1 -v'",
    "--ptxas-options=-v,-O1 -DX --maxrregcount 32 --generate-line-info",
]


@needs_nvcc
@pytest.mark.parametrize("options", HANDED_ON)
def test_behind_nvrtc_ptxas_gets_the_options_that_nvcc_would_give_it(options):
    words = shlex.split(options)
    expected = nvcc.ptxas_options(toolkit.find("nvcc"), "sm_90a", words, "k.cu")
    assert expected and sorted(nvrtc.divided(words)[1]) == sorted(expected)


@needs_nvcc
@pytest.mark.parametrize("options", ["-rdc true -fmad false -Xptxas '-O1 -v'", "-G -dopt=on"])
def test_naming_ptxas_does_not_change_the_code(options, tmp_path, monkeypatch):
    path, words = tmp_path / "k.cu", shlex.split(options)
    path.write_text("__global__ void k(float *x) { x[0] = x[1] * x[2] + 1; }")
    builds = [subptx.load(path, options=words, ptxas=own) for own in (None, toolkit.find("ptxas"))]
    monkeypatch.setenv("PATH", "")
    builds.append(subptx.load(path, options=words))
    assert len({(each.cubin.code("_Z1kPf"), each.cubin.elf.header.type) for each in builds}) == 1


@needs_compiler
@pytest.mark.parametrize("name", ["a$(touch MARK).cu", '`touch MARK`/"$HOME".cu', "UP.CU", "J\udcfcrgen.cu"])
def test_any_name_and_a_latin_1_comment_compile(name, either_compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.with_name("scale.h").write_text("#define SCALE 3.0f\n")
    path.write_bytes(b'// J\xfcrgen\n#include "scale.h"\n__global__ void k(float *x) { *x *= SCALE; }\n')
    lines = subptx.load(name, options=["-lineinfo"]).cubin.kernel("_Z1kPf").lines.values()
    assert {(line.file[-2:].lower(), line.line) for line in lines} == {("cu", 3)}
    assert not list(tmp_path.rglob("MARK"))


@needs_nvcc
def test_neither_a_link_nor_an_option_reaches_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("$(touch MARK).cu").write_text("__global__ void k() {}")
    Path("plain.cu").symlink_to("$(touch MARK).cu")
    assert subptx.load("plain.cu").kernels == ("_Z1kv",)
    with pytest.raises(Error, match="would run part of it as a command"):
        subptx.load("plain.cu", options=["-DX=`touch MARK`"])
    assert not Path("MARK").exists()


@needs_compiler
@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_ptx_with_any_line_endings_and_accents_in_an_ascii_locale(cli, tmp_path, ending):
    (tmp_path / "a.ptx").write_text("// Zo\u00eb\n" + PTX.format("8.0"), "utf-8", newline=ending)
    done = cli("check", tmp_path / "a.ptx", LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")
    assert done.returncode == 0 and "1 passed" in done.stdout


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
