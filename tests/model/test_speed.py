"""The scheduler's rates and latencies come from the profile, and a calibrated one reaches `optimize`."""

import json

import pytest

import subptx
from subptx import policy
from subptx.model.profile import Cost, Profile, profile_for
from subptx.model.speed import speed_for
from subptx.target import target_for
from subptx.text.instructions import parse_operation
from tests.support.binaries import small
from tools.corpus import HOPPER, OTHERS, RETIRED

SHIPPED = profile_for(HOPPER)
LOADS = ("LDS R0, [R2]", "LDG.E R0, desc[UR4][R2.64]", "MUFU.RCP R0, R1")


def latencies(profile=None):
    speed = speed_for(HOPPER, profile)
    return [speed.latencies(target_for(HOPPER).effects(parse_operation(text))).write for text in LOADS]


def saved(folder, profile):
    (folder / "profile.json").write_text(profile.to_json())
    return folder / "profile.json"


def test_a_latency_is_the_profiles_and_the_policys_allowance():
    shared, far, special = latencies()
    assert shared == SHIPPED.costs["lsu"].latency + policy.LOAD_QUEUEING
    assert special == SHIPPED.costs["xu"].latency + policy.UNIT_QUEUEING
    assert SHIPPED.core.l2_latency < far < SHIPPED.core.global_latency


def test_another_profile_gives_other_latencies_and_rates():
    other = SHIPPED.changed(
        {"lsu": {"latency": 33}, "xu": {"latency": 27, "interval": 16}, "core": {"global_latency": 904}}
    )
    assert [new - old for new, old in zip(latencies(other), latencies(), strict=True)] == [10, 100, 10]
    assert speed_for(HOPPER, other).intervals == speed_for(HOPPER).intervals | {"xu": 16}


def test_fp32_has_two_pipes_on_hopper_and_the_sub_cores_share_the_path_to_memory():
    assert [speed_for(HOPPER).intervals.get(unit, 1) for unit in ("fma", "alu", "lsu")] == [1, 2, 4]
    assert speed_for("sm_80").intervals["fma"] == 2


@pytest.mark.parametrize("arch", [*OTHERS, *RETIRED])
def test_whatever_can_be_assembled_has_rates(arch):
    assert speed_for(arch).intervals["xu"] >= 4


def test_a_core_that_is_not_simulated_has_no_profile():
    with pytest.raises(subptx.Unsupported, match="no cycle model of sm_52"):
        profile_for("sm_52")


def test_optimize_schedules_and_predicts_by_the_profile(cli, tmp_path):
    source, usual = tmp_path / "in.cubin", subptx.optimize(small())
    source.write_bytes(small())
    assert (
        subptx.optimize(source, profile=saved(tmp_path, SHIPPED)).module.to_bytes() == usual.module.to_bytes()
    )
    slow = saved(tmp_path, SHIPPED.changed({"fma": {"interval": 16}}))
    (kernel,) = json.loads(cli("optimize", source, "--profile", slow, "--json").stdout)["kernels"]
    assert kernel["before"]["cycles"] > 2 * usual.kernels[0].before.cycles
    assert (tmp_path / "in.opt.cubin").read_bytes() != usual.module.to_bytes()


@pytest.mark.parametrize("costs", [{}, dict.fromkeys(SHIPPED.costs, Cost("alu", interval=0))], ids=len)
def test_no_profile_can_make_the_code_wrong(costs, tmp_path):
    profile = saved(tmp_path, Profile((HOPPER,), "", SHIPPED.core, {}, costs))
    result = subptx.optimize(small(), profile=profile)
    assert result.kernels[0].changed and subptx.check(result.module, against=small()).passed


def test_a_profile_for_another_gpu_is_refused(tmp_path):
    with pytest.raises(subptx.Error, match="it is for sm_90a, and the profile for sm_86"):
        subptx.optimize(small(), profile=saved(tmp_path, profile_for("sm_86")))
