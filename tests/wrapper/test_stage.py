"""What the wrapper does with a cubin. A script stands in for ptxas, and copies its input to its output."""

import signal
import subprocess
from pathlib import Path

import pytest

import subptx
from tests.support.binaries import small
from tests.support.paths import TESTS

RACY = (TESTS / "cubins" / "sts_address_racy.cubin").read_bytes()
PTXAS = """#!/bin/sh
case $1 in
  --version) echo "release 13.0"; exit;;
  broken) echo "bad PTX" >&2; exit 255;;
  crash) kill -SEGV $$;;
esac
echo "to stdout"; echo "to stderr" >&2; cp "$1" out.cubin
"""


@pytest.fixture(autouse=True)
def ptxas(programs, monkeypatch):
    (programs / "ptxas").write_text(PTXAS)
    (programs / "ptxas").chmod(0o755)
    monkeypatch.setenv("SUBPTX_PTXAS", str(programs / "ptxas"))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr
    return done


def build(cubin, *options, arguments=("-o", "out.cubin")):
    """The finished command, and its output file's bytes."""
    Path("in").write_bytes(cubin)
    Path("out.cubin").unlink(missing_ok=True)
    done = run("subptx", "wrap", *options, "ptxas", "in", *arguments)
    return done, Path("out.cubin").read_bytes() if Path("out.cubin").exists() else None


def test_a_cubin_is_optimised_once(cache_folder, monkeypatch):
    done, first = build(small())
    assert (done.returncode, done.stdout, done.stderr) == (0, "to stdout\n", "to stderr\n")
    assert first != small() and subptx.check(first, against=small()).passed
    assert build(small(), "--check-only")[1] == build(small(), "-k", "other")[1] == small()
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done, second = build(small(), "-v")
    assert second == first and "small: optimised" in done.stderr
    assert not any(heavy in done.stderr for heavy in ("typer", "numpy", "subptx.api", "subptx.module"))


def test_code_for_a_debugger_is_only_checked():
    assert build(small(), arguments=("-g", "--output-file=out.cubin"))[1] == small()


def test_a_finding_warns_or_fails_also_from_the_cache(cache_folder, monkeypatch):
    done, output = build(RACY)
    assert (done.returncode, output) == (0, RACY) and "warning: out.cubin: " in done.stderr
    done, output = build(RACY, "--fail")
    assert (done.returncode, output) == (1, None) and "error: out.cubin: " in done.stderr
    monkeypatch.setenv("SUBPTX_WRAP", "--fail")
    Path("options").write_text("-o out.cubin")
    done = run("subptx-ptxas", "in", "--options-file", "options")
    assert done.returncode == 1 and "scoreboard-war" in done.stderr


def test_the_build_goes_on_if_subptx_fails():
    done, output = build(small()[:999])
    assert (done.returncode, output) == (0, small()[:999]) and "used unchecked" in done.stderr
    done, output = build(small()[:999], "--strict")
    assert (done.returncode, output) == (2, None)


def test_the_tools_own_end_passes_through():
    Path("elf.o").write_bytes(RACY)  # left by an earlier run
    ends = [run("subptx-ptxas", word) for word in ("--version", "broken", "crash")]
    assert [(done.returncode, done.stdout, done.stderr) for done in ends] == [
        (0, "release 13.0\n", ""),
        (255, "", "bad PTX\n"),
        (-signal.SIGSEGV, "", ""),
    ]


def test_it_can_stand_under_the_name_of_ptxas(programs, monkeypatch):
    Path("first").mkdir()
    Path("first/ptxas").symlink_to(programs / "subptx-ptxas")
    monkeypatch.setenv("PATH", str(Path("first").absolute()), prepend=":")
    for name in ("SUBPTX_PTXAS", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    assert run("ptxas", "--version").stdout == "release 13.0\n"


def test_another_compiler_runs_with_a_warning():
    done = run("subptx", "wrap", "sh", "-c", "echo $0; exit 7", "--help")
    assert (done.returncode, done.stdout) == (7, "--help\n") and "neither nvcc nor ptxas" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "name the compiler"), (["--fial", "ptxas"], "--fial"), (["no-nvcc"], "no-nvcc: no such program")],
)
def test_bad_usage(arguments, message):
    done = run("subptx", "wrap", *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_a_baseline_is_part_of_the_key(cache_folder):
    Path("racy.cubin").write_bytes(RACY)
    assert run("subptx", "check", "racy.cubin", "--write-baseline", "base.json").returncode == 0
    statuses = []
    for text in (Path("base.json").read_text(), '{"format": 1, "accepted": []}', "damaged"):
        Path("base.json").write_text(text)
        statuses.append(build(RACY, "--fail", "--baseline", "base.json")[0].returncode)
    assert statuses == [0, 1, 2]
