"""What commands write, to files and to their streams, and what they do when they cannot."""

import json
import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

import subptx
from subptx.cli import COMMANDS
from subptx.files import write_atomically
from tests.support import commands
from tests.support.binaries import SMALL, library, packed, small
from tests.support.paths import TESTS

CUBIN = TESTS / "cubins" / "sts_address_safe.cubin"
ESCAPES = TESTS / "data" / "faults" / "escapes.cubin"
"""Its kernel is named by the sequence that turns on reverse video."""


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_standard_output_that_is_cut_short_is_an_error(tmp_path, unbuffered):
    with (tmp_path / "part.sass").open("w") as file:
        done = commands.run("dis", CUBIN, stdout=file, file_bytes=4096, PYTHONUNBUFFERED=unbuffered)
    assert (done.returncode, done.stderr) == (2, "subptx: standard output: cannot write: File too large\n")


@pytest.mark.parametrize("arguments", [("check", CUBIN, "--json"), ("check", CUBIN), ("--help",)])
def test_a_full_disk_is_no_finding(arguments):
    with Path("/dev/full").open("w") as file:
        done = commands.run(*arguments, stdout=file)
    assert done.returncode == 2 and done.stderr.endswith("No space left on device\n")


def test_a_closed_pipe_is_no_finding():
    reader, writer = os.pipe()
    os.close(reader)
    done = commands.run("check", CUBIN, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("name", ["closed/out", "loop", "loop/out", "x" * 300])
def test_an_output_that_cannot_be_written_is_named(tmp_path, name):
    (tmp_path / "closed").mkdir(0)
    (tmp_path / "loop").symlink_to("loop")
    outcomes = [
        commands.run(*words, "-o", tmp_path / name) for words in [("dis", CUBIN), ("tune", "a", CUBIN)]
    ]
    (tmp_path / "closed").chmod(0o700)
    assert [done.returncode for done in outcomes] == [2, 2]
    assert outcomes[0].stderr.startswith(f"subptx: {tmp_path / name}: cannot write: ")
    assert "internal error" not in outcomes[1].stderr


def test_a_name_that_is_too_long_is_an_error_in_python_too():
    for call in (subptx.load, subptx.check, lambda name: subptx.diff(name, CUBIN), subptx.load(CUBIN).save):
        with pytest.raises(subptx.Error, match="File name too long"):
            call("x" * 300)


@pytest.mark.parametrize("command", ["check", "diff"])
def test_a_latin_1_file_name(cli, tmp_path, command):
    path = Path(shutil.copy(ESCAPES, tmp_path / "J\udcfcrgen.cubin"))
    more = [path, "--html", path.with_suffix(".html")] if command == "diff" else ["--fix", "-o", path]
    done = cli(command, path, *more, PYTHONIOENCODING="utf-8:strict")
    assert done.returncode == 0 and f"Wrote {tmp_path}/J?rgen." in done.stdout


@pytest.mark.parametrize("command", ["optimize", "explain", "diff", "dis", "check"])
def test_escape_sequences_in_names_do_not_reach_the_terminal(cli, tmp_path, command):
    path = Path(shutil.copy(ESCAPES, tmp_path / "\x1b[7m.cubin"))
    done = cli(command, path, *{"diff": [path], "check": ["-k", "other"]}.get(command, []))
    assert "[7m" in done.stdout + done.stderr and "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_json_is_printed_for_bad_input_and_bad_usage(cli, command):
    files = {"run": 2, "tune": 2, "diff": 2}.get(command, 1)
    done = cli(command, *["nope.cubin"] * files, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["format"], report["exit_status"], report["passed"]) == (2, 1, 2, False)
    assert done.stderr == f"subptx: {report['errors'][0]}\n"


def test_json_is_printed_once_for_what_is_not_supported(cli, tmp_path):
    (tmp_path / "ptx.fatbin").write_bytes(packed(b".version", kind=1))
    done = cli("explain", tmp_path / "ptx.fatbin", "--json")
    assert done.returncode == json.loads(done.stdout)["exit_status"] == 3
    done = cli("optimize", TESTS / "data/maxwell/video.sm_50.cubin", "--json", "-o", tmp_path / "out")
    assert done.returncode == 3 and not json.loads(done.stdout)["kernels"][0]["supported"]


@pytest.mark.parametrize(
    ("fault", "wanted"), [("KeyError('F')", ""), ("EOFError", ""), ("KeyError('F')", "1")]
)
def test_an_unexpected_exception_exits_2_with_a_traceback_only_on_request(fault, wanted):
    script = f"""import subptx.api.module, subptx.cli
def fail(*_, **__): raise {fault}
subptx.api.module.load = fail
subptx.cli.main()"""
    program = (sys.executable, "-c", script)
    done = commands.run("explain", CUBIN, "--json", program=program, SUBPTX_TRACEBACK=wanted)
    assert done.returncode == 2 and "internal error" in json.loads(done.stdout)["errors"][0]
    assert ("Traceback" in done.stderr) == bool(wanted)


@pytest.mark.parametrize("command", [["optimize"], ["check", "--fix"]])
def test_hand_written_text_is_never_replaced_by_a_disassembly(cli, tmp_path, command):
    (tmp_path / "v.sass").write_text(SMALL)
    done = cli(*command, tmp_path / "v.sass", "-o", tmp_path / "v.sass")
    assert (done.returncode, (tmp_path / "v.sass").read_text()) == (2, SMALL)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner_and_mode(tmp_path, monkeypatch):
    path = tmp_path / "app"
    path.write_bytes(library(packed(small())))
    os.chown(path, 1234, 1234)
    path.chmod(0o2750)
    subptx.load(path).save(path)
    assert (path.stat().st_uid, path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) == (1234, 1234, 0o2750)
    monkeypatch.setattr(os, "chown", lambda *_: None)  # as for a user who may not
    write_atomically(path, b"new")
    assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) == (0, 0o750)


def test_a_replaced_file_keeps_its_extended_attributes(tmp_path):
    (tmp_path / "app").touch()
    try:
        os.setxattr(tmp_path / "app", "user.origin", b"ci")
    except OSError:
        pytest.skip("the file system has no extended attributes")
    write_atomically(tmp_path / "app", b"new")
    assert os.getxattr(tmp_path / "app", "user.origin") == b"ci"


@pytest.mark.parametrize(("linked", "mode"), [(True, 0o700), (False, 0o600)])
def test_a_new_copy_is_as_private_as_its_input(tmp_path, linked, mode):
    (tmp_path / "app").write_bytes(library(packed(small())) if linked else small())
    (tmp_path / "app").chmod(mode)
    subptx.optimize(tmp_path / "app", jobs=1).module.save(tmp_path / "app.opt")
    assert stat.S_IMODE((tmp_path / "app.opt").stat().st_mode) == mode
