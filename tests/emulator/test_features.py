"""`subptx run --cpu`, a feature at a time."""

import json

import numpy as np
import pytest

import subptx
from subptx import toolkit
from subptx.emulator import grid
from tests.support.paths import CUBINS, DATA

T = np.arange(256)
FIBONACCI = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21])
LAUNCH = """format = 1
grid = 2
block = 128
arguments = [{ name = "out", type = "int32", shape = 256, fill = 0 }, { type = "int32", value = 1 }]
"""


@pytest.fixture(scope="module")
def module():
    if not toolkit.locate("ptxas"):
        pytest.skip("needs the compile extra")
    return subptx.load(DATA / "emulator" / "features.cu", options=["-lineinfo"])


def launch(name):
    out = {"name": "out", "type": "int32", "shape": 256, "fill": 0}
    return subptx.Launch(name, grid=2, block=128, arguments=[out, {"type": "int32", "value": 1}])


def emulated(module, name, **options):
    return subptx.run(launch(name), module, cpu=True, outputs=True, **options).kernels[0]


def collatz(x):
    return 0 if x == 1 else 1 + collatz(3 * x + 1 if x % 2 else x // 2)


STEPS = np.array([collatz(x + 1) for x in range(256)])
EXPECTED = {
    "calls": np.where(T % 3 == 1, 2 * (T % 9), FIBONACCI[T % 9]),
    "spaces": (T - 1)[::-1] % 16 * np.array([2, 3, 5, 7])[T[::-1] % 4] + 100,
    "diverges": STEPS + 1000 * STEPS.reshape(-1, 32).max(axis=1).repeat(32),
    "locks": (T == 0) * T.sum(),
    "tiles": ((T // 8 + 1) % 3 != 0) * (T.reshape(-1, 8).sum(axis=1).repeat(8) + 6),
    "groups": (T.reshape(8, 8, 4).sum(axis=1, keepdims=True) + np.zeros((8, 8, 4), int)).ravel(),
    "swaps": T ^ 128,
    "waits_for_the_next_block": T * 0 + 1,
}


@pytest.mark.parametrize("name", EXPECTED)
def test_it_computes_the_right_values_and_sees_no_race(module, name):
    run = emulated(module, name)
    assert run.outputs["out"].tolist() == EXPECTED[name].tolist() and not run.inexact
    assert subptx.check(module, launch=launch(name), strict=True).passed


@pytest.mark.gpu
@pytest.mark.parametrize("name", EXPECTED)
def test_a_gpu_computes_the_same(module, name):
    run = subptx.run(launch(name), module, seconds=0, outputs=True).kernels[0]
    assert run.outputs["out"].tolist() == EXPECTED[name].tolist()


def test_many_cores_give_the_same_bits_and_tell_their_progress(module, monkeypatch):
    monkeypatch.setattr(grid, "_QUICK", 0)
    told, wide = [], launch("diverges")
    wide.grid, wide.block = (8, 1, 1), (32, 1, 1)
    run = subptx.run(wide, module, cpu=True, outputs=True, jobs=2, progress=lambda *done: told.append(done))
    assert run.kernels[0].outputs["out"].tolist() == EXPECTED["diverges"].tolist()
    assert told[-1] == (8, 8)


def test_printf(module):
    assert emulated(module, "prints").printed == "-1  1.50 text 10000000000%\n"


@pytest.mark.parametrize(
    ("name", "message", "code"),
    [
        ("asserts", r"thread 1 of block 0 fails the assertion `T != n`", "trap"),
        ("deadlocks", r"warp 0 of block 0: .*barrier 1.*\nwarps 1 to 3 of block 0: .*barrier 2", "deadlock"),
        ("overruns", r"thread 127 of block 1 accesses 4 bytes at byte 1,024 of out", "out-of-bounds"),
    ],
)
def test_a_run_that_cannot_end_says_why_and_is_a_finding(module, name, message, code):
    with pytest.raises(subptx.Error, match=message):
        emulated(module, name)
    (finding,) = subptx.check(module, launch=launch(name)).kernels[0].findings
    assert finding.code == code


def test_an_endless_loop_ends_at_the_limit_and_is_no_pass(module):
    with pytest.raises(subptx.Error, match="still running after 50,000 warp instructions; --limit"):
        emulated(module, "never_ends", limit=50_000)
    assert subptx.check(module, launch=launch("never_ends"), limit=50_000).exit_status == 3


def test_what_it_lacks_is_named(module):
    with pytest.raises(subptx.Unsupported, match="the emulator lacks TLD"):
        emulated(module, "samples")
    assert subptx.check(module, launch=launch("samples")).exit_status == 3


def test_a_value_that_a_gpu_need_not_give_is_named(module):
    (why,) = emulated(module, "reads_the_clock").inexact
    assert "clock" in why


def test_a_race_whose_value_is_dropped_is_counted_and_passes(module):
    (kernel,) = subptx.check(module, launch=launch("fetches_too_much")).kernels
    assert kernel.passed and kernel.emulated.harmless


def test_the_command_compares_builds(module, cli, tmp_path):
    (path := tmp_path / "launch.toml").write_text(LAUNCH)
    module.save(cubin := tmp_path / "features.cubin")
    done = cli("run", path, cubin, cubin, "--cpu", "-k", "diverges", "--json")
    fields = json.loads(done.stdout)
    assert (done.returncode, fields["cpu"], fields["identical"], fields["written"]) == (
        0,
        True,
        True,
        ["out"],
    )
    assert fields["kernels"][0]["instructions"] > 1000 and fields["kernels"][0]["seconds"] is None
    assert cli("run", path, cubin, "--cpu", "-k", "samples").returncode == 3


def test_other_architectures_and_wrong_options_are_refused(module):
    with pytest.raises(subptx.Error, match="--limit goes with --cpu"):
        subptx.run(launch("calls"), module, limit=5)
    with pytest.raises(subptx.Error, match="--launch cannot go with"):
        subptx.check(module, launch=launch("calls"), against=CUBINS / "forms.13.5.cubin")
    with pytest.raises(subptx.Unsupported, match="runs Hopper's code"):
        source = DATA / "races" / "missing_syncwarp.cu"
        subptx.run(source.with_suffix(".toml"), subptx.load(source, arch="sm_80"), cpu=True)
