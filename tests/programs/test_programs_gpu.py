"""Whole programs on a GPU: captured, and run with winners, which must leave their output as it is."""

import json
import shutil
import subprocess
import sys

import pytest

from subptx import Capture
from subptx.captures.recorder import CLOSED
from tests.programs.forcing import force
from tests.support.paths import TESTS

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a CUDA toolkit")]

EXAMPLES = TESTS.parent / "examples" / "programs"
CONSTANTS = "constant parameters", "constant block size"


def built(source, folder, *options):
    subprocess.run(
        ["nvcc", "-O2", *(options or ["-arch=sm_90"]), source, "-o", folder / "app", "-lcuda"], check=True
    )
    return folder / "app"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def captured(cli, tmp_path):
    def capture(*command, options=()):
        done = cli("capture", "-o", tmp_path / "capture", *options, "--", *command)
        assert done.returncode == 0, done.stderr
        print(done.stderr)
        return Capture.open(tmp_path / "capture"), done.stdout

    return capture


@pytest.fixture
def executed(cli, tmp_path):
    """The output, and by kernel how many launches and nodes were substituted, and how many not."""

    def execute(*command):
        done = cli("exec", "--json", tmp_path / "capture", "--", *command)
        report = json.loads(done.stdout)
        assert (done.returncode, report["notes"]) == (0, []), done.stderr
        counts = {
            x["name"]: (x["substituted"] + x["nodes_substituted"], x["missed"] + x["nodes_missed"])
            for x in report["kernels"]
        }
        return done.stderr, counts

    return execute


@pytest.mark.parametrize(
    ("program", "kind", "violation"),
    [
        ("rewrites/cache_hints", "cache hints", None),
        ("rewrites/constant_block", "constant block size", None),
        ("rewrites/constant_grid", "constant grid size", None),
        ("rewrites/constant_parameters", "constant parameters", None),
        ("rewrites/disjoint_pointers", "disjoint pointers", None),
        ("rewrites/launch_bounds", "launch bounds", None),
        ("rewrites/load_ahead", "loads moved across trips", None),
        ("rewrites/merge_blocks", "merged blocks", None),
        ("rewrites/prefetch_blocks", "prefetch for a later block", None),
        ("rewrites/prefetch_trips", "prefetch for a later trip", None),
        ("rewrites/resize_blocks", "block size", None),
        ("rewrites/transpose_threads", "thread order", None),
        ("rewrites/unroll", "unrolling", None),
        ("guards/clusters", "merged blocks", "2"),
        ("guards/larger_block", "launch bounds", "1024"),
        ("guards/other_block", "constant block size", "128"),
        ("guards/other_grid", "constant grid size", "300"),
        ("guards/other_values", "constant parameters", "9"),
        ("guards/overlapping_pointers", "disjoint pointers", "1"),
        ("guards/uneven_grid", "merged blocks", "65537"),
        ("graph", "constant parameters", "2999"),
        ("graph", "block size", None),
    ],
)
def test_a_rewrite_keeps_the_output_and_its_guard_holds(
    program, kind, violation, captured, executed, tmp_path
):
    app = built(EXAMPLES / f"{program}.cu", tmp_path)
    capture, expected = captured(app)
    (name,), launches = force(capture, kind), 3 if program == "graph" else 20
    output, counts = executed(app)
    assert expected in output and counts == {name: (launches, 0)}
    if violation:
        output, counts = executed(app, violation)
        assert output_of(app, violation) in output and counts == {name: (0, launches)}


@pytest.mark.parametrize(
    "options",
    [
        "-arch=sm_90a",
        "-arch=sm_90 -default-stream per-thread -cudart shared",
        "-arch=sm_90 -rdc=true",
        "-arch=compute_90",
    ],
)
def test_every_kind_of_memory_and_launch(options, captured, executed, tmp_path):
    app = built(TESTS / "programs" / "memory.cu", tmp_path, *options.split())
    capture, expected = captured(app, options=["-k", "*"])
    assert expected == output_of(app)
    reasons = {each.name: each.reason for each in capture.kernels if not each.saved}
    assert reasons.keys() == {"from_host_memory", "from_a_texture"}, reasons
    assert "host" in reasons["from_host_memory"] and "texture" in reasons["from_a_texture"]
    verdicts = {
        each.name: {launch.replayed for launch in each.saved} for each in capture.kernels if each.saved
    }
    assert verdicts.pop("unrepeatable") == {"unrepeatable"} and verdicts.pop("in_a_graph") == {"repeatable"}
    assert len(verdicts) == 12 and all(each == {"verified"} for each in verdicts.values()), verdicts
    if "rdc" not in options:  # linked code comes with no PTX
        names = force(capture, "constant parameters")
        output, counts = executed(app)
        assert all(line in output for line in expected.splitlines())
        assert len(names) == 13 and all(counts[name][0] and not counts[name][1] for name in names), counts


@pytest.mark.parametrize(
    ("script", "library", "kernels"),
    [
        ("train_step", "triton", ["gate", "softsign"]),
        ("cupy_waves", "cupy", ["cupy_add"]),
        ("numba_blur", "numba_cuda", []),
        ("jax_softmax", "jax", []),
    ],
)
def test_a_python_program_gives_the_same_bits(script, library, kernels, captured, executed):
    pytest.importorskip(library)
    command = sys.executable, EXAMPLES / "python" / f"{script}.py"
    capture, expected = captured(*command)
    assert all(each.saved for each in capture.kernels if each.share > 0.02 and each.reason != CLOSED)
    assert all(launch.replayed != "unrepeatable" for each in capture.kernels for launch in each.saved)
    assert any(each.reason == CLOSED for each in capture.kernels) == (script == "train_step")
    names = force(capture, *CONSTANTS)
    print("With PTX:", [each.name for each in capture.kernels if each.ptx], "and a winner:", names)
    assert all(any(kernel in name for name in names) for kernel in kernels)
    if names:
        output, counts = executed(*command)
        assert expected in output and all(counts[name][0] for name in names), counts


@pytest.mark.parametrize("program", ["graph", "rewrites/disjoint_pointers", "rewrites/prefetch_trips"])
def test_whatever_tune_finds_keeps_the_output(program, cli, tmp_path):
    app, folder = built(EXAMPLES / f"{program}.cu", tmp_path), tmp_path / "tuned"
    done = cli("tune", "--json", "--budget", 3, "-o", folder, "--", app)
    print(done.stdout)
    assert json.loads(done.stdout)["kernels"][0]["candidates"] > 1
    assert cli("exec", folder, "--", app).stdout == output_of(app)
    assert cli("run", folder, folder, app).returncode == 0
    assert cli("exec", folder, "--", app, 501).stdout == output_of(app, "501")
    if cli("optimize", app, "--tuned", folder, "-o", tmp_path / "shipped").returncode == 0:
        assert output_of(tmp_path / "shipped", "501") == output_of(app, "501")
