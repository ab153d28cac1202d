"""`subptx calibrate`: its probes, the fit, and the shipped profile against the recorded times."""

import json

import pytest

from subptx.analysis.cfg import Program
from subptx.calibration.fitting import TOLERANCE, fit
from subptx.calibration.harness import kernel_of
from subptx.calibration.probes import experiments
from subptx.errors import Unsupported
from subptx.model.loops import Model, Setting
from subptx.model.profile import profile_for, read_profile
from subptx.module import Cubin
from tools.corpus import ROOT

HOPPER = profile_for("sm_90a")
BY_NAME = {experiment.name: experiment for experiment in experiments()}


def modelled(probe, profile=HOPPER):
    program = Program(kernel_of(probe, "sm_90a", 100))
    return Model(program, Setting(probe.threads, blocks=1, profile=profile)).simulate(0).cycles


def test_the_shipped_profile_explains_the_recorded_times():
    recorded = json.loads((ROOT / "benchmarks/results/calibration.json").read_text())
    assert recorded["gpu"] == HOPPER.device and [row["name"] for row in recorded["kernels"]] == list(BY_NAME)
    for row in recorded["kernels"]:
        probe, *others = BY_NAME[row["name"]].probes
        if not others and len(probe.body) < 1000:
            assert modelled(probe) / probe.repeats == pytest.approx(row["measured"], rel=TOLERANCE), row[
                "name"
            ]


def test_the_fit_recovers_another_cores_parameters():
    other = HOPPER.changed(
        {"core": {"taken_branch": 17}, "xu": {"interval": 16, "latency": 30}, "lsu": {"data_path": 2}}
    )
    chosen = [
        BY_NAME[name]
        for name in ("taken_branch", "alu interval", "xu interval", "xu latency", "lsu data_path")
    ]
    times = {probe: modelled(probe, other) for experiment in chosen for probe in experiment.probes}
    result = fit(HOPPER, "sm_90a", chosen, times)
    assert result.profile == other and not result.misses


def test_a_broken_rule_is_a_miss_and_a_probe_that_did_not_run_changes_nothing():
    rule, rate = BY_NAME["reuse"], BY_NAME["xu interval"]
    times = {rule.probes[0]: 3 * modelled(rule.probes[0]), rate.probes[0]: "the kernel faulted"}
    result = fit(HOPPER, "sm_90a", [rule, rate], times)
    assert [miss.name for miss in result.misses] == ["reuse"]
    assert result.profile == HOPPER and result.outcomes[1].skipped == "the kernel faulted"


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_86", "sm_89", "sm_100a", "sm_120a"])
def test_the_probes_assemble_for_other_architectures(arch):
    names = (
        "taken_branch",
        "fma interval",
        "alu interval",
        "xu latency",
        "lsu latency",
        "LDG latency",
        "BAR latency",
    )
    for name in (*names, "write_stop", "global_latency", "constant latency", "reuse"):
        assert Cubin.from_kernels([kernel_of(BY_NAME[name].probes[0], arch, 10)]).arch == arch
    with pytest.raises(Unsupported, match=f"{arch} has no"):
        kernel_of(BY_NAME["wgmma latency"].probes[0], arch, 10)


def test_with_no_gpu_it_says_so(cli, tmp_path):
    done = cli("calibrate", "-o", tmp_path / "profile.json", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2 and "running a kernel needs" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_a_hopper_gpu_confirms_the_model(cli, tmp_path):
    done = cli("calibrate", "-o", tmp_path / "profile.json", "--json")
    assert done.returncode == 0, done.stdout
    assert not any(row["skipped"] for row in json.loads(done.stdout)["kernels"])
    assert read_profile(tmp_path / "profile.json").costs["xu"] == HOPPER.costs["xu"]
